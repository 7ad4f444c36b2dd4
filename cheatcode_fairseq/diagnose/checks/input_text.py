"""One input's lines, with the derived data that several checks share."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from cheatcode_fairseq.core.words import split_folded_words

MAX_SAMPLE_LINES = 300


@dataclass(frozen=True)
class InputText:
    """A source, a reference or a system's output. `label` names it in error messages."""

    label: str
    lines: list[str]

    @cached_property
    def words(self) -> list[list[str]]:
        """The case-folded words of each line."""
        return [split_folded_words(line) for line in self.lines]

    @cached_property
    def log_lengths(self) -> list[float]:
        """The logarithm of each line's length in characters, plus 1."""
        return [math.log1p(len(line)) for line in self.lines]

    def sample_shared_indices(self, other: "InputText") -> list[int]:
        """Return up to `MAX_SAMPLE_LINES` evenly spaced indices at which both texts have words."""
        indices = [
            index
            for index, pair in enumerate(zip(self.words, other.words, strict=True))
            if all(pair)
        ]
        return indices[:: len(indices) // MAX_SAMPLE_LINES + 1]

    def compute_similarity(self, other: "InputText", rotation: int = 0) -> float:
        """Return the mean Dice coefficient of the words of sampled line pairs.

        A non-zero `rotation` pairs each line with another, which estimates chance similarity.
        """
        indices = self.sample_shared_indices(other)
        rotated_indices = indices[rotation:] + indices[:rotation]
        scores = [
            _compute_dice(self.words[index], other.words[other_index])
            for index, other_index in zip(indices, rotated_indices, strict=True)
        ]
        return fmean(scores or [0])


def _compute_dice(words: list[str], other_words: list[str]) -> float:
    """Return the Dice coefficient, counting a repeated word once and a single shared word as 0."""
    if words == other_words:
        return 1
    shared_count = len(set(words).intersection(other_words))
    return 2 * shared_count / (len(words) + len(other_words)) if shared_count > 1 else 0
