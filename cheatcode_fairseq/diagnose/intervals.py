"""Intervals and tests from bootstrap standard errors. Percentiles are too narrow for few lines."""

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import FloatArray
from cheatcode_fairseq.core.false_discovery import SIGNIFICANCE_LEVEL
from cheatcode_fairseq.diagnose.hardness import MIN_LINES, MIN_WORDS

MIN_STANDARD_ERROR = 1e-6  # above the rounding error of a statistic that no resample changes


def compute_standard_error(statistic: FloatArray) -> FloatArray:
    """Return each column's standard deviation over the resamples, or NaN if it has none."""
    error = np.ma.masked_invalid(statistic[1:]).std(axis=0).filled(np.nan)
    return np.maximum(error, MIN_STANDARD_ERROR)


def count_supporting_lines(word_counts: np.ndarray) -> FloatArray:
    """Return the lines with a word in each column of lines x K `word_counts`; NaN if too few."""
    line_counts = (word_counts > 0).sum(axis=0)
    has_support = (word_counts.sum(axis=0) >= MIN_WORDS) & (line_counts >= MIN_LINES)
    return np.where(has_support, line_counts, np.nan)


def compute_critical_values(line_counts: FloatArray, family_ids: NDArray[np.intp]) -> FloatArray:
    """Return the standard errors on each side of intervals that hold simultaneously.

    These are Student's t quantiles with Bonferroni's correction for the columns that have the same
    `family_ids` entry and whose `line_counts` is not NaN.
    """
    from scipy.special import stdtrit

    test_counts = np.bincount(family_ids, ~np.isnan(line_counts))[family_ids]
    return stdtrit(line_counts - 1, 1 - SIGNIFICANCE_LEVEL / (2 * np.maximum(test_counts, 1)))


def compute_t_test_p_values(gap: FloatArray, line_counts: FloatArray) -> FloatArray:
    """Return the two-sided p-value of each column of (1 + resamples) x K `gap`."""
    from scipy.special import stdtr

    return 2 * stdtr(line_counts - 1, -np.abs(gap[0]) / compute_standard_error(gap))
