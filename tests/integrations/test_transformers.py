import contextlib
import json
import pickle

import pytest
import torch
from torch.utils.data import IterableDataset

import cbmlib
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


class Normalising(torch.nn.Module):
    """On images of ones, clean statistics have a mean of 1."""

    def __init__(self):
        super().__init__()
        self.norm, self.layer, self.validated_with = torch.nn.BatchNorm2d(1), torch.nn.Linear(8, 1), []

    def forward(self, pixel_values, labels):
        if not self.training:
            self.validated_with.append(self.norm.running_mean.item())
        return {"loss": self.layer(torch.nn.functional.dropout(self.norm(pixel_values))).square().mean()}


@pytest.fixture
def cbm():
    from cbmlib.integrations.transformers import CBMCallback

    return CBMCallback


@pytest.fixture
def trainer_of(tmp_path):
    from transformers import Trainer, TrainingArguments

    def build(model, callbacks, data=DATA, **options):
        usual = {"num_train_epochs": 4, "per_device_train_batch_size": 4, "save_strategy": "no"}
        arguments = TrainingArguments(tmp_path, use_cpu=True, report_to="none", **usual | options)
        return Trainer(model, arguments, train_dataset=data, eval_dataset=DATA, callbacks=callbacks)

    return build


@pytest.fixture
def train(tmp_path, trainer_of, cbm):
    """Return the shares hidden in training and in evaluation."""

    def run(data=DATA, checkpoint=None, steps_per_epoch=None, callback=None, **options):
        model, callback = Probe(), callback or cbm("linear", 1, steps_per_epoch=steps_per_epoch)
        trainer = trainer_of(model, [callback], data, **options)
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


def test_a_run_resumed_with_another_batch_size_follows_the_trainers_count(train):
    train(save_strategy="steps", save_steps=2)
    assert train(checkpoint="checkpoint-2", per_device_train_batch_size=8)[0] == [0.75, 1]


def test_a_resumed_run_keeps_its_masker_and_one_of_the_release_keeps_the_papers(
    train, cbm, tmp_path, monkeypatch
):
    train(save_strategy="steps", save_steps=6)
    monkeypatch.setattr("transformers.trainer.logger.warning", (warned := []).append)
    for restoring in (False, True):
        options = {"restore_callback_states_from_checkpoint": restoring}
        assert train(checkpoint="checkpoint-6", callback=cbm(), **options)[0] == [1, 1]
    assert not [text for text in warned if "Ignoring" in text]
    path = tmp_path / "checkpoint-6/trainer_state.json"
    state = json.loads(path.read_text())
    stored = state["stateful_callbacks"]
    stored["cbmlib"] = stored.pop("CBMCallback")["attributes"]["options"]  # As version 0.3 kept them.
    del stored["cbmlib"]["spare_sparse"]
    path.write_text(json.dumps(state))
    assert train(checkpoint="checkpoint-6", callback=cbm())[0] == [1, 1]
    del stored["cbmlib"]
    path.write_text(json.dumps(state))
    with pytest.warns(UserWarning, match="goes on with the paper's"):
        assert train(checkpoint="checkpoint-6", callback=cbm())[0] == [5 / 16, 5 / 16]


def test_with_no_options_it_is_the_recommended_masker(train, cbm):
    callback = cbm()
    trained = train(callback=callback)[0]
    assert list(callback.history.values()) == cbmlib.recommended(4).ratios
    assert max(trained) > 0 and trained[-2:] == [0, 0]


@pytest.mark.parametrize("workers", [0, 1])
def test_evaluation_checkpoints_and_the_best_model_have_clean_statistics(trainer_of, cbm, tmp_path, workers):
    from safetensors.torch import load_file

    def trained(callback):
        torch.manual_seed(0)
        model = Normalising()
        options = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 3, "save_steps": 3}
        trainer_of(
            model, [callback], load_best_model_at_end=True, dataloader_num_workers=workers, **options
        ).train()
        return model, load_file(tmp_path / "checkpoint-8/model.safetensors")["layer.weight"]

    published, published_weight = trained(cbm("constant", 0.5, as_published=True))
    model, weight = trained(cbm("constant", 0.5))
    assert set(model.validated_with) == {1} and model.norm.running_mean == 1
    saved = [load_file(path)["norm.running_mean"] for path in tmp_path.glob("*/model.safetensors")]
    assert saved == [1, 1, 1] and not model._forward_pre_hooks
    assert torch.equal(weight, published_weight) and published.norm.running_mean < 0.5


