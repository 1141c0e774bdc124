"""The recommended masker in a plain training loop, on scikit-learn's digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import cbmlib

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
labels = torch.tensor(digits.target)
model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 6 * 6, 10))
optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)

epochs = 10
masker = cbmlib.recommended(epochs, batches=True)
for epoch in range(epochs):
    masker.set_epoch(epoch)
    for batch in torch.randperm(1500).split(64):
        loss = nn.functional.cross_entropy(model(masker(images[batch])), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

# Evaluation is never masked.
accuracy = (model(images[1500:]).argmax(1) == labels[1500:]).float().mean()
print(f"held-out accuracy {accuracy:.1%}")
