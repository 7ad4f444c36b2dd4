"""Checks that line i of a text corresponds to line i of the reference.

Lines are compared by their rare words and word bigrams, through an inverted index whose posting
lists are bounded, so the time is linear in the text. An *anchor* is a pair of lines that match each
other clearly better than either matches any other line. The anchors of a weak system are few or
scattered; those of a shifted file share one offset. Text with too few anchors is tested at small
offsets instead: for a weak system on all its words, and for a source on its line lengths.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cheatcode_fairseq.core.text import InputCheckError
from cheatcode_fairseq.diagnose.checks.input_text import InputText

MAX_POSTINGS = 30  # a feature of more reference lines than this is not indexed
MIN_ANCHOR_MARGIN = 1.5  # the ratio of the best score to the second best
# Consecutive anchors with one offset -> the total score that makes them a shift.
MIN_SHIFT_SCORES = {2: 0.7, 3: 0.4, 4: 0.25, 6: 0.0}
# A shorter run counts only if, with the aligned anchors, it covers this fraction of the lines.
MIN_UNSUPPORTED_RUN, MIN_ANCHORED_FRACTION = 4, 0.4
STRONG_SCORE, CONCLUSIVE_SCORE = 0.15, 0.35
MIN_CONCLUSIVE_WORDS = 5
MIN_SHUFFLED_ANCHORS, MIN_SHUFFLED_FRACTION = 10, 0.5
MAX_WORD_OFFSET, MAX_LENGTH_OFFSET = 3, 20
MIN_Z_SCORE = 4.5

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]


class Anchor(NamedTuple):
    line_index: int
    reference_index: int
    score: float

    @property
    def offset(self) -> int:
        return self.line_index - self.reference_index


@dataclass(frozen=True)
class Misalignment:
    """The first line index that is out of position, and its index minus that of its reference."""

    line_index: int
    offset: int
    is_shift: bool

    def describe(self, text: InputText, reference: InputText) -> str:
        line_number = self.line_index + 1
        cause = "is shifted from this line on" if self.is_shift else "is in a different order"
        return (
            f"{text.label}, line {line_number}: matches line {line_number - self.offset} of "
            f"{reference.label} (offset {self.offset:+d}), so the file {cause}."
        )


class ReferenceIndex:
    """An inverted index of the reference's rare words and bigrams."""

    def __init__(self, reference: InputText) -> None:
        self.reference = reference
        words = dict.fromkeys(chain.from_iterable(reference.words))
        self._word_ids = {word: word_id for word_id, word in enumerate(words, 1)}  # 0 is unknown
        self._feature_codes = np.unique(self._extract_features(reference)[1])
        occurrences, _ = self._build_occurrences(reference)
        line_counts = occurrences.sum(axis=0)
        # Inverse document frequency, scaled so that a feature of one line has weight 1.
        self._weights = 1 - np.log(line_counts) / np.log(len(reference.lines) + 1)
        self._line_weights = occurrences @ self._weights
        self._weighted_occurrences = csr_array(occurrences * self._weights)
        self._postings = csr_array((self._weighted_occurrences * (line_counts <= MAX_POSTINGS)).T)
        self._postings.eliminate_zeros()

    def find_misalignment(self, text: InputText) -> Misalignment | None:
        """Return the first shift or reordering of `text`, whose line count may be any."""
        if not self._word_ids or not text.lines:
            return None
        occurrences, unknown_counts = self._build_occurrences(text)
        line_weights = occurrences @ self._weights + unknown_counts
        scores = self._compute_scores(occurrences, line_weights)
        anchors = _find_anchors(scores)
        conclusive_anchors = {
            anchor
            for anchor in anchors
            if anchor.score >= CONCLUSIVE_SCORE
            and len(text.words[anchor.line_index]) >= MIN_CONCLUSIVE_WORDS
        }
        shift = next(_find_shifts(anchors, conclusive_anchors, scores), None)
        reordering = next(_find_reorderings(anchors, conclusive_anchors, len(text.lines)), None)
        if misalignment := _get_earliest(shift, reordering):
            return misalignment

        def score_pairs(rows: slice, reference_rows: slice) -> FloatArray:
            shared = (occurrences[rows] * self._weighted_occurrences[reference_rows]).sum(axis=1)
            return shared / np.maximum(line_weights[rows] + self._line_weights[reference_rows], 1)

        return _find_significant_shift(score_pairs, min(scores.shape), MAX_WORD_OFFSET)

    def check_alignment(self, text: InputText, *, is_source: bool = False) -> None:
        """Raise if `text` is misaligned. A source may share no words, so its lengths count too."""
        misalignment = self.find_misalignment(text)
        if is_source:
            misalignment = _get_earliest(misalignment, _find_length_shift(text, self.reference))
        if misalignment:
            raise InputCheckError(
                f"{misalignment.describe(text, self.reference)} Line i of each file must hold "
                "the same sentence."
            )

    def _extract_features(self, text: InputText) -> tuple[IntArray, IntArray]:
        """Return the line index and the integer code of each word and each bigram."""
        words = chain.from_iterable(text.words)
        word_ids = np.fromiter(map(self._word_ids.get, words, repeat(0)), np.int64)
        rows = np.repeat(np.arange(len(text.words)), list(map(len, text.words)))
        is_bigram = rows[:-1] == rows[1:]
        bigram_codes = (word_ids[:-1] + 1) * (len(self._word_ids) + 1) + word_ids[1:]
        return np.append(rows, rows[1:][is_bigram]), np.append(word_ids, bigram_codes[is_bigram])

    def _build_occurrences(self, text: InputText) -> tuple[csr_array, IntArray]:
        """Return the binary lines x features matrix, and each line's count of unknown features."""
        rows, codes = self._extract_features(text)
        columns = np.searchsorted(self._feature_codes[:-1], codes)
        is_known = self._feature_codes[columns] == codes
        occurrences = csr_array(
            (np.ones(is_known.sum()), (rows[is_known], columns[is_known])),
            shape=(len(text.lines), len(self._feature_codes)),
        )
        occurrences.data[:] = 1
        return occurrences, np.bincount(rows[~is_known], minlength=len(text.lines))

    def _compute_scores(self, occurrences: csr_array, line_weights: FloatArray) -> csr_array:
        """Return the weighted Dice coefficient of each line with each reference line."""
        scores = occurrences @ self._postings
        row_weights = np.repeat(line_weights, np.diff(scores.indptr))
        scores.data *= 2 / (row_weights + self._line_weights[scores.indices])
        return scores


