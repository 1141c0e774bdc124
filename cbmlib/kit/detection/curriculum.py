"""The regimes inside ultralytics' trainer."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import RANK
from ultralytics.utils.torch_utils import unwrap_model

from cbmlib.kit.regimes import Batch, Context, Regime, build_regime
from cbmlib.kit.support.settings import MAX_EPOCHS, Recipe
from cbmlib.kit.training.optimiser import layer_depths, rate_scale, scales_rates
from cbmlib.kit.training.streams import stream_generator


class MixedTargets(nn.Module):
    """The class loss, with each anchor's target spread over the classes and its sum kept."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss
        self.mixing: Tensor | None = None

    def forward(self, scores: Tensor, targets: Tensor) -> Any:
        return self.loss(scores, targets if self.mixing is None else targets @ self.mixing.to(targets))


class Curriculum(BaseTrainer):
    """Applies `regime_options`, each regime's options by its name. Validation sees clean images.

    It goes before a task's trainer among a class's bases.
    """

    regime_options: Mapping[str, Mapping[str, Any]] = {}
    # Empty until training starts: calibrating a quantised model preprocesses batches before that.
    regimes: list[Regime] = []
    generators: list[torch.Generator] = []

    def regime_context(self) -> Context:
        side = self.args.imgsz
        epochs = min(self.epochs, MAX_EPOCHS)  # ultralytics' `time` argument may estimate any number.
        recipe = Recipe(epochs=epochs, reference_epochs=epochs, side=side)
        samples = len(self.train_loader.dataset)
        return Context(recipe, self.data["nc"], samples, (side, side), self.device, detection=True)

    def build_regimes(self) -> list[Regime]:
        context = self.regime_context()
        return [build_regime(name, options, context) for name, options in self.regime_options.items()]

    def build_optimizer(self, model: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        # The first hook with the model, the data and the final image size all in place, and it
        # comes before the moving average copies the model.
        model = unwrap_model(model)
        self.regimes = self.build_regimes()
        for regime in self.regimes:
            regime.attach(model)
        optimiser = super().build_optimizer(model, *arguments, **keywords)
        if scales_rates(self.regimes):
            self.args.warmup_epochs = 0  # The warm-up would overwrite the layers' rates.
            depths = layer_depths(model, torch.zeros(1, self.data["channels"], 64, 64, device=self.device))
            optimiser.param_groups = _split_by_depth(optimiser.param_groups, depths)
        return optimiser

    def _setup_scheduler(self) -> None:
        super()._setup_scheduler()

        def factor(depth: float, epoch: int) -> float:
            return float(self.lf(epoch)) * rate_scale(self.regimes, depth)

        depths = [group.get("depth", 0.0) for group in self.optimizer.param_groups]
        self.scheduler.lr_lambdas = [partial(factor, depth) for depth in depths]

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_epoch_start":
            self.start_regimes()
        super().run_callbacks(event)

    def start_regimes(self) -> None:
        self.generators = []
        for regime in self.regimes:
            # ultralytics' `time` argument can lengthen a run beyond its schedule.
            regime.set_epoch(min(self.epoch, regime.context.recipe.epochs - 1))
            stream = f"regime {regime.name} {max(RANK, 0)}"
            self.generators.append(stream_generator(self.args.seed, self.epoch, stream, self.device))

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        for regime in self.regimes:
            batch["img"] = regime.transform_pixels(batch["img"])
        return self.apply_regimes(super().preprocess_batch(batch))

    def apply_regimes(self, batch: dict[str, Any]) -> dict[str, Any]:
        classes = self.shown_targets(batch)
        shown = Batch(batch["img"], classes, torch.arange(len(batch["img"]), device=self.device))
        with torch.autocast(self.device.type, enabled=False):
            for regime, generator in zip(self.regimes, self.generators, strict=True):
                noise = torch.rand(
                    len(shown.images), regime.random_numbers(), generator=generator, device=self.device
                )
                shown = regime.transform_batch(shown, noise)
        if shown.targets is not classes:
            self._mixed_class_loss().mixing = shown.targets
        return {**batch, "img": shown.images}

    def shown_targets(self, batch: dict[str, Any]) -> Tensor:
        """Boxes have no single target, so the regimes are shown one row a class, and mix those."""
        return torch.eye(self.data["nc"], device=self.device)

    def _mixed_class_loss(self) -> MixedTargets:
        model = unwrap_model(self.model)
        if getattr(model, "criterion", None) is None:
            model.criterion = model.init_criterion()
        if not isinstance(model.criterion.bce, MixedTargets):
            model.criterion.bce = MixedTargets(model.criterion.bce)
        loss: MixedTargets = model.criterion.bce
        return loss


class CurriculumTrainer(Curriculum, DetectionTrainer):
    """The regimes in the training of a detector."""


def _split_by_depth(groups: list[dict[str, Any]], depths: Mapping[Any, float]) -> list[dict[str, Any]]:
    """Split each of an optimiser's groups into one for each depth, so that each can have its own rate."""
    split = []
    for depth in sorted(set(depths.values())):
        for group in groups:
            members = [parameter for parameter in group["params"] if depths[parameter] == depth]
            if members:
                split.append(group | {"params": members, "depth": depth})
    return split
