"""Jobs on submitit's local executor, which requeues as Slurm does, and on mock Slurm commands."""

import os
import signal
import time
from contextlib import nullcontext
from functools import partial

import pytest

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.stages.cluster import POLL_SECONDS, Job, JobRunner
from cheatcode_fairseq.stages.config import ClusterConfig
from tests.support import read_lines, write_lines


def create_job_runner(output_directory, worker_count=1, **settings):
    runner = JobRunner(
        output_directory, ClusterConfig(**settings), worker_count, Display(quiet=True)
    )
    runner.cancel_stale_jobs()
    return runner


@pytest.fixture
def write_mock_command(tmp_path, monkeypatch):
    """Return a function that writes a shell script into the first directory on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setitem(POLL_SECONDS, "slurm", 0.01)

    def write_command(name, *lines):
        write_lines(tmp_path / "bin" / name, ["#!/bin/sh", *lines]).chmod(0o755)

    for name in ("sbatch", "srun", "squeue", "scancel", "sacct"):
        write_command(name)
    return write_command


@pytest.fixture
def local_runner(tmp_path):
    return create_job_runner(tmp_path, executor="local", gpus=False)


@pytest.mark.slow
def test_preempted_job_is_requeued(local_runner, tmp_path):
    def preempt_first_attempt():
        with (tmp_path / "attempts").open("a") as file:
            print("started", file=file)
        if (tmp_path / "attempts").read_text().count("started") == 1:
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(60)
        return "done"

    assert local_runner.run_jobs({"work": preempt_first_attempt}) == {"work": "done"}
    assert read_lines(tmp_path / "attempts") == ["started", "started"]


@pytest.mark.slow
def test_failed_jobs_report_causes_and_logs_while_other_jobs_finish(local_runner, tmp_path):
    functions = {
        "raising": lambda: 1 / 0,
        "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "passing": (tmp_path / "output").touch,
    }
    with pytest.raises(CheatcodeError) as error:
        local_runner.run_jobs(functions)
    error.match(r"raising failed: ZeroDivisionError.*\nIts log is .*jobs/raising/")
    error.match(r"killed failed: it was cancelled or killed")
    assert (tmp_path / "output").exists()


def test_job_from_an_earlier_run_does_not_call_its_function(local_runner, tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    job = Job(partial(str, "called"), local_runner.directory / "old.lock", local_runner.run_id)
    assert job() == "called"
    create_job_runner(tmp_path)
    assert "taken over" in str(job())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible_devices", "worker_count", "gpus", "expected"),
    [
        ("2,3", 1, True, ["2", "3", "2"]),
        ("4,5,6", 2, True, ["4,5", "6,4"]),
        ("GPU-8f6d,MIG-GPU-17ab/1/0", 1, True, ["GPU-8f6d", "MIG-GPU-17ab/1/0"]),
        ("", 1, True, [""]),
        ("2,3", 1, False, [""]),
    ],
)
def test_local_jobs_get_only_the_visible_devices(
    tmp_path, monkeypatch, visible_devices, worker_count, gpus, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    runner = create_job_runner(tmp_path, executor="local", gpus=gpus)
    names = [f"job-{index}" for index in range(len(expected))]
    functions = dict.fromkeys(names, partial(os.getenv, "CUDA_VISIBLE_DEVICES"))
    assert runner.run_jobs(functions, worker_count) == dict(zip(names, expected, strict=True))


@pytest.mark.slow
def test_sbatch_gets_its_variables_but_not_those_of_the_enclosing_job(
    tmp_path, monkeypatch, write_mock_command
):
    write_mock_command(
        "sbatch",
        f"env | grep -E '^(SBATCH|SLURM)_' > '{tmp_path}/variables'",
        'SLURM_JOB_ID=7 bash "$1" >/dev/null 2>&1 &',
        "echo Submitted batch job 7",
    )
    write_mock_command("srun", "shift 3", 'exec "$@"')  # drops --unbuffered --output PATH
    expected = {"SBATCH_ACCOUNT": "lab", "SBATCH_QOS": "long", "SLURM_CONF": "/opt/slurm.conf"}
    enclosing_job = {"SBATCH_JOB_NAME": "outer", "SLURM_JOB_ID": "3", "SLURM_MEM_PER_CPU": "100"}
    for name, value in (expected | enclosing_job).items():
        monkeypatch.setenv(name, value)
    runner = create_job_runner(tmp_path, executor="slurm")
    assert runner.run_jobs({"work": partial(str, "done")}) == {"work": "done"}
    variables = dict(line.split("=", 1) for line in read_lines(tmp_path / "variables"))
    assert variables.items() >= expected.items()
    assert variables.keys().isdisjoint(enclosing_job)
    assert os.environ.items() >= (expected | enclosing_job).items()


def test_rejected_submission_reports_the_message_of_sbatch(tmp_path, write_mock_command):
    write_mock_command("sbatch", "echo 'Invalid account' >&2", "exit 1")
    with pytest.raises(CheatcodeError, match="Slurm rejected the job work: Invalid account"):
        create_job_runner(tmp_path, executor="slurm").run_jobs({"work": str})


@pytest.mark.parametrize(
    ("settings", "gpu_count", "is_rejected"),
    [
        ({}, 2, True),
        ({"executor": "local"}, 3, True),
        ({}, 4, False),
        ({}, 0, False),  # the workers share the CPU
        ({"executor": "local", "gpus": False}, 2, False),
        ({"executor": "slurm"}, 2, False),  # the jobs run on other nodes
    ],
)
def test_worker_count_is_compared_only_with_gpus_that_training_uses(
    tmp_path, monkeypatch, settings, gpu_count, is_rejected
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    runner = JobRunner(tmp_path, ClusterConfig(**settings), 4, Display(quiet=True))
    with pytest.raises(CheatcodeError, match=f"is {gpu_count}") if is_rejected else nullcontext():
        runner.check_gpu_count()
