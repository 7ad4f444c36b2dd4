"""The marks of significant differences in a table."""

from cheatcode_fairseq.core.false_discovery import SIGNIFICANCE_LEVEL

SIGNIFICANCE_TEST = f"paired bootstrap, {SIGNIFICANCE_LEVEL:.0%} false discovery rate per table"


def compute_sign(difference: float) -> int:
    """Return -1, 0 or 1."""
    return int(difference > 0) - int(difference < 0)


def describe_significance_marks(baseline: str) -> str:
    """Return the caption sentence that explains the marks against `baseline`."""
    return f"↑ and ↓: significantly above or below {baseline} ({SIGNIFICANCE_TEST})."
