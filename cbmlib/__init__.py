"""Curriculum by Masking and self-paced learning. Everything exported here needs torch alone."""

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
from cbmlib.transforms import MaskTransform

__version__ = "0.3.0"

__all__ = ["MaskTransform", "SaliencyMasker", "gradient_magnitude", "mask_patches", "patch_saliency"]
__all__ += ["SCHEDULES", "schedule", "age_schedule", "quantile_age", "FrozenTeacher"]
__all__ += ["paced_distillation_loss", "paced_loss", "self_paced_regularizer", "self_paced_weights"]
