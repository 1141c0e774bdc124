"""The manual's code is run, its commands are run as far as their plan, and its links are followed."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cbmlib
from cbmlib import kit
from cbmlib.kit.cli import arguments as cli
from cbmlib.kit.detection.shapes import draw_shapes
from tests.helpers import ROOT, write_classes

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These take minutes or need a trained model, and have tests of their own.
RUN_ELSEWHERE = ("pip ", "make test", "make lab", "make bench", "make gpu-check", "cbm predict")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


COMMANDS = [
    line.partition("#")[0].strip()
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if not line.startswith(RUN_ELSEWHERE)
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a small version of every file that the manual's commands name."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("docs/examples", "params"):
        shutil.copytree(ROOT / name, folder / name)
    write_classes(folder / "my photos")
    write_classes(folder / "photos")
    draw_shapes(folder / "my")
    (folder / "my/shapes.yaml").rename(folder / "my/data.yaml")
    (folder / "mine.yaml").write_text(blocks(ROOT / "docs/settings.md", "yaml")[0])
    random = np.random.default_rng(0)
    for index in range(6):
        np.save(folder / f"{index}.npy", random.random((8, 8, 8)))
    (folder / "scans.csv").write_text("path,label\n" + "".join(f"{i}.npy,{i % 2}\n" for i in range(6)))
    splits = {}
    for split in ("train", "test"):
        splits[f"{split}_images"] = random.integers(0, 255, (4, 28, 28, 3), np.uint8)
        splits[f"{split}_labels"] = np.arange(4)[:, None] % 2
    np.savez(folder / "bloodmnist.npz", **splits)
    (folder / "sbatch").touch(0o755)
    return folder


def cbm_arguments(command, monkeypatch):
    """Return the arguments of each `cbm` call that `command` makes."""
    program, *words = shlex.split(command)
    if program == "cbm":
        return [words]
    echo = "CBM=printf '%s\\t'"
    printed = subprocess.check_output(["make", "-s", "-o", "setup", *words, echo], cwd=ROOT, text=True)
    monkeypatch.setenv("CBM_MAKE_VARIABLES", " ".join(word.split("=")[0] for word in words if "=" in word))
    return [call.split("\t") for call in re.split(r"\t(?=run\t)", printed.rstrip("\t"))]


@pytest.mark.slow
@pytest.mark.parametrize("command", dict.fromkeys(COMMANDS))
def test_a_command_of_the_manual(command, project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    monkeypatch.setenv("PATH", f"{project}:{os.environ['PATH']}")
    for arguments in cbm_arguments(command, monkeypatch):
        assert cli.main(arguments + ["--dry-run"] * (arguments[0] == "run")) == 0, capsys.readouterr().err


# tests/inference/test_saved.py runs the code of models.md, and compares its answers.
@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p.name != "models.md"], ids=lambda page: page.name
)
def test_the_code_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "results/cpu/runs", tmp_path / "results/cpu/runs", ignore=lambda *_: ["work"])
    names = {"__name__": "manual"}
    for block in blocks(page, "python"):
        exec(block, names)


@pytest.mark.slow
def test_the_reference_has_every_public_name(tmp_path):
    variables = [f"PY={shlex.quote(sys.executable)}", f"REFERENCE={tmp_path}"]
    subprocess.run(["make", "-s", "-o", "setup", "reference", *variables], cwd=ROOT, check=True)
    for module, page in ((cbmlib, "cbmlib.html"), (kit, "cbmlib/kit.html")):
        text = (tmp_path / page).read_text()
        assert not [name for name in module.__all__ if f'<section id="{name}">' not in text]


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if heading:
                titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
                assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], (
                    page.name
                )


def test_every_file_of_the_project_that_a_page_names_exists():
    pattern = r"`((?:benchmarks|cbmlib|docs|notebooks|tests)/[\w/.]+)`"
    named = [(page.name, path) for page in PAGES for path in re.findall(pattern, page.read_text())]
    assert named and not [(page, path) for page, path in named if not (ROOT / path).exists()]
