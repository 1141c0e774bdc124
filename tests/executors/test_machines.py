"""Other GPUs, disks and clusters than those at hand, imitated."""

import errno
import fcntl
import gc
import os
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from cbmlib.kit.classification import trainer
from cbmlib.kit.compiled import step as compiled
from cbmlib.kit.executors import hardware, slurm
from cbmlib.kit.executors.job import Job, execute
from cbmlib.kit.experiments import cost
from cbmlib.kit.store.folder import Store
from cbmlib.kit.store.record import Record, Run
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from cbmlib.kit.task_kinds import task_kind
from tests.training.fixtures import small_model, smoke_task  # noqa: F401

T4, L4 = ("Tesla T4", (7, 5)), ("NVIDIA L4", (8, 9))


@pytest.fixture
def gpu(monkeypatch):
    def plug_in(name, capability):
        answers = {"get_device_name": name, "get_device_capability": capability, "is_available": True}
        for question, answer in (answers | {"device_count": 1, "get_arch_list": ["sm_75", "sm_80"]}).items():
            monkeypatch.setattr(torch.cuda, question, lambda *_, answer=answer: answer)

    return plug_in


@pytest.fixture
def job_with(smoke_task, small_model, tmp_path):  # noqa: F811
    def make(precision="fp32", seed=0, learning_rate=0.1, **fields):
        recipe = smoke_task.recipe.model_copy(update={"learning_rate": learning_rate})
        run = Run(recipe=recipe, regimes=(), seed=seed, precision=precision, inputs={})
        return Job(run=run, title="a run", profile="smoke", store=tmp_path, data=smoke_task.data, **fields)

    return make


def test_each_device_has_its_best_precision(gpu):
    for card, best in ((T4, "fp16"), (L4, "bf16")):
        gpu(*card)
        assert (hardware.best_precision("cuda"), hardware.best_precision("cpu")) == (best, "fp32")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:this GPU has no bf16")
@pytest.mark.parametrize(
    ("begun", "cards", "used"), [("bf16", (L4, T4, L4), ["bf16", "fp16"]), ("fp16", (T4, L4, T4), ["fp16"])]
)
def test_a_run_goes_on_on_another_gpu(job_with, tmp_path, monkeypatch, begun, cards, used):
    task = Job.task
    monkeypatch.setattr(Job, "task", lambda *given: replace(task(*given), device="cpu"))
    store, epochs = Store(tmp_path), []
    for (name, capability), until in zip(cards, (1, 3, None), strict=True):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda name=name: name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda capability=capability: capability)
        job = job_with(begun, device="cuda", until_epoch=until)
        assert execute(job, store, epochs.append) == ("paused" if until else "trained", "")
    record = store.finished()[job.run.key]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3, 4]
    assert record.precisions == used and record.hardware == f"{cards[0][0]} and then {cards[1][0]}"


@pytest.mark.slow
def test_divergence_in_fp16_names_the_precision(job_with, tmp_path):
    assert "or set precision=fp32" in execute(job_with("fp16", learning_rate=1e30), Store(tmp_path))[1]


@pytest.mark.slow
def test_a_finished_run_holds_no_memory(job_with, tmp_path, monkeypatch, request):
    held, build = [], trainer.Trainer.__init__

    def watched(self, task):
        build(self, task)
        held.extend([weakref.ref(self.training.resident), weakref.ref(self.model)])

    monkeypatch.setattr(trainer.Trainer, "__init__", watched)
    monkeypatch.setattr(
        compiled, "compile_objective", lambda step: torch.compile(step.objective, backend="eager")
    )
    gc.disable()
    request.addfinalizer(gc.enable)
    assert execute(job_with(compile=True), Store(tmp_path))[0] == "trained"
    assert execute(job_with(seed=1, until_epoch=1), Store(tmp_path))[0] == "paused"
    assert [reference() for reference in held] == [None] * 4


