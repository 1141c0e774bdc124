import io
import sys

import tqdm.std

from cbmlib.kit.executors.progress import Expected, Progress
from tests.helpers import jobs_of, study


class NotebookStream(io.StringIO):
    __module__ = "ipykernel.iostream"


def test_a_notebook_shows_the_loss_and_the_accuracy_beside_a_long_title(tmp_path, monkeypatch):
    title = "vit_tiny_patch16_224.augreg_in21k_ft_in1k architectural_heritage cbm+pspd seed 0"
    job = jobs_of(study(tmp_path, regimes="cbm"))[0].model_copy(update={"title": title})
    now = [100.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    monkeypatch.delenv("CBM_HEADLESS", raising=False)
    monkeypatch.setattr(sys, "stdout", NotebookStream())
    progress = Progress(1, {title: Expected("a", 3, 10)})
    now[0] += 10
    progress.epoch(job, {"epoch": 1, "loss": 0.25, "accuracy": 80, "seconds": 10})
    progress.close()
    shown = sys.stdout.getvalue()
    assert "1/3 epochs" in shown and f"left, loss 0.250, accuracy 80.00%, epoch 1/3 of {title}" in shown


def test_runs_without_an_estimate_get_one_from_their_first_epoch(tmp_path):
    first, second = jobs_of(study(tmp_path, regimes="cbm", seeds="0,1"))
    progress = Progress(0)
    progress.expect(first)
    progress.expect(second)
    progress.epoch(first, {"epoch": 1, "seconds": 10})
    progress.close()
    assert progress.total == 2 and progress.seconds_left() == (2 + 3) * 10
