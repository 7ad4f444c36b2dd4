"""Steers fine-tuning so that any model reaches saturation in about ten evenly spaced rungs.

Progress is 1 - sqrt(e / e0), where e is the teacher-forced token error rate and e0 the baseline's.
The root spaces rungs more closely near the top, where a few errors still cost much BLEU.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise

from cheatcode_fairseq.ladders.saturation import is_saturated

TARGET_PROGRESS_PER_PASS = 0.11
# A pass becomes a rung if it adds this much, which allows at most 14 rungs and a final one.
MIN_PROGRESS_PER_RUNG = 1 / 14
SATURATED_PROGRESS = 0.95  # 1 in 400 of the baseline's errors remains
# Below this, a lack of progress means an unsuitable learning rate, not saturation.
MIN_STALLED_PROGRESS = 0.6
# More than a constant rate needs, so that a lowered rate has time to take effect.
STALLED_PASS_COUNT = 5
MAX_RATE_FACTOR, MAX_TOTAL_REDUCTION = 2.0, 8.0
# Of the loss after a pass to the loss before it.
SLOW_LOSS_RATIO, MAX_STABLE_LOSS_RATIO = 0.75, 1.02
MIN_LOSS = 1e-6


@dataclass
class FinetuningSchedule:
    """The history of a fine-tuning run. It is stored in checkpoints, so its fields are JSON."""

    learning_rate: float
    is_adaptive: bool
    error_rates: list[float]  # the baseline's, and then one after each pass
    losses: list[float]  # likewise, in bits per token
    can_raise_rate: bool = True
    update_count: int = 0
    rung_progress: float = 0.0  # of the latest rung
    rung_updates: list[int] = field(default_factory=list)
    learning_rates: list[float] = field(default_factory=list)  # of each pass

    @property
    def pass_count(self) -> int:
        return len(self.learning_rates)

    @property
    def progress(self) -> float:
        return self._compute_progress(self.error_rates[-1])

    @property
    def is_saturated(self) -> bool:
        best_progress = self._compute_progress(min(self.error_rates))
        # A few errors may persist for many passes while their loss still falls.
        has_stalled = (
            best_progress >= MIN_STALLED_PROGRESS
            and is_saturated(self.error_rates, STALLED_PASS_COUNT)
            and self.losses[-1] > SLOW_LOSS_RATIO * self.losses[-1 - STALLED_PASS_COUNT]
        )
        return self.pass_count > 0 and (self.progress >= SATURATED_PROGRESS or has_stalled)

    def record_pass(self, error_rate: float, loss: float) -> None:
        """Record the test set's scores after a pass, and set the next pass's learning rate."""
        self.learning_rates.append(self.learning_rate)
        self.error_rates.append(error_rate)
        self.losses.append(loss)
        if self.is_adaptive:
            min_rate = self.learning_rates[0] / MAX_TOTAL_REDUCTION
            self.learning_rate = max(self.learning_rate * self._select_rate_factor(), min_rate)

    def _select_rate_factor(self) -> float:
        """Steer towards the target pace. Raise the rate only while that speeds up learning."""
        loss_ratios = [later / max(earlier, MIN_LOSS) for earlier, later in pairwise(self.losses)]
        gain = self.progress - self._compute_progress(self.error_rates[-2])
        factor = TARGET_PROGRESS_PER_PASS / max(gain, 1e-6)
        was_raised = self.learning_rate > self.learning_rates[-2:][0]
        # The first pass adapts to the domain, so its ratio is no standard for the second's.
        has_slowed = was_raised and len(loss_ratios) > 2 and loss_ratios[-1] > loss_ratios[-2]
        if loss_ratios[-1] > MAX_STABLE_LOSS_RATIO or has_slowed:
            self.can_raise_rate = False
            return 1 / MAX_RATE_FACTOR
        is_slow = self.can_raise_rate and loss_ratios[-1] > SLOW_LOSS_RATIO
        return min(max(factor, 1 / MAX_RATE_FACTOR), MAX_RATE_FACTOR if is_slow else 1)

    def claim_rung(self, is_last_pass: bool) -> bool:
        """Return whether the latest pass becomes a rung, and record it if so."""
        gain = self.progress - self.rung_progress
        is_rung = gain >= MIN_PROGRESS_PER_RUNG or (
            is_last_pass and (gain > 0 or not self.rung_updates)
        )
        if is_rung:
            self.rung_progress = self.progress
            self.rung_updates.append(self.update_count)
        return is_rung

    def _compute_progress(self, error_rate: float) -> float:
        return 1 - math.sqrt(error_rate / self.error_rates[0]) if self.error_rates[0] else 1.0
