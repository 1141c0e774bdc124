"""fp16 with loss scaling, on the processor, in all three trainers."""

from dataclasses import replace

import pytest
import torch
from torch.amp import GradScaler

from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.regimes import Regime, mae, pspd
from cbmlib.kit.task_kinds import task_kind
from cbmlib.kit.training import precision
from cbmlib.kit.training.interface import DivergedError
from tests.helpers import interrupt_after, task, untimed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_model")]
TOO_LARGE = 2.0**22


@pytest.fixture
def half(task_with):
    return lambda *arguments, **settings: replace(task_with(*arguments, **settings), precision="fp16")


@pytest.fixture
def overflowing(monkeypatch):
    """Start at a scale at which the first steps overflow."""
    monkeypatch.setattr(
        precision, "GradScaler", lambda *given, **named: GradScaler(*given, TOO_LARGE, **named)
    )


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def check_resuming(a_task):
    """The scale has fallen before the pause, so a run that forgot it would skip other steps."""
    train = task_kind(a_task.recipe.model).train
    unbroken = train(a_task)
    broken = replace(a_task, checkpoint=a_task.checkpoint.with_name("broken.pt"))
    interrupt_after(broken, 1, train)
    trained = []
    resumed = train(replace(broken, on_epoch=lambda entry: trained.append(entry["epoch"])))
    assert trained[0] == 2 and unbroken.history[0]["loss_scale"] < TOO_LARGE
    assert untimed(resumed.history) == untimed(unbroken.history)
    assert torch.equal(weights(resumed.model), weights(unbroken.model))


def test_it_follows_fp32_and_is_not_compiled(half):
    low = train(replace(half("cbm"), compile=True))
    full = train(replace(half("cbm"), precision="fp32"))
    assert not low.details["compiled"] and "loss_scale" not in full.history[-1]
    assert (
        full.history[-1]["loss"] != low.history[-1]["loss"] == pytest.approx(full.history[-1]["loss"], 0.01)
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "adamax"])
def test_a_step_that_overflows_leaves_no_trace(half, overflowing, optimizer):
    skipping, direct = Trainer(half(optimizer=optimizer)), Trainer(half(optimizer=optimizer))
    inputs, before = next(skipping.step_inputs(0)), weights(skipping.model)
    skipped = -1
    while torch.equal(weights(skipping.model), before):
        skipping.start_epoch(0)
        skipping.step(*inputs)
        skipped += 1
    assert skipped and skipping.step.scaler.get_scale() == TOO_LARGE / 2**skipped
    direct.step.scaler = GradScaler("cpu", TOO_LARGE / 2**skipped)
    direct.start_epoch(0)
    direct.step(*inputs)
    assert torch.equal(weights(skipping.model), weights(direct.model))


def test_gradients_that_never_fit_end_the_run(half):
    class Broken(Regime):
        name = "broken"

        def transform_loss(self, losses, logits, batch):
            return losses + (0 * logits).sqrt().sum(1)

    with pytest.raises(DivergedError, match="overflow at every scale"):
        train(half("broken", batch_size=2))


def test_masks_and_weights_stay_in_fp32(half, monkeypatch):
    def shown(a_task):
        trainer = Trainer(a_task)
        trainer.start_epoch(3)
        batches = []
        trainer.step.on_batch = batches.append
        trainer.model[0].register_forward_hook(lambda layer, given, output: seen.append(output.dtype))
        trainer.step(*next(trainer.step_inputs(3)))
        return batches[0].images

    seen, weighed, weigh = [], [], pspd.self_paced_weights
    monkeypatch.setattr(
        pspd, "self_paced_weights", lambda *given: weighed.append(weigh(*given)) or weighed[-1]
    )
    images = shown(half("cbm+pspd"))
    assert seen == [torch.float16] and {found.dtype for found in weighed} == {torch.float32}
    assert (images == 0).any() and torch.equal(images, shown(replace(half("cbm+pspd"), precision="fp32")))
    with precision.autocast(images.device, "fp16"):
        saliency = mae.patch_saliency(images, 4)
    assert torch.equal(saliency, mae.patch_saliency(images, 4))


def test_a_classifier_resumes(half, overflowing):
    check_resuming(half("cbm+pspd"))


def test_pretraining_resumes(half, overflowing):
    settings = {"optimizer": "adamw", "rate_schedule": "cosine", "learning_rate": 1e-3, "probe_epochs": 1}
    check_resuming(half("clmae", model="mae_vit_mini", epochs=2, **settings))


def test_a_detector_resumes(tmp_path, overflowing, ultralytics_offline, request):
    request.addfinalizer(lambda: torch.set_autocast_dtype("cpu", torch.bfloat16))
    a_task = task(tmp_path, "cbm", "epochs=2 side=32 train_images=4 test_images=2 batch_size=2", "table3")
    seen = set()

    def note(layer, given, output):
        if isinstance(layer, torch.nn.Conv2d):
            seen.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        check_resuming(replace(a_task, precision="fp16"))
    assert torch.float16 in seen and torch.bfloat16 not in seen
