import os
import signal
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import cbmlib
from tests.helpers import ROOT
from tests.integrations.examples import accuracy_of_example

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:.*(workers|LeafSpec|dataloader_iter|not resumable|eval mode|ModelCheckpoint)"
    ),
]
DATA = TensorDataset(torch.ones(8, 1, 8, 8), torch.zeros(8))


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield DATA[0]


def fit(callback, data=DATA, checkpoint=None, others=(), model=None, **options):
    """Return the module, which has noted what it was shown."""
    from lightning import Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint

    from tests.integrations.lightning_probe import Probe

    model = model or Probe()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [*others] if callback is None else [callback, *others]
    saves = any(isinstance(other, ModelCheckpoint) for other in others)
    trainer = Trainer(accelerator="cpu", callbacks=callbacks, enable_checkpointing=saves, **quiet, **options)
    loaders = data if isinstance(data, (list, dict)) else DataLoader(data, 4)
    trainer.fit(model, loaders, DataLoader(DATA, 4), ckpt_path=checkpoint)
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
        listed = cbm(schedule=[0.25, 0.5, 0.75, 1])
        with pytest.warns(UserWarning, match="began this run with other options"):
            assert fit(listed, checkpoint=tmp_path / f"{name}.ckpt", max_steps=8).trained == whole[done:]
    with pytest.warns(UserWarning, match="CBMCallback"):
        fit(None, checkpoint=tmp_path / "epoch=1.ckpt", max_epochs=3)


def test_the_length_comes_from_the_steps_too(cbm):
    assert fit(cbm(), max_steps=4).trained == [0.5, 0.5, 1, 1]
    assert fit(cbm(), max_steps=2, max_epochs=50, accumulate_grad_batches=2).trained == [0.5, 0.5, 1, 1]
    assert fit(cbm(steps_per_epoch=2), Stream(), max_steps=4).trained == [0.5, 0.5, 1, 1]


def test_a_resumed_run_keeps_its_masker_and_one_of_the_release_keeps_the_papers(cbm, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    from cbmlib.integrations.lightning import CBMCallback

    path = tmp_path / "epoch=0.ckpt"
    fit(cbm(), others=[ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)], max_epochs=1)
    assert fit(CBMCallback(), checkpoint=path, max_epochs=2).trained == [1, 1]
    checkpoint = torch.load(path)
    del checkpoint["callbacks"]["CBMCallback"]["options"]
    torch.save(checkpoint, path)
    with pytest.warns(UserWarning, match="goes on with the paper's"):
        assert fit(CBMCallback(), checkpoint=path, max_epochs=2).trained == [2 / 16, 2 / 16]


def test_with_no_options_it_is_the_recommended_masker():
    from cbmlib.integrations.lightning import CBMCallback

    callback = CBMCallback()
    trained = fit(callback, max_epochs=10).trained
    assert list(callback.history.values()) == cbmlib.recommended(10).ratios
    assert max(trained) > 0 and trained[-2:] == [0, 0]


def test_the_schedule_follows_steps_however_they_are_counted(cbm):
    from lightning.pytorch.callbacks import GradientAccumulationScheduler, LambdaCallback

    from tests.integrations.lightning_probe import TwoOptimisers

    whole = [0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1, 1]
    assert fit(cbm(), others=[GradientAccumulationScheduler({1: 2})], max_steps=5).trained == whole
    manual = fit(cbm(), model=TwoOptimisers(), max_steps=16)
    assert manual.trained == whole and manual.global_step == 16 and manual.norm.running_mean == 1

    def shorten(trainer, module):
        trainer.fit_loop.max_epochs = 4

    assert (
        fit(cbm(), others=[LambdaCallback(on_train_epoch_end=shorten)], max_epochs=8).trained[2:] == whole[2:]
    )


@pytest.mark.parametrize("as_dict", [False, True])
def test_each_of_two_loaders_is_masked(cbm, as_dict):
    from tests.integrations.lightning_probe import TwoLoaders

    loaders = [DataLoader(DATA, 8), DataLoader(DATA, 8)]
    if as_dict:
        loaders = dict(zip("ab", loaders, strict=True))
        assert fit(cbm(max_ratio=0.5, key="b"), loaders, model=TwoLoaders(), max_epochs=1).trained == [0, 0.5]
    assert fit(cbm(max_ratio=0.5), loaders, model=TwoLoaders(), max_epochs=1).trained == [0.5, 0.5]


def test_a_loader_of_labels_beside_one_of_images_is_left_alone(cbm):
    assert fit(cbm(max_ratio=0.5), [DataLoader(part, 8) for part in DATA.tensors], max_epochs=1).trained == [
        0.5
    ]


