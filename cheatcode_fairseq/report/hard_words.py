"""Selects the words that are ranked, and ranks the recurring ones by their mean hardness."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from statistics import fmean
from typing import NamedTuple

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.hardness import OVERALL

MIN_OCCURRENCES = 3
# A mean includes this many words of average hardness, so that a few words do not rank first by
# chance.
PRIOR_WORD_COUNT = 5
LineScores = dict[int, float]  # by word index


class RankedWord(NamedTuple):
    text: str
    pos: str  # empty without a tagger
    score: float
    line_numbers: Sequence[int]  # one for each occurrence


def select_ranked_scores(results: Results, scores: Sequence[Sequence[float]]) -> list[LineScores]:
    """Drop the words that a tokeniser cannot reproduce, and those that some reference lacks."""
    lines = [dict(enumerate(line)) for line in scores]
    if masks := results["words"].get("consensus"):
        lines = [dict(compress(x.items(), mask)) for x, mask in zip(lines, masks, strict=True)]
    for entry in results["round_trip"]["lines"] if "round_trip" in results else ():
        for index in entry["indices"]:
            lines[entry["line"] - 1].pop(index, None)
    return lines


def compute_mean_score(lines: Iterable[LineScores]) -> float:
    return fmean([score for line in lines for score in line.values()] or [0])


def compute_smoothed_mean(scores: Collection[float], prior_mean: float) -> float:
    return (sum(scores) + PRIOR_WORD_COUNT * prior_mean) / (len(scores) + PRIOR_WORD_COUNT)


def rank_words(results: Results) -> list[RankedWord]:
    """Return the recurring words, other than punctuation, that score above the mean."""
    lines = select_ranked_scores(results, results["words"]["hardness"][OVERALL])
    text = results["text"]
    tags = {i: x.removeprefix("pos:") for i, x in enumerate(text["categories"]) if x[:4] == "pos:"}
    scores, line_numbers = defaultdict(list), defaultdict(list)
    for line_index, line in enumerate(lines):
        for index, score in line.items():
            pos = "".join(tags.get(i, "") for i in text["word_categories"][line_index][index])
            key = results["words"]["reference"][line_index][index], pos
            scores[key].append(score)
            line_numbers[key].append(line_index + 1)
    mean = compute_mean_score(lines)
    return [
        RankedWord(word, pos, fmean(values), line_numbers[word, pos])
        for (word, pos), values in sorted(
            scores.items(), key=lambda item: -compute_smoothed_mean(item[1], mean)
        )
        if len(values) >= MIN_OCCURRENCES and fmean(values) > mean and any(map(str.isalnum, word))
    ]
