"""Runs expensive work in this process, or as submitit jobs on Slurm or on this machine."""

import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import hash_json, write_text
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.stages.config import ClusterConfig

JOBS_DIRECTORY = "jobs"
RUN_ID_FILENAME = "run"  # identifies the run whose jobs may proceed
POLL_SECONDS = {"slurm": 5.0, "local": 0.2}
# How long a shared file system may take to show the result of a job that has ended.
RESULT_TIMEOUT_SECONDS = {"slurm": 60.0, "local": 0.0}
MAX_REQUEUE_COUNT = 100  # at the time limit; the job resumes from its last checkpoint each time
# submitit's `clean_env` removes these too, but they configure the submission itself.
SUBMISSION_VARIABLE_PREFIXES = ("SBATCH_", "SLURM_CONF")


@dataclass(frozen=True)
class Job:
    """The callable that a node runs. When requeued, `function` resumes from its own files."""

    function: Callable[[], Any]
    lock_path: Path
    run_id: str

    def __call__(self) -> Any:
        # submitit would survive a pre-emption's SIGTERM, and report the trainer's exit as failure.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            with FileLock(self.lock_path):
                run_id_path = self.lock_path.with_name(RUN_ID_FILENAME)
                if run_id_path.read_text(encoding="ascii") != self.run_id:
                    raise CheatcodeError("A later run has taken over the output directory.")
                return self.function()
        except (CheatcodeError, OSError) as error:
            return CheatcodeError(str(error))

    def checkpoint(self) -> Any:
        """Return what submitit requeues on pre-emption and at the time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class JobRunner:
    def __init__(
        self, output_directory: Path, cluster: ClusterConfig, worker_count: int, display: Display
    ) -> None:
        self.directory, self.cluster = output_directory.resolve() / JOBS_DIRECTORY, cluster
        self.worker_count, self.display = worker_count, display
        self.submits_jobs, self.run_id = cluster.executor != "none", ""
        self.name_suffix = hash_json(str(self.directory))[:10]  # identifies this study's jobs

    def check_gpu_count(self) -> None:
        """Raise if training would run on this machine's GPUs, and has more workers than GPUs."""
        if self.cluster.executor == "slurm" or (self.submits_jobs and not self.cluster.gpus):
            return
        import torch

        if 0 < (gpu_count := torch.cuda.device_count()) < self.worker_count:
            raise CheatcodeError(
                f"workers = {self.worker_count}, but the number of visible GPUs is {gpu_count}. "
                "Lower workers, or list more devices in CUDA_VISIBLE_DEVICES."
            )

    def cancel_stale_jobs(self) -> None:
        """End the jobs that a killed run left behind. Their checkpoints are kept."""
        if self.run_id or not (self.submits_jobs or self.directory.exists()):
            return
        self.run_id = uuid4().hex
        write_text(self.directory / RUN_ID_FILENAME, self.run_id)
        if job_ids := self._list_slurm_job_ids():
            self.display.print_message(
                f"Cancelling an earlier run's jobs: {', '.join(sorted(job_ids))}"
            )
            subprocess.run(["scancel", *job_ids], check=False)
        for path in self.directory.glob("*.lock"):
            lock = FileLock(path)
            try:
                lock.acquire(blocking=False)
            except TimeoutError:
                self.display.print_message(f"Waiting for an earlier run's job {path.stem} to end")
                lock.acquire()
            lock.release()

    def run_training_jobs(self, functions: Mapping[str, Callable[[], None]]) -> None:
        """Like `run_jobs`, with the GPUs and cores of all workers for each job."""
        self.run_jobs(functions, self.worker_count)

    def run_jobs[Result](
        self, functions: Mapping[str, Callable[[], Result]], worker_count: int = 1
    ) -> dict[str, Result]:
        """Return each function's result by name. A failed job does not stop the others."""
        if not (self.submits_jobs and functions):
            return {name: function() for name, function in functions.items()}
        running: dict[str, Any] = {}
        results, failures = {}, []
        try:
            for job_index, (name, function) in enumerate(functions.items()):
                running[name] = self._submit_job(name, function, worker_count, job_index)
            with self.display.track_progress("Jobs", len(functions)) as update:
                for name, job in self._pop_finished_jobs(running):
                    try:
                        results[name] = _read_job_result(job)
                    except CheatcodeError as error:
                        failures.append(f"The job {name} failed: {error}")
                        if running:
                            self.display.print_message(f"{failures[-1]}\nThe other jobs continue.")
                    update(len(functions) - len(running), f"({name})")
        finally:
            for job in running.values():
                job.cancel(check=False)
        if failures:
            raise CheatcodeError("\n".join(failures))
        return results

    def _submit_job(
        self, name: str, function: Callable[[], Any], worker_count: int, job_index: int
    ) -> Any:
        import submitit

        cluster = self.cluster
        executor = submitit.AutoExecutor(
            self.directory / name,
            cluster.executor,
            **{f"{cluster.executor}_max_num_timeout": MAX_REQUEUE_COUNT},
        )
        setup = [*self._build_device_setup(worker_count, job_index), *cluster.setup]
        executor.update_parameters(
            name=f"cheatcode-{name}-{self.name_suffix}",
            timeout_min=cluster.minutes,
            gpus_per_node=worker_count if cluster.gpus else None,
            cpus_per_task=cluster.cpus * worker_count,
            mem_gb=cluster.memory_gb * worker_count,
            stderr_to_stdout=True,
            slurm_partition=cluster.partition,
            slurm_additional_parameters={"requeue": True, **cluster.sbatch},
            **{f"{cluster.executor}_setup": setup},
        )
        submission_variables = {
            key: value
            for key, value in os.environ.items()
            if key.startswith(SUBMISSION_VARIABLE_PREFIXES)
            and key != "SBATCH_JOB_NAME"  # it would override the name that identifies our jobs
        }
        try:
            with submitit.helpers.clean_env():  # this process may itself be a Slurm job
                os.environ.update(submission_variables)
                job = executor.submit(Job(function, self.directory / f"{name}.lock", self.run_id))
        except submitit.core.utils.FailedJobError as error:
            raise CheatcodeError(f"Slurm rejected the job {name}: {str(error).strip()}") from None
        self.display.print_message(f"{name}: job {job.job_id}, with its log in {job.paths.stdout}")
        return job

    def _build_device_setup(self, worker_count: int, job_index: int) -> list[str]:
        """Return the shell line that assigns a local job its share of the user's visible GPUs.

        submitit would overwrite CUDA_VISIBLE_DEVICES, and its `visible_gpus` rejects UUIDs.
        """
        variable = os.environ.get("CUDA_VISIBLE_DEVICES")
        if self.cluster.executor != "local" or not self.cluster.gpus or variable is None:
            return []
        devices = variable.split(",")
        start = job_index * worker_count % len(devices)
        assigned = (devices[start:] + devices[:start])[:worker_count]
        return [f"export CUDA_VISIBLE_DEVICES={shlex.quote(','.join(assigned))}"]

    def _pop_finished_jobs(self, running: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Remove each job from `running` as it ends, and yield it with its name."""
        executor, end_times = self.cluster.executor, dict[str, float]()
        while running:
            time.sleep(POLL_SECONDS[executor])
            active, now = self._list_active_jobs(running), time.monotonic()
            end_times = {name: end_times.get(name, now) for name in running if name not in active}
            for name, job in list(running.items()):
                timed_out = (
                    name in end_times and now - end_times[name] >= RESULT_TIMEOUT_SECONDS[executor]
                )
                if timed_out or job.paths.result_pickle.exists():
                    yield name, running.pop(name)

    def _list_active_jobs(self, jobs: Mapping[str, Any]) -> set[str]:
        if self.cluster.executor == "local":
            return {name for name, job in jobs.items() if not job.done()}
        # submitit would query sacct, which not every cluster has, and abandon a suspended job.
        job_ids = self._list_slurm_job_ids()
        return {name for name, job in jobs.items() if job_ids is None or job.job_id in job_ids}

    def _list_slurm_job_ids(self) -> set[str] | None:
        """Return the ids of this study's pending and running jobs, or None if squeue fails."""
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["squeue", "--me", "--all", "--noheader", "--format=%i %j"]
            rows = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
            suffix = self.name_suffix.encode()
            return {row.split()[0].decode() for row in rows if row.endswith(suffix)}
        return None


def check_cluster(cluster: ClusterConfig) -> None:
    """Raise unless this machine can submit jobs to `cluster.executor`."""
    if cluster.executor == "none":
        return
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise CheatcodeError("cluster.executor needs submitit. Run: pip install submitit") from None
    if cluster.executor == "slurm" and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise CheatcodeError('cluster.executor is "slurm", but Slurm\'s commands are not on PATH.')


def _read_job_result(job: Any) -> Any:
    from submitit.core.utils import pickle_load

    if not job.paths.result_pickle.exists():
        outcome, value = "error", "it was cancelled or killed, possibly for exceeding its memory"
    else:
        outcome, value = pickle_load(job.paths.result_pickle)
    if outcome == "error":
        raise CheatcodeError(f"{value.strip().splitlines()[-1]}\nIts log is {job.paths.stdout}")
    if isinstance(value, CheatcodeError):
        raise value
    return value
