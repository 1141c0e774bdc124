import numpy as np
import pytest

from cbmlib.kit.analysis import claims
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.params import load_arms, load_experiments
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting.verdicts import conclusion, evidence
from tests.reporting.invented import invented, record

BASELINE = np.arange(60.0, 70)
WOBBLE = np.tile([0.1, -0.1], 5)


def verdict_of(name, results):
    return next(judgement for judgement in claims.judge([results]) if judgement.claim.name == name)


@pytest.mark.parametrize(
    ("cbm", "profile", "verdict"),
    [
        (BASELINE + 2 + WOBBLE, "cpu", "supported"),
        (BASELINE - 2 + WOBBLE, "cpu", "contradicted"),
        (BASELINE + 20 * WOBBLE, "cpu", "inconclusive"),
        ((BASELINE + 2 + WOBBLE)[:9], "cpu", "no verdict"),
        ([70], "cpu", "no verdict"),
        ([*(BASELINE + 2 + WOBBLE)[:9], None], "cpu", "no verdict"),
        ([], "cpu", "not run"),
        (BASELINE + 2 + WOBBLE, "demo", "no verdict"),
    ],
)
def test_verdicts(cbm, profile, verdict):
    results = invented({"conventional": BASELINE, "cbm": cbm}, profile)
    assert claims.judge([results])[0].verdict == verdict


def test_a_verdict_uses_exactly_the_planned_seeds():
    more = invented({"conventional": [*BASELINE, 99], "cbm": [*(BASELINE + 2 + WOBBLE), 1], "cbs": BASELINE})
    first, rivals = claims.judge([more])[:2]
    assert (
        first.verdict == "supported" and evidence(first).startswith("+2.00 [") and "n=10" in evidence(first)
    )
    assert rivals.comparisons[0].difference.n == 3
    narrowed = invented({"conventional": BASELINE, "cbm": BASELINE + 2 + WOBBLE}, seeds="0-3")
    judgement = claims.judge([narrowed])[0]
    assert judgement.verdict == "no verdict" and evidence(judgement).startswith("+2.00 [")
    assert "4 of 10 seeds" in evidence(judgement)


def test_an_undecided_claim_says_what_it_rules_out_and_what_would_decide():
    text = evidence(claims.judge([invented({"conventional": BASELINE, "cbm": BASELINE + 20 * WOBBLE})])[0])
    assert "[-1.51, +1.51]" in text and "rules out a gain above 1.51 points" in text
    assert "about 24 seeds would decide a gain of the published size (1.28 points)" in text


def test_a_claim_is_not_supported_while_a_rival_is_missing():
    judgement = claims.judge([invented({"cbs": [50, 51, 52], "cbm": [62, 63.1, 64]})])[1]
    assert judgement.verdict == "inconclusive" and "3 missing" in evidence(judgement)


@pytest.mark.parametrize(("grids", "verdict"), [([4], "not run"), ([4, 8], "inconclusive")])
def test_table2s_own_run_does_not_make_a_sweep(grids, verdict):
    scores = {"conventional": [60, 61, 62]} | {f"grid_{grid}": [62, 63.1, 64] for grid in grids}
    assert claims.judge([invented(scores, name="figure3")])[0].verdict == verdict


def test_every_claim_names_experiments_and_arms_that_exist():
    for claim in make_request("cpu").own.all_claims().values():
        for name in claim.experiments:
            assert {arm for pair in claim.pairs for arm in pair} <= {
                "*",
                "cl-mae",
                *load_experiments()[name].arms,
            }
    assert "cl-mae" not in load_arms()


def test_a_line_of_the_plan_that_names_a_model_is_for_that_model_alone():
    def seed_counts(name):
        return {len(result.condition.seeds) for result in invented({}, name=name, regimes="cbm").conditions}

    assert (seed_counts("table7"), seed_counts("table2")) == ({5}, {10})


def test_no_claim_is_judged_on_what_lacks_its_subject():
    scores = {"conventional": BASELINE, "cbm": BASELINE + 2 + WOBBLE}
    assert verdict_of("vit", invented(scores, name="table7")).verdict == "supported"
    assert verdict_of("vit", invented(scores, name="table7", models="resnet18")).verdict == "not run"
    table8 = invented(scores, name="table8")
    assert verdict_of("fine_tuning", table8).verdict == "supported"
    quoted = verdict_of("quoted_rival", table8)
    assert quoted.verdict == "not run" and evidence(quoted) == "resnet18.a1_in1k cannot show this"
    full = verdict_of("quoted_rival", invented({"cbm": [96, 97, 98, 97, 97]}, "paper", "table8"))
    assert full.verdict == "inconclusive" and full.begun[0].difference.mean == pytest.approx(97 - 86.8)


def test_less_is_better_for_a_loss(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "claims:\n  loss: {text: Lower, experiments: [table2], pairs: [[cbs, lscl]], metric: nll}"
    )
    design = make_design("table2", make_request("cpu", params=tmp_path / "own.yaml"))
    records = [
        record(design.conditions[arm], seed, 50, metrics={"nll": arm * (1 + seed / 50)})
        for arm in (1, 2)
        for seed in range(3)
    ]
    assert verdict_of("loss", stored_results(design, records)).verdict == "supported"


def test_an_undecided_claim_never_asks_for_seeds_that_it_has():
    text = evidence(claims.judge([invented({"conventional": BASELINE, "cbm": BASELINE + WOBBLE})])[0])
    assert (
        "these seeds were enough to show a gain of the published size" in text and "would decide" not in text
    )


def test_a_verdict_that_another_test_set_could_overturn_says_so():
    labels = np.arange(100) % 2

    def wrong(count):
        return np.where(np.arange(100) < count, 1 - labels, labels)

    def judged(gain):
        arms = {"conventional": [wrong(40)] * 10, "cbm": [wrong(40 - gain - seed % 2) for seed in range(10)]}
        return claims.judge([invented(arms, labels=labels)])[0]

    assert judged(1).verdict == "supported" and "includes zero" in evidence(judged(1))
    assert judged(30).verdict == "supported" and "includes zero" not in evidence(judged(30))


def test_the_conclusion_names_each_arms_baseline():
    scores = {"no_pretraining": [30, 31, 32], "mae": [40, 41.1, 42], "clmae": [41, 40, 42.5]}
    text = conclusion(invented(scores, name="clmae"))
    assert "Better than No pre-training in accuracy: MAE (+10.03 points, n=3)." in text
    assert "Not told apart from MAE in accuracy: CL-MAE (+0.13 points, n=3)." in text
