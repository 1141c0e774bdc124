"""A quick try of regimes' hooks on noise, so that a fault shows before a sweep and not hours into it."""

import inspect
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib.kit.models import build_model
from cbmlib.kit.regimes import REGISTRY, Batch, Context, Regime, blame, build_regime, hook_error, overrides
from cbmlib.kit.regimes.user_files import HookError
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.training.augment import normalise
from cbmlib.kit.training.epochs import NoSampleError, chosen_samples, declared_state, start_regimes
from cbmlib.kit.training.holdings import holdings

Specs = Mapping[str, Mapping[str, Any]]  # options by name, in the order of application

_LARGE_IMAGE = 128**2


def rehearse(regimes: Specs, context: Context) -> None:
    """Raise a UserError with file and line if a hook fails; warn if a resumed run would differ.

    `context` needs only the recipe, the counts of classes and samples, the shape and `detection`.
    """
    if any(REGISTRY[name].pretrains for name in regimes if name in REGISTRY):
        return
    with torch.random.fork_rng([]), torch.enable_grad():
        with suppress(Exception):
            _Stage.play(regimes, context, true_to_size=False)
            return
        # The fault may be the miniature's: a regime may count on the real samples, or the real layers.
        try:
            _Stage.play(regimes, context, true_to_size=True)
        except Exception as error:
            if place := blame(error):
                raise UserError(place) from None
            if isinstance(error, UserError):
                raise


class _Stage:
    """One run's regimes, with a stand-in for its data and, unless they must have the real one, its model."""

    def __init__(self, specs: Specs, context: Context, true_to_size: bool) -> None:
        torch.default_generator.manual_seed(0)
        self.batch_size = 2 if math.prod(context.shape) > _LARGE_IMAGE else 5
        samples = context.samples if true_to_size else min(context.samples, 2 * self.batch_size)
        self.labels, self.guessed_losses = torch.arange(samples) % context.classes, False
        similarity = context.class_similarity
        self.context = replace(
            context,
            samples=samples,
            device=torch.device("cpu"),
            class_similarity=torch.eye(context.classes) if similarity is None else similarity,
            corrupted=torch.arange(samples) < samples * context.recipe.label_noise,
            training_losses=self._training_losses,
            labels=self.labels,
        )
        self.regimes = [build_regime(name, options, self.context) for name, options in specs.items()]
        attaches = any(overrides(type(regime), "attach") for regime in self.regimes)
        self.model = _model(context, real=true_to_size and attaches)
        for regime in self.regimes:
            _check_signatures(regime)
            regime.attach(self.model)
        shape = (self.batch_size, *context.shape)
        stored = (
            torch.randn(*shape, 1) if len(shape) == 4 else torch.randint(256, (*shape, 3), dtype=torch.uint8)
        )
        self.pixels = stored.movedim(-1, 1)

    @classmethod
    def play(cls, specs: Specs, context: Context, true_to_size: bool) -> None:
        if true_to_size and context.detection and any(overrides(REGISTRY[name], "attach") for name in specs):
            return  # Only its own trainer builds a detector.
        stage, final = cls(specs, context, true_to_size), context.recipe.epochs - 1
        spread = np.linspace(0, final, 2 if stage.batch_size == 2 or true_to_size else 9).round()
        *earlier, last = sorted({min(1, final), max(0, final - 1), *map(int, spread)})
        try:
            for epoch in earlier:
                stage.train_epoch(epoch)
            resumed = cls(specs, context, true_to_size)
            resumed.take_over(stage)
            _warn_if_they_part(stage, resumed, last)
        except NoSampleError:
            # What a regime chooses by losses, or by what it remembers, says nothing of the real run.
            if stage.epoch == 0 and not stage.guessed_losses:
                raise
        except UserError as error:
            if isinstance(error, HookError):  # Any other is the regime's verdict on noise.
                raise

    def take_over(self, other: "_Stage") -> None:
        """Restore what a checkpoint of `other` would hold."""
        self.model.load_state_dict(other.model.state_dict())
        for regime, theirs in zip(self.regimes, other.regimes, strict=True):
            state, saved = declared_state([regime]), declared_state([theirs])
            if {name: t.shape for name, t in state.items()} != {name: t.shape for name, t in saved.items()}:
                raise hook_error(regime, "state", "must return the same names and shapes from the start")
            for name, tensor in state.items():
                tensor.copy_(saved[name])

    def train_epoch(self, epoch: int) -> dict[str, Any]:
        """Return what the epoch did, and keep in `at_start` what the regimes held as it began."""
        self.epoch = epoch
        torch.default_generator.manual_seed(epoch)
        start_regimes(self.regimes, epoch)
        self.at_start = self.held()
        order = chosen_samples(self.regimes, torch.arange(len(self.labels)), 0, epoch)
        self.model.train()
        losses = [self._step(indices) for indices in order.split(self.batch_size)[:2]]
        done: dict[str, Any] = {"order": order, "losses": torch.stack(losses)}
        for regime in self.regimes:
            regime.phase()
            applied = _returned(regime, "applied", dict)
            if not all(map(_is_number, applied.values())):
                raise hook_error(regime, "applied", "must return one number for each name")
            scales = [regime.rate_scale(depth) for depth in (0.0, 0.5, 1.0)]
            if not all(map(_is_number, scales)):
                raise hook_error(regime, "rate_scale", "must return a number")
            done[regime.name] = [float(value) for value in (*applied.values(), *scales)]
        return done

    def held(self) -> dict[tuple[str, str], Tensor]:
        ours = {id(tensor) for tensor in (*self.model.parameters(), *self.model.buffers())}
        return {
            (regime.name, path): torch.as_tensor(value).detach().clone()
            for regime in self.regimes
            for path, value in holdings(regime).items()
            if id(value) not in ours
        }

    def _step(self, indices: Tensor) -> Tensor:
        indices = indices.repeat(2) if len(indices) == 1 else indices
        pixels = self.pixels[: len(indices)].clone()
        for regime in self.regimes:
            pixels = _returned(regime, "transform_pixels", Tensor, pixels)
        targets = F.one_hot(self.labels[indices], self.context.classes).float()
        batch = Batch(normalise(pixels, self.context.recipe.side), targets, indices)
        for regime in self.regimes:
            noise = torch.rand(len(indices), _returned(regime, "random_numbers", int))
            batch = _returned(regime, "transform_batch", Batch, batch, noise)
            if batch.images.shape[:2] != pixels.shape[:2] or batch.targets.shape != targets.shape:
                raise hook_error(
                    regime, "transform_batch", "must keep the counts of images, channels and classes"
                )
        logits = self.model(batch.images)
        losses = F.cross_entropy(logits, batch.targets, reduction="none")
        for regime in self.regimes:
            losses = _returned(regime, "transform_loss", Tensor, losses, logits, batch)
            if not losses.requires_grad:
                raise hook_error(regime, "transform_loss", "returned losses that carry no gradient")
        self.model.zero_grad()
        losses.mean().backward()
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.detach().sub_(parameter.grad, alpha=0.01)
        return losses.detach().mean()

    def _training_losses(self, model: nn.Module) -> Tensor:
        self.guessed_losses = True
        return torch.rand(len(self.labels)) * 2 * math.log(self.context.classes)


