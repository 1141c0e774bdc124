"""Label-Similarity Curriculum Learning (Dogan, Deshmukh, Machura and Igel, 2020)."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from cbmlib.kit.regimes.base import Batch, Context, Regime
from cbmlib.kit.support.settings import Resources, Settings, Share


def soft_targets(similarity: Tensor, epsilon: float, updates: int) -> Tensor:
    """Return each class's target distribution, a row per class, after `updates` steps."""
    targets = similarity.double().clamp(min=0)
    targets = targets / targets.sum(1, keepdim=True)
    identity = torch.eye(len(targets), dtype=targets.dtype)
    for _ in range(updates):
        others = epsilon * targets * (1 - identity)
        targets = (identity + others) / (1 + others.sum(1, keepdim=True))
    return targets.float()


class LSCL(Regime):
    name = "lscl"
    label = "LSCL"

    class Options(Settings):
        epsilon: Share = 0.99
        similarity: Literal["names", "class_means", "file"] = "names"

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.targets = torch.eye(context.classes, device=context.device)

    @classmethod
    def options_from(cls, resources: Resources) -> dict[str, Any]:
        return {"similarity": "file"} if resources.similarity_file else {}

    @classmethod
    def similarity_source(cls, options: Mapping[str, Any]) -> str:
        return str(options["similarity"])

    def idle_reason(self) -> str | None:
        similarity = self.context.class_similarity
        if similarity is None or soft_targets(similarity, 0, 0).diagonal().min() < 1:
            return None
        return "no class is similar to another"

    def changes_images(self) -> bool:
        return type(self) is not LSCL  # It changes only the targets, but a subclass may do more.

    def set_epoch(self, epoch: int) -> None:
        assert self.context.class_similarity is not None
        updates = round(epoch * self.context.recipe.pace)
        self.targets.copy_(soft_targets(self.context.class_similarity, self.options.epsilon, updates))

    def transform_batch(self, batch: Batch, noise: Tensor) -> Batch:
        return batch._replace(targets=batch.targets @ self.targets)

    def applied(self) -> dict[str, float]:
        return {"true_class_share": float(self.targets.diagonal().mean())}
