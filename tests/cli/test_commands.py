"""The product from outside: commands, the wheel, the documented examples."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig

import pandas as pd
import pytest

from cbmlib.kit.cli import arguments as cli
from tests.helpers import ROOT, cbm, write_classes, write_shades

EXAMPLES = ROOT / "docs" / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["own_loop.py", "own_pspd_loop.py"])
def test_the_documented_loops_learn(name):
    assert runpy.run_path(str(EXAMPLES / name))["accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.long
def test_a_regime_in_one_file_runs_in_compare_with_a_search(tmp_path):
    write_shades(tmp_path / "my photos (2)", classes=("a_b & 50%", "<b>", "=1+1", "$\\x$"), count=20)
    flags = [f"--regimes=conventional,cbm,{EXAMPLES / 'fade.py'}", "--set=fade.strongest=0.6", "--search"]
    done = cbm("run", "compare", "--profile=smoke", "--data=my photos (2)", *flags, cwd=tmp_path)
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert done.stdout.startswith("Profile: smoke\n") and "On the validation split" in done.stdout
    output = tmp_path / "results" / "smoke"
    table = pd.read_csv(output / "compare.csv")
    assert table.regime.tolist() == ["conventional", table.regime[1], "fade"] and set(table.n) == {2}
    records = [path.read_text() for path in output.glob("runs/*.json")]
    assert sum('"fade.strength":0.6' in record for record in records) == 2
    assert sum('"evaluate_on":"validation"' in record for record in records) == 12
    assert len(list(output.glob("models/*.safetensors"))) == 6 and "cbm predict" in done.stdout

    assert "'search': True" in (output / "compare.ipynb").read_text().replace('\\"', "'")


def test_check_and_mistyped_arguments(tmp_path, capsys, monkeypatch):
    root = write_classes(tmp_path / "data")
    assert cli.main(["check", str(root)]) == 0 and "8 train, 8 test" in capsys.readouterr().out
    (root / "train/cat/bad.png").write_text("")
    for arguments, words in (
        (["check", str(root)], "train/cat/bad.png"),
        (["run", "table2", "--model=vit"], "'--models'"),
    ):
        assert cli.main(arguments) == 1 and words in capsys.readouterr().err
    monkeypatch.setenv("CBM_MAKE_VARIABLES", "MODEL")
    assert cli.main(["run", "table2"]) == 1 and "'MODELS'" in capsys.readouterr().err


def test_a_notebook_without_its_parameters_tag_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "notebooks").mkdir()
    text = (ROOT / "notebooks/table2.ipynb").read_text()
    (tmp_path / "notebooks/table2.ipynb").write_text(text.replace('"parameters"', '"other"'))
    monkeypatch.chdir(tmp_path)
    assert cli.main(["run", "table2", "--profile=smoke"]) == 1
    assert "no cells tagged 'parameters'" in capsys.readouterr().err and not (tmp_path / "results").exists()


@pytest.mark.slow
def test_runs_lists_a_key_and_rerun_repeats_it_and_gets_the_lacking_model(command, tmp_path):
    one = ["run", "table2", "--profile=smoke", "--regimes=cbm"]
    command(*one, "--seeds=0")
    (line, _) = command("runs", "--profile=smoke").splitlines()
    key = line.split()[0]
    assert (tmp_path / f"results/smoke/runs/{key}.json").is_file() and "digits cbm seed 0" in line

    printed = command(*one, "--seeds=0,1", "--keep-models")
    assert (
        "1 of 2 finished runs lack their model" in printed
        and "CBM, seed 0: its model was not kept" in printed
    )
    (advice,) = [line for line in printed.splitlines() if f" rerun {key} " in line]
    words = shlex.split(advice)
    assert "difference +0.000; 0 of 64 predictions differ" in command(*words[words.index("rerun") :])
    assert "lack their model" not in command(*one, "--seeds=0,1", "--keep-models")
    assert "0 runs" in command("rerun", "nothing", "--profile=smoke", status=1)


def test_fetch_finds_what_is_there_and_names_what_it_cannot_get(command, tmp_path):
    write_classes(tmp_path / "data/sea_animals")
    flags = ["fetch", "table8", "--models=resnet18"]
    assert f"Sea Animals: {tmp_path / 'data/sea_animals'}" in command(*flags, "--datasets=sea_animals")
    assert "kaggle.com/datasets/samuelcortinhas" in command(*flags, "--datasets=sport_balls", status=1)


@pytest.mark.slow
def test_all_trains_each_run_once_and_ends_with_the_report(command, tmp_path, monkeypatch):
    for module in ("cli.targets", "report"):
        monkeypatch.setattr(
            f"cbmlib.kit.{module}.targets_of_the_report", lambda _: ["table5", "figure2", "figure6"]
        )
    words = subprocess.check_output(
        ["make", "-s", "-o", "setup", "all", "PROFILE=smoke", "SEEDS=0", "CBM=printf '%s\\n'"],
        cwd=ROOT,
        text=True,
    )
    printed = command(*words.splitlines())
    assert re.findall(r"Plan: (\d+) runs, (\d+) cached", printed) == [("6", "0"), ("4", "0"), ("4", "2")]
    assert re.findall(r"^== (\w+) ==", printed, re.MULTILINE) == ["table5", "figure2", "figure6", "report"]
    assert "Uniform masking" in (tmp_path / "results/smoke/report.md").read_text()


@pytest.mark.slow
def test_the_core_needs_torch_alone_and_cbm_names_the_extra():
    script = """
import sys
sys.modules.update(dict.fromkeys(["numpy", "pydantic", "yaml", "PIL", "pandas", "torchvision", "papermill"]))
sys.modules["lazy_loader"] = None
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
    flags = ["--profile=demo", "--models=resnet18", "--regimes=cbm", "--seeds=0,1", "--set=epochs=1"]
    printed = run(tmp_path / "env/bin/cbm", "run", "table2", *flags, "--jobs=2", cwd=empty)
    assert "not the paper's result" in printed and len(list(empty.glob("results/demo/runs/*.json"))) == 2
    run(tmp_path / "env/bin/cbm", "copy", cwd=empty)
    arms = empty / "params/arms.yaml"
    arms.write_text(arms.read_text().replace("{label: CBM,", "{label: Edited,"))
    printed = run(tmp_path / "env/bin/cbm", "run", "table2", *flags, cwd=empty)
    assert "Edited" in printed and "2 runs, 2 cached" in printed
    assert (empty / "docs/examples/fade.py").is_file()
    assert "32 runs, 32 cached" in run(
        tmp_path / "env/bin/cbm", "run", "table2", "--profile=cpu", "--dry-run", cwd=empty
    )


@pytest.mark.slow
def test_a_hosts_ipython_settings_do_not_reach_the_kernel(tmp_path, monkeypatch):
    (tmp_path / "profile_default").mkdir()
    (tmp_path / "profile_default/ipython_config.py").write_text(
        "c.IPKernelApp.kernel_class = 'absent.Kernel'"
    )
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = cbm("run", "figure2", "--profile=smoke", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "results/smoke/figure2.png").is_file(), done.stderr
