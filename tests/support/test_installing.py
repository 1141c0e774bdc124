"""The floors, and what `make` does about a Python that lacks something. Nothing is installed."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cbmlib.kit.support import extras
from scripts.lacking import PROJECT, is_met, requirements

ROOT = Path(__file__).parents[2]
CONDA_NAMES = {"pytorch": "torch", "matplotlib-base": "matplotlib"}


def by_name(requirements):
    return {canonicalize_name(CONDA_NAMES.get(r.name, r.name)): r.specifier for r in requirements}


@pytest.mark.parametrize(
    "pins", ["constraints.txt", *map(str, sorted((ROOT / "tests/hosts").glob("*.txt")))], ids=os.path.basename
)
def test_no_floor_lies_above_a_hosts_version(pins):
    lines = [line for line in (ROOT / pins).read_text().splitlines() if not line.startswith("#")]
    pinned, allowed = by_name(map(Requirement, lines)), by_name(requirements(["dev"]))
    shared = pinned.keys() & allowed.keys()
    assert shared and not [name for name in shared if next(iter(pinned[name])).version not in allowed[name]]


def test_conda_has_the_same_floors():
    *named, by_pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = by_name(Requirement(line) for line in named + by_pip["pip"] if ">=" in line)
    assert listed == by_name(requirements(["lab", "volumes", "detection", "tensorboard", "slurm"]))


def test_every_library_of_an_extra_is_looked_for():
    owners = packages_distributions()
    for extra, modules in extras._MODULES.items():
        looked_for = {canonicalize_name(name) for module in modules.split() for name in owners[module]}
        assert (
            set(by_name(map(Requirement, PROJECT["optional-dependencies"][extra]))) - {"cbmlib"} <= looked_for
        )


@pytest.fixture
def make(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")

    def run(*words, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("CONDA")}
        done = subprocess.run(
            ["make", *words], cwd=tmp_path, env=environment | variables, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    return run


def with_version(folder, name, version):
    """Return a folder that, on PYTHONPATH, makes a library seem to have `version`."""
    (information := folder / version / f"{name}-{version}.dist-info").mkdir(parents=True)
    (information / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    return str(information.parent)


def test_a_python_is_used_as_it_is_only_if_its_libraries_are_new_enough(make, tmp_path):
    for version, installs in (("5.2.0", False), ("4.0.0", True)):
        plan = make(
            "-n", "table2", f"PYTHON={sys.executable}", PYTHONPATH=with_version(tmp_path, "chardet", version)
        )
        assert ("--editable" in plan) == installs


def test_opencv_counts_under_any_of_its_names(monkeypatch):
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **_: iter([]))
    assert is_met(Requirement("opencv-python")) and not is_met(Requirement("pytest"))
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert not is_met(Requirement("opencv-python"))


def test_conda_gets_only_what_the_target_needs_and_no_pins(make, tmp_path):
    old = with_version(tmp_path, "chardet", "4.0.0")
    conda = {"CONDA_PREFIX": sys.prefix, "CONDA_DEFAULT_ENV": "mine"}
    (tmp_path / "echo.py").write_text("import sys; print(*sys.argv[1:])")
    assert "--editable .[kit,lab]\n" in make("lab", "CBM=true", "INSTALLER=echo", PYTHONPATH=old, **conda)
    assert "--editable" not in make("lab", "CBM=true", "INSTALLER=echo", **conda)


@pytest.mark.parametrize(
    ("breakage", "words"),
    [
        ("import sys; sys.version_info = (3, 10, 9)", "3.11.4 or later"),
        ("import sys; sys.modules['ensurepip'] = None", "python3-venv"),
    ],
)
def test_an_unfit_python_is_named_before_anything_is_made(make, tmp_path, breakage, words):
    (tmp_path / "sitecustomize.py").write_text(breakage)
    assert words in make("setup", f"PYTHON={sys.executable}", PYTHONPATH=str(tmp_path))
    assert not (tmp_path / ".venv").exists()


@pytest.mark.slow
def test_a_half_made_environment_is_made_again(make, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    (tmp_path / ".venv/bin/python").symlink_to(shutil.which("false"))
    (tmp_path / "installer.py").write_text("import pip; print('pip is there')")
    assert "pip is there" in make("setup", f"PYTHON={sys.executable}", "INSTALLER=installer")


@pytest.mark.slow
def test_the_wheel_has_the_finished_records_and_no_private_one(tmp_path):
    for name in ("pyproject.toml", "hatch_build.py"):
        shutil.copy(ROOT / name, tmp_path)
    shipped = ["docs/examples/a.py", "notebooks/a.ipynb", "params/a.yaml"]
    shipped += ["results/cpu/runs/a.json", "results/cpu/robustness/a.json"]
    others = [
        f"results/cpu/{name}.json" for name in ("runs/own", "robustness/own", "runs/work/b", "runs/paused/c")
    ]
    texts = {"cbmlib/__init__.py": '__version__ = "1"', "results/cpu/.gitignore": "/runs/work/\nown.json"}
    for name in [*shipped, *others, *texts, "README.md", "results/summary.json"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(texts.get(name, ""))
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=tmp_path, check=True
    )
    packed = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert {name for name in packed if "_kit" in name and "summary" not in name} == {
        f"cbmlib/_kit/{name}" for name in shipped
    }
