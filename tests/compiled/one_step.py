"""One step from one state, in a later epoch than the capture; and a CUDA graph's stand-in on the CPU.

Whole runs cannot test a graph: rounding moves their losses further than a frozen curriculum does.
"""

import copy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cbmlib.kit.classification.trainer import Trainer
from cbmlib.kit.training.hooks import applied_values, declared_state

CAPTURED_IN, COMPARED_IN = 1, 4
# In those epochs every regime is in one phase, and the rate has dropped between them.
SETTINGS = {
    "epochs": 10,
    "reference_epochs": 40,
    "rate_drops": (0.3,),
    "learning_rate": 0.01,
    "momentum": 0.0,
}


def with_tensor_rates(trainer):
    """As on a GPU."""
    for group in trainer.optimiser.param_groups:
        group["lr"] = torch.as_tensor(group["lr"], device=trainer.device)
    return trainer


def assert_follows_the_curriculum(a_task, tolerance):
    fast, eager = (with_tensor_rates(Trainer(replace(a_task, compile=on))) for on in (True, False))
    fast.train_epoch(CAPTURED_IN)
    graph, start = fast.run_step.runner, copy.deepcopy(fast.model.state_dict())
    eager.model.load_state_dict(start)
    for name, tensor in declared_state(eager.regimes).items():
        tensor.copy_(declared_state(fast.regimes)[name])
    assert graph is not None
    results = []
    # The graph itself, and not `run_step`, whose own check would hide a fault by falling back.
    for trainer, runner in ((fast, graph), (eager, eager.step)):
        trainer.start_epoch(COMPARED_IN)
        runner(*next(trainer.step_inputs(COMPARED_IN, torch.arange(trainer.context.samples))))
        moved = [(p.detach() - start[name]).flatten() for name, p in trainer.model.named_parameters()]
        results.append((float(trainer.step.totals[0]), torch.cat(moved)))
    (loss, update), (eager_loss, eager_update) = results
    assert loss == pytest.approx(eager_loss, rel=tolerance / 5), "the loss"
    assert (update - eager_update).norm() <= tolerance * eager_update.norm(), "the update"
    counted = [{n: v for n, v in applied_values(t.regimes).items() if "_share" in n} for t in (fast, eager)]
    assert counted[0] == pytest.approx(counted[1], rel=1e-3), "what was applied"
    torch.testing.assert_close(
        declared_state(fast.regimes), declared_state(eager.regimes), rtol=tolerance, atol=1e-6
    )
    assert not fast.run_step.fell_back
    return fast


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it replays operations on the very tensors and numbers that it recorded."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a read by the host"
        result = operation(*arguments, **keywords or {})
        if operation.namespace == "aten":
            self.calls.append((operation, arguments, keywords or {}, tree_leaves(result)))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, keywords, slots in self.calls:
            if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
                for slot, value in zip(slots, tree_leaves(operation(*arguments, **keywords)), strict=True):
                    if isinstance(slot, torch.Tensor) and slot.data_ptr() != value.data_ptr():
                        slot.copy_(value)
