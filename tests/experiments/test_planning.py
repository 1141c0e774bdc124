"""The order of runs, missing inputs, the dry run and fetching."""

import pytest

from cbmlib.kit import Case, Experiment, Study, UserError
from cbmlib.kit.cli import arguments as cli
from cbmlib.kit.experiments import downloads
from cbmlib.kit.experiments.plan import distinct
from tests.helpers import design_of, run_here, study, write_classes


def order(*studies):
    return [run.title for run in distinct(run for each in studies for run in each.planned_runs())]


def test_the_cheapest_column_and_its_main_claim_come_first(tmp_path):
    asked = {"models": "resnet18", "datasets": "food101,cifar10", "seeds": "0,1", "hours": 1}
    titles = order(study(tmp_path, profile="paper", fresh=True, **asked))
    assert titles[:5] == [
        *(f"resnet18 cifar10 {arm} seed {seed}" for seed in (0, 1) for arm in ("conventional", "cbm")),
        "resnet18 cifar10 cbs seed 0",
    ]
    assert titles[12] == "resnet18 food101 conventional seed 0" and not list(tmp_path.iterdir())


def test_tables_are_planned_together_and_share_runs(tmp_path):
    titles = order(study(tmp_path, "table5", seeds="0,1"), study(tmp_path, "table4", seeds="0,1"))
    assert len(titles) == 2 * 9 and {title.split()[2] for title in titles[:4]} == {"conventional", "cbm"}


@pytest.mark.slow
def test_a_begun_run_goes_first(tmp_path):
    run_here(study(tmp_path, regimes="lerac", until_epoch=1))
    assert order(study(tmp_path))[:2] == [
        "resnet18 digits lerac seed 0",
        "resnet18 digits conventional seed 0",
    ]


def test_the_plan_fixes_the_seeds_of_the_profiles_own_protocol():
    def seeds(**asked):
        return {
            c.arm.name: (len(c.seeds), len(c.planned_seeds))
            for c in Study("table2", "cpu", **asked).design.conditions
        }

    assert (seeds()["cbm"], seeds()["cbs"], seeds(seeds="0-1")["cbm"]) == ((10, 10), (3, 3), (2, 10))
    assert seeds(settings="epochs=2")["cbm"] == (3, 3)


@pytest.mark.slow
def test_missing_data_costs_only_its_own_cells(command, tmp_path):
    results = study(tmp_path, regimes="cbm", datasets="sport_balls,digits", data=tmp_path).run()
    assert [result.is_complete for result in results.conditions] == [False, True]
    with pytest.raises(UserError, match="kaggle.com"):
        results.raise_if_failed()


def test_the_time_left_counts_no_run_whose_data_must_still_be_fetched_by_hand(tmp_path, monkeypatch):
    counted = []

    def count_runs(jobs, store, workers, progress):
        counted.append(progress.total)
        return {}

    monkeypatch.setattr("cbmlib.kit.experiments.running.run_locally", count_runs)
    write_classes(tmp_path / "sea_animals")
    study(tmp_path, regimes="cbm", datasets="sea_animals,sport_balls,digits", data=tmp_path).run()
    assert counted == [2]


def test_a_dry_run_needs_no_data_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = ["--profile=paper", "--models=resnet18", "--regimes=conventional,cbm", "--dry-run", "--fresh"]
    assert cli.main(["run", "table2", *flags]) == 0 and not list(tmp_path.iterdir())
    output = capsys.readouterr().out
    assert "Plan: 40 runs, 0 cached" in output and "Food-101: 5.0 GB" in output
    # 60,000 images of 3,072 bytes, and an archive of 170 MB with its unpacked copy.
    assert "525 MB" in next(line for line in output.splitlines() if "CIFAR-10 " in line)


def test_fetch_moves_weights_out_of_the_hubs_cache_and_names_what_it_cannot_get(tmp_path, monkeypatch):
    (hub := tmp_path / "hub").mkdir()
    (hub / "model.safetensors").write_text("weights")
    monkeypatch.setattr(downloads, "find_weights", lambda *_: hub / "model.safetensors")
    write_classes(tmp_path / "data/sea_animals")
    asked = {"models": "resnet18.a1_in1k", "datasets": "sea_animals,sport_balls", "regimes": "cbm"}
    design = study(tmp_path, data=tmp_path / "data", **asked).design
    with pytest.raises(UserError, match="1 problem\n.*Sport Balls"):
        downloads.fetch(design.conditions, design.request)
    assert (tmp_path / "data/weights/resnet18.a1_in1k/model.safetensors").read_text() == "weights"


def test_cases_combine_only_what_they_name(tmp_path):
    cases = [
        Case("resnet18", "cifar10", ["conventional", "cbm"]),
        Case("resnet18", "vessels", ["cutout"], ["cpu"]),
    ]
    arms = ["conventional", "cbm", "cutout"]
    experiment = Experiment("x", arms=arms, datasets=["cifar10", "vessels"], cases=cases, seeds=[7, 8, 9])

    def run(profile, **asked):
        conditions = design_of(experiment, profile, **asked).conditions
        return [(condition.dataset.name, condition.arm.name, condition.seeds) for condition in conditions]

    assert run("smoke") == [("digits", "conventional", (0, 1)), ("digits", "cbm", (0, 1))]
    assert run("cpu", regimes="cutout") == [("vessels", "cutout", (7, 8, 9))]
    assert [data for data, *_ in run("cpu", regimes="uniform")] == ["cifar10", "vessels"]


@pytest.mark.slow
def test_a_lacking_model_is_trained_again_and_its_record_stays(command, tmp_path):
    (record,) = study(tmp_path, regimes="cbm").run().records
    stored = (tmp_path / f"smoke/runs/{record.run.key}.json").read_bytes()
    again = study(tmp_path, regimes="cbm", keep_models=True)
    again.train_lacking_models({record.run.key})
    assert [file.stem for file in again.results_so_far().model_files] == [record.run.key]
    assert (tmp_path / f"smoke/runs/{record.run.key}.json").read_bytes() == stored


def test_volumes_are_refused_in_bf16_on_a_processor(command):
    flags = ["--profile=smoke", "--datasets=synthetic_volumes", "--set=precision=bf16 device=cpu"]
    assert "set precision=fp32" in command("run", "pspd", *flags, "--dry-run", status=1)
