"""The detector and its regimes on a few pictures, for the rehearsal and the preview.

ultralytics' trainer is not used here, since it changes the devices and threads of its whole process.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cbmlib.kit.models import detectors
from cbmlib.kit.regimes import Batch, Context
from cbmlib.kit.training.hooks import start_regimes, transformed_batch, transformed_pixels
from cbmlib.kit.training.interface import Task
from cbmlib.kit.training.streams import stream_seed


class DetectionTrial:
    def __init__(self, task: Task, pixels: np.ndarray, context: Context) -> None:
        self.task, self.classes = task, context.classes
        self.pixels = torch.tensor(pixels).movedim(-1, 1)
        torch.manual_seed(stream_seed(task.seed, 0, "weights"))
        detector: Any = detectors.build(task.recipe.model, context.classes)
        if task.weights is not None:
            detector.load(detectors.pretrained(task.recipe.model, task.weights), verbose=False)
        self.model: nn.Module = detector
        self.regimes = task.build_regimes(context)
        for regime in self.regimes:
            regime.attach(self.model)

    def start_epoch(self, epoch: int) -> None:
        start_regimes(self.regimes, epoch)
        torch.manual_seed(stream_seed(self.task.seed, epoch, "trial"))

    def shown_images(self, epoch: int, positions: Tensor) -> Tensor:
        images = transformed_pixels(self.regimes, self.pixels[positions]) / 255
        batch = Batch(images, torch.eye(self.classes), torch.arange(len(images)))
        noises = [torch.rand(len(images), regime.random_numbers()) for regime in self.regimes]
        return transformed_batch(self.regimes, batch, noises).images.detach()

    def try_step(self, epoch: int, positions: Tensor) -> tuple[Tensor, Tensor]:
        """No regime sees a detector's loss, so the step ends with the forward pass."""
        images = self.shown_images(epoch, positions)
        self.model(images)
        return images, images.mean()
