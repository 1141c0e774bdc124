import numpy as np
import pandas as pd
import pytest

from cbmlib.kit.analysis.claims import joined_from_parts
from cbmlib.kit.experiments.identity import match
from tests.helpers import design_of
from tests.reporting.invented import invented, record, verdicts_of

BASELINE = np.arange(60.0, 70)
WOBBLE = np.tile([0.1, -0.1], 5)
BETTER = BASELINE + 2 + WOBBLE


def judged(scores, *arguments, claim=0, **request):
    return verdicts_of(invented(scores, *arguments, **request)).iloc[claim]


@pytest.mark.parametrize(
    ("cbm", "profile", "verdict"),
    [
        (BETTER, "cpu", "supported"),
        (BASELINE - 2 + WOBBLE, "cpu", "contradicted"),
        (BASELINE + 20 * WOBBLE, "cpu", "inconclusive"),
        (BETTER[:9], "cpu", "no verdict"),
        ([70], "cpu", "no verdict"),
        ([*BETTER[:9], None], "cpu", "no verdict"),
        ([], "cpu", "not run"),
        (BETTER, "demo", "no verdict"),
    ],
)
def test_verdicts(cbm, profile, verdict):
    assert judged({"conventional": BASELINE, "cbm": cbm}, profile).verdict == verdict


def test_a_verdict_uses_exactly_the_planned_seeds():
    scores = {"conventional": [*BASELINE, 99], "cbm": [*BETTER, 1], "cbs": BASELINE}
    first, rivals = judged(scores, seeds="0-10"), judged(scores, seeds="0-10", claim=1)
    assert first.verdict == "supported" and first.measured.startswith("+2.00 [") and "n=10" in first.measured
    assert (
        rivals.comparisons[0]["n"] == 3
        and rivals.verdict == "inconclusive"
        and "3 not run" in rivals.measured
    )
    narrowed = judged(scores, seeds="0-3")
    assert narrowed.verdict == "no verdict" and "4 of 10 seeds" in narrowed.measured


@pytest.mark.parametrize("settings", ["epochs=30", "precision=fp32", "cbm.grid=4 width=0.25", "threads=2"])
def test_a_setting_at_the_value_that_it_has_changes_nothing(settings):
    same = judged({"conventional": BASELINE, "cbm": BETTER}, settings=settings)
    assert same.verdict == "supported" and "n=10" in same.measured
    assert "n=3" in judged({"conventional": BASELINE, "cbm": BETTER}, settings="epochs=31").measured


def test_an_undecided_claim_says_what_it_rules_out_and_what_would_decide():
    text = judged({"conventional": BASELINE, "cbm": BASELINE + 20 * WOBBLE}).measured
    assert "[-1.51, +1.51]" in text and "rules out a gain above 1.51 points" in text
    assert "about 24 seeds would decide a gain of the published size (1.28 points)" in text
    text = judged({"conventional": BASELINE, "cbm": BASELINE + WOBBLE}).measured
    assert "these seeds were enough" in text and "would decide" not in text


def test_one_complete_column_gets_its_own_verdict():
    verdicts = verdicts_of(invented({"conventional": BASELINE[:5], "cbm": BETTER[:5]}, "paper")).verdict
    assert verdicts.to_dict() == {
        "CBM beats conventional training": "inconclusive",
        "CBM beats conventional training, with ResNet-18, CIFAR-10": "supported",
        "CBM beats each rival curriculum": "not run",
    }


@pytest.mark.parametrize(
    ("grids", "verdict"), [([4], "not run"), ([4, 8], "inconclusive"), ([2, 4, 8], "supported")]
)
def test_table2s_own_run_does_not_make_a_sweep(grids, verdict):
    scores = {"conventional": [60, 61, 62]} | {f"grid_{grid}": [62, 63.1, 64] for grid in grids}
    assert judged(scores, name="figure3").verdict == verdict


def test_a_claim_of_several_notebooks_is_judged_whole():
    grids = {"conventional": [60, 61, 62]} | {f"grid_{grid}": [62, 63.1, 64] for grid in (2, 4, 8)}
    parts = [verdicts_of(invented(grids, name="figure3")), verdicts_of(invented({}, name="figure4"))]
    whole = joined_from_parts(pd.concat(parts))
    assert whole.verdict.to_dict() == {
        "The gain holds across grids, maximum ratios and periods": "inconclusive"
    }


def test_no_claim_is_judged_on_what_lacks_its_subject():
    scores = {"conventional": BASELINE, "cbm": BETTER}
    assert judged(scores, name="table7").verdict == "supported"
    assert judged(scores, name="table7", models="resnet18").verdict == "not run"
    assert judged(scores, name="table8", claim=1).verdict == "supported"
    assert judged(scores, name="table8").measured == "resnet18.a1_in1k cannot show this"
    quoted = judged({"cbm": [96, 97, 98, 97, 97]}, "paper", "table8")
    assert quoted.verdict == "inconclusive" and quoted.comparisons[0]["difference"] == pytest.approx(
        97 - 86.8
    )


def test_less_is_better_for_a_loss(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "claims:\n  loss: {text: Lower, experiments: [table2], pairs: [[cbs, lscl]], metric: nll}"
    )
    design = design_of("table2", "cpu", params=tmp_path / "own.yaml")
    records = [
        record(design.conditions[arm], seed, 50, metrics={"nll": arm * (1 + seed / 50)})
        for arm in (1, 2)
        for seed in range(3)
    ]
    assert verdicts_of(match(design, records)).verdict.iloc[-1] == "supported"


@pytest.mark.parametrize(("gain", "doubted"), [(1, True), (30, False)])
def test_a_verdict_that_another_test_set_could_overturn_says_so(gain, doubted):
    labels = np.arange(100) % 2

    def wrong(count):
        return np.where(np.arange(100) < count, 1 - labels, labels)

    arms = {"conventional": [wrong(40)] * 10, "cbm": [wrong(40 - gain - seed % 2) for seed in range(10)]}
    found = judged(arms, labels=labels)
    assert found.verdict == "supported" and ("includes zero" in found.measured) == doubted


def test_paused_arms_are_compared_at_one_epoch_and_give_no_verdict():
    conventional = [[10, 20, 90], [10, 21, 90], [10, 22, 90]]
    found = judged({"conventional": conventional, "cbm": [[5, 30], [5, 31.1], [5, 32.2]]})
    assert found.verdict == "no verdict" and found.measured.startswith("+10.10")
    assert "paused at epoch 2, n=3" in found.measured


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [([1, 2] * 5, "met"), ([4, -3] * 5, "missed"), ([-1, -2] * 5, "missed"), ([1, 2], "no verdict")],
)
def test_the_aim_of_beating_cutout_needs_every_seed_and_an_interval_above_zero(gains, verdict):
    scores = {"cutout": BASELINE, "recommended": BASELINE[: len(gains)] + gains}
    assert judged(scores, name="recommended", claim=1).verdict == verdict


@pytest.mark.parametrize(("ours", "verdict"), [([72, 69, 70], "met"), ([70, 69, 70.5], "missed")])
def test_the_aim_of_doing_no_harm_is_judged_by_the_mean(ours, verdict):
    scores = {"conventional_augmented_long": [70, 70, 70], "recommended_augmented_long": ours}
    assert judged(scores, name="recommended", claim=2).verdict == verdict
