import json
import pickle
import shutil

import matplotlib
import pytest
import torch
from PIL import Image

import cbmlib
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
    from ultralytics import RTDETR, YOLO
    from ultralytics.nn.tasks import BaseModel

    model = RTDETR(str(source)) if str(source).endswith("rtdetr.yaml") else YOLO(source)
    shown = {True: [], False: []}

    def note(module, inputs):
        images = inputs[0]["img"] if isinstance(inputs[0], dict) else inputs[0]
        # Not the single images that measure strides and cost, nor the passes that measure statistics.
        if len(images) == 2 and (torch.is_grad_enabled() or not module.training):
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


def new_run(folder, task, model=None, **arguments):
    small = {"imgsz": 64, "batch": 2, "plots": False, "amp": False, "erasing": 0, "auto_augment": None}
    data = write_data(folder / "data", task)
    return train(model or MODELS[task], data=data, project=folder, name="run", **small, **arguments)


@pytest.mark.parametrize(
    ("task", "expected"),
    [("detect", [15 / 256, 30 / 256]), ("segment", [15 / 256, 30 / 256]), ("classify", [1 / 16, 2 / 16])],
)
def test_as_published_puts_the_papers_cbm_into_each_task(tmp_path, task, expected):
    from cbmlib.integrations.ultralytics import cbm_trainer

    trained, validated = new_run(
        tmp_path, task, epochs=3, stop_before=2, trainer=cbm_trainer(as_published=True)
    )
    assert trained == expected and validated == [0, 0]


def test_with_no_options_it_is_the_recommended_masker(tmp_path):
    from cbmlib.integrations.ultralytics import CBMTrainer

    trained, _ = new_run(tmp_path, "classify", epochs=4, trainer=CBMTrainer)
    ratios = cbmlib.recommended(4).ratios
    assert max(trained) > 0 and all(share <= ratio for share, ratio in zip(trained, ratios, strict=True))


def test_cutout_masks_every_epoch(tmp_path):
    from cbmlib.integrations.ultralytics import cbm_trainer

    trained, validated = new_run(
        tmp_path, "classify", epochs=3, stop_before=2, trainer=cbm_trainer(cutout=True)
    )
    assert all(1 / 16 <= share <= 1 / 4 for share in trained) and validated == [0, 0]


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_saved_models_have_the_statistics_of_whole_images(tmp_path, task):
    from ultralytics.utils.patches import torch_load

    from cbmlib.integrations.ultralytics import cbm_trainer

    plain = {"mosaic": 0, "scale": 0, "translate": 0, "hsv_v": 0, "freeze": [1]}
    new_run(tmp_path, task, epochs=3, stop_before=1, trainer=cbm_trainer(schedule="constant"), **plain)
    for name in ("best", "last"):
        first, frozen = torch_load(tmp_path / f"run/weights/{name}.pt")["ema"].float().model[:2]
        expected = first.conv(torch.ones(1, 3, 64, 64)).mean((0, 2, 3))
        torch.testing.assert_close(first.bn.running_mean, expected, atol=2e-3, rtol=0)
        assert frozen.bn.running_mean.abs().max() < 1e-3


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
    with pytest.warns(UserWarning, match="began this run with other options"):
        assert train(last, resume=True, trainer=cbm_trainer(max_ratio=0.25))[0] == [0.25]


def test_a_run_of_the_release_resumes_with_the_papers_masker(tmp_path):
    from ultralytics.utils.patches import torch_load

    from cbmlib.integrations.ultralytics import CBMTrainer

    new_run(tmp_path, "classify", epochs=3, stop_before=1, trainer=CBMTrainer)
    last = tmp_path / "run/weights/last.pt"
    checkpoint = torch_load(last)
    (name,) = [name for name in checkpoint["train_args"] if "CBM" in name]
    checkpoint["train_args"][name] = json.dumps({"grid": 4, "max_ratio": 0.4})  # All that it stored.
    torch.save(checkpoint, last)
    assert train(last, resume=True, stop_before=2, trainer=CBMTrainer)[0] == [2 / 16]


