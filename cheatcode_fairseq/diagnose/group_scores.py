"""Scores and hardness for each group of lines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    divide_or_nan,
)
from cheatcode_fairseq.core.false_discovery import select_significant
from cheatcode_fairseq.core.result_sections import GroupHardnessRow, GroupScore, GroupTables
from cheatcode_fairseq.diagnose.categories import select_row
from cheatcode_fairseq.diagnose.category_ranking import CategoryRanker
from cheatcode_fairseq.diagnose.hardness import MIN_LINES
from cheatcode_fairseq.diagnose.intervals import compute_t_test_p_values, count_supporting_lines
from cheatcode_fairseq.diagnose.line_groups import Groupings
from cheatcode_fairseq.diagnose.metrics import SCORE_FUNCTIONS, add_scores


def score_groups(
    groupings: Groupings,
    statistics: Mapping[str, Mapping[str, np.ndarray]],
    bootstrap: Bootstrap,
) -> GroupTables:
    """Score each group from `statistics`: lines x counts, by metric and system."""
    tables: Any = {name: {label: {} for label in groups} for name, groups in groupings.items()}
    for metric, by_system in statistics.items():
        per_line = np.stack(list(by_system.values()), axis=1)  # lines x systems x counts
        for name, groups in groupings.items():
            for label, indices in groups.items():
                totals = _resample_group(per_line[indices], indices, bootstrap)
                scores = SCORE_FUNCTIONS[metric](totals)
                rows = [
                    tables[name][label].setdefault(system, {"lines": len(indices)})
                    for system in by_system
                ]
                add_scores(rows, metric, scores)
    return tables


def rank_groups(
    groupings: Groupings, ranker: CategoryRanker, scores: FloatArray
) -> dict[str, list[GroupHardnessRow]]:
    """Return each grouping's rows, by the mean of their words' `scores`, hardest first."""
    # lines x (total score, words) x categories
    per_line = np.stack([ranker.sum_by_line(scores), ranker.word_counts], axis=1)
    overall = divide_or_nan(*ranker.bootstrap.resample_sums(per_line[:, :, 0]).T)
    section = {}
    for name, groups in groupings.items():
        rows = [_rank_group(*group, per_line, overall, ranker) for group in groups.items()]
        _add_verdicts(rows)
        _add_verdicts([category for row in rows for category in row["categories"]])
        section[name] = sorted(rows, key=lambda row: (not row["verdict"], -(row["score"] or 0)))
    return section


def _add_verdicts(rows: Sequence[GroupScore]) -> None:
    """Adjust for the number of rows: among a hundred documents, a few differ by chance."""
    significant = select_significant({index: row["p"] for index, row in enumerate(rows)})
    for index, row in enumerate(rows):
        if index in significant:
            row["verdict"] = "hard" if (row["gap"] or 0) > 0 else "easy"
        else:
            row["verdict"] = None if row["p"] is None else "typical"


def _resample_group(
    per_line: np.ndarray, indices: NDArray[np.intp], bootstrap: Bootstrap
) -> FloatArray:
    """Sum `per_line`, the lines at `indices`, in each resample. Too few lines give NaN there."""
    counts = per_line.reshape(len(indices), -1)
    if len(indices) < MIN_LINES:
        totals = np.stack([counts.sum(axis=0), np.full(counts.shape[1], np.nan)])
    else:
        totals = bootstrap.resample_sums(counts, indices)
    return totals.reshape(-1, *per_line.shape[1:])


def _rank_group(
    label: str,
    indices: NDArray[np.intp],
    per_line: np.ndarray,
    overall: FloatArray,
    ranker: CategoryRanker,
) -> GroupHardnessRow:
    """Compare the group with all lines, and each of its categories with all its words."""
    line_counts = count_supporting_lines(per_line[indices, 1])
    categories = ranker.table.categories
    columns = [0, *(i for i in categories.list_ranked_indices() if not np.isnan(line_counts[i]))]
    totals = _resample_group(per_line[indices][:, :, columns], indices, ranker.bootstrap)
    mean = divide_or_nan(totals[:, 0], totals[:, 1])
    gap = mean - mean[:, :1]
    gap[:, 0] = mean[:, 0] - overall[: len(mean)]
    (low, high), (gap_low, gap_high) = compute_interval(mean), compute_interval(gap)
    values = {"score": mean[0], "low": low, "high": high, "words": totals[0, 1]}
    values |= {"gap": gap[0], "gap_low": gap_low, "gap_high": gap_high}
    values["p"] = compute_t_test_p_values(gap, line_counts[columns])
    group_row, *category_rows = (select_row(values, index) for index in range(len(columns)))
    return group_row | {
        "label": label,
        "lines": len(indices),
        "categories": [
            categories.all[column]._asdict() | row
            for column, row in zip(columns[1:], category_rows, strict=True)
        ],
    }