@pytest.mark.parametrize("request_", ["should_save", "should_evaluate", "should_training_stop", "Ctrl-C"])
def test_what_a_later_callback_asks_for_has_clean_statistics(trainer_of, cbm, tmp_path, request_):
    from safetensors.torch import load_file
    from transformers import TrainerCallback

    class Asking(TrainerCallback):
        def on_step_end(self, args, state, control, **parts):
            if state.global_step == 3 and request_ == "Ctrl-C":
                raise KeyboardInterrupt
            if state.global_step == 3:
                setattr(control, request_, True)

    model = Normalising()
    trainer = trainer_of(model, [cbm("constant", 0.5), Asking()], num_train_epochs=2)
    with contextlib.suppress(KeyboardInterrupt):
        trainer.train()
    saved = pickle.dumps(model)
    assert b"cbmlib" not in saved and pickle.loads(saved)(torch.ones(2, 1, 8, 8), 0).keys() == {"loss"}
    trainer.evaluate()
    assert set(model.validated_with) == {1}
    if request_ == "should_save":
        assert load_file(tmp_path / "checkpoint-3/model.safetensors")["norm.running_mean"] == 1


def test_a_teacher_that_copies_the_model_learns_the_same_with_and_without_measuring(trainer_of, cbm):
    from transformers import TrainerCallback

    def trained(refresh_statistics):
        torch.manual_seed(0)
        model, teacher = Normalising(), Normalising().eval()

        class Copying(TrainerCallback):
            def on_step_end(self, *_, **__):
                teacher.load_state_dict(model.state_dict())

            on_epoch_end = on_step_end

        def compute_loss(model, inputs, **_):
            taught = teacher(**inputs)["loss"] + model.eval()(**inputs)["loss"]
            return (model.train()(**inputs)["loss"] - taught.detach()).square()

        callbacks = [cbm("constant", 0.5, refresh_statistics=refresh_statistics), Copying()]
        trainer = trainer_of(model, callbacks, eval_strategy="steps", eval_steps=1, save_strategy="epoch")
        trainer.compute_loss = lambda model, inputs, **options: (
            (model(**inputs)["loss"], {}) if options.get("return_outputs") else compute_loss(model, inputs)
        )
        trainer.train()
        return model

    measured, unmeasured = trained(True), trained(False)
    assert torch.equal(measured.layer.weight, unmeasured.layer.weight)
    assert measured.norm.running_mean == 1 and unmeasured.norm.running_mean < 0.5


def test_a_video_model_loses_whole_pixels(trainer_of, cbm):
    from transformers import VideoMAEConfig, VideoMAEForVideoClassification

    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = VideoMAEForVideoClassification(VideoMAEConfig(image_size=16, patch_size=8, num_frames=4, **small))
    shown = []
    model.videomae.embeddings.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))
    clips = [{"pixel_values": torch.ones(4, 3, 16, 16), "labels": 0}] * 2
    trainer_of(model, [cbm("constant", 0.5)], clips, max_steps=1).train()
    assert shown[0].mean() == 0.5 and (shown[0] == shown[0][:, :, :1]).all()


def test_the_length_comes_from_the_steps_too(train):
    assert train(max_steps=2, gradient_accumulation_steps=2)[0] == [0.5, 0.5, 1, 1]
    with pytest.raises(ValueError, match="steps_per_epoch"):
        train(Stream(), max_steps=6)
    # The loader works one batch ahead.
    assert train(Stream(), max_steps=6, steps_per_epoch=3)[0] == [0.5, 0.5, 0.5, 0.5, 1, 1]


def test_the_example_learns(capsys):
    assert accuracy_of_example("with_transformers.py", capsys) > 60