def _find_clear_maxima(scores: csr_array) -> NDArray[np.int32]:
    """Return the column of each row's maximum, or -1 if it lacks `MIN_ANCHOR_MARGIN`."""
    row_count = scores.shape[0]
    rows = np.repeat(np.arange(row_count), np.diff(scores.indptr))
    maxima = np.zeros(row_count)
    np.maximum.at(maxima, rows, scores.data)
    is_contender = scores.data * MIN_ANCHOR_MARGIN > maxima[rows]
    columns = np.full(row_count, -1, np.int32)
    columns[rows[is_contender]] = scores.indices[is_contender]
    columns[np.bincount(rows[is_contender], minlength=row_count) > 1] = -1
    return columns


def _find_anchors(scores: csr_array) -> list[Anchor]:
    best_columns, best_rows = _find_clear_maxima(scores), _find_clear_maxima(csr_array(scores.T))
    rows = np.flatnonzero(
        (best_columns >= 0) & (best_rows[best_columns] == np.arange(scores.shape[0]))
    )
    if not rows.size:
        return []
    columns = best_columns[rows]
    return list(map(Anchor, rows.tolist(), columns.tolist(), scores[rows, columns].tolist()))


def _find_shifts(
    anchors: list[Anchor], conclusive_anchors: set[Anchor], scores: csr_array
) -> Iterator[Misalignment]:
    """Yield the runs of anchors with one non-zero offset that are too long or strong for chance."""
    line_count, reference_count = scores.shape
    aligned_count = sum(not anchor.offset for anchor in anchors)
    min_anchor_count = MIN_ANCHORED_FRACTION * line_count
    for offset, group in groupby(anchors, key=lambda anchor: anchor.offset):
        if not offset:
            continue
        run = list(group)
        if len(run) < MIN_UNSUPPORTED_RUN and aligned_count + len(run) < min_anchor_count:
            continue
        total_score = sum(anchor.score for anchor in run)
        # A shift just before the end of the file displaces a single line.
        is_at_end = (
            abs(offset) == 1
            and run[-1] in conclusive_anchors
            and (
                run[-1].line_index == line_count - 1
                or run[-1].reference_index == reference_count - 1
            )
        )
        if is_at_end or any(
            len(run) >= count and total_score >= min_score
            for count, min_score in MIN_SHIFT_SCORES.items()
        ):
            yield Misalignment(_find_shift_start(run[0], scores), offset, is_shift=True)


