import os
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tests.helpers import ROOT
from tests.integrations.examples import accuracy_of_example

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(workers|LeafSpec|dataloader_iter|not resumable|ModelCheckpoint)"),
]
DATA = TensorDataset(torch.ones(8, 1, 8, 8), torch.zeros(8))


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield DATA[0]


def fit(callback, data=DATA, checkpoint=None, others=(), model=None, **options):
    """Return the module, which has noted what it was shown."""
    from lightning import Trainer

    from tests.integrations.lightning_probe import Probe

    model = model or Probe()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [*others] if callback is None else [callback, *others]
    trainer = Trainer(
        accelerator="cpu", callbacks=callbacks, enable_checkpointing=bool(others), **quiet, **options
    )
    trainer.fit(model, DataLoader(data, 4), DataLoader(DATA, 4), ckpt_path=checkpoint)
    return model


@pytest.fixture
def cbm():
    from cbmlib.integrations.lightning import CBMCallback

    return lambda **options: CBMCallback(**{"schedule": "linear", "max_ratio": 1} | options)


def test_masks_follow_the_schedule_and_evaluation_is_clean(cbm):
    callback = cbm()
    model = fit(callback, max_epochs=4, val_check_interval=1)
    assert model.trained == [0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1, 1] and set(model.evaluated) == {0}
    assert callback.history == {0: 0.25, 1: 0.5, 2: 0.75, 3: 1} and DATA.tensors[0].all()
    assert "batch_to_device" not in vars(model.trainer.strategy)


def test_a_run_resumes_at_its_epoch_or_within_it(cbm, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    savers = [
        ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
        ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1),
    ]
    whole = fit(cbm(), others=savers, max_epochs=4).trained
    for name, done in (("epoch=1", 4), ("step=4", 4), ("step=5", 5)):
        callback = cbm()
        assert fit(callback, checkpoint=tmp_path / f"{name}.ckpt", max_epochs=4).trained == whole[done:]
        assert list(callback.history) == [0, 1, 2, 3]
    with pytest.warns(UserWarning, match="CBMCallback"):
        fit(None, checkpoint=tmp_path / "epoch=1.ckpt", max_epochs=3)


def test_the_length_comes_from_the_steps_too(cbm):
    assert fit(cbm(), max_steps=4).trained == [0.5, 0.5, 1, 1]
    assert fit(cbm(), max_steps=2, max_epochs=50, accumulate_grad_batches=2).trained == [0.5, 0.5, 1, 1]
    assert fit(cbm(steps_per_epoch=2), Stream(), max_steps=4).trained == [0.5, 0.5, 1, 1]


def test_a_run_that_cbm_cannot_serve_says_so(cbm):
    from tests.integrations.lightning_probe import Fetching

    with pytest.raises(ValueError, match="steps_per_epoch"):
        fit(cbm(), Stream(), max_steps=4)
    with pytest.raises(ValueError, match="must list 3 ratios"):
        fit(cbm(schedule=[0.1, 0.2]), max_epochs=3)
    with pytest.warns(UserWarning, match="hides none"):
        fit(cbm(grid=2, max_ratio=0.2), max_epochs=1)
    with pytest.raises(RuntimeError, match="dataloader_iter"):
        fit(cbm(), model=Fetching(), max_epochs=1)


def test_two_processes_follow_the_schedule_with_masks_of_their_own(tmp_path):
    # In a fresh process, since autograd cannot fork once it has run.
    command = [sys.executable, "-m", "tests.integrations.lightning_probe", tmp_path, "ddp_fork"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for masks in (first, second):
        assert masks.float().flatten(1).mean(1).tolist() == [0.25, 0.5]
    assert len(torch.cat([first, second]).flatten(0, 1).unique(dim=0)) == 16


def test_the_example_learns(capsys):
    assert accuracy_of_example("with_lightning.py", capsys) > 75
