"""The GPU's way through a step, on the CPU, with a tape in place of the CUDA graph."""

from dataclasses import replace

import pytest

from cbmlib.kit.classification import trainer as classification
from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.compiled import agreement, graphs
from cbmlib.kit.compiled import step as compiled
from cbmlib.kit.compiled.undoing import undone
from cbmlib.kit.regimes import REGISTRY, Regime
from cbmlib.kit.training.checkpoint import checkpoint_history
from cbmlib.kit.training.interface import SpoiltProcessError
from tests.compiled.one_step import SETTINGS, Tape, assert_follows_the_curriculum, with_tensor_rates
from tests.helpers import untimed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:the compiled step")]


@pytest.fixture
def taped(monkeypatch, request):
    steps = []
    if "gpus_test" not in request.node.name:  # That one has the model that the GPU's test has.
        request.getfixturevalue("small_model")

    def capture(work):
        with undone(steps[-1]), Tape() as tape:  # A real capture runs nothing.
            work()
        return tape.replay

    monkeypatch.setattr(compiled, "compile_objective", lambda step: steps.append(step) or step.objective)
    monkeypatch.setattr(graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(graphs, "warm_up", lambda work: work())
    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(classification, "Trainer", lambda a_task: with_tensor_rates(Trainer(a_task)))


def freeze(monkeypatch, name, owner, attribute):
    """Make a regime replace a tensor in each epoch, where it should update it: a graph keeps the old one."""
    original = REGISTRY[name].set_epoch

    def set_epoch(self, epoch):
        setattr(owner(self), attribute, getattr(owner(self), attribute).clone())
        original(self, epoch)

    monkeypatch.setattr(REGISTRY[name], "set_epoch", set_epoch)


FROZEN = [
    ("cbm", lambda regime: regime.masker, "hidden_counts"),
    ("cbs", lambda regime: regime.blur, "kernel"),
    ("lscl", lambda regime: regime, "targets"),
    ("gridmask", lambda regime: regime, "probability"),
]


@pytest.mark.parametrize(
    "arm", ["lerac+lscl+cbm", "cbs+pspd", "gridmask+mixup+superloss+dihcl", "efficienttrain+cutmix"]
)
def test_a_replayed_graph_follows_the_curriculum(task_with, taped, arm):
    assert_follows_the_curriculum(task_with(arm, **SETTINGS), 1e-3)


@pytest.mark.parametrize(("name", "owner", "attribute"), FROZEN)
def test_the_gpus_test_fails_when_the_curriculum_is_frozen(
    task_with, taped, monkeypatch, name, owner, attribute
):
    freeze(monkeypatch, name, owner, attribute)
    with pytest.raises(AssertionError, match=r"^the (loss|update)"):
        assert_follows_the_curriculum(task_with(name, **SETTINGS), 0.05)  # The GPU's tolerance.


@pytest.mark.parametrize("frozen", [*FROZEN, "rate"])
def test_a_frozen_graph_is_noticed_before_it_trains(task_with, taped, monkeypatch, frozen):
    if frozen == "rate":
        monkeypatch.setattr(classification, "Trainer", Trainer)
    else:
        freeze(monkeypatch, *frozen)
    a_task = task_with("cbm" if frozen == "rate" else frozen[0], rate_drops=(0.5,))
    with pytest.warns(UserWarning, match="agreed earlier.*training eagerly"):
        fallen = train(replace(a_task, compile=True, checkpoint=a_task.checkpoint.with_suffix(".other")))
    assert not fallen.details["replayed"] and untimed(fallen.history) == untimed(train(a_task).history)


def test_with_no_compiler_a_graph_of_the_eager_step_is_replayed(task_with, taped, monkeypatch):
    def no_compiler(step, note=compiled.compile_objective):
        note(step)
        raise RuntimeError("no compiler")

    monkeypatch.setattr(compiled, "compile_objective", no_compiler)
    arm = "cbm+superloss+dihcl"
    with pytest.warns(UserWarning, match="no compiler.*a graph of the eager step"):
        replayed = train(replace(task_with(arm), compile=True))
    assert replayed.details["replayed"] and not replayed.details["compiled"]
    # Equal to the last bit, so the trials have left nothing in the regimes' state or counts.
    assert untimed(replayed.history) == untimed(train(task_with(arm)).history)


def test_a_failed_capture_saves_the_run_for_a_fresh_process(task_with, taped, monkeypatch):
    captures = [graphs.capture]
    monkeypatch.setattr(graphs, "capture", lambda work: captures.pop()(work))
    monkeypatch.setattr("cbmlib.kit.training.checkpoint.SAVING_SHARE", 1e-9)
    regimes = {"efficienttrain": {"bandwidths": [112, 224]}, "superloss": {}}
    a_task = task_with(regimes)
    with pytest.raises(SpoiltProcessError, match="IndexError"):
        train(replace(a_task, compile=True))
    assert len(checkpoint_history(a_task.checkpoint)) == 2
    assert untimed(train(a_task).history) == untimed(train(task_with(regimes)).history)


def test_a_regime_that_counts_in_python_trains_eagerly(task_with, taped):
    class Counting(Regime):
        name, steps = "counting", 0

        def transform_loss(self, losses, logits, batch):
            self.steps += 1
            return losses / self.steps

    with pytest.warns(UserWarning, match="replaces counting.steps"):
        fallen = train(replace(task_with("counting"), compile=True))
    assert untimed(fallen.history) == untimed(train(task_with("counting")).history)


def test_the_tolerance_fits_the_model(task_with, request):
    """A correct step in other arithmetic passes on a model that rounding moves far; a wrong one never."""

    def faults(trainer):
        step, check = trainer.step, agreement.Agreement(trainer.step)
        trainer.start_epoch(0)
        check.expect(next(trainer.step_inputs(0)))

        def in_fp32(*inputs):
            step.precision = "fp32"
            step(*inputs)
            step.precision = "bf16"

        def scaled(factor):
            def objective(*inputs):
                loss, totals = step.objective(*inputs)
                return factor * loss, totals

            return lambda *inputs: step.update(objective, *inputs)

        return [check.fault_of(runner) for runner in (in_fp32, scaled(0.75), scaled(-1))]

    a_task = replace(task_with(), precision="bf16")
    right, _, backwards = faults(Trainer(a_task))
    assert (right, backwards) == (None, "gradient")
    request.getfixturevalue("small_model")
    assert faults(Trainer(a_task)) == [None, "gradient", "gradient"]
