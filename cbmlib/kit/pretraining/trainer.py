"""The pre-training loop: on each batch the autoencoder's step, then the masking module's."""

import math

import torch
from torch import Tensor, nn

from cbmlib.kit.models import AUTOENCODERS
from cbmlib.kit.models.mae import Autoencoder, ProbedEncoder
from cbmlib.kit.pretraining.pictures import Pictures, photographs, pictured_epochs
from cbmlib.kit.pretraining.scoring import probe_predictions, score_neighbours, train_probe
from cbmlib.kit.pretraining.views import Views, descend, rate_at
from cbmlib.kit.regimes import Context
from cbmlib.kit.regimes.mae import MAE
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import Epochs, check_finite
from cbmlib.kit.training.feeding import batch_sizes
from cbmlib.kit.training.hooks import applied_values, start_regimes
from cbmlib.kit.training.interface import Epoch, Outcome, Task
from cbmlib.kit.training.metrics import classification_metrics, confidence_bins
from cbmlib.kit.training.precision import autocast, loss_scaler
from cbmlib.kit.training.streams import stream_generator, stream_seed

_SECOND_BETA = 0.95


def train(task: Task) -> Outcome:
    """Pre-train, going on from the checkpoint if there is one, and then score the encoder.

    With no regime the epochs pass without a step, and the encoder is scored as it was initialised.
    """
    recipe, views = task.recipe, Views(task)
    torch.manual_seed(stream_seed(task.seed, 0, "weights"))
    model = ProbedEncoder(AUTOENCODERS[recipe.model], recipe.side, len(views.data.classes)).to(views.device)
    trainer = Pretrainer(model, views) if task.regimes else None
    if trainer:
        epochs = Epochs(Checkpoint(task, trainer.parts, [trainer.regime], scaler=trainer.scaler))
    else:
        epochs = Epochs(Checkpoint(task, {}, scaler=loss_scaler(views.device, task.precision)))
    labels, classes = views.data.scored.labels, views.data.classes
    for epoch in epochs.left:
        entry = trainer.train_epoch(epoch) if trainer else {}
        if epoch + 1 == recipe.epochs:  # The probe belongs to the last epoch.
            neighbours = score_neighbours(model, views)
            probe_history = train_probe(model, views)
            scores = probe_predictions(model, views)
            metrics = classification_metrics(scores, labels, classes) | neighbours
            entry |= neighbours | {"accuracy": metrics["accuracy"]}
        elif trainer and task.scores_after(epoch):
            entry |= score_neighbours(model, views)
        epochs.end(entry)

    details = views.data.details() | {
        "compiled": False,
        "probe_loss": probe_history[-1]["loss"],
        "confidence_bins": confidence_bins(scores, labels),
    }
    if trainer:
        details["pictures"] = trainer.album.pictures().packed()
    return Outcome(classes, epochs.history, metrics, scores.argmax(1), labels, details, model)


