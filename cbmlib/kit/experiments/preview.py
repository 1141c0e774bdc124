"""What each arm does to a training image over the epochs, for the notebooks' pictures."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.kit.data.catalog import is_present
from cbmlib.kit.experiments.condition import Condition
from cbmlib.kit.experiments.study import Study, joint_plan
from cbmlib.kit.regimes import Batch, Context, build_regime
from cbmlib.kit.support.clock import OutOfTime
from cbmlib.kit.training.augment import RANDOM_NUMBERS, augment

_COLUMNS, _MOST_ROWS = 6, 12


class View(NamedTuple):
    epoch: int  # from 1
    picture: np.ndarray  # (H, W, 3) in [0, 1]; the middle slice of a volume
    applied: dict[str, float]


def preview(study: Study) -> dict[str, list[View]]:
    """Return a row of views for each arm, on the data that is trained first; none if that cannot be had."""
    study.prepare_own_data()
    first = joint_plan([study])[0][0]
    conditions = [
        condition for condition in study.design.conditions if condition.pair == first.condition.pair
    ]
    if not first.epochs_left and not is_present(first.condition.dataset, study.request.data_folder):
        return {}
    try:
        conditions = [condition for condition in conditions if study.jobs_of(condition)]
    except OutOfTime:
        return {}
    return {condition.arm.label: _views(study, condition) for condition in conditions[:_MOST_ROWS]}


def _views(study: Study, condition: Condition) -> list[View]:
    recipe, similarity = condition.recipe, study.inputs.jobs(condition)[0].similarity
    dataset = study.inputs.dataset(condition)
    images, classes = condition.kind.examples(dataset, recipe), len(dataset.classes)
    context = Context(
        recipe,
        classes,
        len(images),
        tuple(images.shape[2:]),
        images.device,
        detection=condition.kind.has_boxes,
        class_similarity=torch.from_numpy(np.load(similarity)) if similarity else None,
        training_losses=lambda model: torch.zeros(len(images)),
    )
    regimes = [build_regime(regime.name, regime.all_options, context) for regime in condition.regimes]
    # An identity convolution makes visible what a regime does to feature maps.
    layer = (nn.Conv2d if images.ndim == 4 else nn.Conv3d)(
        images.shape[1], images.shape[1], 3, padding=1, bias=False
    )
    nn.init.dirac_(layer.weight)
    for regime in regimes:
        regime.attach(layer)
    generator, views = torch.Generator().manual_seed(0), []
    last = recipe.epochs - 1
    for epoch in sorted({0, min(2, last), *np.linspace(0, last, _COLUMNS - 1).round().astype(int).tolist()}):
        kind = recipe.augmentation if recipe.augmentation in RANDOM_NUMBERS else "none"
        augmented = augment(kind, images, torch.rand(len(images), RANDOM_NUMBERS[kind], generator=generator))
        batch = Batch(augmented, torch.eye(len(images), classes), torch.arange(len(images)))
        for regime in regimes:
            regime.set_epoch(epoch)
            batch = regime.transform_batch(
                batch, torch.rand(len(images), regime.random_numbers(), generator=generator)
            )
        applied = dict(next(iter(r.applied().items())) for r in regimes if r.previewable and r.applied())
        views.append(
            View(epoch + 1, _picture(layer(batch.images).detach()[0], condition.kind.pixel_range), applied)
        )
    return views


def _picture(image: Tensor, pixel_range: tuple[float, float]) -> np.ndarray:
    if image.ndim == 4:
        image = image[..., image.shape[-1] // 2].expand(3, -1, -1) / 2.5
    low, high = pixel_range
    return ((image - low) / (high - low)).movedim(0, -1).clamp(0, 1).numpy()
