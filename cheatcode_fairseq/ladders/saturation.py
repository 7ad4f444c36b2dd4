"""The rule that ends a fine-tuning ladder."""

from collections.abc import Sequence

STALLED_RUNG_COUNT = 2


def is_saturated(error_rates: Sequence[float], stalled_count: int = STALLED_RUNG_COUNT) -> bool:
    """Return whether none of the last `stalled_count` error rates beats the earlier best."""
    earlier, latest = error_rates[:-stalled_count], error_rates[-stalled_count:]
    return bool(earlier) and min(latest) >= min(earlier)
