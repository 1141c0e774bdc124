"""Apart from the tests, so that collecting them does not import Lightning."""

import sys
from pathlib import Path

import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from cbmlib.integrations.lightning import CBMCallback


class Probe(LightningModule):
    def __init__(self, folder=None):
        super().__init__()
        self.layer, self.folder = torch.nn.Linear(8, 1), folder
        self.masks, self.trained, self.evaluated = [], [], []

    def on_train_start(self):
        torch.manual_seed(0)  # The same on every rank, as after seed_everything.

    def training_step(self, batch):
        self.masks.append(batch[0] == 0)
        self.trained.append(1 - batch[0].mean().item())
        return self.layer(batch[0]).mean()

    def validation_step(self, batch):
        self.evaluated.append(1 - batch[0].mean().item())

    def on_train_end(self):
        if self.folder:
            torch.save(torch.stack(self.masks), self.folder / f"{self.global_rank}.pt")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Fetching(Probe):
    def training_step(self, dataloader_iter):
        return super().training_step(next(dataloader_iter)[0])


if __name__ == "__main__":
    folder, strategy = sys.argv[1:]
    options = {"accelerator": "cpu", "devices": 2, "logger": False, "enable_checkpointing": False}
    trainer = Trainer(max_epochs=2, strategy=strategy, callbacks=[CBMCallback("linear", 0.5, 8)], **options)
    trainer.fit(Probe(Path(folder)), DataLoader(TensorDataset(torch.ones(8, 1, 8, 8)), 4))
