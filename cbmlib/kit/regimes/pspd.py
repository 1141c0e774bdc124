"""Progressive self-paced distillation (Yang et al., 2024)."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from cbmlib.kit.regimes.base import Batch, Context, Panel, Regime
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import NonNegative, Positive, Settings, Share
from cbmlib.selfpaced import (
    RELEASED_AGES,
    FrozenTeacher,
    age_schedule,
    distillation_losses,
    quantile_age,
    self_paced_weights,
)

ROLES = ("student", "teacher")


class PSPD(Regime):
    name = "pspd"
    label = "PSPD"
    previewable = False
    panels = (
        Panel("Ages applied", "Age", {"student_age": "Student (λw)", "teacher_age": "Teacher (λφ)"}),
        Panel("Samples admitted", "Share", {"admitted": "Admitted"}),
        Panel(
            "Weights", "Mean weight", {"clean_weight": "True labels", "corrupted_weight": "Corrupted labels"}
        ),
    )

    class Options(Settings):
        mode: Literal["soft", "hard", "none"] = "soft"
        scoring: Literal["batch", "epoch"] = "batch"
        gamma: NonNegative = 1.0
        temperature: Positive = 1.0
        student_age: Positive = RELEASED_AGES["student"][0]
        student_growth: NonNegative = RELEASED_AGES["student"][1]
        teacher_age: Positive = RELEASED_AGES["teacher"][0]
        teacher_growth: NonNegative = RELEASED_AGES["teacher"][1]
        freeze_at: NonNegativeInt = 100
        reference_epochs: PositiveInt = 180
        scale_ages: bool = True
        age_quantile: Share = 0.9

        def ages(self, role: str, epochs: int, classes: int) -> list[float]:
            """Return the scheduled age of each epoch, before `age_quantile` raises it."""
            ages = age_schedule(
                role,
                epochs,
                start=getattr(self, f"{role}_age"),
                growth=getattr(self, f"{role}_growth"),
                freeze_at=self.freeze_at,
                pace=max(1.0, self.reference_epochs / epochs),
            )
            # An untrained model's loss is ln(classes), and the released ages are for two.
            return [age * (math.log2(classes) if self.scale_ages else 1) for age in ages]

    options: Options

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        device = context.device
        self.schedules = {role: options.ages(role, context.recipe.epochs, context.classes) for role in ROLES}
        self.scheduled = {role: torch.zeros((), device=device) for role in ROLES}
        # The weight and the age that each sample last met.
        self.weights = {role: torch.ones(context.samples, device=device) for role in ROLES}
        self.ages = {role: torch.zeros(context.samples, device=device) for role in ROLES}
        self.paced = False

    @classmethod
    def unused_options(cls, options: Mapping[str, Any]) -> set[str]:
        if cls is not PSPD:
            return set()
        if options.get("mode") == "none":
            kept = {"mode", "gamma"} if options.get("gamma") == 0 else {"mode", "gamma", "temperature"}
            return set(cls.Options.model_fields) - kept
        return {"temperature", "teacher_age", "teacher_growth"} if options.get("gamma") == 0 else set()

    def idle_reason(self) -> str | None:
        if self.context.recipe.epochs == 1:
            return "the first epoch is plain, and there is no other"
        if self.options.mode == "none" and self.options.gamma == 0:
            return "with mode none and a gamma of 0 it neither weights nor distils"
        return None

    def attach(self, model: nn.Module) -> None:
        self.student = model
        self.teacher = FrozenTeacher(model)

    def set_epoch(self, epoch: int) -> None:
        # An untrained model would admit nothing and teach nothing, so the first epoch is plain.
        self.paced = epoch > 0
        self.teacher.update(self.student)
        for role in ROLES:
            self.scheduled[role].fill_(self.schedules[role][epoch])
        if self.paced and self.options.scoring == "epoch" and self.options.mode != "none":
            assert self.context.training_losses is not None
            # At the start of an epoch the teacher is the student: one pass scores for both.
            losses = self.context.training_losses(self.teacher)
            for role in ROLES:
                self._score(role, losses, torch.arange(len(losses), device=losses.device))

    def phase(self) -> Hashable:
        return self.paced

    def transform_loss(self, losses: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        if not self.paced:
            return losses
        total = self._weights("student", losses, batch.indices) * losses
        if self.options.gamma == 0:
            return total
        taught = self.teacher(batch.images).float()
        teacher_losses = F.cross_entropy(taught, batch.targets, reduction="none")
        divergences = distillation_losses(logits, taught, self.options.temperature)
        weights = self._weights("teacher", teacher_losses, batch.indices)
        return total + self.options.gamma * weights * divergences

    def applied(self) -> dict[str, float]:
        weights = self.weights["student"]
        if not weights.any():
            raise UserError(
                "PSPD gave no sample any weight for a whole epoch; raise pspd.student_age "
                "or set pspd.age_quantile (the default is 0.9)"
            )
        values = {"admitted": (weights > 0).float().mean(), "mean_weight": weights.mean()}
        if self.paced and self.options.mode != "none":
            values["student_age"] = self.ages["student"].mean()
            if self.options.gamma > 0:
                values["teacher_age"] = self.ages["teacher"].mean()
                values["teacher_admitted"] = (self.weights["teacher"] > 0).float().mean()
        corrupted = self.context.corrupted
        if corrupted is not None and corrupted.any():
            values["corrupted_weight"] = weights[corrupted].mean()
            values["clean_weight"] = weights[~corrupted].mean()
        return {name: float(value) for name, value in values.items()}

    def _weights(self, role: str, losses: Tensor, indices: Tensor) -> Tensor:
        if self.options.scoring == "batch" and self.options.mode != "none":
            return self._score(role, losses, indices)
        return self.weights[role][indices]

    def _score(self, role: str, losses: Tensor, indices: Tensor) -> Tensor:
        age = self.scheduled[role]
        # The student must learn from something. A bad teacher should simply be ignored.
        if role == "student" and self.options.age_quantile > 0:
            age = torch.maximum(age, quantile_age(losses, self.options.age_quantile))
        weights = self_paced_weights(losses, age, self.options.mode)
        self.weights[role].index_copy_(0, indices, weights)
        self.ages[role].index_copy_(0, indices, age.expand_as(weights))
        return weights