def test_the_statistics_pass_of_weight_averaging_is_neither_masked_nor_counted(cbm):
    from lightning.pytorch.callbacks import StochasticWeightAveraging

    from tests.integrations.lightning_probe import Normalising

    callback, swa = cbm(), StochasticWeightAveraging(0.01, swa_epoch_start=1, device="cpu")
    model = fit(callback, others=[swa], model=Normalising(), max_epochs=2)
    assert model.trained == [0.5, 0.5, 1, 1, 0, 0] and list(callback.history) == [0, 1]
    assert model.norm.running_mean == 1


@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize("weights_only", [False, True])
def test_validation_checkpoints_and_an_early_stop_all_have_clean_statistics(
    cbm, tmp_path, weights_only, averaged
):
    from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint

    from tests.integrations.lightning_probe import Normalising

    others = [
        EarlyStopping("epoch_number", patience=1),
        ModelCheckpoint(tmp_path, "best", monitor="epoch_number", save_weights_only=weights_only),
        ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=3, save_weights_only=weights_only
        ),
    ]
    if averaged:
        others.append(EMAWeightAveraging())
    model = fit(cbm(schedule="constant", max_ratio=0.5), others=others, model=Normalising(), max_epochs=9)
    assert model.trained == [0.5] * 4 and model.validated_with == [1] * 4
    for weights in (model.state_dict(), *(torch.load(path)["state_dict"] for path in tmp_path.iterdir())):
        assert [weights[f"{name}.running_mean"] for name in ("norm", "frozen", "unused")] == [1, 7, 7]


def test_ctrl_c_leaves_clean_statistics(cbm):
    from lightning.pytorch.callbacks import LambdaCallback

    from tests.integrations.lightning_probe import Normalising

    def interrupt(trainer, *_):
        if trainer.global_step == 2:
            raise KeyboardInterrupt

    model, handler = Normalising(), signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit):
        fit(cbm(), others=[LambdaCallback(on_train_batch_end=interrupt)], model=model, max_epochs=2)
    signal.signal(signal.SIGINT, handler)
    assert model.norm.running_mean == 1


def test_measuring_changes_nothing_else_and_is_not_part_of_the_papers_method(cbm):
    from tests.integrations.lightning_probe import Normalising

    def trained(**options):
        torch.manual_seed(0)
        loader = DataLoader(TensorDataset(torch.rand(80, 1, 8, 8) + 1), 4, shuffle=True)
        model = fit(cbm(max_ratio=0.5, **options), {"only": loader}, model=One(), max_epochs=2)
        return model, torch.rand(1)

    class One(Normalising):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch["only"], batch_idx)

    (measured, next_draw), (published, published_draw) = trained(), trained(as_published=True)
    assert torch.equal(measured.layer.weight, published.layer.weight) and next_draw == published_draw
    assert measured.trained == published.trained and measured.norm.momentum == 0.1
    assert (
        measured.norm.running_mean.item() == pytest.approx(1.5, abs=0.02) and published.norm.running_mean < 1
    )


def test_a_run_that_cbm_cannot_serve_says_so(cbm):
    from tests.integrations.lightning_probe import Fetching

    with pytest.raises(ValueError, match="steps_per_epoch"):
        fit(cbm(), Stream(), max_steps=4)
    with pytest.raises(ValueError, match="must list 3 ratios"):
        fit(cbm(schedule=[0.1, 0.2]), max_epochs=3)
    with pytest.raises(ValueError, match="steps_per_epoch"):
        fit(cbm(), Stream(), max_steps=4, max_epochs=10)
    with pytest.raises(ValueError, match="hides none"):
        fit(cbm(grid=2, max_ratio=0.2), max_epochs=1)
    with pytest.raises(RuntimeError, match="dataloader_iter"):
        fit(cbm(), model=Fetching(), max_epochs=1)


def test_two_processes_follow_the_schedule_with_masks_of_their_own_and_share_their_statistics(tmp_path):
    # In a fresh process, since autograd cannot fork once it has run.
    command = [sys.executable, "-m", "tests.integrations.lightning_probe", tmp_path]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    (first, mean), (second, other_mean) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for masks in (first, second):
        assert masks.float().flatten(1).mean(1).tolist() == [0.25] * 8 + [0.5] * 8
    assert len(torch.cat([first, second[..., ::2, :]]).flatten(0, 1).unique(dim=0)) == 128
    assert mean == other_mean == (1 + 2 * 4) / 3  # The second rank's images have twice the pixels.


def test_the_example_learns(capsys):
    assert accuracy_of_example("with_lightning.py", capsys) > 75
