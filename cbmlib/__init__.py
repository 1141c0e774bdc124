"""Curriculum by Masking and self-paced learning. Everything exported here needs torch alone."""

from cbmlib import _moved  # noqa: F401
from cbmlib.masking import SaliencyMasker, gradient_magnitude, mask_patches, patch_saliency
from cbmlib.schedules import SCHEDULES, schedule
from cbmlib.selfpaced import (
    FrozenTeacher,
    age_schedule,
    paced_distillation_loss,
    paced_loss,
    quantile_age,
    self_paced_regularizer,
    self_paced_weights,
)

__version__ = "0.1.0"

__all__ = [
    "SCHEDULES",
    "FrozenTeacher",
    "SaliencyMasker",
    "age_schedule",
    "gradient_magnitude",
    "mask_patches",
    "paced_distillation_loss",
    "paced_loss",
    "patch_saliency",
    "quantile_age",
    "schedule",
    "self_paced_regularizer",
    "self_paced_weights",
]
