"""Whatever a training step does, measuring statistics changes no weight, and gives those of whole images."""

import copy
import importlib
import runpy
import sys

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from tests.helpers import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(workers|LeafSpec|eval mode)", "error:CBM could not"),
]
IMAGES = torch.rand(24, 3, 8, 8, generator=torch.Generator().manual_seed(0)) + 1


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm, self.head = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Linear(8, 2)

    def forward(self, images):
        return self.head(nn.functional.dropout(self.norm(self.convolution(images)), 0.2, self.training))


class MomentumPair(nn.Module):
    """As MoCo is written: the forward pass moves the teacher."""

    def __init__(self, student):
        super().__init__()
        self.student, self.teacher = student, copy.deepcopy(student).requires_grad_(False)

    def forward(self, images):
        for mine, theirs in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            mine.data.lerp_(theirs.data, 0.1)
        return self.student(images) - self.teacher(images) / 2


def average_of(network):
    return AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.5), use_buffers=True).eval()


def prints_the_rate(self, images):
    print(f"{self.optimizers().param_groups[0]['lr']:.4f}")
    return self.net(images)


def steps_its_own_optimiser(self, images):
    self.own.zero_grad()
    self.net(images).mean().backward()
    self.own.step()
    return self.net(images)


def asks_its_average(self, images):
    self.average.update_parameters(self.net)
    return self.net(images) - self.average(images).detach() / 2


def prepares_the_images(self, images):
    images = images.clone()
    images[:, 1:] *= 3
    return self.net(torch.cat([images, images.flip(-1)]).div_(2))


def calls_the_layers(self, images):
    self.average.update_parameters(self.net)
    return self.net.head(self.net.norm(self.net.convolution(images)))


def moves_a_teacher_in_forward(self, images):
    return self.pair(images)


def attacks(self, images):
    (gradient,) = torch.autograd.grad(self.net(images.requires_grad_()).sum(), images)
    return self.net(images + 1e-4 * gradient.sign())


STEPS = {
    prints_the_rate: IMAGES,
    steps_its_own_optimiser: IMAGES,
    asks_its_average: IMAGES,
    calls_the_layers: IMAGES,
    attacks: IMAGES,
    prepares_the_images: IMAGES * torch.tensor([0.5, 1.5, 1.5]).view(3, 1, 1),
    moves_a_teacher_in_forward: IMAGES,
    lambda self, images: self.net(images) - self.teacher(images).detach() / 2: IMAGES,
    lambda self, images: self.compiled(images): IMAGES,
}


def trained(step, folder, package="lightning.pytorch", callbacks=lambda _: [], trainer=None, **options):
    from cbmlib.integrations.lightning import CBMCallback

    lightning = importlib.import_module(package)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Network()
            self.average, self.teacher = average_of(self.net), copy.deepcopy(self.net).eval()
            self.pair, self.compiled = MomentumPair(self.net), torch.compile(self.net, backend="eager")
            self.own = torch.optim.SGD(self.net.parameters(), 0.01)

        def training_step(self, images):
            steps.append(1)
            return (step(self, images) - 1).square().mean()

        def validation_step(self, images):
            pass

        def on_train_epoch_end(self):
            if step is not moves_a_teacher_in_forward:
                self.teacher.load_state_dict(self.net.state_dict())

        def configure_optimizers(self):
            return torch.optim.SGD(self.net.parameters(), 0.05)

    torch.manual_seed(0)
    module, steps = Module(), []
    saver = lightning.callbacks.ModelCheckpoint(folder, every_n_train_steps=2)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        val_check_interval=2,
        callbacks=[CBMCallback("constant", 0.5, **options), saver, *callbacks(lightning)],
        **quiet | (trainer or {}),
    ).fit(module, DataLoader(IMAGES, 8), DataLoader(IMAGES, 24))
    assert len(steps) == 6
    return module


def assert_clean(network, images=IMAGES, tolerance=1e-3):
    variance, mean = torch.var_mean(network.convolution(images).detach(), (0, 2, 3))
    torch.testing.assert_close(network.norm.running_mean, mean, atol=tolerance, rtol=0)
    torch.testing.assert_close(network.norm.running_var, variance, atol=tolerance, rtol=0)


@pytest.mark.parametrize("step", STEPS)
def test_the_weights_are_the_same_and_the_statistics_clean(step, tmp_path):
    measured, unmeasured = (
        trained(step, tmp_path / "a"),
        trained(step, tmp_path / "b", refresh_statistics=False),
    )
    assert all(map(torch.equal, measured.parameters(), unmeasured.parameters()))
    assert_clean(measured.net, STEPS[step])
    if step is not moves_a_teacher_in_forward:
        assert_clean(measured.teacher, STEPS[step])
    if step in (asks_its_average, calls_the_layers):
        assert_clean(measured.average.module)
    else:  # It has not followed the training, as a frozen teacher does not.
        assert not measured.average.module.norm.running_mean.any()
    with pytest.raises(AssertionError):
        assert_clean(unmeasured.net, STEPS[step])


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_an_average_that_a_callback_keeps_is_clean_under_both_names(package, tmp_path):
    module = trained(
        prints_the_rate, tmp_path, package, lambda named: [named.callbacks.EMAWeightAveraging(decay=0.5)]
    )
    assert_clean(module.net)


def test_mixed_precision_and_a_compiled_step_are_measured_too(tmp_path):
    assert_clean(
        trained(calls_the_layers, tmp_path / "a", trainer={"precision": "bf16-mixed"}).net, tolerance=0.02
    )
    assert_clean(trained(torch.compile(lambda self, x: self.net(x * 1), backend="eager"), tmp_path / "b").net)


def test_images_that_cannot_be_followed_are_named(tmp_path):
    with pytest.warns(UserWarning, match="could not measure net.norm"):
        trained(lambda self, images: self.net(torch.from_numpy(images.numpy())), tmp_path)


def test_the_callback_needs_only_one_of_the_two_packages(monkeypatch):
    import pytorch_lightning

    monkeypatch.setitem(sys.modules, "lightning.pytorch", None)
    names = runpy.run_path(str(ROOT / "cbmlib/integrations/lightning.py"))
    assert isinstance(names["CBMCallback"](), pytorch_lightning.Callback)
