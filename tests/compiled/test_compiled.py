"""What can be proved of the GPU path without a GPU."""

from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.compiled import step as compiled
from tests.classification.test_hooks import USUAL_RECIPE
from tests.helpers import task, untimed

pytestmark = pytest.mark.slow

# Every regime, several to a step because each compilation takes seconds, with the count of its phases.
MIXES = [
    ("lerac+lscl+cbm+spl", {"rate_drops": (0.5,)}, 1),
    ("cbs", {}, 2),
    ("efficienttrain+cutmix", {}, 3),
    ("cbm+pspd", {"augmentation": "crop_flip"}, 2),
    ("cutout+random_erasing+hide_and_seek+gridmask+mixup+superloss+dihcl", USUAL_RECIPE, 1),
]
OPTIONS = {"spl": {"soft": True}, "cbm": {"shift": True, "falling": True}}


def options_of(arm):
    return {name: OPTIONS.get(name, {}) if "spl" in arm else {} for name in arm.split("+")}


class OnlyMeta(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        for value in tree_leaves((arguments, keywords)):
            assert not isinstance(value, torch.Tensor) or value.is_meta, f"{operation} got a CPU tensor"
        return operation(*arguments, **keywords or {})


def step_on_the_meta_device(a_task):
    """A meta tensor has no values, so any read by the host would raise."""
    trainer = Trainer(replace(a_task, device="meta"))
    trainer.start_epoch(1)
    inputs = next(trainer.step_inputs(1, torch.arange(trainer.context.samples)))
    with OnlyMeta():
        trainer.step(*inputs)
    return [parameter.grad for parameter in trainer.model.parameters()]


@pytest.mark.parametrize(("arm", "settings", "_"), MIXES)
def test_a_step_runs_on_the_meta_device(task_with, request, arm, settings, _):
    if "pspd" not in arm:  # The real model once is enough.
        request.getfixturevalue("small_model")
    gradients = step_on_the_meta_device(task_with(options_of(arm), epochs=10, **settings))
    assert all(gradient.is_meta for gradient in gradients)


def test_a_step_on_volumes_runs_on_the_meta_device(tmp_path):
    a_task = task(tmp_path, "cbm+pspd", "train_images=32 optimizer=sgd", datasets="synthetic_volumes")
    assert all(gradient.is_meta for gradient in step_on_the_meta_device(a_task))


@pytest.mark.filterwarnings("error:the compiled step")
@pytest.mark.parametrize(("arm", "settings", "phases"), MIXES)
def test_one_graph_for_each_phase_agrees_with_eager(
    task_with, monkeypatch, small_model, arm, settings, phases
):
    counter, real_compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, options, **keywords: real_compile(f, backend=counter, **keywords)
    )
    eager, fast = (
        train(replace(task_with(options_of(arm), epochs=7, **settings), compile=on)) for on in (False, True)
    )
    assert counter.frame_count == phases
    for ours, theirs in zip(untimed(fast.history), untimed(eager.history), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.filterwarnings("error:the compiled step")
def test_inductor_agrees_with_eager(task_with, small_model):
    regimes = {"cbs": {"decay": 0.99}, "cutmix": {}, "cbm": {}, "lscl": {}}
    eager, fast = (
        train(replace(task_with(regimes, augmentation="crop_flip"), compile=on)) for on in (False, True)
    )
    assert fast.details["compiled"]
    for name in ("loss", "cbm.hidden_share"):
        assert [e[name] for e in fast.history] == pytest.approx([e[name] for e in eager.history], rel=1e-3)


@pytest.mark.parametrize("fault", ["disagrees", "no compiler"])
def test_a_bad_compiled_step_falls_back_without_a_trace(tmp_path, monkeypatch, small_model, fault):
    def bad_compile(step):
        def objective(*inputs):
            loss, totals = step.objective(*inputs)
            if fault == "no compiler":
                raise RuntimeError(fault)
            return -loss, totals

        return objective

    monkeypatch.setattr(compiled, "compile_objective", bad_compile)
    a_task = task(tmp_path, "cbm", "optimizer=adamw")
    with pytest.warns(UserWarning, match=fault):
        fallen = train(replace(a_task, compile=True, checkpoint=tmp_path / "other.pt"))
    assert not fallen.details["compiled"] and untimed(fallen.history) == untimed(train(a_task).history)


def test_bf16_is_close_to_fp32_and_not_the_same(tmp_path, small_model):
    a_task = task(tmp_path, "cbm+pspd")
    low = train(replace(a_task, precision="bf16", checkpoint=tmp_path / "other.pt")).history[0]["loss"]
    assert 0 < abs(low - train(a_task).history[0]["loss"]) < 0.05
