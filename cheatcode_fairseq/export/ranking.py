"""Ranks the test lines by the hardness of their words."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import Category, format_category_id
from cheatcode_fairseq.diagnose.hardness import NEVER, OVERALL, BoolArray, compute_word_hardness
from cheatcode_fairseq.diagnose.ladders import Ladder
from cheatcode_fairseq.report.hard_words import (
    compute_mean_score,
    compute_smoothed_mean,
    select_ranked_scores,
)


@dataclass(frozen=True)
class RankedLine:
    line_index: int
    score: float
    hard_words: dict[int, float]  # the score by word index, hardest first


def rank_lines(
    results: Results, method: str = OVERALL, categories: Collection[Category] = ()
) -> list[RankedLine]:
    """Return the lines that have a hard word, hardest first.

    A word is hard if its score is positive and at least the mean of the test set. With
    `categories`, only the words that are in one of them are scored. With several references, only
    consensus words are.
    """
    lines = select_ranked_scores(results, get_word_hardness(results, method))
    threshold = compute_mean_score(lines)
    if categories:
        selected = _find_category_indices(results, categories)
        lines = [
            {index: score for index, score in line.items() if selected.intersection(words[index])}
            for line, words in zip(lines, results["text"]["word_categories"], strict=True)
        ]
    prior_mean = compute_mean_score(lines)
    ranked = []
    for line_index, line in enumerate(lines):
        words = sorted(line.items(), key=lambda item: -item[1])
        if hard_words := {index: x for index, x in words if x >= threshold and x > 0}:
            score = compute_smoothed_mean(line.values(), prior_mean)
            ranked.append(RankedLine(line_index, score, hard_words))
    return sorted(ranked, key=lambda line: -line.score)


def get_word_hardness(results: Results, method: str) -> list[list[float]]:
    """Return `words.hardness[method]`, which for older results is computed from `right_from`."""
    scores = results["words"].get("hardness") or _recompute_word_hardness(results)
    if method not in scores:
        raise CheatcodeError(f"--method is {method!r}, but must be one of: {', '.join(scores)}.")
    return scores[method]


def _recompute_word_hardness(results: Results) -> dict[str, list[list[float]]]:
    """Count a word as correct from its stably correct rung. There are no sidecars or tags."""
    if not results["ladders"]:
        raise CheatcodeError(
            "The results have no ladder, and no score for each word (`words.hardness`), which "
            "earlier releases did not store. Repeat the analysis."
        )
    ladders = []
    is_correct: dict[str, BoolArray] = {}
    for entry in results["ladders"]:
        name, rungs = entry["name"], [*entry["rungs"], NEVER]
        stable = np.array(list(map(rungs.index, chain(*results["words"]["right_from"][name]))))
        # A rung of two ladders is stably correct on different words in each.
        masks = {f"{index} {name}": stable <= index for index in range(len(entry["rungs"]))}
        ladders.append(Ladder(name, entry["method"], tuple(masks)))
        is_correct |= masks
    lines = results["words"]["reference"]
    line_ends = np.cumsum(list(map(len, lines)))
    return {
        key: [line.tolist() for line in np.split(scores, line_ends[:-1])]
        for key, scores in compute_word_hardness(ladders, is_correct, {}, lines).items()
    }


def _find_category_indices(results: Results, categories: Collection[Category]) -> set[int]:
    if "text" not in results:
        raise CheatcodeError(
            "--category needs each word's tags (`text.word_categories`), which earlier releases "
            "did not store. Repeat the analyze or study command."
        )
    for dimension, label in categories:
        if not (labels := results["f1"].get(dimension)):
            dimensions = ", ".join(name for name, table in results["f1"].items() if table)
            raise CheatcodeError(
                f"--category {dimension}={label}: the results have no dimension {dimension!r}, "
                f"only {dimensions}."
            )
        if label not in labels:
            raise CheatcodeError(
                f"--category {dimension}={label}: {dimension} has no label {label!r}, only "
                f"{', '.join(labels)}."
            )
    return {results["text"]["categories"].index(format_category_id(c)) for c in categories}
