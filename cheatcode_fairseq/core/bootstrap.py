"""The paired bootstrap: one seeded set of resamples of the test lines for every statistic."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.float64]
RESAMPLE_COUNT = 1000
INTERVAL_QUANTILES = (0.025, 0.975)


class Bootstrap:
    """Row 0 of a statistic is its value on the test set, and each further row is a resample."""

    def __init__(self, line_count: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.weights = np.ones((1 + RESAMPLE_COUNT, line_count), dtype=np.float32)
        for row in self.weights[1:]:
            row[:] = np.bincount(rng.integers(line_count, size=line_count), minlength=line_count)

    def resample_sums(
        self, per_line: ArrayLike, line_indices: NDArray[np.intp] | None = None
    ) -> FloatArray:
        """Sum lines x K counts into (1 + resamples) x K totals.

        With `line_indices`, `per_line` has only those lines, and the others count as zero.
        """
        counts = np.asarray(per_line)
        weights = self.weights if line_indices is None else self.weights[:, line_indices]
        totals = (weights @ counts.astype(np.float32)).astype(np.float64)
        totals[0] = counts.sum(axis=0)  # exact beyond the range of float32
        return totals


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> FloatArray:
    """Divide elementwise, with NaN where `denominator` is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def compute_interval(statistic: FloatArray) -> FloatArray:
    """Return the lower and the upper bounds of the 95% percentile interval."""
    is_undefined = np.isnan(statistic[1:])
    if (is_undefined == is_undefined[:1]).all():  # `nanquantile` loops over columns in Python
        return np.quantile(statistic[1:], INTERVAL_QUANTILES, axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an empty category has no interval
        return np.nanquantile(statistic[1:], INTERVAL_QUANTILES, axis=0)


def compute_p_value(difference: FloatArray) -> FloatArray:
    """Return twice the fraction of resamples in which `difference` lacks its majority sign."""
    majority = np.maximum((difference[1:] > 0).sum(axis=0), (difference[1:] < 0).sum(axis=0))
    p_value = 2 * (len(difference) - majority) / len(difference)
    is_undefined = np.isnan(difference[0]) | np.isnan(difference[1:]).all(axis=0)
    return np.where(is_undefined, np.nan, np.minimum(1, p_value))


def convert_nan_to_none(value: float | FloatArray) -> float | None:
    """Return `value` as a float, or None for NaN, which JSON cannot represent."""
    return None if np.isnan(value) else float(value)
