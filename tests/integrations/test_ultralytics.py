import shutil
import socket

import matplotlib
import pytest
import torch

from cbmlib.kit.detection.shapes import draw_shapes

pytestmark = pytest.mark.usefixtures("ultralytics_offline")


def test_one_line_puts_cbm_into_a_users_own_training(tmp_path, monkeypatch):
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    from cbmlib.integrations.ultralytics import CBMTrainer, cbm_trainer

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a network call"))
    shutil.copy(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", USER_CONFIG_DIR / "Arial.ttf")
    draw_shapes(tmp_path)
    for trainer, expected in (
        (CBMTrainer, [15 / 256, 30 / 256]),
        (cbm_trainer(grid=2, max_ratio=0.5, period=2), [0.25, 0.5]),
    ):
        model, hidden = YOLO("yolov5n.yaml"), {}

        def probe(running, hidden=hidden):
            images = running.preprocess_batch({"img": torch.full((2, 3, 64, 64), 9, dtype=torch.uint8)})[
                "img"
            ]
            hidden[running.epoch] = (images == 0).float().mean().item()

        model.add_callback("on_train_batch_start", probe)
        small = {"imgsz": 64, "batch": 4, "fraction": 0.03, "plots": False, "amp": False, "project": tmp_path}
        model.train(data=tmp_path / "shapes.yaml", epochs=2, trainer=trainer, device="cpu", **small)
        assert list(hidden.values()) == expected and model.trainer.last.exists()
    torch.set_num_threads(1)
