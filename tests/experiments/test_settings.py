import pytest

from cbmlib.kit.support.errors import UserError
from tests.helpers import design_of, jobs_of, study


def conditions(name="table2", profile="paper", **arguments):
    return design_of(name, profile, **arguments).conditions


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"profile": "papr"}, "'paper'"),
        ({"models": "wide_resnt"}, "'wide_resnet'"),
        ({"datasets": "cifar1O"}, "'cifar10'"),
        ({"regimes": "cbm+lerak"}, "'lerac'"),
        ({"seeds": "0,x"}, "SEEDS"),
        ({"jobs": 0}, "JOBS"),
        ({"settings": "epochs"}, "name=value"),
        ({"settings": "cbm.grid=99"}, "cbm.grid 99 does not fit"),
        ({"settings": "cbm.schedule=[0.1, 0.2]"}, "3 ratios"),
        ({"settings": "pretrained=true"}, "no pretrained weights"),
        ({"models": "yolov5s"}, "does not fit"),
    ],
)
def test_a_bad_request_stops_before_the_data_is_touched(tmp_path, arguments, words):
    with pytest.raises(UserError, match=words):
        study(tmp_path, **arguments)
    assert not list(tmp_path.iterdir())


def test_the_paper_profile_has_the_papers_recipes():
    found = {
        condition.pair: (
            condition.recipe.side,
            condition.recipe.epochs,
            condition.recipe.weight_decay,
            condition.regimes[0].options["max_ratio"],
        )
        for condition in conditions(regimes="cbm") + conditions("table8", regimes="cbm")
    }
    assert found == {
        ("resnet18", "cifar10"): (32, 200, 5e-4, 0.4),
        ("resnet18", "cifar100"): (32, 200, 5e-4, 0.4),
        ("resnet18", "tiny_imagenet"): (64, 100, 1e-4, 0.6),
        ("resnet18", "food101"): (64, 200, 5e-4, 0.6),
        ("wide_resnet", "cifar10"): (32, 200, 5e-4, 0.4),
        ("wide_resnet", "cifar100"): (32, 200, 1e-4, 0.4),
        ("wide_resnet", "tiny_imagenet"): (64, 100, 1e-4, 0.4),
        ("wide_resnet", "food101"): (64, 200, 1e-4, 0.6),
        ("cvt13", "cifar10"): (64, 40, 0, 0.4),
        ("cvt13", "cifar100"): (64, 40, 0, 0.6),
        ("cvt13", "tiny_imagenet"): (64, 40, 0, 0.6),
        ("cvt13", "food101"): (224, 40, 0, 0.6),
        ("cvt13", "sea_animals"): (224, 40, 0, 0.6),
        ("cvt13", "sport_balls"): (224, 40, 0, 0.6),
        ("cvt13", "architectural_heritage"): (128, 40, 0, 0.6),
    }
    assert {tuple(condition.recipe.drop_epochs) for condition in conditions(models="resnet18")} == {
        (31, 61, 91)
    }


def test_paper_without_a_gpu_gives_its_estimate_and_stops(tmp_path):
    arguments = {"profile": "paper", "models": "resnet18", "datasets": "cifar10", "settings": "device=cpu"}
    # 6 runs of 200 epochs: 50,000 images at 3 x 1.11 GFLOP, and 10,000 at 1.11.
    with pytest.raises(UserError, match=r"6 missing runs are about 0\.21 EFLOP.*FORCE=1"):
        study(tmp_path, fresh=True, **arguments)
    assert len(study(tmp_path, force=True, **arguments).design.conditions) == 6


def test_tables_share_runs_and_any_difference_makes_a_new_one(tmp_path):
    def keys(name="table2", **arguments):
        return {job.run.key for job in jobs_of(study(tmp_path, name, **arguments))}

    assert len(keys() & keys("table4")) == 2 and len(keys("table5") - keys() - keys("table4")) == 1
    assert len(keys() - keys(settings="cbm.grid=8")) == 1 and keys() == keys(settings="threads=2")
    for change in ({"settings": "precision=bf16"}, {"settings": "momentum=0.8"}, {"seeds": "1"}):
        assert not keys() & keys(**change)
