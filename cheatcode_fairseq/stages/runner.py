"""Brings stages up to date. Each stage owns a subdirectory, which is published atomically."""

import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import remove_temporary_files
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.stages.cluster import JobRunner
from cheatcode_fairseq.stages.manifest import collect_versions
from cheatcode_fairseq.stages.record import Record, read_record

MODEL_SUFFIXES = (".pt", ".safetensors")


@dataclass(frozen=True)
class Stage:
    name: str
    # Everything that the outputs depend on: settings, and digests of the input text.
    inputs: Mapping[str, Any]
    # Fills a directory, which may hold an interrupted attempt with the same inputs.
    write_outputs: Callable[[Path], None]
    dependencies: Sequence[str] = ()  # the stages whose directories it reads
    # A training stage runs as a cluster job, and its outputs may differ between runs.
    is_training: bool = False
    # Whether its models are too expensive to discard without `--retrain`.
    requires_retrain_flag: bool = False
    # If false, the outputs serve only later stages, and are deleted once those are complete.
    keeps_outputs: bool = True


@dataclass(frozen=True)
class StageRunner:
    output_directory: Path
    display: Display
    retrain: bool = False

    def run_stages(self, stages: Sequence[Stage], jobs: JobRunner) -> None:
        """Run the stale stages. Independent training stages may run concurrently."""
        for group in _group_independent_stages(stages):
            stale = [s for s in group if s.keeps_outputs and self._report_status(s)]
            for stage in group:
                dependents = (later for later in stages if stage.name in later.dependencies)
                needed = not stage.keeps_outputs and (stale or any(map(self.is_stale, dependents)))
                if needed and self._report_status(stage):
                    stale.append(stage)
            for stage in stale:
                if not stage.is_training:
                    self.run_stage(stage)
            jobs.run_training_jobs(
                {stage.name: partial(self.run_stage, stage) for stage in stale if stage.is_training}
            )
        for stage in stages:
            if not stage.keeps_outputs:
                _remove_directory(self._get_directory(stage))

    def check_stages(self, stages: Sequence[Stage]) -> None:
        """Raise if running `stages` would discard a trained model or a file of the user's."""
        untrained = [
            s.name for s in stages if s.is_training and not self._get_directory(s).exists()
        ]
        for stage in stages:
            self._check_replaceable(stage, untrained)

    def read_recorded_inputs(self) -> dict[str, Any]:
        """Return the inputs of the stored stages, merged."""
        directories = sorted(self.output_directory.iterdir(), reverse=True)
        records = filter(None, map(read_record, directories))
        return {key: value for record in records for key, value in record.inputs.items()}

    def run_stage(self, stage: Stage) -> None:
        """Run or resume `stage`, unless it is up to date."""
        directory, partial_directory = (
            self._get_directory(stage),
            self._get_partial_directory(stage),
        )
        if not self.is_stale(stage):
            return
        self._check_replaceable(stage, ())
        record = Record(
            inputs=dict(stage.inputs),
            built_on=self._read_dependency_digests(stage),
            versions=collect_versions(),
        )
        if self._get_stale_reason(stage, partial_directory):
            _remove_directory(partial_directory)
            record.write_to(partial_directory)
        with _log_failure(stage.name, self.output_directory / "logs" / f"{stage.name}.log"):
            remove_temporary_files(partial_directory)
            stage.write_outputs(partial_directory)
        record.record_outputs(partial_directory)
        _remove_directory(directory)
        partial_directory.rename(directory)

    def is_stale(self, stage: Stage) -> bool:
        return bool(self._get_stale_reason(stage, self._get_directory(stage)))

    def _report_status(self, stage: Stage) -> bool:
        """Print the status of a stored stage, and return whether it is stale."""
        directory = self._get_directory(stage)
        reason = self._get_stale_reason(stage, directory)
        if directory.exists():
            status = f"{reason}; redoing it" if reason else "up to date"
            self.display.print_message(f"{stage.name}: {status}")
        return bool(reason)

    def _get_stale_reason(
        self, stage: Stage, directory: Path, untrained: Sequence[str] = ()
    ) -> str | None:
        """Return why `directory` is not a valid output of `stage`, or None if it is."""
        if not (record := read_record(directory)):
            return "has no record"
        if changed_inputs := record.list_changed_inputs(stage.inputs):
            return f"was made with other inputs (changed: {', '.join(changed_inputs)})"
        current_digests = self._read_dependency_digests(stage)
        for name, digest in record.built_on.items():
            if name in untrained or current_digests.get(name, digest) != digest:
                return f"was made from an earlier {name}"
        corrupt_file = record.find_corrupt_file(directory)
        return corrupt_file and f"has a corrupt or missing file, {corrupt_file}"

    def _read_dependency_digests(self, stage: Stage) -> dict[str, str]:
        records = {name: read_record(self.output_directory / name) for name in stage.dependencies}
        return {name: record.output_digest for name, record in records.items() if record}

    def _check_replaceable(self, stage: Stage, untrained: Sequence[str]) -> None:
        directory = self._get_directory(stage)
        record = read_record(directory)
        if directory.exists() and not record:
            raise CheatcodeError(
                f"{directory} has no readable record, so it may not belong to this study. "
                "Move or delete it."
            )
        unrecorded_file = record and record.find_unrecorded_file(directory)
        if unrecorded_file and (
            not stage.keeps_outputs or self._get_stale_reason(stage, directory, untrained)
        ):
            raise CheatcodeError(
                f"{directory} must be replaced, but contains the unrecorded file "
                f"{unrecorded_file}. Move that file."
            )
        if not stage.requires_retrain_flag or self.retrain:
            return
        for candidate in (directory, self._get_partial_directory(stage)):
            has_model = any(path.suffix in MODEL_SUFFIXES for path in candidate.glob("*"))
            if has_model and (reason := self._get_stale_reason(stage, candidate, untrained)):
                raise CheatcodeError(
                    f"{candidate} {reason}. Use another --out, or add --retrain to discard it."
                )

    def _get_directory(self, stage: Stage) -> Path:
        return self.output_directory / stage.name

    def _get_partial_directory(self, stage: Stage) -> Path:
        return self.output_directory / f"{stage.name}.partial"


def _group_independent_stages(stages: Sequence[Stage]) -> Iterator[list[Stage]]:
    """Yield runs of consecutive stages in which none depends on another."""
    group: list[Stage] = []
    for stage in stages:
        if any(earlier.name in stage.dependencies for earlier in group):
            yield group
            group = []
        group.append(stage)
    yield group


def _remove_directory(directory: Path) -> None:
    """Rename before deleting, so that an interrupted deletion does not look like corruption."""
    renamed = directory.with_name(f".{directory.name}.discarded")
    shutil.rmtree(renamed, ignore_errors=True)
    if directory.exists():
        shutil.rmtree(directory.rename(renamed))


@contextmanager
def _log_failure(stage_name: str, log_path: Path) -> Iterator[None]:
    """Append an unexpected exception's traceback to the log, and raise a `CheatcodeError`."""
    try:
        yield
    except CheatcodeError:
        raise
    except Exception as error:
        with suppress(OSError):  # the disk may be full
            log_path.parent.mkdir(exist_ok=True)
            with log_path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                traceback.print_exc(file=file)
        cause = str(error) or type(error).__name__
        raise CheatcodeError(
            f"The stage {stage_name} failed: {cause}\nIts log is {log_path}"
        ) from error