def _find_shift_start(anchor: Anchor, scores: csr_array) -> int:
    """Return the start, at or before `anchor`, from which its offset gains most over offset 0."""
    rows = np.arange(anchor.line_index, max(0, anchor.offset) - 1, -1)
    unshifted_scores = np.pad(scores.diagonal(), (0, scores.shape[0]))
    gains = scores[rows, rows - anchor.offset] - unshifted_scores[rows]
    return int(rows[np.cumsum(gains).argmax()])


def _find_reorderings(
    anchors: list[Anchor], conclusive_anchors: set[Anchor], line_count: int
) -> Iterator[Misalignment]:
    """Yield the swaps of two lines, and the spans in which most lines are out of position."""
    displaced = {a.line_index: a.reference_index for a in conclusive_anchors if a.offset}
    for line_index, reference_index in sorted(displaced.items()):
        if displaced.get(reference_index) == line_index:
            yield Misalignment(line_index, line_index - reference_index, is_shift=False)
    strong_anchors = (anchor for anchor in anchors if anchor.score >= STRONG_SCORE)
    run = [anchor for anchor in strong_anchors if anchor.offset]
    count = min(MIN_SHUFFLED_ANCHORS, max(3, line_count // 2))
    for first, last in zip(run, run[count - 1 :], strict=False):
        if count >= MIN_SHUFFLED_FRACTION * (last.line_index - first.line_index + 1):
            yield Misalignment(first.line_index, first.offset, is_shift=False)


def _get_earliest(*misalignments: Misalignment | None) -> Misalignment | None:
    return min(filter(None, misalignments), key=lambda found: found.line_index, default=None)


def _find_length_shift(text: InputText, reference: InputText) -> Misalignment | None:
    """Return the shift under which the ratio of line lengths is significantly more constant."""
    lengths, reference_lengths = np.array(text.log_lengths), np.array(reference.log_lengths)
    lengths -= np.median(lengths) - np.median(reference_lengths)

    def score_pairs(rows: slice, reference_rows: slice) -> FloatArray:
        return -np.sqrt(np.abs(lengths[rows] - reference_lengths[reference_rows]))

    return _find_significant_shift(score_pairs, len(lengths), MAX_LENGTH_OFFSET)


def _find_significant_shift(
    score_pairs: Callable[[slice, slice], FloatArray], line_count: int, max_offset: int
) -> Misalignment | None:
    """Return the span and offset whose scores exceed those at offset 0 most, if significant.

    `score_pairs` scores a slice of lines against an equally long slice of reference lines.
    """
    if line_count <= max(max_offset, MIN_Z_SCORE**2):  # z is at most the root of the line count
        return None
    unshifted_scores = score_pairs(slice(line_count), slice(line_count))
    best_total, best_shift = 0.0, None
    for offset in chain(range(-max_offset, 0), range(1, max_offset + 1)):
        rows = slice(max(0, offset), line_count + min(0, offset))
        gains = score_pairs(rows, slice(rows.start - offset, rows.stop - offset))
        gains -= unshifted_scores[rows]
        # The maximum subarray.
        totals = np.append(0, np.cumsum(gains))
        end = int((totals - np.minimum.accumulate(totals)).argmax())
        start = int(totals[: end + 1].argmin())
        total = totals[end] - totals[start]
        if total > max(best_total, MIN_Z_SCORE * np.linalg.norm(gains[start:end])):
            best_total, best_shift = total, Misalignment(rows.start + start, offset, is_shift=True)
    return best_shift