class Pretrainer:
    def __init__(self, model: ProbedEncoder, views: Views) -> None:
        self.model, self.views = model, views
        self.task = views.task
        recipe = self.task.recipe
        context = Context(
            recipe, len(views.data.classes), len(views.training.split), (recipe.side,) * 2, views.device
        )
        regime, *others = self.task.build_regimes(context)
        if others or not isinstance(regime, MAE):
            raise UserError(
                "pre-training takes one regime, which chooses the masks; set REGIMES=mae or the like"
            )
        self.regime = regime
        # The autoencoder first, so that every regime starts from the same one.
        self.autoencoder = Autoencoder(model.encoder).to(views.device)
        self.optimiser = _adamw(self.autoencoder, recipe)
        self.scaler = loss_scaler(views.device, self.task.precision)
        self.album = Album(recipe, regime.patches).to(views.device)
        self.parts: dict[str, nn.Module | torch.optim.Optimizer] = {
            "model": self.autoencoder,
            "moments": self.optimiser,
            "album": self.album,
        }
        self.network = regime.build_network()
        if self.network is not None:
            self.network_optimiser = _adamw(self.network, recipe)
            self.parts |= {"network": self.network, "network moments": self.network_optimiser}

    def train_epoch(self, epoch: int) -> Epoch:
        recipe, seed = self.task.recipe, self.task.seed
        device = self.views.device
        samples = self.regime.context.samples
        start_regimes([self.regime], epoch)
        torch.manual_seed(stream_seed(seed, epoch, "dropout"))
        order = torch.randperm(samples, generator=stream_generator(seed, epoch, "order"))
        masks = stream_generator(seed, epoch, "masks", device)
        steps = len(batch_sizes(samples, recipe.batch_size))
        # A shortened run warms up for the same share of its length.
        warmup = recipe.warmup_epochs / max(recipe.epochs, recipe.reference_epochs)
        total = torch.zeros((), device=device)
        for step, images in enumerate(self.views.augmented(epoch, "augmentation", order)):
            rate = rate_at((epoch + step / steps) / recipe.epochs, recipe.learning_rate, warmup)
            images = self.model.renormalise(images)
            noise = torch.rand(len(images), self.regime.random_numbers(), generator=masks, device=device)
            total += self.autoencoder_step(images, noise, rate) * len(images) / samples
            if self.network is not None:
                self.network_step(images, rate)
        entry = {"loss": float(total), "rate": rate} | applied_values([self.regime])
        check_finite(entry, epoch)
        if epoch + 1 in self.album.epochs:
            self.album.add(epoch + 1, *self.reconstruct(self.album.originals))
        return entry

    def autoencoder_step(self, images: Tensor, noise: Tensor, rate: float) -> Tensor:
        with autocast(self.views.device, self.task.precision):
            loss = self.regime.loss(self.autoencoder, images, noise)
        descend(self.optimiser, loss, rate, self.scaler)
        return loss.detach()

    def network_step(self, images: Tensor, rate: float) -> None:
        with autocast(self.views.device, self.task.precision):
            loss = self.regime.network_loss(self.autoencoder, images)
        descend(self.network_optimiser, loss, rate, self.scaler)

    @torch.no_grad()
    def reconstruct(self, originals: Tensor) -> tuple[Tensor, Tensor]:
        """Return which patches the regime hides, and the images with those filled in, in [-1, 1]."""
        autoencoder, regime = self.autoencoder, self.regime
        units = self.model.renormalise
        images = units(originals)
        # The same draws in every epoch, so that the pictures differ by what was learnt.
        generator = stream_generator(self.task.seed, 0, "pictures")
        noise = torch.rand(len(images), regime.random_numbers(), generator=generator).to(images)
        tokens, patches = autoencoder.encoder.embed(images), autoencoder.patches(images)
        visible = regime.visible(images, tokens, noise)
        hidden = torch.ones_like(patches[..., 0], dtype=torch.bool).scatter(1, visible, False)
        offset, scale = regime.target_units(patches)
        filled = torch.where(hidden[..., None], autoencoder(tokens, visible) * scale + offset, patches)
        return hidden, (autoencoder.images(filled) - units.shift) / units.scale


class Album(nn.Module):
    """The pictures so far, as buffers, so that a checkpoint carries them."""

    originals: Tensor
    hidden: Tensor
    filled: Tensor

    def __init__(self, recipe: Recipe, patches: int) -> None:
        super().__init__()
        self.epochs = pictured_epochs(recipe.epochs)
        pixels = torch.from_numpy(photographs(recipe.side))
        shape = (len(pixels), len(self.epochs))
        self.register_buffer("originals", normalise(pixels.movedim(-1, 1), recipe.side), persistent=False)
        self.register_buffer("hidden", torch.zeros(*shape, patches, dtype=torch.bool))
        self.register_buffer("filled", pixels.new_zeros(*shape, *pixels.shape[1:]))

    def add(self, epoch: int, hidden: Tensor, images: Tensor) -> None:
        self.hidden[:, self.epochs.index(epoch)] = hidden
        self.filled[:, self.epochs.index(epoch)] = ((images + 1) * 127.5).round().clamp(0, 255).movedim(1, -1)

    def pictures(self) -> Pictures:
        hidden = self.hidden.unflatten(2, (math.isqrt(self.hidden.shape[2]), -1))
        return Pictures(self.epochs, hidden.cpu().numpy(), self.filled.cpu().numpy())


def _adamw(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    groups = [
        {
            "params": [parameter for parameter in trained if parameter.ndim > 1],
            "weight_decay": recipe.weight_decay,
        },
        {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, (recipe.momentum, _SECOND_BETA), fused=True)
