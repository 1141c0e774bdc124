"""The trainer on a few samples, for the rehearsal and the preview."""

import numpy as np
from torch import Tensor

from cbmlib.kit.classification.trainer import Trainer
from cbmlib.kit.regimes import Batch
from cbmlib.kit.training.feeding import FewSamples, RunData
from cbmlib.kit.training.interface import Task


class ClassificationTrial(Trainer):
    def __init__(self, task: Task, pixels: np.ndarray, classes: int) -> None:
        samples = FewSamples(pixels, classes)
        super().__init__(task, RunData([str(label) for label in range(classes)], samples, samples))

    def shown_images(self, epoch: int, positions: Tensor) -> Tensor:
        return self.step.shown_batch(*next(self.step_inputs(epoch, positions))).images.detach()

    def try_step(self, epoch: int, positions: Tensor) -> tuple[Tensor, Tensor]:
        shown: list[Batch] = []
        self.step.on_batch = shown.append
        self.step(*next(self.step_inputs(epoch, positions)))
        return shown[0].images.detach(), self.step.totals.clone()
