"""The notebooks as a reader uses them: untouched, edited, and with a profile. nbval checks their figures."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

from cbmlib import kit
from cbmlib.kit.experiments.running import stoppable
from cbmlib.kit.notebooks import code_cells, experiment_names
from cbmlib.kit.report import run_cells
from cbmlib.kit.store.folder import Store
from tests.helpers import ROOT, write_classes

pytestmark = pytest.mark.usefixtures("no_workers", "no_pictures")

ADDED_ARM = ("# arms += [kit.Arm(", "arms += [kit.Arm(")


def run(name, folder, edit=("", ""), **options):
    """Run a copy of a notebook in which one text is replaced by another."""
    text = (ROOT / f"notebooks/{name}.ipynb").read_text()
    assert edit[0] in text
    (folder / "edited.ipynb").write_text(text.replace(*edit) if edit[0] else text)
    return run_cells(folder / "edited.ipynb", {"results": folder / "results"} | options)


@pytest.fixture
def clone(tmp_path, committed):
    """A results folder with the committed tables, under git."""
    shutil.copytree(committed.parent, tmp_path / "results", ignore=shutil.ignore_patterns("runs", "*.png"))
    shutil.copy(ROOT / ".gitignore", tmp_path)
    subprocess.run("git init -q && git add results .gitignore", shell=True, cwd=tmp_path, check=True)
    return tmp_path


def changed_files(clone):
    return subprocess.check_output(["git", "diff", "--name-only"], cwd=clone, text=True).split()


def test_untouched_it_works_the_table_out_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run("table2", tmp_path, ADDED_ARM)
    assert names["table"].n.tolist()[:6] == [10, 3, 3, 3, 3, 10] and names["table"].index[6][2] == "cbm_8"
    assert names["table"]["mean"].iloc[0] == pytest.approx(57.93) and not (tmp_path / "results").exists()
    assert repr(names["study"].run()).endswith("runs are finished.")


@pytest.mark.slow
def test_an_arm_added_in_a_cell_trains_and_joins_the_table(tmp_path):
    run("table2", tmp_path, ADDED_ARM, profile="smoke", regimes="conventional,cbm_8", seeds="0")
    table = pd.read_csv(tmp_path / "results/smoke/table2.csv")
    assert table[["regime", "n"]].to_numpy().tolist() == [["conventional", 1], ["cbm_8", 1]]
    assert kit.load_runs(tmp_path / "results", "smoke", settings=True)["cbm.grid"].max() == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted(set(experiment_names()) - {"augmentation_long", "full_cifar", "vessels"})
)
def test_a_notebook_copes_with_a_single_new_run(name, tmp_path):
    conditions = kit.Study(name, "smoke", results=tmp_path, train=False).design.conditions
    last = [condition.arm.name for condition in conditions if not condition.idle][-1]
    options = {"profile": "smoke", "regimes": last, "seeds": "0", "train": name not in ("table3", "figure7")}
    run(name, tmp_path, **options)
    assert pd.read_csv(tmp_path / f"results/smoke/{name}.csv").n[0] == int(options["train"])


@pytest.mark.slow
def test_figure6_draws_the_datas_pictures(tmp_path):
    names = run("figure6", tmp_path, profile="smoke", regimes="conventional,cbm", seeds="0")
    runs = names["runs"]
    plain, cbm = (run.predictions == run.labels for run in runs.itertuples())
    assert [len(found) for found in names["groups"].values()][:2] == [
        (cbm & ~plain).sum(),
        (plain & ~cbm).sum(),
    ]
    assert any(axis.images for axis in names["figure"].axes)


def test_the_committed_runs_are_found_under_any_results_folder_unless_fresh(tmp_path):
    assert repr(kit.Study("table2", "cpu", results=tmp_path).run()) == "32 of 32 runs are finished."
    assert not Store(tmp_path / "cpu/runs").finished()
    assert not kit.Study("table2", "cpu", results=tmp_path, fresh=True).results_so_far().is_begun


def test_a_regime_of_ones_own_meets_the_committed_baseline(tmp_path):
    regimes = f"cbm,cutout,{ROOT / 'docs/examples/fade.py'}"
    plan = kit.Study("occlusion", "cpu", results=tmp_path, regimes=regimes, dry_run=True).plan()
    assert plan.droplevel([0, 1]).finished.to_dict() == {
        "conventional": 10,
        "cbm": 10,
        "cutout": 10,
        "fade": 0,
    }


@pytest.mark.parametrize(
    "change",
    [
        {"regimes": "cbm,cbs"},
        {"seeds": "0-2"},
        {"baseline": "cbm"},
        {"settings": "epochs=31"},
        {"fresh": True},
        {"edit": ADDED_ARM},
    ],
)
def test_a_narrowed_or_changed_run_replaces_no_committed_table(clone, change):
    run("table2", clone, profile="cpu", train=False, **change)
    assert not changed_files(clone) and len(list(clone.glob("results/cpu/own/table2-*/table2.csv"))) == 1


def test_the_whole_table_is_written_in_place_as_it_was_and_two_variants_keep_apart(clone):
    for options in ({"settings": "epochs=30"}, {"baseline": "cbm"}, {"baseline": "cbs"}):
        run("table2", clone, profile="cpu", **options)
    assert (clone / "results/cpu/table2.tex").exists() and not changed_files(clone)
    assert len(list(clone.glob("results/cpu/own/table2-*/table2.csv"))) == 2


def test_a_regime_in_a_cell_is_told_its_file_which_then_works(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    source = 'from cbmlib import kit\nclass Mine(kit.Regime):\n    name = "mine"\n'
    source += (
        "    def transform_batch(self, batch, noise):\n        return batch._replace(images=-batch.images)\n"
    )
    cell = {"__name__": "__main__"}
    exec(source, cell)

    def study(regime):
        arms = ["conventional", kit.Arm("mine", regimes=[regime])]
        return kit.Study(kit.Experiment("try", arms=arms, datasets=["digits"]), "smoke")

    with pytest.raises(kit.UserError, match="%%writefile mine.py"):
        study(cell["Mine"])
    (tmp_path / "notebooks/mine.py").write_text(source)
    assert study("mine.py").request.regime_files == {"mine": tmp_path / "notebooks/mine.py"}


@pytest.mark.slow
def test_a_cell_that_is_run_again_gets_its_time_anew(tmp_path, monkeypatch):
    study = kit.Study("table2", "smoke", results=tmp_path, regimes="cbm", seeds=0, hours=1)
    assert "the one seed 0" in study.notes[-1]
    later = study.request.deadline + 1
    monkeypatch.setattr("time.time", lambda: later)
    assert len(study.run().records) == 1


@pytest.mark.parametrize("name", ["compare", "figure6"])
def test_a_dry_run_in_a_notebook_trains_and_writes_nothing(name, tmp_path, capsys):
    run(name, tmp_path, profile="smoke", dry_run=True, data=write_classes(tmp_path / "photos"))
    assert "This was a dry run" in capsys.readouterr().out and not (tmp_path / "results").exists()


def test_the_advice_on_an_unreadable_file_works_where_it_is_read(tmp_path):
    photos = write_classes(tmp_path / "photos")
    (photos / "train/cat/bad.png").touch()
    with pytest.raises(kit.UserError, match="bad.png") as refused:
        kit.Study("compare", "smoke", results=tmp_path / "results", data=photos).plan()
    advice = {}
    exec(refused.value._render_traceback_()[0].split("`")[1], {}, advice)
    assert len(kit.Study("compare", "smoke", results=tmp_path / "results", data=photos, **advice).plan()) == 4


def test_a_notebook_gets_advice_in_its_own_words():
    error = kit.UserError("set DATA to /my/DATA/x, or use PROFILE=cpu, FORCE=1 (--force) or HOURS=2")
    assert error._render_traceback_() == [
        'set `data` to /my/DATA/x, or use `profile = "cpu"`, '
        '`options = {"force": True}` or `options = {"hours": 2}`'
    ]
    with pytest.raises(KeyboardInterrupt) as stopped, stoppable():
        raise KeyboardInterrupt
    assert "The runs are saved" in stopped.value._render_traceback_()[0]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_each_notebook_is_in_the_index_keeps_a_checked_output_and_names_no_path(path):
    assert f"({path.name})" in (ROOT / "notebooks/README.md").read_text()
    assert not any("cbmlib.kit." in cell["source"] for cell in code_cells(path))
    cells = json.loads(path.read_text())["cells"]
    outputs = json.dumps([cell.get("outputs") for cell in cells])
    assert str(ROOT) not in outputs and "Warning" not in outputs
    checked = [c for c in cells if c.get("outputs") and "nbval-check-output" in c["metadata"].get("tags", [])]
    assert checked or path.stem in ("explore_masks", "colab")
