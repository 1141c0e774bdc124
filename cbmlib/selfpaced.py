"""Self-paced weights, and the two losses and the teacher of PSPD."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cbmlib._checks import check_all, check_choice, check_integer, check_number, check_positive, check_tensor

Age = float | Tensor

_MODES = ("hard", "soft")
# Start and growth per epoch in the authors' code.
RELEASED_AGES = {"student": (0.6, 0.006), "teacher": (0.8, 0.003)}


def self_paced_weights(losses: Tensor, age: Age, mode: str = "soft") -> Tensor:
    """Return the w in [0, 1] that minimises w * loss + R(w). It carries no gradient.

    "hard" is 1 where loss < age, else 0. "soft" is max(0, 1 - loss / age). A tensor `age` is checked
    on a CPU and on CUDA; compiled, or on another device, it is assumed to be at least 0.
    """
    check_tensor("losses", losses)
    check_choice("mode", mode, _MODES)
    if isinstance(age, Tensor):
        age = age.detach()
    age = _check_age(age, losses)
    losses = losses.detach() if losses.is_floating_point() else losses.float()
    admitted = losses < age
    if mode == "hard":
        return admitted.to(losses.dtype)
    return torch.where(admitted, (1 - losses / age).clamp(max=1), 0)


def self_paced_regularizer(weights: Tensor, age: Age, mode: str = "soft") -> Tensor:
    """Return R(w): -age * w for "hard", age * (w² / 2 - w) for "soft"."""
    check_tensor("weights", weights)
    check_choice("mode", mode, _MODES)
    age = _check_age(age, weights)
    return -age * weights if mode == "hard" else age * (weights.square() / 2 - weights)


def _check_age(age: Age, values: Tensor) -> Age:
    if not isinstance(age, Tensor):
        return check_positive("age", age)
    is_column = values.ndim == 1 and len(values) > 1 and age.shape == (len(values), 1)
    if is_column:  # Broadcasting would pair each age with each sample.
        raise ValueError(f"age must be one number or one a sample, got shape {tuple(age.shape)}")
    check_all((age >= 0) | values.isnan().any(), "age must be at least 0")  # NaN losses give a NaN quantile.
    return age


def age_schedule(
    role: str,
    epochs: int = 180,
    *,
    start: float | None = None,
    growth: float | None = None,
    freeze_at: int = 100,
    pace: float = 1.0,
) -> list[float]:
    """Return start + growth * min(pace * epoch, freeze_at) for each 0-based epoch.

    `role` is "student" (λ_w) or "teacher" (λ_φ), and picks the default start and growth.
    """
    check_choice("role", role, RELEASED_AGES)
    released_start, released_growth = RELEASED_AGES[role]
    start = check_positive("start", released_start if start is None else start)
    growth = check_number("growth", released_growth if growth is None else growth, 0)
    check_integer("freeze_at", freeze_at, 0)
    check_positive("pace", pace)
    epochs = check_integer("epochs", epochs, 1)
    return [start + growth * min(pace * epoch, freeze_at) for epoch in range(epochs)]


def quantile_age(losses: Tensor, share: float) -> Tensor:
    """Return the age that admits about `share` of `losses`, whatever their scale."""
    check_tensor("losses", losses)
    if losses.numel() == 0:
        raise ValueError("losses must hold at least one value, got none")
    position = int(check_number("share", share, 0, 1) * losses.numel())
    return losses.detach().flatten().sort().values[min(position, losses.numel() - 1)]


def paced_loss(logits: Tensor, targets: Tensor, age: Age, mode: str = "soft") -> Tensor:
    """Return mean(w * cross-entropy), with w from the student's own losses."""
    losses = F.cross_entropy(logits.float(), targets, reduction="none")
    return (self_paced_weights(losses, age, mode) * losses).mean()


def distillation_losses(logits: Tensor, teacher_logits: Tensor, temperature: float = 1.0) -> Tensor:
    """Return T² * KL(teacher ‖ student) for each sample."""
    check_positive("temperature", temperature)
    if teacher_logits.shape != logits.shape:
        raise ValueError(f"teacher_logits must have shape {logits.shape}, got {teacher_logits.shape}")
    student = (logits.float() / temperature).log_softmax(1)
    teacher = (teacher_logits.detach().float() / temperature).log_softmax(1)
    return temperature**2 * (teacher.exp() * (teacher - student)).sum(1)


def paced_distillation_loss(
    logits: Tensor,
    teacher_logits: Tensor,
    targets: Tensor,
    age: Age,
    mode: str = "soft",
    temperature: float = 1.0,
) -> Tensor:
    """Return T² * mean(φ * KL(teacher ‖ student)), with φ from the teacher's losses."""
    teacher_losses = F.cross_entropy(teacher_logits.float(), targets, reduction="none")
    weights = self_paced_weights(teacher_losses, age, mode)
    return (weights * distillation_losses(logits, teacher_logits, temperature)).mean()


class FrozenTeacher(nn.Module):
    """A copy of the student, buffers included, that changes only in `update`."""

    def __init__(self, student: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(student).requires_grad_(False)
        self.model.zero_grad()
        self.eval()

    def update(self, student: nn.Module) -> None:
        """Take the student's present state. Call it at the end of every epoch."""
        self.model.load_state_dict(student.state_dict())

    def train(self, mode: bool = True) -> "FrozenTeacher":
        # Training mode would move the batch-norm statistics.
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the teacher's logits, with no gradient."""
        with torch.no_grad():
            logits: Tensor = self.model(images)
        return logits
