"""Adds the variation between training seeds to a bootstrap over sentences."""

import numpy as np
from scipy import stats

from cheatcode_fairseq.core.bootstrap import FloatArray


def average_over_seeds(resamples: FloatArray, seed: int) -> FloatArray:
    """Map seeds x (1 + resamples) x K statistics to their (1 + resamples) x K mean.

    Each resample is shifted by a Student's t draw times the standard error over the seeds.
    Resampling a few seeds instead would give an interval no wider than their range.
    """
    seed_count, mean = len(resamples), resamples.mean(axis=0)
    if seed_count > 1:
        # Evenly spaced quantiles, because random draws represent the heavy tails poorly.
        levels = (np.arange(len(mean) - 1) + 0.5) / (len(mean) - 1)
        draws = np.random.default_rng(seed).permutation(stats.t.ppf(levels, seed_count - 1))
        mean[1:] += draws[:, None] * resamples[:, 0].std(axis=0, ddof=1) / np.sqrt(seed_count)
    return mean
