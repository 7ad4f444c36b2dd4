"""Paired permutation tests, adjusted together by Westfall and Young's maximum statistic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cheatcode_fairseq.core.bootstrap import FloatArray

PERMUTATION_COUNT = 9999
MAX_BLOCK_CELLS = 4_000_000  # bounds the lines x permutations that are in memory at once
TIE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class PairedCounts:
    """Two systems' counts on the same lines. `compute_score` maps sums of them to a score."""

    line_indices: NDArray[np.intp]
    old: np.ndarray  # lines x counts
    new: np.ndarray
    compute_score: Callable[[np.ndarray], FloatArray]


def compute_adjusted_p_values(
    families: Sequence[Sequence[PairedCounts]], line_count: int, seed: int
) -> list[FloatArray]:
    """Return each test's one-sided p-value, in the direction of its observed difference.

    If the systems are exchangeable on every line, the probability that any loss has a p-value of
    at most alpha is at most alpha. The non-empty `families` get equal fractions of alpha.
    """
    tests = [test for family in families for test in family]
    differences = _permute_differences(tests, line_count, seed)
    # The null distribution is symmetric about zero, so its root mean square standardises it.
    scale = np.sqrt(np.square(differences).mean(axis=0))
    differences /= np.where(scale > 0, scale, 1)
    family_count = sum(map(bool, families))
    p_values = []
    for statistics in np.split(differences, np.cumsum([len(f) for f in families])[:-1], axis=1):
        observed = statistics[0]
        # Row 0 is among the permutations, which makes the test exact.
        losses, gains = (np.sort(x.max(axis=1, initial=0)) for x in (-statistics, statistics))
        threshold = np.abs(observed) - TIE_TOLERANCE
        below = np.where(
            observed < 0, losses.searchsorted(threshold), gains.searchsorted(threshold)
        )
        p_values.append(np.minimum(1, family_count * (len(statistics) - below) / len(statistics)))
    return p_values


def _permute_differences(tests: Sequence[PairedCounts], line_count: int, seed: int) -> np.ndarray:
    """Return (1 + permutations) x tests score differences. Row 0 swaps no line."""
    blocks = []
    for test in tests:
        changes = sparse.coo_array((test.new - test.old).T.astype(np.float32))
        coordinates = (changes.row, test.line_indices[changes.col])
        blocks.append(sparse.csr_array((changes.data, coordinates), (changes.shape[0], line_count)))
    all_changes = sparse.vstack(blocks, format="csr")
    offsets = np.cumsum([block.shape[0] for block in blocks])[:-1]
    totals = [
        (test.old.sum(axis=0, dtype=float), test.new.sum(axis=0, dtype=float)) for test in tests
    ]
    rng = np.random.default_rng(seed)
    differences = np.empty((1 + PERMUTATION_COUNT, len(tests)), dtype=np.float32)
    block_size = max(1, MAX_BLOCK_CELLS // max(all_changes.shape))
    for start in range(0, len(differences), block_size):
        rows = differences[start : start + block_size]
        is_swapped = rng.integers(2, size=(line_count, len(rows)), dtype=bool)
        is_swapped[:, 0] &= start > 0
        moved_counts = np.split(all_changes @ is_swapped.astype(np.float32), offsets)
        for index, (test, (old, new), moved) in enumerate(
            zip(tests, totals, moved_counts, strict=True)
        ):
            rows[:, index] = test.compute_score(new - moved.T) - test.compute_score(old + moved.T)
    return np.nan_to_num(differences, copy=False)
