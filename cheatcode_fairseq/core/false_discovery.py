"""Control of the false discovery rate over a set of tests."""

from collections.abc import Hashable, Mapping

SIGNIFICANCE_LEVEL = 0.05


def select_significant[Key: Hashable](p_values: Mapping[Key, float | None]) -> set[Key]:
    """Return the keys that the Benjamini-Hochberg procedure rejects. None is not a test."""
    tests = {key: p_value for key, p_value in p_values.items() if p_value is not None}
    ranked = enumerate(sorted(tests.values()), 1)
    rejected = (p for rank, p in ranked if p <= SIGNIFICANCE_LEVEL * rank / len(tests))
    threshold = max(rejected, default=-1.0)
    return {key for key, p_value in tests.items() if p_value <= threshold}
