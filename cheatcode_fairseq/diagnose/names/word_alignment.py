"""Aligns the words of two translations of one line, one to one and in any order.

As in the monolingual aligner of Sultan, Bethard and Sumner (2014), the evidence for a link is the
similarity of its two words and that of their contexts. The links are a maximum-weight matching.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist
from scipy.ndimage import correlate
from scipy.optimize import linear_sum_assignment

UNALIGNED = -1
MIN_WORD_SIMILARITY = 0.7
MAX_FUNCTION_WORD_LENGTH = 3  # such a word needs an exact match, and in lower case also a context
CONTEXT_OFFSETS = range(-3, 4)
# The weight of the link between the words at two offsets, which doubles if the offsets are equal.
CONTEXT_WEIGHTS = np.array(
    [
        [(1 + (i == j)) / abs(2 * i * j) if i and j else 0 for j in CONTEXT_OFFSETS]
        for i in CONTEXT_OFFSETS
    ]
)
# A line is matched in chunks of this many reference words, each against a window of twice as many
# output words. That keeps the time linear in the line's length.
CHUNK_WORDS = 100
DISTORTION_WEIGHT = 0.005  # the cost of a link for each word that it is off the monotonic alignment


class WordAlignment:
    """`links` has an output index for each reference word, and `inverse_links` the converse."""

    def __init__(self, reference: Sequence[str], output: Sequence[str]) -> None:
        self.monotonic_indices = _align_monotonically(reference, output)
        self.links, self.inverse_links = [UNALIGNED] * len(reference), [UNALIGNED] * len(output)
        for start in range(0, len(reference) if output else 0, CHUNK_WORDS):
            rows = slice(start, start + CHUNK_WORDS)
            centre = self.monotonic_indices[min(start + CHUNK_WORDS // 2, len(reference))]
            columns = get_window(centre, len(output))
            scores = _score_links(reference[rows], output[columns])
            expected = np.array(self.monotonic_indices[rows][: len(scores)]) - columns.start
            scores -= DISTORTION_WEIGHT * abs(expected[:, None] - np.arange(scores.shape[1]))
            scores[:, np.array(self.inverse_links[columns]) != UNALIGNED] = 0
            for row, column in zip(*linear_sum_assignment(-scores.clip(0)), strict=True):
                if scores[row, column] > 0:
                    self.links[start + row] = int(columns.start + column)
                    self.inverse_links[columns.start + column] = int(start + row)

    def find_anchors(self, start: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the nearest link before and after the reference words `start:end`.

        A link is a reference index and an output index. The line's ends count as links.
        """
        first, last = max(start - CHUNK_WORDS, -1), min(end + CHUNK_WORDS, len(self.links))
        left = next((i for i in range(start - 1, first, -1) if self.links[i] != UNALIGNED), first)
        right = next((i for i in range(end, last) if self.links[i] != UNALIGNED), last)
        return (left, self._project_index(left)), (right, self._project_index(right))

    def _project_index(self, index: int) -> int:
        if index < 0:
            return -1
        is_linked = index < len(self.links) and self.links[index] != UNALIGNED
        return self.links[index] if is_linked else self.monotonic_indices[index]


def get_window(centre: int, length: int) -> slice:
    """Return the `2 * CHUNK_WORDS` indices below `length` that are nearest to `centre`."""
    start = max(0, min(centre - CHUNK_WORDS, length - 2 * CHUNK_WORDS))
    return slice(start, min(start + 2 * CHUNK_WORDS, length))


def _score_links(reference: Sequence[str], output: Sequence[str]) -> NDArray[np.float32]:
    """Return reference x output link weights, which are 0 where a link is ruled out."""
    similarity = cdist(
        reference,
        output,
        scorer=Indel.normalized_similarity,
        processor=str.casefold,
        score_cutoff=MIN_WORD_SIMILARITY,
    )
    is_short = np.logical_or.outer(
        *([len(word) <= MAX_FUNCTION_WORD_LENGTH for word in side] for side in (reference, output))
    )
    similarity[is_short & (similarity < 1)] = 0
    evidence = np.where(is_short, similarity / 2, similarity)
    context = correlate(evidence, CONTEXT_WEIGHTS, mode="constant")
    is_lowercase = np.array([word.islower() for word in reference])[:, None]
    needs_context = is_lowercase & (is_short | (similarity < 1))
    return np.where(needs_context & (context < 1 / 2), 0, similarity**2 * (2 + context))


def _align_monotonically(reference: Sequence[str], output: Sequence[str]) -> list[int]:
    """Return an output index for each reference index and for the end, in ascending order."""
    indices: list[int] = []
    output_index = 0
    for block in Indel.opcodes(reference, output).as_matching_blocks():  # the last block is empty
        gap, output_gap = block.a - len(indices), block.b - output_index
        indices += (output_index + i * output_gap // gap for i in range(gap))
        output_index = block.b + block.size
        indices += range(block.b, output_index)
    return [*indices, len(output)]
