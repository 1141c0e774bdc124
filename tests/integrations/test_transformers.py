import pytest
import torch
from torch.utils.data import IterableDataset

from tests.integrations.examples import accuracy_of_example

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(pin_memory|DataLoader will create)")]
DATA = [{"pixel_values": torch.ones(1, 8, 8), "labels": 0}] * 8
WHOLE = [0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1, 1]


class Stream(IterableDataset):
    def __iter__(self):
        while True:
            yield DATA[0]


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.shown = torch.nn.Linear(8, 1), {True: [], False: []}

    def forward(self, pixel_values, labels):
        self.shown[self.training].append(1 - pixel_values.mean().item())
        return {"loss": self.layer(pixel_values).mean()}


@pytest.fixture
def train(tmp_path):
    """Return the shares hidden in training and in evaluation."""
    from transformers import Trainer, TrainingArguments

    from cbmlib.integrations.transformers import CBMCallback

    def run(data=DATA, checkpoint=None, steps_per_epoch=None, **options):
        usual = {"num_train_epochs": 4, "per_device_train_batch_size": 4, "save_strategy": "no"}
        arguments = TrainingArguments(tmp_path, use_cpu=True, report_to="none", **usual | options)
        model, callback = Probe(), CBMCallback("linear", 1, steps_per_epoch=steps_per_epoch)
        trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=DATA, callbacks=[callback])
        trainer.train(checkpoint and str(tmp_path / checkpoint))
        trainer.predict(DATA)
        return model.shown[True], model.shown[False]

    return run


@pytest.mark.parametrize("workers", [0, 2])
def test_masks_follow_the_schedule_and_evaluation_is_clean(train, workers):
    trained, evaluated = train(
        eval_strategy="steps",
        eval_steps=3,
        dataloader_num_workers=workers,
        dataloader_persistent_workers=workers > 0,
    )
    assert trained == WHOLE and evaluated == [0, 0, 0, 0]


def test_a_run_resumes_at_its_epoch_or_within_it(train):
    train(save_strategy="steps", save_steps=1)
    for done in (4, 5):
        assert train(checkpoint=f"checkpoint-{done}")[0] == WHOLE[done:]


def test_the_length_comes_from_the_steps_too(train):
    assert train(max_steps=2, gradient_accumulation_steps=2)[0] == [0.5, 0.5, 1, 1]
    with pytest.raises(ValueError, match="steps_per_epoch"):
        train(Stream(), max_steps=6)
    # The loader works one batch ahead.
    assert train(Stream(), max_steps=6, steps_per_epoch=3)[0] == [0.5, 0.5, 0.5, 0.5, 1, 1]


def test_the_example_learns(capsys):
    assert accuracy_of_example("with_transformers.py", capsys) > 60
