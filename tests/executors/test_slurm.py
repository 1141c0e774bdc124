"""Against the real one-node cluster of `make slurm-test`."""

import subprocess

import pytest

from tests.helpers import CBM, cbm, run_here, study, table_of, wait_until

pytestmark = pytest.mark.slurm
CLUSTER = "partition: test\nminutes: 10\ngpus: 0\ncpus: 1\nmemory_gb: 1\n"
COMMAND = ["run", "table2", "--profile=smoke", "--executor=slurm", "--regimes=conventional,cbm", "--seeds=0"]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "a project/params").mkdir(parents=True)
    (tmp_path / "a project/params/slurm.yaml").write_text(CLUSTER)
    return tmp_path / "a project"


def running_array(project, epochs):
    command = [*CBM, *COMMAND, f"--set=epochs={epochs}"]
    process = subprocess.Popen(
        command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_until(lambda: len(list(project.rglob("checkpoint.pt"))) == 2)
    return process, queue()


def queue():
    return sorted(
        subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()
    )


def test_a_preempted_job_goes_on_from_its_checkpoint(project, tmp_path):
    process, jobs = running_array(project, 60)
    subprocess.run(["scancel", "--signal=USR2", jobs[0]], check=True)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    log = next(project.rglob(f"{jobs[0]}_0_log.out")).read_text()
    assert log.count("Starting with") == 2 and log.count("{'epoch': 1,") == 1
    local = run_here(study(tmp_path / "local", regimes="conventional,cbm", settings="epochs=60"))
    assert (project / "results/smoke/table2.csv").read_text() == table_of(local).csv()


def test_a_cancelled_job_is_reported_and_ctrl_c_cancels_the_rest(project):
    process, jobs = running_array(project, 5000)
    subprocess.run(["scancel", "--signal=KILL", jobs[0]], check=True)
    assert any("ended early" in line for line in process.stdout)
    process.terminate()
    assert process.wait(60) == 130
    assert (project / "results/smoke/table2_curves.png").exists()
    wait_until(lambda: not queue(), seconds=60)


def test_an_unknown_partition_is_named(project):
    (project / "params/slurm.yaml").write_text(CLUSTER.replace("test", "nowhere"))
    done = cbm(*COMMAND, cwd=project)
    assert done.returncode == 1 and "partition" in done.stderr and "slurm.yaml" in done.stderr
