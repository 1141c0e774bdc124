"""`make gpu-check`. These need neither Jupyter nor the network."""

from dataclasses import replace

import pytest
import torch

import cbmlib
from cbmlib.kit.training import feeding
from cbmlib.kit.training.classification import Trainer, train
from tests.helpers import ARMS, interrupt_after, jobs_of, study, task

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:the compiled step")]


def gpu_task(folder, arm, settings="", **changes):
    return replace(task(folder, arm, f"width=0.25 learning_rate=0.01 {settings}"), device="cuda", **changes)


def losses(a_task):
    return [epoch["loss"] for epoch in train(a_task).history]


def test_the_core_agrees_with_the_cpu():
    images = torch.rand(8, 3, 33, 32)
    torch.testing.assert_close(cbmlib.patch_saliency(images.cuda()).cpu(), cbmlib.patch_saliency(images))
    masks = [
        cbmlib.mask_patches(x, 0.4, generator=torch.Generator().manual_seed(0))
        for x in (images, images.cuda())
    ]
    assert torch.equal(masks[0], masks[1].cpu())


@pytest.mark.parametrize("arm", ARMS)
def test_no_host_sync_within_an_epoch(tmp_path, arm):
    trainer = Trainer(gpu_task(tmp_path, arm))
    trainer.start_epoch(1)
    steps = trainer.step_inputs(1)
    trainer.step(*next(steps))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for inputs in steps:
            trainer.step(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.step.totals[0] > 0


@pytest.mark.parametrize(("arm", "precision"), [("lerac+lscl+cbm", "fp32"), ("cbs+pspd", "bf16")])
def test_a_replayed_graph_follows_the_curriculum(tmp_path, arm, precision):
    eager = gpu_task(tmp_path, arm, "cbs.decay=0.99", precision=precision)
    replayed = replace(eager, compile=True, checkpoint=tmp_path / "other.pt")
    assert losses(replayed) == pytest.approx(losses(eager), rel=0.1)


def test_streamed_and_resumed_equals_held_and_unbroken(tmp_path, monkeypatch):
    a_task = gpu_task(tmp_path, "cbm", "optimizer=adamax")
    unbroken = losses(replace(a_task, checkpoint=tmp_path / "other.pt"))
    monkeypatch.setattr(feeding, "_GPU_RESIDENT_SHARE", 0)
    interrupt_after(a_task, 1, train)
    assert losses(a_task) == pytest.approx(unbroken, rel=0.02)


def test_workers_share_the_gpu(tmp_path):
    shared = study(tmp_path, regimes="conventional,cbm", jobs=2)
    assert {job.device for job in jobs_of(shared)} == {"cuda"}
    assert [record.hardware for record in shared.run().records] == [torch.cuda.get_device_name()] * 2
