"""The product from outside: commands, the wheel, the documented examples."""

import os
import runpy
import subprocess
import sys
import sysconfig

import pandas as pd
import pytest

from cbmlib.kit.cli import arguments as cli
from tests.helpers import ROOT, cbm, write_classes

EXAMPLES = ROOT / "docs" / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_loop.py", "own_pspd_loop.py"])
def test_the_documented_loops_learn(name):
    assert runpy.run_path(EXAMPLES / name)["accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.long
def test_a_regime_in_one_file_runs_in_compare_with_a_search(tmp_path):
    write_classes(
        tmp_path / "my photos (2)", splits=[""], classes=("a_b & 50%", "<b>", "=1+1", "$\\x$"), count=10
    )
    flags = [f"--regimes=conventional,cbm,{EXAMPLES / 'fade.py'}", "--set=fade.strongest=0.6", "--search"]
    done = cbm("run", "compare", "--profile=smoke", "--data=my photos (2)", *flags, cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("Profile: smoke\n") and not done.stderr, (
        done.stderr
    )
    assert "95% interval" in done.stdout and "Chosen on the validation split" in done.stdout
    output = tmp_path / "results" / "smoke"
    assert pd.read_csv(output / "compare.csv").set_index("regime").n.to_dict() == {
        "conventional": 2,
        "cbm": 2,
        "fade": 2,
    }
    assert pd.read_csv(output / "compare_split.csv").split.value_counts().to_dict() == {
        "train": 32,
        "test": 8,
    }
    records = [path.read_text() for path in output.glob("runs/*.json")]
    assert sum('"fade.strength":0.6' in record for record in records) == 2
    assert sum('"evaluate_on":"validation"' in record for record in records) == 12
    assert len(list(output.glob("models/*.safetensors"))) == 6 and "cbm predict" in done.stdout


def test_check_and_mistyped_arguments(tmp_path, capsys, monkeypatch):
    root = write_classes(tmp_path / "data")
    assert cli.main(["check", str(root)]) == 0 and "2 classes, 8 train, 8 test" in capsys.readouterr().out
    (root / "train/cat/bad.png").write_text("")
    monkeypatch.setenv("CBM_MAKE_VARIABLES", "MODEL")
    for arguments, words in (
        (["check", str(root)], "train/cat/bad.png"),
        (["run", "table2", "--model=vit"], "'--models'"),
        (["run", "table2"], "'MODELS'"),
    ):
        assert cli.main(arguments) == 1 and words in capsys.readouterr().err


def test_a_notebook_without_its_parameters_tag_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "notebooks").mkdir()
    text = (ROOT / "notebooks/table2.ipynb").read_text()
    (tmp_path / "notebooks/table2.ipynb").write_text(text.replace('"parameters"', '"other"'))
    monkeypatch.chdir(tmp_path)
    assert cli.main(["run", "table2", "--profile=smoke"]) == 1
    assert (
        "no conditions tagged 'parameters'" in capsys.readouterr().err and not (tmp_path / "results").exists()
    )


@pytest.mark.slow
def test_the_core_needs_torch_alone_and_cbm_names_the_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["numpy", "pydantic", "yaml", "PIL", "pandas", "torchvision", "papermill"]))
import cbmlib, cbmlib.kit.cli.arguments, torch
assert (cbmlib.mask_patches(torch.ones(1, 3, 8, 8), 0.5) == 0).sum() == 96
sys.exit(cbmlib.kit.cli.arguments.main(["run", "table2"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "cbmlib[kit]" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_wheel_works_in_an_empty_folder(tmp_path):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": ""}
        )
        assert done.returncode == 0 and "Unable to parse" not in done.stderr, done.stderr
        return done.stdout

    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    python, wheel = tmp_path / "env/bin/python", next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    # The dependencies are borrowed. A path file does not bring the checkout's editable install along.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    assert run(python, "-c", "import cbmlib; print(cbmlib.__file__)").startswith(str(tmp_path))
    (empty := tmp_path / "empty").mkdir()
    flags = ["--profile=demo", "--models=resnet18", "--regimes=cbm", "--seeds=0", "--set=epochs=1"]
    assert "not the paper's result" in run(tmp_path / "env/bin/cbm", "run", "table2", *flags, cwd=empty)
    run(tmp_path / "env/bin/cbm", "copy", cwd=empty)
    arms = empty / "params/arms.yaml"
    arms.write_text(arms.read_text().replace("{label: CBM,", "{label: Edited,"))
    notebook = empty / "notebooks/table2.ipynb"
    notebook.write_text(notebook.read_text().replace("settings = None", 'settings = \\"epochs=40\\"'))
    assert "Edited" in run(tmp_path / "env/bin/cbm", "run", "table2", *flags, cwd=empty)
