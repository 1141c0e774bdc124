"""`make gpu-check`. These need neither Jupyter nor the network.

They run from the quickest to the slowest, and nothing is compiled before the last four.
"""

from dataclasses import replace

import pytest
import torch

import cbmlib
from cbmlib.kit.classification.trainer import Trainer, train
from cbmlib.kit.compiled import step as compiled
from cbmlib.kit.training import feeding
from tests.compiled.one_step import COMPARED_IN, SETTINGS, assert_follows_the_curriculum
from tests.helpers import interrupt_after, jobs_of, study

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.filterwarnings("error:the compiled step")]

ARMS = ["lerac+lscl+cbm", "cbs+pspd", "gridmask+mixup+superloss+dihcl", "efficienttrain+cutmix"]


@pytest.fixture
def gpu_task(task_with, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # As in a worker.

    def make(arm, **settings):
        return replace(task_with(arm, **{"width": 0.25, "side": 32} | SETTINGS | settings), device="cuda")

    return make


def test_the_core_agrees_with_the_cpu():
    images = torch.rand(8, 3, 33, 32)
    torch.testing.assert_close(cbmlib.patch_saliency(images.cuda()).cpu(), cbmlib.patch_saliency(images))
    masks = [
        cbmlib.mask_patches(x, 0.4, generator=torch.Generator().manual_seed(0))
        for x in (images, images.cuda())
    ]
    assert torch.equal(masks[0], masks[1].cpu())


@pytest.mark.parametrize("arm", ARMS)
def test_a_graph_of_the_eager_step_follows_the_curriculum(gpu_task, monkeypatch, arm):
    monkeypatch.setattr(compiled, "compile_objective", lambda step: step.objective)
    assert assert_follows_the_curriculum(gpu_task(arm), 0.05).run_step.replayed


@pytest.mark.parametrize("arm", [*ARMS, "cutout+random_erasing+hide_and_seek+spl"])
def test_no_host_sync_within_an_epoch(gpu_task, arm):
    trainer = Trainer(gpu_task(arm, augmentation="randaugment", class_weights="balanced"))
    trainer.start_epoch(COMPARED_IN)
    steps = trainer.step_inputs(COMPARED_IN)
    trainer.step(*next(steps))
    trainer.step.totals.zero_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for inputs in steps:
            trainer.step(*inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.step.totals[0] > 0


def test_streamed_and_resumed_equals_held_and_unbroken(gpu_task, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    held, streamed = (gpu_task("cbm+dihcl", optimizer="adamax", epochs=3) for _ in range(2))
    unbroken = [epoch["loss"] for epoch in train(held).history]
    monkeypatch.setattr(feeding, "_GPU_RESIDENT_SHARE", 0)
    interrupt_after(streamed, 1, train)
    assert [epoch["loss"] for epoch in train(streamed).history] == pytest.approx(unbroken, rel=1e-3)


@pytest.mark.parametrize("arm", ARMS[:2])
def test_a_replayed_graph_follows_the_curriculum(gpu_task, arm):
    assert assert_follows_the_curriculum(gpu_task(arm), 0.05).run_step.compiled


def test_a_bf16_graph_passes_the_check_of_every_epoch(gpu_task):
    outcome = train(replace(gpu_task("cbm", momentum=0.9), precision="bf16", compile=True))
    assert outcome.details["compiled"] and outcome.details["replayed"]
    for epoch in outcome.history:
        assert epoch["cbm.hidden_share"] == pytest.approx(epoch["cbm.hidden_patches"] / 16, abs=1e-3)


def test_fp16_follows_fp32_across_a_resume(gpu_task):
    half = replace(gpu_task("cbm"), precision="fp16")
    interrupt_after(half, 1, train)
    low, full = (train(a_task).history[-1] for a_task in (half, gpu_task("cbm")))
    assert low["loss_scale"] >= 1 and low["loss"] == pytest.approx(full["loss"], rel=0.2)


def test_workers_share_the_gpu(tmp_path):
    shared = study(tmp_path, regimes="conventional,cbm", jobs=2)
    assert {job.device for job in jobs_of(shared)} == {"cuda"}
    assert [record.hardware for record in shared.run().records] == [torch.cuda.get_device_name()] * 2
