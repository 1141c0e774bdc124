"""When a checkpoint is written, and which ones are believed."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from cbmlib.kit.regimes import Context
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training import checkpoint as module
from cbmlib.kit.training.checkpoint import SAVING_SHARE, Checkpoint, checkpoint_history
from cbmlib.kit.training.hooks import applied_values
from cbmlib.kit.training.interface import Task


@pytest.fixture
def a_task(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SAVING_SHARE", 1e-9)
    return Task(Recipe(epochs=8), {"cbm": {}}, 0, tmp_path, tmp_path / "work/abc/checkpoint.pt", key="abc")


def checkpoint_of(a_task, outputs=2, optimiser=torch.optim.AdamW):
    model = nn.Linear(2, outputs)
    parts = {"model": model, "moments": optimiser(model.parameters())}
    regimes = a_task.build_regimes(Context(a_task.recipe, 2, 4, (32, 32), torch.device("cpu")))
    return Checkpoint(a_task, parts, regimes, lambda epoch: a_task.recipe.learning_rate)


def saved_epochs(a_task, seconds=0.1, until=8):
    saved, history = [], []
    checkpoint = checkpoint_of(replace(a_task, on_checkpoint=lambda so_far: saved.append(len(so_far))))
    for epoch in range(until):
        checkpoint.regimes[0].set_epoch(epoch)
        checkpoint.parts["model"](torch.ones(2)).sum().backward()
        checkpoint.parts["moments"].step()
        entry = {"epoch": epoch + 1, "seconds": seconds, "rate": 0.1}
        history.append(entry | applied_values(checkpoint.regimes))
        checkpoint.end_epoch(history)
    return saved


def rewrite(path, **changes):
    state = torch.load(path) | changes
    torch.save({name: value for name, value in state.items() if value is not None}, path)


def test_epochs_are_saved_by_time_and_before_a_deadline(a_task):
    assert saved_epochs(a_task) == [1, 7]
    assert saved_epochs(replace(a_task, deadline=time.time() + 3600)) == [1, 7]
    assert saved_epochs(replace(a_task, deadline=time.time() + 1)) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(("write_seconds", "megabytes"), [(2, 0), (20, 0), (0, 90)])
def test_saving_keeps_to_its_share_of_the_time_and_of_the_disk(a_task, monkeypatch, write_seconds, megabytes):
    clock, saved, history = SimpleNamespace(monotonic=lambda: now), [], []
    now = 0

    def write(path, state):
        nonlocal now
        now += write_seconds
        saved.append(len(state["history"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, megabytes * 10**6)

    for name, value in {"SAVING_SHARE": SAVING_SHARE, "time": clock, "_write": write}.items():
        monkeypatch.setattr(module, name, value)
    checkpoint = Checkpoint(replace(a_task, recipe=Recipe(epochs=200)), {})
    for epoch in range(200):
        now += 12
        history.append({"epoch": epoch + 1, "seconds": 12})
        checkpoint.end_epoch(history)
    assert len(saved) * write_seconds < 0.05 * now and len(saved) * megabytes < 1000
    assert max(np.diff(saved)) * 12 <= max(300, 60 * write_seconds)


def test_a_format_2_checkpoint_goes_on_in_fp16(a_task):
    saved_epochs(a_task)
    rewrite(a_task.checkpoint, format=2, scaler=None)
    checkpoint = checkpoint_of(a_task)
    checkpoint.scaler = torch.amp.GradScaler("cpu")
    assert len(checkpoint.restore()) == 7


@pytest.mark.parametrize(("paused", "saved"), [(3, 3), (8, 7)])
def test_a_pause_is_saved(a_task, paused, saved):
    def pause(entry):
        if entry["epoch"] == paused:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        saved_epochs(replace(a_task, on_epoch=pause))
    assert len(checkpoint_history(a_task.checkpoint)) == len(checkpoint_of(a_task).restore()) == saved
    assert checkpoint_history(a_task.checkpoint, "another key") == []


@pytest.mark.parametrize(
    ("changes", "arguments", "named"),
    [
        ({}, {"outputs": 3}, "model"),
        ({}, {"optimiser": torch.optim.Adamax}, "optimiser"),
        ({"regimes": {}}, {}, "schedule"),
        ({"regimes": {"cbm": {}, "lerac": {}}}, {}, "schedule"),
        ({"regimes": {"cbm": {"max_ratio": 0.3}}}, {}, "schedule"),
        ({"recipe": Recipe(epochs=8, learning_rate=0.2)}, {}, "schedule"),
        ({"recipe": Recipe(epochs=7)}, {}, "length"),
    ],
)
def test_a_format_1_checkpoint_is_known_by_its_content(a_task, changes, arguments, named):
    saved_epochs(a_task)
    rewrite(a_task.checkpoint, format=1, key=None, regimes=None, scaler=None)
    assert len(checkpoint_of(a_task).restore()) == 7
    with pytest.warns(UserWarning, match=f"of another run .*{named}"):
        assert checkpoint_of(replace(a_task, **changes), **arguments).restore() == []


@pytest.mark.parametrize("fault", ["another run, xyz", "damaged"])
def test_what_is_not_believed_is_moved_out_of_the_runs_folder(a_task, tmp_path, fault):
    saved_epochs(replace(a_task, key="abc" if fault == "damaged" else "xyz"), until=1)
    content = a_task.checkpoint.read_bytes()
    if fault == "damaged":
        weights = torch.load(a_task.checkpoint)["model"]["weight"].numpy().tobytes()
        a_task.checkpoint.write_bytes(content := content.replace(weights, bytes(len(weights))))
    assert len(checkpoint_history(a_task.checkpoint)) == 1
    with pytest.warns(UserWarning, match=f"{fault}.*set_aside"):
        assert checkpoint_of(a_task).restore() == []
    assert [path.read_bytes() for path in (tmp_path / "work/set_aside").iterdir()] == [content]
    assert checkpoint_history(a_task.checkpoint) == []


def test_a_later_format_is_refused_and_left_alone(a_task):
    saved_epochs(a_task, until=1)
    rewrite(a_task.checkpoint, format=module.FORMAT + 1, history=None)
    content = a_task.checkpoint.read_bytes()
    with pytest.raises(UserError, match="upgrade"):
        checkpoint_of(a_task).restore()
    assert a_task.checkpoint.read_bytes() == content