def _warn_if_they_part(unbroken: _Stage, resumed: _Stage, epoch: int) -> None:
    outcomes = [stage.train_epoch(epoch) | stage.held() for stage in (unbroken, resumed)]
    if not _differing(*outcomes):
        return
    forgotten = _differing(unbroken.at_start, resumed.at_start)
    for regime in unbroken.regimes:
        if names := sorted({path.partition(".")[0] for name, path in forgotten if name == regime.name}):
            warnings.warn(
                f"regime '{regime.name}' carries {', '.join(names)} from one epoch to the next without "
                "declaring it, so a resumed run will differ from an unbroken one; return it from state(), "
                "as a tensor",
                stacklevel=1,
            )


def _differing(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> list[Any]:
    pairs = {
        key: (torch.as_tensor(first[key]), torch.as_tensor(second[key])) for key in first if key in second
    }
    return [
        key
        for key, (one, other) in pairs.items()
        if one.shape != other.shape or not torch.allclose(one.double(), other.double(), equal_nan=True)
    ]


def _check_signatures(regime: Regime) -> None:
    for hook, original in vars(Regime).items():
        if inspect.isfunction(original) and not hook.startswith("_") and overrides(type(regime), hook):
            arguments = list(inspect.signature(original).parameters)
            try:
                inspect.signature(getattr(regime, hook)).bind(*arguments[1:])
            except TypeError:
                raise hook_error(
                    regime, hook, f"cannot be called as {hook}({', '.join(arguments)})"
                ) from None


def _returned(regime: Regime, hook: str, kind: type, *arguments: object) -> Any:
    value = getattr(regime, hook)(*arguments)
    if not isinstance(value, kind):
        raise hook_error(regime, hook, f"must return {kind.__name__}, not {type(value).__name__}")
    return value


def _is_number(value: Any) -> bool:
    with suppress(TypeError, ValueError, RuntimeError):
        float(value)
        return True
    return False


def _model(context: Context, real: bool) -> nn.Module:
    if real:
        return build_model(context.recipe.model_copy(update={"pretrained": False}), context.classes)
    stride = max(1, min(context.shape) // 8)
    if len(context.shape) == 2:
        layers = [nn.Conv2d(3, 4, 3, stride, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
    else:
        layers = [nn.Conv3d(1, 4, 3, stride, 1), nn.BatchNorm3d(4), nn.ReLU(), nn.AdaptiveAvgPool3d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, context.classes))
