"""The recommended masker in Lightning, on scikit-learn's digits."""

import lightning as L
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from cbmlib.integrations.lightning import CBMCallback


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def test_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-2)


if __name__ == "__main__":
    L.seed_everything(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
    labels = torch.tensor(digits.target)

    cbm, model = CBMCallback(), Classifier()
    trainer = L.Trainer(max_epochs=5, callbacks=[cbm], devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, DataLoader(TensorDataset(images[:1500], labels[:1500]), 64, shuffle=True))

    [scores] = trainer.test(model, DataLoader(TensorDataset(images[1500:], labels[1500:]), 64), verbose=False)
    print("ratios", [round(ratio, 2) for ratio in cbm.history.values()])
    print(f"held-out accuracy {scores['accuracy']:.1%}")
