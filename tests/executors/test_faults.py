"""Real commands, really interrupted."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pandas as pd
import psutil
import pytest

from cbmlib.kit import UserError
from tests.helpers import CBM, ROOT, missing, run_here, study, table_of, wait_until

pytestmark = pytest.mark.slow
SWEEP = {"regimes": "conventional,cbm", "seeds": "0,1", "settings": "epochs=10 device=cpu"}
FLAGS = [
    "--profile=smoke",
    "--regimes=conventional,cbm",
    "--seeds=0,1",
    "--set=epochs=10 device=cpu",
    "--jobs=1",
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return table_of(run_here(study(tmp_path_factory.mktemp("unbroken"), **SWEEP))).csv()


@pytest.fixture
def start(tmp_path):
    """Start the sweep through make or through cbm, in a path with spaces."""
    started = []

    def launch(through_make=False):
        results = tmp_path / "my results"
        command = [*CBM, "run", "table2", *FLAGS, f"--results={results}"]
        if through_make:
            variables = [
                f"{name[2:].upper()}={value}" for name, _, value in (f.partition("=") for f in command[5:])
            ]
            command = ["make", "-s", "-o", "setup", "table2", f"VENV={sys.prefix}", *variables]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A shell ignores Ctrl-C in what it starts in the background, and children inherit that.
        hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        started.append(
            subprocess.Popen(command, cwd=ROOT, start_new_session=True, preexec_fn=hear_ctrl_c, **pipes)
        )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def family_once_training(process, folder):
    since = time.time()

    def training():
        with suppress(FileNotFoundError):
            return any(path.stat().st_mtime > since for path in folder.rglob("paused/*.json"))

    wait_until(training)
    return psutil.Process(process.pid).children(recursive=True)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def finish(process, folder):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output, (folder / "my results/smoke/table2.csv").read_text()


@pytest.mark.long
def test_kill_9_and_ctrl_c_leave_no_worker_and_change_no_result(tmp_path, start, unbroken):
    moments = random.Random(0)
    for through_make, number in ((True, signal.SIGKILL), (False, signal.SIGKILL), (True, signal.SIGINT)):
        process = start(through_make)
        family = family_once_training(process, tmp_path)
        time.sleep(moments.uniform(0, 0.3))
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        wait_until(
            lambda family=family: not any(map(alive, family)), seconds=30 if number == signal.SIGINT else 8
        )
        assert len(family) >= 2 and "Traceback" not in process.communicate()[0]
    assert len(list(tmp_path.glob("*/smoke/runs/*.json"))) < 4
    after_ctrl_c = pd.read_csv(tmp_path / "my results/smoke/table2.csv")
    assert (after_ctrl_c.n + after_ctrl_c.paused_n.fillna(0)).sum() > 0
    assert finish(start(), tmp_path)[1] == unbroken
    assert not [*tmp_path.rglob("*.pt"), *tmp_path.rglob("*.partial")]


@pytest.mark.long
def test_two_commands_on_one_store_train_each_run_once(tmp_path, start, unbroken):
    outputs, tables = zip(*[finish(process, tmp_path) for process in (start(True), start(True))], strict=True)
    assert "".join(outputs).count(": done") == 4 and set(tables) == {unbroken}


def test_a_killed_worker_fails_one_run_which_then_resumes(tmp_path, start, unbroken):
    process = start()
    (worker,) = [
        p for p in family_once_training(process, tmp_path) if "cbmlib.kit.executors.worker" in p.cmdline()
    ]
    worker.kill()
    assert "its worker was killed" in process.communicate()[0] and process.returncode == 1
    assert pd.read_csv(tmp_path / "my results/smoke/table2.csv").failed.sum() == 1
    again = study(tmp_path / "my results", **SWEEP)
    assert len(missing(again)) == 1 and table_of(run_here(again)).csv() == unbroken


def test_a_diverged_run_shows_as_failed_and_the_others_go_on(tmp_path):
    results = run_here(study(tmp_path, regimes="lerac,conventional", settings="lerac.last_layer_scale=1e30"))
    assert table_of(results).numbers.status.tolist() == ["failed", "complete"]
    with pytest.raises(UserError, match="diverged"):
        results.raise_if_failed()
