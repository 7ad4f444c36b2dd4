"""Word F1 by category, as compare-mt computes it, with intervals and paired tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    compute_p_value,
    divide_or_nan,
)
from cheatcode_fairseq.core.result_sections import F1Tables
from cheatcode_fairseq.diagnose.categories import DIMENSIONS, Categories, select_row
from cheatcode_fairseq.diagnose.matching import IGNORED, Match
from cheatcode_fairseq.diagnose.metrics import compute_f1


@dataclass(frozen=True)
class WordScores:
    """One system's word counts by category, and its (1 + resamples) x categories F1."""

    ref: FloatArray
    hyp: FloatArray
    matched: FloatArray
    f1: FloatArray
    line_counts: np.ndarray  # lines x (ref, hyp, matched), for all words


def count_matched_words(matches: Sequence[Match], categories: Categories) -> np.ndarray:
    """Return lines x categories x (reference, output, matched) word counts."""
    ref, ref_lines = categories.concatenate_category_indices([match.reference for match in matches])
    hyp, hyp_lines = categories.concatenate_category_indices([match.output for match in matches])
    indices = np.fromiter(
        chain.from_iterable(match.reference_indices for match in matches), dtype=np.intp
    )
    is_matched = indices >= 0
    # A matched output word has the categories of its reference word.
    hyp[is_matched] = ref[np.searchsorted(ref_lines, hyp_lines[is_matched]) + indices[is_matched]]
    hyp[indices == IGNORED] = categories.null_index
    words = ((ref, ref_lines), (hyp, hyp_lines), (hyp[is_matched], hyp_lines[is_matched]))
    return np.stack([categories.count_words(*pair, len(matches)) for pair in words], axis=-1)


def score_words(
    matches: Sequence[Match], categories: Categories, bootstrap: Bootstrap
) -> WordScores:
    counts = count_matched_words(matches, categories)
    totals = bootstrap.resample_sums(counts.reshape(len(matches), -1)).reshape(
        -1, *counts.shape[1:]
    )
    ref, hyp, matched = totals[0].T.copy()
    return WordScores(ref, hyp, matched, compute_f1(totals), counts[:, 0].copy())


def build_f1_tables(scores: Mapping[str, WordScores], categories: Categories) -> F1Tables:
    """Return cells by dimension, label and system. `p` compares a system with the first."""
    tables: F1Tables = {dimension: {} for dimension in (*DIMENSIONS, "all")}
    first = next(iter(scores.values()))
    for system, score in scores.items():
        low, high = compute_interval(score.f1)
        p_values = compute_p_value(score.f1 - first.f1)
        columns = {
            "f1": score.f1[0],
            "low": low,
            "high": high,
            "precision": divide_or_nan(score.matched, score.hyp),
            "recall": divide_or_nan(score.matched, score.ref),
            "p": np.full_like(low, np.nan) if score is first else p_values,
        }
        for index, (dimension, label) in enumerate(categories.all):
            counts = {key: int(getattr(score, key)[index]) for key in ("ref", "hyp", "matched")}
            cells = tables.setdefault(dimension, {}).setdefault(label, {})
            cells[system] = select_row(columns, index) | counts
    return tables
