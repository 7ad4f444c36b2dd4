"""The sequence that every staged command follows: lock, check, clean up, record and run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cheatcode_fairseq.core.files import remove_temporary_files
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.stages.cluster import JobRunner
from cheatcode_fairseq.stages.config import ClusterConfig
from cheatcode_fairseq.stages.manifest import lock_output_directory, write_manifest
from cheatcode_fairseq.stages.runner import Stage, StageRunner


@dataclass(frozen=True)
class PipelineRun:
    """One invocation of `cheatcode <command>` on a locked output directory."""

    command: str
    output_directory: Path
    runner: StageRunner
    jobs: JobRunner

    def resolve_precision(self, precision: str) -> str:
        """Replace `auto` by the stored stages' precision, or else the training device's."""
        if precision != "auto":
            return precision
        recorded_precision = self.runner.read_recorded_inputs().get("precision")
        if recorded_precision and not self.runner.retrain:
            return recorded_precision
        self.jobs.cancel_stale_jobs()
        return self.jobs.run_jobs({"precision": _detect_precision})["precision"]

    def run_stages(self, stages: Sequence[Stage], **manifest_fields: Any) -> None:
        """Bring `stages` up to date. All checks pass before any stored output changes."""
        self.runner.check_stages(stages)
        if self.jobs.worker_count > 1 and any(
            stage.is_training and stage.keeps_outputs and self.runner.is_stale(stage)
            for stage in stages
        ):
            self.jobs.check_gpu_count()
        self.jobs.cancel_stale_jobs()
        remove_temporary_files(self.output_directory)
        write_manifest(self.output_directory, self.command, **manifest_fields)
        self.runner.run_stages(stages, self.jobs)


@contextmanager
def start_pipeline_run(
    command: str,
    output_directory: Path,
    display: Display,
    retrain: bool = False,
    cluster: ClusterConfig | None = None,
    worker_count: int = 1,
) -> Iterator[PipelineRun]:
    """Lock `output_directory` for the duration of the block."""
    jobs = JobRunner(output_directory, cluster or ClusterConfig(), worker_count, display)
    with lock_output_directory(output_directory, command):
        runner = StageRunner(output_directory, display, retrain)
        yield PipelineRun(command, output_directory, runner, jobs)


def _detect_precision() -> str:
    from cheatcode_fairseq.hardware.precision import get_device_type, resolve_precision

    return resolve_precision("auto", get_device_type())
