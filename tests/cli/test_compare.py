"""The answer of `compare`: each verdict, and the model that is then offered."""

import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import cbmlib
from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.experiments.identity import match
from cbmlib.kit.reporting.advice import python_advice
from cbmlib.kit.reporting.answer import first_model, plain_answer
from tests.helpers import design_of, write_classes, write_shades
from tests.reporting.invented import record

LABELS = np.arange(400) % 2


def wrong_at(labels, positions):
    return np.where(np.isin(np.arange(len(labels)), positions), 1 - labels, labels)


def mistakes(*counts):
    return [wrong_at(LABELS, range(count)) for count in counts]


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Return the answer on made-up runs: for each arm, its test predictions and validation scores by seed."""
    folder = write_classes(tmp_path / "my scans", count=1)
    monkeypatch.setattr("cbmlib.kit.reporting.answer.model_fault", lambda *_: "")

    def of(labels=LABELS, words=plain_answer, **arms):
        design = design_of("compare", "cpu", data=folder, results=tmp_path, regimes=list(arms))
        records = []
        for condition in design.conditions:
            predictions, validation = arms[condition.arm.name]
            for seed, answers in enumerate(predictions):
                records.append(
                    record(condition, seed, answers, labels=labels, details={"validation_samples": 100})
                )
                for name in ("validation_accuracy", "validation_balanced_accuracy") if validation else ():
                    records[-1].metrics[name] = validation[seed]
        return words(design, runs_frame(match(design, records)))

    return of


PLAIN = mistakes(80, 82, 84), [80, 82, 81]
BETTER, WORSE, ALIKE = mistakes(20, 21, 26), mistakes(140, 143, 141), mistakes(78, 85, 82)


@pytest.mark.parametrize(
    ("cbm", "verdict", "offered"),
    [
        ((BETTER, [90, 91, 93]), "CBM helped", "CBM, seed 2"),
        ((WORSE, [60, 63, 61]), "CBM hurt", "Conventional, seed 1"),
        ((ALIKE, [79, 80, 82]), "cannot tell", "Conventional, seed 1"),
        # The test set neither strikes an arm out nor promotes one.
        ((WORSE, [90, 91, 93]), "CBM hurt", "CBM, seed 2"),
        ((BETTER, [70, 71, 73]), "CBM helped", "Conventional, seed 1"),
        ((ALIKE, [82, 83, 81]), "cannot tell", "CBM, seed 1"),
    ],
)
def test_the_first_five_lines_give_the_verdict_and_the_model_that_validation_chose(
    answer, cbm, verdict, offered
):
    text = answer(conventional=PLAIN, cbm=cbm)
    trained, masking, model, _, command = text.splitlines()[:5]
    assert "pretrained" in trained and "224 px" in trained and verdict in masking
    assert f"({offered})" in model and " predict " in command
    assert ("cbmlib.MaskTransform" in text) == offered.startswith("CBM")


def test_validation_ranks_two_arms_that_help_and_the_score_is_that_models(answer):
    text = answer(conventional=PLAIN, cbm=(BETTER, [88, 89, 90]), cutout=(mistakes(40, 44, 41), [90, 95, 92]))
    assert "CBM and Cutout helped" in text and "(Cutout, seed 1), with test accuracy 89.00%" in text


def test_frozen_features_are_handed_over_if_they_win_on_validation_and_are_no_masker(answer):
    text = answer(conventional=PLAIN, cbm=(WORSE, [60, 63, 61]), frozen=(ALIKE, [85] * 3))
    trained, masking, model = text.splitlines()[:3]
    assert "frozen features" in trained and masking == "Masking: CBM hurt."
    assert "(Frozen features, seed 0)" in model and "Frozen features against Conventional" in text
    assert "(Conventional, seed 1)" in answer(conventional=PLAIN, frozen=(BETTER, [75] * 3))


def test_an_arm_replaces_frozen_features_only_by_more_than_one_of_the_100_validation_samples(answer):
    kept = answer(conventional=PLAIN, frozen=(WORSE, [80] * 3))
    assert "(Frozen features, seed 0)" in kept and "more than one sample" in kept
    assert "(Conventional, seed 1)" in answer(
        conventional=(PLAIN[0], [81, 82, 81]), frozen=(BETTER, [80] * 3)
    )


def test_a_first_model_is_offered_once_a_frozen_run_has_learnt(answer):
    assert " predict " in answer(words=first_model, conventional=([], None), frozen=(BETTER[:1], [90]))
    assert not answer(words=first_model, conventional=PLAIN, frozen=([], None))
    assert not answer(words=first_model, conventional=PLAIN, frozen=(BETTER[:1], [50]))


def test_runs_without_validation_scores_give_the_first_model_whatever_the_test_set_says(answer):
    assert "(Conventional, seed 0)" in answer(conventional=(PLAIN[0], None), cbm=(BETTER, None))


def test_the_model_itself_is_judged_and_not_its_arms_mean(answer):
    one_label = [LABELS * 0, *BETTER[1:]]
    assert "No model is offered" in answer(conventional=(one_label, [95, 90, 91]))
    assert "(Conventional, seed 2)" in answer(conventional=(one_label, [50, 90, 91]))
    assert "nothing is compared" in answer(conventional=PLAIN)


def test_no_model_is_offered_if_none_has_learnt(answer):
    guesses = mistakes(200, 198, 202), [50, 51, 52]
    assert "No model is offered" in answer(conventional=guesses, cbm=guesses)


def test_one_image_of_twelve_is_no_gain(answer):
    labels = LABELS[:12]
    text = answer(labels, conventional=([wrong_at(labels, [0])] * 3, None), cbm=([labels] * 3, None))
    assert "+8.33 points" in text and "cannot tell" in text and "12 test samples" in text


def test_with_unequal_classes_the_answer_rests_on_balanced_accuracy(answer):
    labels = (np.arange(400) < 45).astype(int)
    found = [wrong_at(labels, [*range(5 + seed), *range(50, 120)]) for seed in range(3)]
    text = answer(labels, conventional=([labels * 0] * 3, None), cbm=(found, None))
    gain = 100 * np.mean([balanced_accuracy_score(labels, answers) for answers in found]) - 50
    assert (
        f"{gain:+.2f} points of balanced accuracy" in text and "CBM helped" in text and "scores 88.8%" in text
    )


@pytest.mark.parametrize(
    ("arm", "settings"),
    [
        ("cbm", "cbm.grid=2 cbm.max_ratio=0.8"),
        ("cbm_falling", "cbm.saliency=uniform cbm.shift=true"),
        ("recommended", None),
        ("recommended", "recommended.max_ratio=0.9"),
    ],
)
def test_the_line_of_python_masks_as_the_arm_does(arm, settings):
    (condition,) = design_of("compare", "smoke", regimes=arm, settings=settings).conditions
    masking = eval(python_advice(condition).rpartition("masking = ")[2], {"cbmlib": cbmlib})
    (regime,) = condition.build_regimes()
    images, noise = torch.rand(4, 3, 16, 16), torch.rand(4, regime.random_numbers())
    for epoch in range(condition.recipe.epochs):
        masking.set_epoch(epoch)
        regime.set_epoch(epoch)
        assert torch.equal(cbmlib.SaliencyMasker.forward(masking, images, noise), regime.hide(images, noise))


def test_the_line_for_cutout_hides_a_hole_of_its_size():
    (condition,) = design_of("compare", "smoke", regimes="cutout").conditions
    masking = eval(python_advice(condition).rpartition("masking = ")[2], {"cbmlib": cbmlib})
    assert (masking(torch.ones(200, 3, 32, 32))[:, 0] == 0).sum((1, 2)).max() == 16 * 16


@pytest.mark.slow
def test_compare_holds_out_validation_data_and_hands_over_a_whole_model(command, tmp_path, monkeypatch):
    write_shades(tmp_path / "my photos", count=25)
    flags = ["run", "compare", "--profile=smoke", "--data=my photos", "--regimes=conventional,cbm"]
    printed = command(*flags)
    assert "Conventional 100.00" in printed
    split = (tmp_path / "results/smoke/compare_split.csv").read_text()
    assert [split.count(f",{name}\n") for name in ("train", "validation", "test")] == [32, 8, 10]

    # A model file of another run is passed over, and the printed commands work from any folder.
    offered = tmp_path / re.search(r"Model to use: (\S+)", printed)[1]
    shutil.copy(next(path for path in offered.parent.iterdir() if path != offered), offered)
    command(*flags)
    text = (tmp_path / "results/smoke/compare_answer.txt").read_text()
    assert "is damaged, or another run's" in text and offered.name not in text
    monkeypatch.chdir(tmp_path / "results")
    predict, rerun = [shlex.split(line) for line in text.splitlines() if re.search(" (rerun|predict) ", line)]
    assert shutil.which(predict[0])
    label = command(*predict[predict.index("predict") :]).splitlines()[1].split(",")[1]
    assert f"/{label}/" in predict[-1]
    command(*rerun[rerun.index("rerun") :])
    monkeypatch.chdir(tmp_path)
    assert f"models/{offered.name} (" in command(*flags)
