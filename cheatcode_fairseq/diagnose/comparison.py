"""Compares the methods of cheating at matched BLEU."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from cheatcode_fairseq.core.bootstrap import compute_interval, compute_p_value
from cheatcode_fairseq.core.result_sections import F1Difference, MatchedPair
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, Categories, select_row
from cheatcode_fairseq.diagnose.ladders import Ladder, group_by_method
from cheatcode_fairseq.diagnose.word_f1 import WordScores

MAX_BLEU_GAP = 3.0
BLEU_BAND_COUNT = 3  # two methods get at most one pair in each band
MIN_BLEU_GAIN, MAX_BLEU = 2.0, 98.0  # outside this range, rungs correct nearly the same words

NamePair = tuple[str, str]


def compare_methods(
    ladders: Sequence[Ladder],
    bleu: Mapping[str, float],
    scores: Mapping[str, WordScores],
    categories: Categories,
) -> list[MatchedPair]:
    """Return each matched pair of rungs, with the difference in F1 for each category."""
    return [
        {
            "methods": list(methods),
            "systems": [first, second],
            "bleu": [bleu[first], bleu[second]],
            "categories": _compute_f1_differences(scores[first], scores[second], categories),
        }
        for methods, (first, second) in select_matched_rungs(ladders, bleu)
    ]


def select_matched_rungs(
    ladders: Sequence[Ladder], bleu: Mapping[str, float]
) -> Iterator[tuple[NamePair, NamePair]]:
    """Yield two methods and their closest rungs, for each band of the BLEU range that both span."""
    rungs = {
        method: [
            rung
            for ladder in method_ladders
            for rung in ladder.rungs[1:]
            if bleu[ladder.rungs[0]] + MIN_BLEU_GAIN <= bleu[rung] <= MAX_BLEU
        ]
        for method, method_ladders in group_by_method(ladders).items()
    }
    for methods in combinations(rungs, 2):
        candidates = sorted(
            (abs(bleu[first] - bleu[second]), bleu[first] + bleu[second], first, second)
            for first in rungs[methods[0]]
            for second in rungs[methods[1]]
            if first != second and abs(bleu[first] - bleu[second]) <= MAX_BLEU_GAP
        )
        bleu_sums = [bleu_sum for _, bleu_sum, _, _ in candidates]
        lowest, highest = min(bleu_sums, default=0), max(bleu_sums, default=0)
        pairs: dict[int, NamePair] = {}
        for _, bleu_sum, first, second in candidates:
            fraction = (bleu_sum - lowest) / (highest - lowest or 1)
            if not any(first in pair or second in pair for pair in pairs.values()):
                band = min(int(fraction * BLEU_BAND_COUNT), BLEU_BAND_COUNT - 1)
                pairs.setdefault(band, (first, second))
        yield from ((methods, pairs[band]) for band in sorted(pairs))


def _compute_f1_differences(
    first: WordScores, second: WordScores, categories: Categories
) -> list[F1Difference]:
    """Return the F1 of `second` minus that of `first`, for each category in the reference."""
    difference = second.f1 - first.f1
    (low, high), p_values = compute_interval(difference), compute_p_value(difference)
    columns = {"difference": difference[0], "low": low, "high": high, "p": p_values}
    return [
        category._asdict() | select_row(columns, index)
        for index, category in enumerate(categories.all)
        if first.ref[index] and category.dimension != MORPHOLOGY
    ]
