"""Curriculum by Masking and self-paced learning. Everything exported here needs torch alone."""

from cbmlib.cutout import Cutout
from cbmlib.masking import SaliencyMasker, mask_patches
from cbmlib.recommendation import RECOMMENDED, recommended
from cbmlib.saliency import gradient_magnitude, patch_saliency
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
from cbmlib.transforms import MaskTransform

__version__ = "0.4.0"

__all__ = [
    "RECOMMENDED",
    "SCHEDULES",
    "Cutout",
    "FrozenTeacher",
    "MaskTransform",
    "SaliencyMasker",
    "age_schedule",
    "gradient_magnitude",
    "mask_patches",
    "paced_distillation_loss",
    "paced_loss",
    "patch_saliency",
    "quantile_age",
    "recommended",
    "schedule",
    "self_paced_regularizer",
    "self_paced_weights",
]
