"""Apart from the tests, so that collecting them does not import Lightning."""

import sys
from pathlib import Path

import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from cbmlib.integrations import _statistics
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

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class TwoLoaders(Probe):
    def training_step(self, batch):
        parts = batch.values() if isinstance(batch, dict) else batch
        return sum(Probe.training_step(self, part) for part in parts)


class TwoOptimisers(Probe):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.norm = torch.nn.BatchNorm2d(1)

    def training_step(self, batch):
        loss = super().training_step(batch) + self.norm(batch[0]).square().mean()
        self.manual_backward(loss)
        for optimiser in self.optimizers():
            optimiser.step()
            optimiser.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.1) for part in (self.layer, self.norm)]


class Normalising(Probe):
    """On images of ones, clean statistics have a mean of 1. It has no `forward`, and draws and logs."""

    def __init__(self):
        super().__init__()
        self.norm, self.frozen, self.unused = (torch.nn.BatchNorm2d(1) for _ in range(3))
        self.frozen.eval().running_mean.fill_(7)
        self.unused.running_mean.fill_(7)
        self.validated_with = []

    def training_step(self, batch, batch_idx):
        images = torch.nn.functional.dropout(self.norm(batch[0]) + self.frozen(batch[0]))
        loss = super().training_step(batch) + self.layer(images).tanh().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("epoch_number", float(self.current_epoch))
        if not self.trainer.sanity_checking:
            self.validated_with.append(self.norm.running_mean.item())


class Fetching(Probe):
    def training_step(self, dataloader_iter):
        return super().training_step(next(dataloader_iter)[0])


class Talking(Probe):
    """Its network talks to the other rank, whose images are larger and brighter."""

    class Network(torch.nn.BatchNorm2d):
        def forward(self, images):
            torch.distributed.all_reduce(torch.ones(1))
            return super().forward(images)

    def __init__(self, folder):
        super().__init__(folder)
        self.norm = self.Network(1)

    def train_dataloader(self):
        images = torch.ones(4 * 8, 1, 8 + 8 * self.global_rank, 8) + 3 * self.global_rank
        return DataLoader(TensorDataset(images), 4)

    def training_step(self, batch):
        return super().training_step(batch) + self.norm(batch[0]).square().mean()

    def on_train_end(self):
        torch.save([torch.stack(self.masks), self.norm.running_mean], self.folder / f"{self.global_rank}.pt")


if __name__ == "__main__":
    _statistics._MOST_BYTES = 8000  # So that the ranks keep different numbers of batches.
    options = {"accelerator": "cpu", "devices": 2, "logger": False, "enable_checkpointing": False}
    options |= {"strategy": "ddp_fork", "use_distributed_sampler": False}
    Trainer(max_epochs=2, callbacks=[CBMCallback("linear", 0.5, 8)], **options).fit(
        Talking(Path(sys.argv[1]))
    )