def test_a_run_limited_by_time_resumes_with_its_listed_ratios(tmp_path):
    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    trainer = cbm_trainer(schedule=[0.125, 0.25, 0.5])
    assert new_run(tmp_path, "classify", epochs=3, time=1, stop_before=2, trainer=trainer)[0] == [0.125, 0.25]
    assert train(tmp_path / "run/weights/last.pt", resume=True, stop_before=4, trainer=CBMTrainer)[0] == [
        0.5,
        0.5,
    ]


def test_ratios_that_hide_no_patch_are_refused(tmp_path):
    from cbmlib.integrations.ultralytics import cbm_trainer

    with pytest.raises(ValueError, match="hides none of 16 patches"):
        new_run(tmp_path, "classify", epochs=1, trainer=cbm_trainer(max_ratio=0.05))


def test_a_model_with_a_trainer_of_its_own_is_named_and_the_advice_works(tmp_path):
    from ultralytics.models.rtdetr.train import RTDETRTrainer

    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    tiny = tmp_path / "tiny-rtdetr.yaml"
    backbone = [[-1, 1, "Conv", [8, 3, stride]] for stride in (4, 2, 2, 2)]
    head = [[[1, 2, 3], 1, "RTDETRDecoder", ["nc", 32, 10, 4, 2, 1, 32]]]
    tiny.write_text(json.dumps({"nc": 1, "backbone": backbone, "head": head}))
    with pytest.raises(ValueError, match=r"RT-DETR .*\(CBMTrainer, RTDETRTrainer\)"):
        new_run(tmp_path, "detect", model=tiny, epochs=1, trainer=CBMTrainer)
    joined = type("Masked", (cbm_trainer(schedule="constant", max_ratio=0.5), RTDETRTrainer), {})
    assert new_run(tmp_path, "detect", model=tiny, epochs=2, stop_before=1, trainer=joined)[0] == [0.5]

    trainer = CBMTrainer(overrides={"model": tiny, "data": tmp_path / "data/data.yaml", "project": tmp_path})
    for description, family in (("yolov8n-worldv2.yaml", "YOLO-World"), ("yoloe-11n.yaml", "YOLOE")):
        with pytest.raises(ValueError, match=family):
            trainer.get_model(description)


def test_the_trainers_class_carries_its_options_to_another_gpus_process(tmp_path):
    import cloudpickle

    from cbmlib.integrations.ultralytics import CBMClassificationTrainer, cbm_trainer

    chosen = cbm_trainer(grid=(2, 4), schedule=torch.tensor([0.25, 0.5]))
    arguments = {"task": "classify", "model": MODELS["classify"], "project": tmp_path, "device": "cpu"}
    built = chosen(overrides=arguments | {"data": write_data(tmp_path / "data", "classify")})
    sent = cloudpickle.dumps(type(built))  # As ultralytics sends it.
    type(built).cbm_options = {}
    received = pickle.loads(sent)
    assert issubclass(received, CBMClassificationTrainer)
    assert received.cbm_options == {"grid": [2, 4], "schedule": [0.25, 0.5]}


def test_a_wrong_option_or_task_is_refused_at_once():
    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    with pytest.raises(TypeError, match="max_ratio"):
        cbm_trainer(maxratio=0.5)
    with pytest.raises(ValueError, match="pose"):
        CBMTrainer(overrides={"task": "pose"})
    with pytest.raises(ValueError, match="derive it from CBMClassificationTrainer"):
        type("Mine", (CBMTrainer,), {})(overrides={"task": "classify"})


def test_the_example_runs(capsys):
    assert "held-out accuracy" in output_of_example("with_ultralytics.py", capsys)


def test_a_users_class_may_join_cbm_to_another_tasks_trainer(tmp_path):
    from ultralytics.models.yolo.segment import SegmentationTrainer

    from cbmlib.integrations.ultralytics import cbm_trainer

    joined = type("Mine", (cbm_trainer(as_published=True), SegmentationTrainer), {})
    assert new_run(tmp_path, "segment", epochs=2, stop_before=1, trainer=joined)[0] == [15 / 256]
