import importlib
import shutil

import matplotlib
import pytest
import torch
from PIL import Image

from cbmlib.kit.support.errors import UserError
from tests.integrations.examples import output_of_example

pytestmark = [pytest.mark.usefixtures("ultralytics_offline"), pytest.mark.slow]
MODELS = {"detect": "yolov5n.yaml", "segment": "yolov8n-seg.yaml", "classify": "yolov8n-cls.yaml"}
LABELS = {"detect": "0 .5 .5 .5 .5", "segment": "0 .2 .2 .8 .2 .8 .8 .2 .8"}


class Interrupted(Exception):
    pass


@pytest.fixture(autouse=True)
def font_and_threads():
    from ultralytics.utils import USER_CONFIG_DIR

    shutil.copy(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", USER_CONFIG_DIR / "Arial.ttf")
    yield
    torch.set_num_threads(1)


def write_data(folder, task):
    """Write white images, in which only a mask can be black."""
    for split in ("train", "val"):
        for index in range(2):
            path = folder / (f"{split}/{index}" if task == "classify" else f"images/{split}") / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (64, 64), "white").save(path)
            if task != "classify":
                (folder / "labels" / split).mkdir(parents=True, exist_ok=True)
                (folder / "labels" / split / f"{index}.txt").write_text(LABELS[task])
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [thing]\n")
    return folder if task == "classify" else folder / "data.yaml"


def train(source, stop_before=None, **arguments):
    """Return the shares of black pixels that the network met in training, and in validation."""
    from ultralytics import YOLO
    from ultralytics.nn.tasks import BaseModel

    model, shown = YOLO(source), {True: [], False: []}

    def note(module, inputs):
        images = inputs[0]["img"] if isinstance(inputs[0], dict) else inputs[0]
        if len(images) == 2:  # Not the single images that measure strides and cost.
            shown[module.training].append((images == 0).float().mean().item())

    def stop(trainer):
        if trainer.epoch == stop_before:
            raise Interrupted

    model.add_callback("on_train_epoch_start", stop)
    hook = torch.nn.modules.module.register_module_forward_pre_hook
    with hook(lambda module, inputs: note(module, inputs) if isinstance(module, BaseModel) else None):
        try:
            model.train(device="cpu", **arguments)
        except Interrupted:
            assert stop_before is not None
    return shown[True], shown[False]


def new_run(folder, task, **arguments):
    small = {"imgsz": 64, "batch": 2, "plots": False, "amp": False, "erasing": 0, "auto_augment": None}
    data = write_data(folder / "data", task)
    return train(MODELS[task], data=data, project=folder, name="run", **small, **arguments)


@pytest.mark.parametrize(
    ("task", "expected"),
    [("detect", [15 / 256, 30 / 256]), ("segment", [15 / 256, 30 / 256]), ("classify", [1 / 16, 2 / 16])],
)
def test_one_line_puts_the_papers_cbm_into_each_task(tmp_path, task, expected):
    from cbmlib.integrations.ultralytics import CBMTrainer

    trained, validated = new_run(tmp_path, task, epochs=3, stop_before=2, trainer=CBMTrainer)
    assert trained == expected and validated == [0, 0]


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_a_resumed_run_keeps_cbm_and_its_options_or_does_not_start(tmp_path, task):
    from ultralytics import YOLO

    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    trainer = cbm_trainer(grid=2, schedule="linear", max_ratio=0.75)
    assert new_run(tmp_path, task, epochs=3, stop_before=1, trainer=trainer)[0] == [0.25]
    last = tmp_path / "run/weights/last.pt"
    saved = last.read_bytes()
    with pytest.raises(SyntaxError, match="uses CBM. Resume it with trainer=CBMTrainer"):
        train(last, resume=True)
    assert last.read_bytes() == saved and b"cbmlib.kit" not in saved
    assert len(YOLO(last).predict(Image.new("RGB", (64, 64)), imgsz=64)) == 1
    assert train(last, resume=True, stop_before=2, trainer=CBMTrainer)[0] == [0.5]
    assert train(last, resume=True, trainer=cbm_trainer(max_ratio=0.25))[0] == [0.25]


def test_the_trainer_survives_being_rebuilt_for_several_gpus(tmp_path):
    from cbmlib.integrations import ultralytics as integration

    chosen = integration.cbm_trainer(grid=(2, 4), schedule=torch.tensor([0.25, 0.5]))
    arguments = {"task": "classify", "model": MODELS["classify"], "project": tmp_path, "device": "cpu"}
    built = type(chosen(overrides=arguments | {"data": write_data(tmp_path / "data", "classify")}))
    integration._trainer.cache_clear()  # As in a new process.
    for kind, ratio in ((chosen, 0.3), (built, 0.4)):
        rebuilt = getattr(importlib.import_module(kind.__module__), kind.__name__)
        assert rebuilt.__mro__[1:] == kind.__mro__[1:]
        assert rebuilt.regime_options == {
            "cbm": {"grid": [2, 4], "max_ratio": ratio, "schedule": [0.25, 0.5]}
        }


def test_a_wrong_option_or_task_is_refused_at_once():
    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    with pytest.raises(UserError, match="max_ratio"):
        cbm_trainer(maxratio=0.5)
    with pytest.raises(UserError, match="pose"):
        CBMTrainer(overrides={"task": "pose"})
    with pytest.raises(UserError, match="derive it from CBMClassificationTrainer"):
        type("Mine", (CBMTrainer,), {})(overrides={"task": "classify"})


def test_the_example_runs(capsys):
    assert "held-out accuracy" in output_of_example("with_ultralytics.py", capsys)


def test_a_users_class_may_join_cbm_to_another_tasks_trainer(tmp_path):
    from ultralytics.models.yolo.segment import SegmentationTrainer

    from cbmlib.integrations.ultralytics import CBMTrainer

    joined = type("Mine", (CBMTrainer, SegmentationTrainer), {})
    assert new_run(tmp_path, "segment", epochs=2, stop_before=1, trainer=joined)[0] == [15 / 256]
