"""What can be proved of the GPU path without a GPU."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cbmlib.kit.training import classification, compiled
from cbmlib.kit.training.classification import Trainer, train
from tests.helpers import ARMS, task, untimed


@pytest.fixture
def small_model(monkeypatch):
    """One of each kind of layer: the regimes are under test, and a deep model compiles slowly."""

    def build(recipe, classes, weights):
        layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.2), nn.AdaptiveAvgPool2d(1)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, classes))

    monkeypatch.setattr(classification, "build_model", build)


class OnlyMeta(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        for value in tree_leaves((arguments, keywords)):
            assert not isinstance(value, torch.Tensor) or value.is_meta, f"{operation} got a CPU tensor"
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize(
    ("arm", "arguments"), [*((arm, {}) for arm in ARMS), ("cbm+pspd", {"datasets": "synthetic_volumes"})]
)
def test_an_epoch_runs_on_the_meta_device(tmp_path, arm, arguments):
    """A meta tensor has no values, so any read by the host would raise."""
    trainer = Trainer(
        replace(task(tmp_path, arm, "train_images=32 epochs=10 optimizer=sgd", **arguments), device="meta")
    )
    trainer.start_epoch(1)
    for inputs in trainer.step_inputs(1):
        with OnlyMeta():
            trainer.step(*inputs)
    assert all(parameter.grad.is_meta for parameter in trainer.model.parameters())


@pytest.mark.filterwarnings("error:the compiled step")
@pytest.mark.parametrize("arm", ARMS)
def test_one_graph_for_each_phase_agrees_with_eager(tmp_path, monkeypatch, small_model, arm):
    counter, real_compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, options, **keywords: real_compile(f, backend=counter, **keywords)
    )
    a_task = task(tmp_path, arm, "epochs=7 train_images=40 rate_drops=[0.5]")
    eager, fast = (
        train(replace(a_task, checkpoint=tmp_path / "other.pt")),
        train(replace(a_task, compile=True)),
    )
    assert counter.frame_count == {"cbs": 2, "efficienttrain": 3, "cbm+pspd": 2}.get(arm, 1)
    for ours, theirs in zip(untimed(fast.history), untimed(eager.history), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.filterwarnings("error:the compiled step")
def test_inductor_agrees_with_eager(tmp_path, small_model):
    a_task = task(tmp_path, "cbs+cutmix+cbm+lscl", "epochs=3 cbs.decay=0.99 augmentation=crop_flip")
    eager, fast = (
        train(replace(a_task, checkpoint=tmp_path / "other.pt")),
        train(replace(a_task, compile=True)),
    )
    assert fast.details["compiled"]
    assert [e["loss"] for e in fast.history] == pytest.approx([e["loss"] for e in eager.history], rel=1e-3)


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
