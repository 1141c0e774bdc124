"""The recommended masker as a transform, in a loader with workers. The data are scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import cbmlib


class Digits(Dataset):
    def __init__(self, rows, transform):
        digits = load_digits()
        self.images = torch.tensor(digits.images[rows, None], dtype=torch.float32)
        self.labels, self.transform = digits.target[rows], transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.labels[index]


if __name__ == "__main__":
    torch.manual_seed(0)
    epochs, normalise = 5, v2.Normalize([8], [8])
    masking = cbmlib.recommended(epochs)
    training = Digits(slice(1500), v2.Compose([normalise, masking]))
    loader = DataLoader(training, 32, shuffle=True, num_workers=2, persistent_workers=True)

    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(epochs):
        masking.set_epoch(epoch)
        for images, labels in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimiser.step()

    images, labels = next(iter(DataLoader(Digits(slice(1500, None), normalise), 300)))
    print(f"held-out accuracy {(model(images).argmax(1) == labels).float().mean():.1%}")