@pytest.mark.slow
def test_a_failed_read_loses_nothing(job_with, tmp_path, monkeypatch):
    store, epochs, read = Store(tmp_path), [], Path.read_bytes
    execute(job_with(until_epoch=2), store)

    def failing(path):
        if path.suffix == ".pt":
            raise OSError(errno.EIO, "Input/output error", str(path))
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", failing)
        status, message = execute(job_with(), store)
    assert status == "failed" and "a disk did not answer" in message and "checkpoint.pt" in message
    assert execute(job_with(), store, epochs.append)[0] == "trained" and len(epochs) == 2


def test_a_claim_shuts_others_out_only_while_it_lasts(tmp_path):
    store, run = Store(tmp_path), SimpleNamespace(key="0" * 20)
    with store.claim(run) as first, store.claim(run) as second:
        assert (first, second, store.running()) == (True, False, {run.key})
    assert not store.running()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_without_locks_is_named_and_blocks_nothing(tmp_path, monkeypatch, number):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    store, run = Store(tmp_path), SimpleNamespace(key="0" * 20)
    with pytest.warns(UserWarning, match="has no locks"), store.claim(run), store.claim(run) as the_next_day:
        assert the_next_day and not store.running()


def test_advice_on_torch_names_this_python(gpu, monkeypatch):
    gpu("Tesla P100", (6, 0))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert f"{sys.executable} -m pip install" in hardware.gpu_problem.__wrapped__()


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """Return the file in which a stand-in for sbatch notes its environment."""
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f"#!/bin/sh\nenv > '{tmp_path}/seen'; echo Submitted batch job 12\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "seen"


def test_slurm_refuses_a_torch_without_cuda(sbatch, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(UserError, match="built without CUDA.*gpus to 0"):
        slurm.load_cluster()


def test_slurm_keeps_the_users_variables_and_not_the_outer_jobs(sbatch, tmp_path, monkeypatch):
    names = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_CONF", "SBATCH_ACCOUNT"}
    for name in names:
        monkeypatch.setenv(name, "7")
    slurm._submit(["a", "b"], Store(tmp_path), slurm.Cluster(), 2)
    seen = {line.partition("=")[0] for line in sbatch.read_text().splitlines()}
    assert seen & names == {"SLURM_CONF", "SBATCH_ACCOUNT"} and names <= set(os.environ)


def condition_of(**settings):
    recipe = Recipe(**settings)
    dataset = SimpleNamespace(size=(10, 50_000, 10_000))
    return SimpleNamespace(
        recipe=recipe, regimes=(), resources=Resources(), dataset=dataset, kind=task_kind(recipe.model)
    )


def test_only_this_gpus_records_count_as_measured(gpu):
    condition = condition_of()
    run = Run(recipe=condition.recipe, regimes=(), seed=0, precision="fp16", inputs={})
    seconds = {T4[0]: 20, "NVIDIA H100": 1, f"{T4[0]} and then {L4[0]}": 12}
    records = [
        Record(run=run, profile="", hardware=name, history=[{"seconds": seconds[name]}]) for name in seconds
    ]
    gpu(*T4)
    assert cost.Timings(records).measured(condition, "cuda", "fp16") == 20
    assert cost.Timings(records).measured(condition, "cuda", "fp32") is None
    gpu(*L4)
    assert cost.Timings(records).measured(condition, "cuda", "fp16") is None


@pytest.mark.slow
def test_a_few_steps_are_timed_once_and_scaled_to_the_epoch():
    condition = condition_of(width=0.125, side=16, batch_size=8)
    cost.sample_seconds.cache_clear()
    training, scoring = (
        cost.time_steps(condition, "cpu", "fp32", size) for size in ((50_000, 0), (0, 10_000))
    )
    assert cost.time_steps(condition, "cpu", "fp32") == pytest.approx(training + scoring)
    assert training > scoring > 0 and cost.sample_seconds.cache_info().misses == 1
