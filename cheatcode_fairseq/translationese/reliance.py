"""The paper's δ and Δ, with bootstrap intervals and a control for span length."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cheatcode_fairseq.classifiers.aggregation import AGGREGATION_METHODS, LEVELS
from cheatcode_fairseq.classifiers.config import (
    BIMODAL,
    SPEECH_FROZEN,
    SPEECH_UNFROZEN,
    TEXT,
    TEXT_MASKED,
)
from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    convert_nan_to_none,
    divide_or_nan,
)
from cheatcode_fairseq.translationese.result_types import ContrastRow, Estimate, RelianceRow
from cheatcode_fairseq.translationese.seed_variation import average_over_seeds

SentenceStatistics = Mapping[str, FloatArray]  # `compute_sentence_statistics` by `line_id`
MIN_SENTENCES = 10  # with fewer, the bootstrap cannot distinguish a mean from zero


class View(NamedTuple):
    """A classifier's attributions to one modality."""

    classifier: str
    modality: str

    def __str__(self) -> str:
        return f"{BIMODAL}-{self.modality}" if self.classifier == BIMODAL else self.classifier


VIEWS = [
    *(View(name, "text") for name in (TEXT, TEXT_MASKED, BIMODAL)),
    *(View(name, "speech") for name in (SPEECH_UNFROZEN, SPEECH_FROZEN, BIMODAL)),
]
# By the paper's table number. Δ is the first view's δ minus the second's.
CONTRASTS = {
    4: (View(TEXT, "text"), View(TEXT_MASKED, "text")),
    5: (View(SPEECH_UNFROZEN, "speech"), View(SPEECH_FROZEN, "speech")),
    6: (View(TEXT_MASKED, "text"), View(BIMODAL, "text")),
    7: (View(SPEECH_FROZEN, "speech"), View(BIMODAL, "speech")),
}


def compute_reliance(
    runs: Sequence[SentenceStatistics], modality: str, seed: int
) -> list[RelianceRow]:
    """Return δ and its control for each level and aggregation method, as means over `runs`."""
    return _build_rows(modality, _resample_runs(runs, list(runs[0]), seed), seed)


def compute_contrast(
    first: Sequence[SentenceStatistics],
    second: Sequence[SentenceStatistics],
    modality: str,
    seed: int,
) -> list[ContrastRow]:
    """Return Δ, paired by the sentences and the training seeds that both views have."""
    shared_ids = sorted(first[0].keys() & second[0].keys())
    run_count = min(len(first), len(second))
    first_metrics, second_metrics = (
        _resample_runs(runs[:run_count], shared_ids, seed) for runs in (first, second)
    )
    metrics = {
        "first": first_metrics["delta"],
        "second": second_metrics["delta"],
        "change": first_metrics["delta"] - second_metrics["delta"],
        "excess_change": first_metrics["excess"] - second_metrics["excess"],
    }
    return _build_rows(modality, metrics, seed)


def _resample_runs(
    runs: Sequence[SentenceStatistics], line_ids: Sequence[str], seed: int
) -> dict[str, FloatArray]:
    """Stack the `_resample_metrics` of `runs`, which share their resamples of `line_ids`."""
    by_run = [_resample_metrics(np.stack([run[i] for i in line_ids]), seed) for run in runs]
    return {name: np.stack([metrics[name] for metrics in by_run]) for name in by_run[0]}


def _resample_metrics(stacked: FloatArray, seed: int) -> dict[str, FloatArray]:
    """Return each metric of `RelianceRow` as a (1 + resamples) x (levels x methods) array."""
    sums = Bootstrap(len(stacked), seed).resample_sums(stacked.reshape(len(stacked), -1))
    entity_sum, entity_count, other_sum, other_count, matched_sum, control_sum, matched_count = (
        np.moveaxis(sums.reshape(len(sums), -1, stacked.shape[-1]), 2, 0)
    )
    entity_mean = divide_or_nan(entity_sum, entity_count)
    other_mean = divide_or_nan(other_sum, other_count)
    control_mean = divide_or_nan(control_sum, matched_count)
    mean_excess = divide_or_nan(matched_sum - control_sum, matched_count)
    low, high = compute_interval(other_mean)
    excludes_zero = (low * high > 0) & (len(stacked) >= MIN_SENTENCES)
    denominator = np.where(excludes_zero, other_mean, np.nan)
    return {
        "entity_mean": entity_mean,
        "other_mean": other_mean,
        "delta": divide_or_nan(entity_mean - other_mean, denominator),
        "control": divide_or_nan(control_mean - other_mean, denominator),
        "excess": divide_or_nan(mean_excess, denominator),
    }


def _build_rows(modality: str, metrics: Mapping[str, FloatArray], seed: int) -> list[Any]:
    """Return one row per level and method, with an `Estimate` for each of `metrics`."""
    rows: list[dict[str, Any]] = [
        {"level": level, "method": method}
        for level, method in product(LEVELS, AGGREGATION_METHODS[modality])
    ]
    for name, by_run in metrics.items():
        resamples = average_over_seeds(by_run, seed)
        for row, *numbers in zip(rows, resamples[0], *compute_interval(resamples), strict=True):
            value, low, high = map(convert_nan_to_none, numbers)
            row[name] = Estimate(value=value, low=low, high=high)
        if len(by_run) > 1:
            for row, values in zip(rows, by_run[:, 0].T, strict=True):
                row[name]["seed_values"] = list(map(convert_nan_to_none, values))
    return rows
