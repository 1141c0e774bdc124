"""The answer of `compare`: each verdict, and the model that is then offered."""

import re
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
from sklearn.metrics import balanced_accuracy_score

import cbmlib
from cbmlib.kit import make_request, plain_answer
from cbmlib.kit.experiments.design import make_design
from cbmlib.kit.experiments.identity import stored_results
from cbmlib.kit.reporting.python_lines import python_advice
from tests.helpers import write_classes, write_shades
from tests.reporting.invented import record

LABELS = np.arange(400) % 2


def wrong_at(labels, positions):
    return np.where(np.isin(np.arange(len(labels)), positions), 1 - labels, labels)


def mistakes(*counts):
    return [wrong_at(LABELS, range(count)) for count in counts]


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Return the answer on made-up runs: for each arm, its test predictions and validation scores by seed."""
    folder, metrics = write_classes(tmp_path / "my scans", count=1), {}
    monkeypatch.setattr("cbmlib.kit.reporting.offer.model_fault", lambda *_: "")
    monkeypatch.setattr(
        "cbmlib.kit.reporting.offer.read_description",
        lambda path: SimpleNamespace(metrics=metrics[path.stem]),
    )

    def of(labels=LABELS, **arms):
        design = make_design(
            "compare", make_request("cpu", data=folder, results=tmp_path, regimes=list(arms))
        )
        records = []
        for condition in design.conditions:
            predictions, validation = arms[condition.arm.name]
            for seed, answers in enumerate(predictions):
                made = record(condition, seed, answers, labels=labels)
                if validation:
                    made.metrics["validation_accuracy"] = validation[seed]
                metrics[made.run.key] = made.metrics
                records.append(made)
        return plain_answer(stored_results(design, records))

    return of


PLAIN = mistakes(80, 82, 84), [80, 82, 81]
BETTER, WORSE, ALIKE = mistakes(20, 21, 26), mistakes(140, 143, 141), mistakes(78, 85, 82)


@pytest.mark.parametrize(
    ("cbm", "verdict", "offered"),
    [
        ((BETTER, [90, 91, 93]), "it helps", "CBM, seed 2"),
        ((WORSE, [60, 63, 61]), "it hurts", "Conventional, seed 1"),
        ((ALIKE, [83, 80, 82]), "cannot tell", "Conventional, seed 1"),
        # Ahead on validation data, but found worse, or useless.
        ((WORSE, [90, 91, 93]), "it hurts", "Conventional, seed 1"),
        ((mistakes(200, 198, 202), [90, 91, 93]), "would not give: CBM", "Conventional, seed 1"),
        # The test set alone promotes nothing.
        ((BETTER, [70, 71, 73]), "so not taken: CBM", "Conventional, seed 1"),
        ((ALIKE, [90, 93, 91]), "cannot tell", "CBM, seed 1"),
    ],
)
def test_a_verdict_and_the_model_that_is_then_offered(answer, cbm, verdict, offered):
    text = answer(conventional=PLAIN, cbm=cbm)
    assert verdict in text and f"({offered})" in text
    assert ("cbmlib.MaskTransform" in text) == offered.startswith("CBM")


def test_validation_ranks_two_arms_that_help_and_the_scores_are_that_models(answer):
    text = answer(conventional=PLAIN, cbm=(BETTER, [88, 89, 90]), cutout=(mistakes(40, 44, 41), [90, 95, 92]))
    assert text.count("it helps") == 2 and "(Cutout, seed 1)" in text
    assert "validation accuracy 95.00%, test accuracy 89.00%" in text


def test_released_runs_without_validation_scores_still_give_a_model(answer):
    conventional = PLAIN[0], None
    assert "(Conventional, seed 0)" in answer(conventional=conventional, cbm=(WORSE, None))
    assert "(CBM, seed 0)" in answer(conventional=conventional, cbm=(BETTER, None))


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
    assert f"balanced accuracy by {gain:+.2f} points" in text and ": it helps" in text
    assert "scores 88.8%" in text and "would not give: Conventional." in text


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
    (condition,) = make_design("compare", make_request("smoke", regimes=arm, settings=settings)).conditions
    masking = eval(python_advice(condition).rpartition("masking = ")[2], {"cbmlib": cbmlib})
    (regime,) = condition.build_regimes()
    images, noise = torch.rand(4, 3, 16, 16), torch.rand(4, regime.random_numbers())
    for epoch in range(condition.recipe.epochs):
        masking.set_epoch(epoch)
        regime.set_epoch(epoch)
        assert torch.equal(cbmlib.SaliencyMasker.forward(masking, images, noise), regime.hide(images, noise))


def test_the_line_for_cutout_hides_a_hole_of_its_size():
    (condition,) = make_design("compare", make_request("smoke", regimes="cutout")).conditions
    masking = eval(python_advice(condition).rpartition("masking = ")[2], {"torchvision": torchvision})
    assert (masking(torch.ones(3, 32, 32))[0] == 0).sum() == 16 * 16


@pytest.mark.slow
def test_compare_holds_out_validation_data_and_hands_over_a_whole_model(command, tmp_path, monkeypatch):
    write_shades(tmp_path / "my photos", count=25)
    flags = ["run", "compare", "--profile=smoke", "--data=my photos", "--regimes=conventional,cbm"]
    as_released = "--set=refresh_statistics=false hold_out_validation=false"
    command(*flags, as_released, "--seeds=0")
    printed = command(*flags)
    assert f'SET="{as_released[6:]}" uses them' in printed and "validation accuracy 100.00%" in printed
    split = (tmp_path / "results/smoke/compare_split.csv").read_text()
    assert [split.count(f",{name}\n") for name in ("train", "validation", "test")] == [32, 8, 10]

    # A model file of another run is passed over, and the printed commands work from any folder.
    offered = tmp_path / re.search(r"Model to use: (\S+)", printed)[1]
    shutil.copy(next(path for path in offered.parent.iterdir() if path != offered), offered)
    command(*flags)
    text = (tmp_path / "results/smoke/compare_answer.txt").read_text()
    assert "is damaged, or another run's" in text and offered.name not in text
    monkeypatch.chdir(tmp_path / "results")
    rerun, predict = [shlex.split(line) for line in text.splitlines() if re.search(" (rerun|predict) ", line)]
    assert shutil.which(predict[0])
    label = command(*predict[predict.index("predict") :]).splitlines()[1].split(",")[1]
    assert f"/{label}/" in predict[-1]
    command(*rerun[rerun.index("rerun") :])
    monkeypatch.chdir(tmp_path)
    assert f"models/{offered.name} (" in command(*flags)
