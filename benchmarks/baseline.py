"""CBM as one would first write it: correct, tidy, and with no thought for speed."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from cbmlib import schedule
from cbmlib.kit.models import build_model
from cbmlib.kit.support.settings import Recipe

GRID = 4


def saliency(image: np.ndarray) -> np.ndarray:
    """Return the patch probabilities of one (H, W, 3) image."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    magnitude = np.sqrt(cv2.Sobel(grey, cv2.CV_32F, 1, 0) ** 2 + cv2.Sobel(grey, cv2.CV_32F, 0, 1) ** 2)
    size = len(image) // GRID
    corners = [(row * size, column * size) for row in range(GRID) for column in range(GRID)]
    means = np.array([magnitude[top : top + size, left : left + size].mean() for top, left in corners])
    return np.asarray(means / means.sum())


def mask(images: Tensor, probabilities: Tensor, ratio: float) -> Tensor:
    size, hidden = images.shape[-1] // GRID, int(GRID**2 * ratio)
    if hidden == 0:
        return images
    chosen = torch.multinomial(probabilities, hidden)
    keep = F.unfold(torch.ones_like(images), size, stride=size)
    keep.scatter_(2, chosen[:, None].expand(-1, keep.shape[1], -1), 0)
    return images * F.fold(keep, tuple(images.shape[2:]), size, stride=size)


class Pictures(Dataset[tuple[Tensor, int, Tensor]]):
    """Images in memory. Their saliency is computed once, not every epoch."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, with_saliency: bool) -> None:
        self.pixels, self.labels = pixels, labels
        self.probabilities = [saliency(image) if with_saliency else np.zeros(0) for image in pixels]
        self.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[Tensor, int, Tensor]:
        image = self.transform(Image.fromarray(self.pixels[index]))
        return image, int(self.labels[index]), torch.from_numpy(self.probabilities[index])


class Loop:
    def __init__(self, recipe: Recipe, training: Pictures, test: Pictures, masked: bool, device: str) -> None:
        self.recipe, self.device = recipe, device
        self.ratios = schedule("linear_repeat", recipe.epochs, 0.4 if masked else 0)
        self.model = build_model(recipe, 10).to(device)
        self.optimiser = torch.optim.SGD(
            self.model.parameters(), recipe.learning_rate, recipe.momentum, weight_decay=recipe.weight_decay
        )
        workers = 4 if device == "cuda" else 0
        self.training, self.test = (
            DataLoader(data, recipe.batch_size, data is training, num_workers=workers, pin_memory=workers > 0)
            for data in (training, test)
        )

    def train_epoch(self, epoch: int) -> float:
        self.model.train()
        total = 0.0
        for images, labels, probabilities in self.training:
            images = mask(images.to(self.device), probabilities.to(self.device), self.ratios[epoch])
            loss = F.cross_entropy(self.model(images), labels.to(self.device))
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            total += loss.item()
        return total

    @torch.no_grad()
    def evaluate(self) -> int:
        self.model.eval()
        return sum(int((self.model(x.to(self.device)).argmax(1).cpu() == y).sum()) for x, y, _ in self.test)

    def run(self) -> None:
        for epoch in range(self.recipe.epochs):
            self.train_epoch(epoch)
            if (epoch + 1) % self.recipe.evaluate_every == 0 or epoch + 1 == self.recipe.epochs:
                self.evaluate()
