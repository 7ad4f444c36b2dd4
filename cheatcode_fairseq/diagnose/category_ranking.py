"""Ranks the categories by the mean hardness of their words, also at equal word frequency."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    convert_nan_to_none,
    divide_or_nan,
)
from cheatcode_fairseq.core.result_sections import MethodAgreement, ScoreAgreement, ScoreRanking
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, WordTable, select_row
from cheatcode_fairseq.diagnose.hardness import BoolArray
from cheatcode_fairseq.diagnose.intervals import (
    compute_critical_values,
    compute_standard_error,
    count_supporting_lines,
)

MIN_CORRELATION_CATEGORIES = 5
FREQUENCY_BANDS_PER_DECADE = 2


def assign_frequency_bands(
    words: Sequence[str], training_counts: Mapping[str, int] | None
) -> NDArray[np.intp]:
    """Return each word's band of frequency in training or, without those counts, in `words`."""
    counts = Counter(words) if training_counts is None else training_counts
    frequencies = np.array([counts.get(word, 0) for word in words])
    bands = 1 + FREQUENCY_BANDS_PER_DECADE * np.log10(np.maximum(frequencies, 1))
    return np.where(frequencies > 0, bands, 0).astype(np.intp)


class CategoryRanker:
    """Ranks the words of `table` that are in `word_mask`."""

    def __init__(
        self,
        table: WordTable,
        word_mask: BoolArray,
        frequency_bands: NDArray[np.intp],
        bootstrap: Bootstrap,
    ) -> None:
        self.table, self.frequency_bands, self.bootstrap = table, frequency_bands, bootstrap
        self.word_mask = word_mask & table.evaluated_mask
        self.word_counts = table.sum_by_line(self.word_mask)

    def sum_by_line(self, values: np.ndarray) -> np.ndarray:
        """Return lines x categories sums of the ranked words' `values`."""
        return self.table.sum_by_line(values * self.word_mask)

    def rank_categories(self, scores: FloatArray, error_weights: FloatArray) -> ScoreRanking:
        """`error_weights` is each word's miss rate before cheating."""
        word_totals = self.word_counts.sum(axis=0)
        error_rates = divide_or_nan(self.sum_by_line(error_weights).sum(axis=0), word_totals)
        estimates = {
            "": self._estimate_means(scores, self.word_mask),
            "adjusted_": self._estimate_means(self._adjust_for_frequency(scores), self.word_mask),
            "error_": self._estimate_means(scores, error_weights * self.word_mask),
        }
        rows = []
        for index, category in enumerate(self.table.categories.all):
            if index and not word_totals[index]:
                continue
            row = {**category._asdict(), "words": int(word_totals[index])}
            for prefix, columns in estimates.items():
                values = _add_verdict(select_row(columns, index))
                is_redundant = prefix == "adjusted_" and category.dimension == "frequency"
                row |= {prefix + key: None if is_redundant else x for key, x in values.items()}
            rows.append(row | {"error_rate": convert_nan_to_none(error_rates[index])})
        return split_ranking(rows, "score", descending=True)

    def _estimate_means(self, scores: FloatArray, weights: np.ndarray) -> dict[str, FloatArray]:
        """Return each category's weighted mean and its gap to all, with simultaneous intervals."""
        counts = self.table.sum_by_line(weights)
        totals = self.bootstrap.resample_sums(counts)
        score_totals = self.bootstrap.resample_sums(self.table.sum_by_line(scores * weights))
        means = divide_or_nan(score_totals, totals)
        gaps = means - means[:, :1]
        # The bootstrap sees no variance in a small category whose words all have one score. So the
        # error is at least that of as many words drawn at random.
        inverse_counts = divide_or_nan(np.ones(1), totals[0])
        variance = weights @ (scores - means[0, 0]) ** 2 * inverse_counts[0]
        random_error = np.sqrt(variance * np.abs(inverse_counts - inverse_counts[0]))
        critical_values = compute_critical_values(
            count_supporting_lines(counts), self.table.categories.build_family_ids()
        )
        margin = critical_values * compute_standard_error(means)
        gap_margin = critical_values * np.maximum(compute_standard_error(gaps), random_error)
        return {
            "score": means[0],
            "low": np.minimum(np.maximum(means[0] - margin, 0), means[0]),
            "high": np.maximum(np.minimum(means[0] + margin, 1), means[0]),
            "gap": gaps[0],
            "gap_low": gaps[0] - gap_margin,
            "gap_high": gaps[0] + gap_margin,
        }

    def _adjust_for_frequency(self, scores: FloatArray) -> FloatArray:
        """Shift the scores of each frequency band so that all bands have the overall mean."""
        totals = np.bincount(self.frequency_bands, scores * self.word_mask)
        counts = np.bincount(self.frequency_bands, self.word_mask)
        band_means = totals / np.maximum(counts, 1)
        return scores - band_means[self.frequency_bands] + totals.sum() / max(counts.sum(), 1)


def split_ranking(rows: Sequence[dict[str, Any]], key: str, descending: bool = False) -> Any:
    """Sort the rows after the first, which is that of all words, by `key`.

    Rows with no verdict come last. Morphological features are listed apart, because they subdivide
    the parts of speech.
    """
    ranked = sorted(
        (row for row in rows if row["dimension"] != "all"),
        key=lambda row: (
            row["verdict"] is None,
            row[key] is None,
            (row[key] or 0) * (-1 if descending else 1),
        ),
    )
    return {
        "all_words": rows[0],
        "categories": [row for row in ranked if row["dimension"] != MORPHOLOGY],
        "morphology": [row for row in ranked if row["dimension"] == MORPHOLOGY],
    }


def compute_agreement(
    methods: Sequence[str], rankings: Mapping[str, Any], key: str, verdict_key: str = "verdict"
) -> MethodAgreement:
    """Correlate `key` between two `methods`, over the categories with a verdict under both."""
    from scipy.stats import spearmanr  # slow to import, and most analyses have one method

    first, second = (
        {
            (row["dimension"], row["label"]): row
            for row in rankings[method]["categories"]
            if row[verdict_key]
        }
        for method in methods
    )
    shared = [category for category in first if category in second]
    values = [[rows[category][key] for category in shared] for rows in (first, second)]
    is_defined = len(shared) >= MIN_CORRELATION_CATEGORIES and all(len(set(v)) > 1 for v in values)
    return {
        "methods": list(methods),
        "categories": len(shared),
        "same_verdict": sum(first[c][verdict_key] == second[c][verdict_key] for c in shared),
        "spearman": float(spearmanr(*values).statistic) if is_defined else None,
    }


def list_score_agreements(
    methods: Iterable[str], rankings: Mapping[str, ScoreRanking]
) -> list[ScoreAgreement]:
    """Compare each two methods on all words, and on the errors alone.

    Methods start from nearly the same errors, which by itself makes them agree on all words.
    """
    agreements: list[ScoreAgreement] = []
    for pair in combinations(methods, 2):
        on_errors = compute_agreement(pair, rankings, "error_score", "error_verdict")
        on_all_words = compute_agreement(pair, rankings, "score")
        agreements.append({**on_all_words, "error_spearman": on_errors["spearman"]})
    return agreements


def _add_verdict(row: dict[str, Any]) -> dict[str, Any]:
    if row["gap_low"] is None:
        return {"verdict": None, **row}
    verdict = "hard" if row["gap_low"] > 0 else "easy" if row["gap_high"] < 0 else "typical"
    return {"verdict": verdict, **row}
