"""Hardness: one score for each reference word, from every rung of a ladder."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.bootstrap import FloatArray
from cheatcode_fairseq.diagnose.ladders import Ladder, group_by_method
from cheatcode_fairseq.diagnose.matching import Match

OVERALL = "overall"  # the key of the score that combines all methods
NEVER = "never"  # replaces the rung name for a word that is incorrect at the top rung
# A verdict needs this many words, in this many lines.
MIN_WORDS, MIN_LINES = 20, 10
MAX_POSITION_BANDS, MIN_BAND_WORDS = 10, 20

BoolArray = NDArray[np.bool_]


def build_correct_mask(matches: Sequence[Match]) -> BoolArray:
    """Return, for every reference word of all lines, whether the system has it."""
    return np.concatenate([match.correct_mask for match in matches])


def find_stable_rung_indices(is_correct: BoolArray) -> NDArray[np.intp]:
    """Return for each item of rungs x items the first rung from which it is always correct.

    An item that is incorrect at the top rung gets the number of rungs.
    """
    return len(is_correct) - np.logical_and.accumulate(is_correct[::-1]).sum(axis=0)


def get_score_key(name: str) -> str:
    """Return the key of a ladder's or a method's scores, which must differ from `OVERALL`."""
    return f"{name} (ladder)" if name == OVERALL else name


def compute_word_hardness(
    ladders: Sequence[Ladder],
    is_correct: Mapping[str, BoolArray],
    word_bits: Mapping[str, FloatArray],
    lines: Sequence[Sequence[str]],
    tags: Sequence[str] = (),
) -> dict[str, FloatArray]:
    """Return every reference word's score from 0 to 1: `OVERALL`, by method and by ladder.

    `is_correct` has every system, and `word_bits` those with a sidecar. `lines` has the words, and
    `tags` the part of speech of each, if known. With no ladder, the score is the fraction of the
    systems that miss the word.
    """
    if not ladders:
        return {OVERALL: 1 - np.mean(list(is_correct.values()), axis=0)}
    positions = np.concatenate([np.arange(len(line)) for line in lines])
    by_ladder = {}
    for ladder in ladders:
        scores = by_ladder[ladder.name] = _score_ladder(ladder.rungs, is_correct, word_bits)
        for indices in _list_strata([*chain(*lines)], tags, is_correct[ladder.rungs[0]]):
            scores[indices] = _normalise_positions(scores[indices], positions[indices])
    by_method = {
        method: np.mean([by_ladder[ladder.name] for ladder in method_ladders], axis=0)
        for method, method_ladders in group_by_method(ladders).items()
    }
    by_key = {get_score_key(name): score for name, score in (by_method | by_ladder).items()}
    return {OVERALL: np.mean(list(by_method.values()), axis=0), **by_key}


def integrate_losses(losses: np.ndarray) -> FloatArray:
    """Return the area under each word's loss curve, for rungs x words `losses` from 0 to 1.

    The x axis is the ladder's progress: the fraction of the first rung's total loss that a rung
    removes. Every curve ends with no loss at a progress of 1. The area therefore depends neither on
    the spacing of the rungs nor on saturated ones, and its mean is half the first rung's mean loss.
    A rung with more loss than the first is ignored.
    """
    totals = losses.sum(axis=1)
    if not totals[0]:
        return np.zeros(losses.shape[1])
    order = [index for index in np.argsort(-totals, kind="stable") if totals[index] <= totals[0]]
    progress = np.append(1 - totals[order] / totals[0], 1)
    return np.trapezoid(np.pad(losses[order], ((0, 1), (0, 0))), progress, axis=0)


def _score_ladder(
    rungs: Sequence[str], is_correct: Mapping[str, BoolArray], word_bits: Mapping[str, FloatArray]
) -> FloatArray:
    """Average the areas of the free translations' misses and of the teacher-forced 1 - p."""
    losses = [np.array([~is_correct[rung] for rung in rungs], dtype=float)]
    forced_rungs = [rung for rung in rungs if rung in word_bits]
    if len(forced_rungs) > 1 and forced_rungs[0] == rungs[0]:
        losses.append(1 - np.exp2([-word_bits[rung] for rung in forced_rungs]))
    return np.mean(list(map(integrate_losses, losses)), axis=0)


def _list_strata(
    words: Sequence[str], tags: Sequence[str], is_correct: BoolArray
) -> Iterable[list[int]]:
    """Return the indices of each frequent word, and of the other words of each part of speech.

    Errors and correct words are kept apart. Words and parts of speech have typical positions, so
    normalising across them would also remove real differences between them.
    """
    keys = list(zip(words, is_correct.tolist(), strict=True))
    counts, strata = Counter(keys), defaultdict(list)
    for index, (key, tag) in enumerate(zip_longest(keys, tags)):
        strata[key if counts[key] >= MIN_BAND_WORDS else (None, key[1], tag)].append(index)
    return strata.values()


def _normalise_positions(scores: FloatArray, positions: NDArray[np.intp]) -> FloatArray:
    """Replace each score by the same quantile of all `scores` as it has in its band of `positions`.

    After an incorrect token, a rung corrects less of the rest of the line, and a line's first words
    have little prefix to be predicted from. Neither makes a word hard.
    """
    band_count = min(len(scores) // MIN_BAND_WORDS, MAX_POSITION_BANDS)
    bounds = [np.quantile(positions, index / band_count) for index in range(1, band_count)]
    bands = np.searchsorted(bounds, positions)
    all_scores, normalised = np.sort(scores), np.empty_like(scores)
    for band in np.unique(bands):
        # Equal scores share the middle of their range of quantiles.
        _, indices, counts = np.unique(
            scores[bands == band], return_inverse=True, return_counts=True
        )
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        normalised[bands == band] = all_scores[(quantiles[indices] * len(scores)).astype(np.intp)]
    return normalised
