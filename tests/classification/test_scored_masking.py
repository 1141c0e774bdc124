"""Masks that look at the model."""

from dataclasses import replace

import pytest
import torch

from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.experiments.preview import preview
from cbmlib.kit.regimes import load_regime_file
from cbmlib.kit.regimes.scored import ScoredMasking
from cbmlib.kit.support.errors import UserError
from cbmlib.saliency import patch_saliency
from tests.helpers import ROOT, interrupt_after, study, untimed

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "docs/examples/gradient_masks.py"
ONE_PATCH = {"schedule": "constant", "max_ratio": 1 / 16}


def scoring(score):
    class Scoring(ScoredMasking):
        name = "scoring"

        def patch_scores(self, model, images, targets):
            return score(model, images)

    return Scoring.name


def test_the_example_hides_its_share_resumes_and_trains_eagerly(task_with, small_model, recwarn):
    name = load_regime_file(EXAMPLE)
    unbroken, broken = train(replace(task_with(name), compile=True)), task_with(name)
    assert not unbroken.details["compiled"] and not [w for w in recwarn if "compiled" in str(w.message)]
    for epoch in unbroken.history:
        assert epoch[f"{name}.hidden_share"] == epoch[f"{name}.hidden_patches"] / 16 > 0
    interrupt_after(broken, 2, train)
    assert untimed(train(broken).history) == untimed(unbroken.history)


def test_a_careless_look_at_the_model_leaves_no_trace(task_with, small_model):
    def careless(model, images):
        model.train()(images).sum().backward()  # Dropout draws, batch norm measures, gradients add up.
        return patch_saliency(images)

    a_task = task_with(scoring(careless))
    ours = Trainer(a_task)
    theirs = Trainer(task_with(scoring(lambda model, images: patch_saliency(images))))
    assert ours.train_epoch(3) == theirs.train_epoch(3)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(16,), (4, 4), (16, 16), (3, 8, 8)])
def test_the_only_patch_with_a_score_is_hidden(task_with, small_model, shape):
    def top_right(model, images):
        scores = torch.zeros(len(images), *shape)
        if len(shape) == 1:
            scores[:, 3] = 1
        else:
            scores[..., 0, -1] = 1
        return scores

    trainer, shown = Trainer(task_with({scoring(top_right): ONE_PATCH})), []
    trainer.step.on_batch = shown.append
    trainer.train_epoch(0)
    hidden = torch.cat([batch.images for batch in shown]) == 0
    assert hidden[..., :4, 12:].all() and hidden.float().mean() == 1 / 16


@pytest.mark.parametrize(
    ("score", "problem"),
    [
        (lambda model, images: model(images), r"must return \(16, 16\) scores.* not \(16, 10\)"),
        (lambda model, images: images, "below 0"),
        (lambda model, images: images.abs() / 0, "infinity"),
        (lambda model, images: None, "NoneType"),
    ],
)
def test_unusable_scores_are_named(task_with, small_model, score, problem):
    with pytest.raises(UserError, match=rf"test_scored_masking.py, line \d+: `patch_scores` .*{problem}"):
        train(task_with({scoring(score): ONE_PATCH}))


@pytest.mark.parametrize("data", ["digits", "synthetic_volumes"])
def test_it_is_rehearsed_and_previewed_on_the_real_model(tmp_path, data):
    path = tmp_path / "mine.py"
    looks = "        assert len(list(model.parameters())) > 50 and model(images).shape == targets.shape\n"
    path.write_text(EXAMPLE.read_text().replace("        loss =", looks + "        loss ="))
    (views,) = preview(study(tmp_path, regimes=str(path), datasets=data)).values()
    assert [view.epoch for view in views] == [1, 2, 3]
    assert (views[-1].picture == 0.5).mean() > (views[0].picture == 0.5).mean()
