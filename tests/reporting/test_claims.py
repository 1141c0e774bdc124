import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.experiments.params import load_arms, load_experiments
from cbmlib.kit.experiments.request import make_request
from cbmlib.kit.reporting import claims, class_tables, exhibits, tables
from tests.helpers import write_classes
from tests.reporting.invented import invented, record

BASELINE = np.arange(60.0, 70)
WOBBLE = np.tile([0.1, -0.1], 5)


def verdict_of(name, results):
    return next(judgement for judgement in claims.judge([results]) if judgement.claim.name == name)


@pytest.mark.parametrize(
    ("cbm", "profile", "verdict", "answer"),
    [
        (BASELINE + 2 + WOBBLE, "cpu", "supported", ": it helps"),
        (BASELINE - 2 + WOBBLE, "cpu", "contradicted", ": it hurts"),
        (BASELINE + 20 * WOBBLE, "cpu", "inconclusive", "cannot tell"),
        ((BASELINE + 2 + WOBBLE)[:9], "cpu", "no verdict", "only 9 of 10 seeds"),
        ([70], "cpu", "no verdict", "no interval"),
        ([*(BASELINE + 2 + WOBBLE)[:9], None], "cpu", "no verdict", "some runs failed"),
        ([], "cpu", "not run", "no answer"),
        (BASELINE + 2 + WOBBLE, "demo", "no verdict", "too short"),
    ],
)
def test_verdicts(cbm, profile, verdict, answer):
    results = invented({"conventional": BASELINE, "cbm": cbm}, profile)
    assert claims.judge([results])[0].verdict == verdict and answer in claims.plain_answer(results)


def test_a_verdict_uses_exactly_the_planned_seeds():
    more = invented({"conventional": [*BASELINE, 99], "cbm": [*(BASELINE + 2 + WOBBLE), 1], "cbs": BASELINE})
    first, rivals = claims.judge([more])[:2]
    assert first.verdict == "supported" and first.evidence.startswith("+2.00 [") and "n=10" in first.evidence
    assert rivals.comparisons[0].difference.n == 3
    narrowed = invented({"conventional": BASELINE, "cbm": BASELINE + 2 + WOBBLE}, seeds="0-3")
    judgement = claims.judge([narrowed])[0]
    assert judgement.verdict == "no verdict" and judgement.evidence.startswith("+2.00 [")
    assert "4 of 10 seeds" in judgement.evidence


def test_an_undecided_claim_says_what_it_rules_out_and_what_would_decide():
    evidence = claims.judge([invented({"conventional": BASELINE, "cbm": BASELINE + 20 * WOBBLE})])[0].evidence
    assert "[-1.51, +1.51]" in evidence and "rules out a gain above 1.51 points" in evidence
    assert "about 24 seeds would decide a gain of the published size (1.28 points)" in evidence


def test_a_claim_is_not_supported_while_a_rival_is_missing():
    judgement = claims.judge([invented({"cbs": [50, 51, 52], "cbm": [62, 63.1, 64]})])[1]
    assert judgement.verdict == "inconclusive" and "3 missing" in judgement.evidence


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


def test_no_claim_is_judged_on_what_lacks_its_subject():
    scores = {"conventional": BASELINE, "cbm": BASELINE + 2 + WOBBLE}
    assert verdict_of("vit", invented(scores, name="table7")).verdict == "supported"
    assert verdict_of("vit", invented(scores, name="table7", models="resnet18")).verdict == "not run"
    table8 = invented(scores, name="table8")
    assert verdict_of("fine_tuning", table8).verdict == "supported"
    quoted = verdict_of("quoted_rival", table8)
    assert quoted.verdict == "not run" and quoted.evidence == "resnet18.a1_in1k cannot show this"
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


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_classes(tmp_path / "my scans", count=1)

    def results(labels, **arms):
        design = make_design("compare", make_request("cpu", data=folder, regimes="conventional,cbm"))
        records = [
            record(condition, seed, predictions, labels=labels, details={"class_counts": [7, 3]})
            for condition in design.conditions
            for seed, predictions in enumerate(arms[condition.arm.name])
        ]
        return stored_results(design, records)

    return results


def wrong_at(labels, *positions):
    return np.where(np.isin(np.arange(len(labels)), positions), 1 - labels, labels)


def test_one_image_of_twelve_is_no_gain(own):
    labels = np.arange(12) % 2
    answer = claims.plain_answer(own(labels, conventional=[wrong_at(labels, 0)] * 3, cbm=[labels] * 3))
    assert "+8.33 points" in answer and "cannot tell" in answer and "12 test samples" in answer
    assert "needs a larger test set" in answer and "learnt nothing" not in answer


def test_with_unequal_classes_the_answer_rests_on_balanced_accuracy(own):
    labels = (np.arange(400) < 45).astype(int)
    found = [wrong_at(labels, *range(5 + seed), *range(50, 120)) for seed in range(3)]
    results = own(labels, conventional=[labels * 0] * 3, cbm=found)
    answer, gain = claims.plain_answer(results), np.mean([balanced_accuracy_score(labels, p) for p in found])
    assert f"balanced accuracy by {100 * gain - 50:+.2f} points" in answer and ": it helps" in answer
    assert 'Always answering "class 0" scores 88.8%' in answer and "would not give: Conventional." in answer
    assert tables.results_table(results).frame.balanced_accuracy_mean.tolist() == pytest.approx(
        [50, 100 * gain]
    )
    assert tables.classes_table(results).rows[1][1:] == ["class 1", "3", "45", "0.00", "86.67"]
    expected = np.mean([confusion_matrix(labels, p) for p in found], 0)
    rows = class_tables.confusion_table(results).rows[2:]
    assert np.array([row[3:] for row in rows], float) == pytest.approx(expected)


def test_the_model_to_use_is_chosen_without_the_test_set(own, tmp_path, capsys):
    labels = np.arange(40) % 2
    results = own(labels, conventional=[labels] * 3, cbm=[wrong_at(labels, 0, 1, 2), labels, labels])
    key = results.conditions[1].finished[0].run.key
    answer = claims.plain_answer(results)
    assert f"cbm predict results/cpu/models/{key}.safetensors" in answer and "fixed beforehand" in answer
    assert f"make rerun RUN={key} KEEP_MODELS=1 DATA='my scans' PROFILE=cpu" in answer
    assert str(tmp_path) not in answer

    best = results.conditions[0].finished[2]
    for run in results.records:
        run.metrics["validation_accuracy"] = 90 if run is best else 80
    (tmp_path / "results/cpu/models").mkdir(parents=True)
    (tmp_path / f"results/cpu/models/{best.run.key}.safetensors").touch()
    assert exhibits.write_exhibits(results)[0].name == "compare"
    answer = (tmp_path / "results/cpu/compare_answer.txt").read_text()
    assert best.run.key in answer and "validation accuracy (90.00%)" in answer and "rerun" not in answer
    assert capsys.readouterr().out.count("Wrote in results/cpu: compare.{csv,md,tex}") == 1
