"""Converts the fine-tuning ladder's checkpoints to rungs, and finds its top rung."""

import math
from collections.abc import Mapping
from pathlib import Path

from cheatcode_fairseq.backends.fairseq.checkpoint_recovery import (
    BEST_CHECKPOINT,
    export_weights,
    read_checkpoint_metadata,
    remove_checkpoints,
    restore_checkpoints,
)
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import format_finetune_rung, parse_finetune_updates
from cheatcode_fairseq.ladders.config import FinetuningConfig
from cheatcode_fairseq.ladders.saturation import is_saturated
from cheatcode_fairseq.plugin.warm_start import LAST_CHECKPOINT


def export_rungs(directory: Path, before_update: float) -> None:
    """Replace each numbered checkpoint that precedes `before_update` with its weights."""
    for checkpoint in directory.glob("checkpoint_*_*.pt"):
        if (update_count := int(checkpoint.stem.rpartition("_")[2])) < before_update:
            export_weights(checkpoint, _get_rung_path(directory, update_count))
            checkpoint.unlink()
    (directory / BEST_CHECKPOINT).unlink(missing_ok=True)  # resuming needs only the last


def reconcile_checkpoints(
    directory: Path, settings: FinetuningConfig, display: Display
) -> dict[int, float]:
    """Leave only the rungs of a complete ladder in `directory`, or else a resumable state.

    Returns:
        The error rate of each remaining rung, by update count.
    """
    update_count = restore_checkpoints(directory, display)
    export_rungs(directory, before_update=math.inf)
    # A last checkpoint between two multiples of `rung_every` has no numbered copy.
    if update_count and not read_checkpoint_metadata(_get_rung_path(directory, update_count)):
        export_weights(directory / LAST_CHECKPOINT, _get_rung_path(directory, update_count))
    rungs = filter(None, map(read_checkpoint_metadata, directory.glob("iter*.pt")))
    error_rates = {rung.update_count: rung.score for rung in rungs if rung.score is not None}
    top_rung = find_top_rung(error_rates, settings)
    missing_rungs = (rung for rung in _list_rung_updates(settings) if rung not in error_rates)
    if top_rung is None and (missing_rung := next(missing_rungs)) <= update_count:
        path = _get_rung_path(directory, missing_rung)
        display.print_message(f"{path} is corrupt or missing. Restarting the fine-tuning.")
        update_count = 0
    last_rung = top_rung or update_count
    for path in directory.glob("iter*.pt"):
        if (parse_finetune_updates(path.stem) or 0) > last_rung:
            path.unlink()
    if top_rung or not update_count:
        remove_checkpoints(directory)
    return {rung: rate for rung, rate in error_rates.items() if rung <= last_rung}


def find_top_rung(error_rates: Mapping[int, float], settings: FinetuningConfig) -> int | None:
    """Return the update count at which the ladder ends, or None if `error_rates` stops earlier."""
    history = []
    for update_count in _list_rung_updates(settings):
        if update_count not in error_rates:
            return None
        history.append(error_rates[update_count])
        if settings.until_saturated and is_saturated(history):
            break
    return update_count


def _list_rung_updates(settings: FinetuningConfig) -> list[int]:
    interval = settings.rung_every
    return [*range(interval, settings.max_updates, interval), settings.max_updates]


def _get_rung_path(directory: Path, update_count: int) -> Path:
    return directory / f"{format_finetune_rung(update_count)}.pt"
