"""Scoring a frozen encoder: a linear probe, and nearest neighbours."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestNeighbors
from timm.optim import Lars
from torch import Tensor

from cbmlib.kit.models.mae import ProbedEncoder
from cbmlib.kit.pretraining.views import Views, descend, rate_at
from cbmlib.kit.training.checkpoint import Checkpoint
from cbmlib.kit.training.epochs import Epochs, check_finite
from cbmlib.kit.training.interface import Epoch
from cbmlib.kit.training.streams import stream_generator

NEIGHBOURS = 5
_PROBE_WARMUP = 10 / 90


def neighbour_metrics(
    bank: np.ndarray, known: np.ndarray, queries: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """Return, in percent, how often the neighbours' vote is right, and how often any of them is."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(bank))).fit(bank)
    found = known[search.kneighbors(queries, return_distance=False)]
    votes = np.array([np.bincount(row).argmax() for row in found])
    return {
        "knn_accuracy": 100 * float((votes == labels).mean()),
        "knn_any_of_5": 100 * float((found == labels[:, None]).any(1).mean()),
    }


def score_neighbours(model: ProbedEncoder, views: Views) -> dict[str, float]:
    bank = views.features(model.patch_features, views.centred(views.training)).cpu().numpy()
    queries = views.features(model.patch_features, views.centred(views.scored)).cpu().numpy()
    return neighbour_metrics(bank, views.training.split.labels, queries, views.scored.split.labels)


@torch.no_grad()
def probe_predictions(model: ProbedEncoder, views: Views) -> np.ndarray:
    """Return the probe's log-probabilities for the scored split."""
    logits: Tensor = model.probe(views.features(model.class_features, views.centred(views.scored)))
    return logits.log_softmax(1).cpu().numpy()


def train_probe(model: ProbedEncoder, views: Views) -> list[Epoch]:
    """Train `model.probe`, and return its epochs.

    At full size this is long, so it has a checkpoint of its own beside the run's.
    """
    task, recipe = views.task, views.task.recipe
    linear = model.probe[1]
    groups = [{"params": [linear.weight], "always_adapt": True}, {"params": [linear.bias]}]
    optimiser = Lars(groups, recipe.probe_rate, momentum=0.9, trust_coeff=0.001)
    own_task = replace(
        task,
        recipe=recipe.model_copy(update={"epochs": recipe.probe_epochs}),
        checkpoint=task.checkpoint.with_stem(f"{task.checkpoint.stem}-probe"),
        on_epoch=lambda epoch: None,
        on_checkpoint=lambda history: None,
    )
    checkpoint = Checkpoint(own_task, {"model": model, "moments": optimiser})
    epochs = Epochs(checkpoint)

    def view(number: int) -> Tensor:
        return views.features(model.class_features, views.augmented(number, "probe crops"))

    stored_view = cache(view)
    labels = torch.from_numpy(views.training.split.labels).to(views.device)
    # A last partial batch is dropped, unless it is the only one.
    size = min(recipe.probe_batch_size, len(labels))
    steps = len(labels) // size
    model.probe.train()
    for epoch in epochs.left:
        total = torch.zeros((), device=views.device)
        features = stored_view(epoch % recipe.probe_views) if recipe.probe_views else view(epoch)
        order = torch.randperm(len(labels), generator=stream_generator(task.seed, epoch, "probe order"))
        for step, chosen in enumerate(order[: steps * size].view(steps, size).to(views.device)):
            loss = F.cross_entropy(model.probe(features[chosen]), labels[chosen])
            progress = (epoch + step / steps) / recipe.probe_epochs
            descend(optimiser, loss, rate_at(progress, recipe.probe_rate, _PROBE_WARMUP), checkpoint.scaler)
            total += loss.detach() / steps
        check_finite({"probe's loss": float(total)}, epoch, "lower probe_rate")
        epochs.end({"loss": float(total)})
    own_task.checkpoint.unlink(missing_ok=True)
    model.eval()
    return epochs.history
