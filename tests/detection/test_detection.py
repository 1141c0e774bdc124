"""The regimes inside ultralytics' trainer."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from cbmlib.kit.detection.dataset import DetectionSet
from cbmlib.kit.detection.kind import Detection
from cbmlib.kit.detection.shapes import draw_shapes
from cbmlib.kit.executors.local import run_locally
from cbmlib.kit.experiments.preview import preview
from cbmlib.kit.support.errors import UserError
from tests.helpers import ROOT, interrupt_after, jobs_of, study, task, untimed

SETTINGS = "epochs=3 side=128 train_images=4 test_images=2 evaluate_every=1 cbs.decay=0.98"
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ultralytics_offline")]


def watched(a_task):
    """Train, and note by epoch what the network, the loss and the optimiser were really given."""
    from cbmlib.kit.detection.trainer import RunTrainer

    seen = {}

    class Watched(RunTrainer):
        def start_regimes(self):
            super().start_regimes()
            if not seen:
                self.model.criterion = self.model.init_criterion()
                self.model.criterion.bce.register_forward_pre_hook(lambda _, given: note(targets=given[1]))
                for network, role in ((self.model, "train"), (self.ema.ema, "test")):
                    network.model[0].conv.register_forward_hook(
                        lambda *call, role=role: note(**{role: looked_at(*call)})
                    )

        def optimizer_step(self):
            note(rates=[group["lr"] for group in self.optimizer.param_groups])
            super().optimizer_step()

    def looked_at(layer, given, output):
        blur = (output - layer.forward(*given)).abs().mean().item()
        return {
            "side": given[0].shape[-1],
            "black": (given[0] == 0).all(1).float().mean().item(),
            "blur": blur,
        }

    def note(**values):
        seen.setdefault(trainer.epoch, {}).update(values)

    trainer = Watched(a_task)
    trainer.train()
    return trainer, seen


def check_regime(arm, epoch, seen):
    arm = arm.split("+")
    train, test, targets, rates = (seen[name] for name in ("train", "test", "targets", "rates"))
    assert test["black"] == 0 and test["side"] == 160
    assert train["black"] == pytest.approx([15, 30, 46][epoch] / 256 * ("cbm" in arm), abs=0.004)
    assert train["side"] == ([96, 96, 128][epoch] if "efficienttrain" in arm else 128)
    assert (train["blur"] > 0) == (test["blur"] > 0) == ("cbs" in arm)
    assert ((targets > 0).sum(-1).max() > 1) == ("lscl" in arm)
    assert rates[-1] == pytest.approx(
        rates[0] * ([1e-7, 10**-3.5, 1][epoch] if "lerac" in arm else 1), rel=1e-6, abs=0
    )


@pytest.mark.parametrize("arm", ["cbs+lscl+cbm", "lerac+efficienttrain"])
def test_each_regime_acts_in_every_epoch_and_after_a_resume(tmp_path, arm):
    """Each arm also shows that what the other's regimes do is not done without them."""
    np.save(tmp_path / "alike.npy", np.eye(3) / 2 + 0.5)
    settings = f"{SETTINGS} similarity_file={tmp_path / 'alike.npy'}"
    a_task = task(tmp_path, arm, settings, "table3")
    unbroken, seen = watched(replace(a_task, checkpoint=tmp_path / "other/checkpoint.pt"))
    interrupt_after(a_task, 1, Detection().train)
    resumed, seen_after = watched(a_task)
    assert list(seen) == [0, 1, 2] and list(seen_after) == [1, 2]
    for epoch, values in [*seen.items(), *seen_after.items()]:
        check_regime(arm, epoch, values)
    assert untimed(resumed.history) == untimed(unbroken.history)
    torch.testing.assert_close(resumed.ema.ema.state_dict(), unbroken.ema.ema.state_dict(), rtol=0, atol=0)
    assert [(e["samples"], e["steps"]) for e in resumed.history] == [(4, 1)] * 3
    if arm.startswith("cbs"):
        assert [e["cbm.hidden_share"] for e in resumed.history] == pytest.approx(
            [15 / 256, 30 / 256, 46 / 256], abs=0.004
        )
        assert [e["cbs.sigma"] for e in resumed.history] == pytest.approx([1, 0.98**10, 0.98**19])
        shares = [float((v["targets"].amax(-1).sum() / v["targets"].sum()).item()) for v in seen.values()]
        assert shares == pytest.approx([e["lscl.true_class_share"] for e in resumed.history], rel=1e-4)
        assert shares[0] == pytest.approx(0.5) and shares == sorted(shares)


