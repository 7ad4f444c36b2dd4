"""Restores a consistent set of checkpoints after `fairseq-train` was interrupted.

fairseq writes a checkpoint atomically under one name, and then copies it to its other names. An
interruption can therefore leave `checkpoint_last.pt` or `checkpoint_best.pt` stale or truncated.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import torch

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import write_atomically
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.plugin.checkpoints import CorruptCheckpointError, read_raw_checkpoint
from cheatcode_fairseq.plugin.warm_start import LAST_CHECKPOINT

BEST_CHECKPOINT, CRASH_CHECKPOINT = "checkpoint_best.pt", "crash.pt"


@dataclass(frozen=True)
class CheckpointMetadata:
    path: Path
    update_count: int
    score: float | None  # on the validation set
    best_score: float | None  # of the run up to this checkpoint


def read_checkpoint_metadata(path: Path) -> CheckpointMetadata | None:
    """Return None if the checkpoint at `path` is missing or corrupt."""
    if not path.exists():
        return None
    try:
        state = read_raw_checkpoint(path, mmap=True)
    except CorruptCheckpointError:
        return None
    extra, update_count = state["extra_state"], state["optimizer_history"][-1]["num_updates"]
    return CheckpointMetadata(path, update_count, extra.get("val_loss"), extra.get("best"))


def restore_checkpoints(directory: Path, display: Display) -> int:
    """Repair the last and best checkpoints in `directory`. Return the completed update count."""
    for path in (*directory.glob("*.tmp"), directory / CRASH_CHECKPOINT):
        path.unlink(missing_ok=True)
    paths = sorted(directory.glob("checkpoint*.pt"))
    metadata = {path: read_checkpoint_metadata(path) for path in paths}
    intact = sorted(filter(None, metadata.values()), key=lambda item: item.update_count)
    update_count = intact[-1].update_count if intact else 0
    best = [item for item in intact if item.score == intact[-1].best_score]
    for path in paths:
        if not metadata[path]:
            display.print_message(f"{path} is corrupt. Resuming from update {update_count:,}.")
            path.unlink()
    for name, candidates in ((BEST_CHECKPOINT, best), (LAST_CHECKPOINT, intact)):
        current = metadata.get(directory / name)
        if not candidates:
            (directory / name).unlink(missing_ok=True)
        elif not current or current.update_count != candidates[-1].update_count:
            with write_atomically(directory / name) as temporary_path:
                shutil.copyfile(candidates[-1].path, temporary_path)
    return update_count


def export_weights(checkpoint: Path, destination: Path) -> None:
    """Copy `checkpoint` without the optimiser state, which is two thirds of its size."""
    state = read_raw_checkpoint(checkpoint, mmap=True)
    state.pop("last_optimizer_state", None)
    with write_atomically(destination) as temporary_path, temporary_path.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch wraps the OSError of a failed write
            cause = error.__context__ or error
            raise CheatcodeError(f"Cannot write {destination}: {cause}") from None
        file.flush()
        os.fsync(file.fileno())  # callers delete `checkpoint` next


def remove_checkpoints(directory: Path) -> None:
    for checkpoint in directory.glob("checkpoint*.pt"):
        checkpoint.unlink()