def test_a_kept_detector_has_the_statistics_of_unmasked_pictures(tmp_path):
    from cbmlib.kit.models.detectors import letterbox

    a_task = task(tmp_path, "cbm", "epochs=1 train_images=4 test_images=2 cbm.schedule=constant", "table3")
    outcome = Detection().train(a_task)
    samples = DetectionSet(a_task.data).split("train", a_task.recipe)
    first = outcome.model.model[0]
    features = first.conv(torch.stack([letterbox(sample.picture(), 64) for sample in samples]))
    torch.testing.assert_close(first.bn.running_mean, features.mean((0, 2, 3)))
    assert outcome.model_metrics.keys() == {"map50", "map50_voc"}

    refreshed = replace(a_task, recipe=a_task.recipe.model_copy(update={"refresh_statistics": True}))
    scored_so = Detection().train(refreshed)
    torch.testing.assert_close(scored_so.model.state_dict(), outcome.model.state_dict())
    assert scored_so.model_metrics is None


def test_a_users_regime_meets_the_real_detector_in_the_rehearsal_and_the_preview(tmp_path):
    attach = "    def attach(self, model):\n        assert model.model[-1].nc in (2, 3)\n\n    def set_epoch"
    path = tmp_path / "mine.py"
    path.write_text((ROOT / "docs/examples/fade.py").read_text().replace("    def set_epoch", attach))
    faded, blurred = preview(study(tmp_path, "table3", regimes=f"{path},cbs", baseline="cbs")).values()
    assert faded[-1].applied == {"strength": pytest.approx(0.8)}
    first_edges, last_edges = (abs(np.diff(view.picture, axis=0)).max() for view in blurred)
    assert first_edges < last_edges


def test_true_boxes_score_one_through_the_letterbox(tmp_path):
    from ultralytics.utils.ops import xywh2xyxy

    draw_shapes(tmp_path / "data")
    for path in (tmp_path / "data/images/val").iterdir():
        Image.open(path).resize((200, 90)).save(path)
    trainer, _ = watched(
        task(tmp_path, settings="epochs=1", name="table3", data=tmp_path / "data/shapes.yaml")
    )
    validator = trainer.validator
    validator.init_metrics(trainer.model)
    for batch in trainer.test_loader:
        boxes = xywh2xyxy(batch["bboxes"]) * torch.tensor(batch["img"].shape[:1:-1]).repeat(2)
        own = [batch["batch_idx"] == image for image in range(len(batch["img"]))]
        truth = [
            {"bboxes": boxes[rows], "cls": batch["cls"][rows, 0], "conf": torch.ones(int(rows.sum()))}
            for rows in own
        ]
        validator.update_metrics(truth, batch)
    assert trainer.outcome().metrics["map50_voc"] == 1


def test_a_run_from_weights_uses_no_network_and_writes_nothing_into_the_data(tmp_path, monkeypatch):
    from ultralytics.nn.tasks import DetectionModel

    draw_shapes(data := tmp_path / "data")
    (data / "weights").mkdir()
    source = DetectionModel("yolov5n.yaml", verbose=False)
    torch.save({"model": source}, data / "weights/yolov5nu.pt")
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    arguments = {"regimes": "cbm", "settings": "pretrained=true epochs=1", "data": data / "shapes.yaml"}
    a_study = study(tmp_path / "results", "table3", **arguments)
    # A fresh worker, so that the import of ultralytics is watched too.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nopen(os.path.dirname(__file__) + '/watched', 'w').close()\n"
        "calls = ('socket.connect', 'socket.getaddrinfo', 'socket.sendto')\n"
        "sys.addaudithook(lambda event, _: event in calls and os._exit(9))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("YOLO_")]:
        monkeypatch.delenv(name)
    assert run_locally(jobs_of(a_study), a_study.store, 1) == {} and (tmp_path / "watched").exists()
    assert (
        subprocess.run([sys.executable, "-c", "import socket; socket.getaddrinfo('127.0.0.1', 0)"]).returncode
        == 9
    )
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before

    a_task = task(
        tmp_path, "lerac", "pretrained=true epochs=1 learning_rate=1e-12", "table3", data=data / "shapes.yaml"
    )
    torch.testing.assert_close(watched(a_task)[0].model.model[1].conv.weight, source.model[1].conv.weight)
    with pytest.raises(UserError, match="of yolov5s"):
        Detection().train(replace(a_task, recipe=a_task.recipe.model_copy(update={"model": "yolov5s"})))
