"""What sets two systems apart, after compare-mt: matched n-grams, and single sentences."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, compute_interval
from cheatcode_fairseq.core.result_sections import (
    NgramDifference,
    SentenceDifference,
    SystemDifferences,
)
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.metrics import compute_chrf
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs
from cheatcode_fairseq.tagging.tagger import Sentence

MAX_ORDER, MAX_PAIRS = 4, 30
EXAMPLES_PER_SYSTEM = 10
Ngram = tuple[str, ...]


def select_system_pairs(results: Results) -> list[tuple[str, str]]:
    """Pair each ladder's first and evaluated rung, and the first system with each on no ladder."""
    ladders, rankings = results["ladders"], results["hardness"]["ladders"]
    pairs = [(x["rungs"][0], rankings[x["name"]]["judged_at"][0]) for x in ladders]
    rungs = {rung for ladder in ladders for rung in ladder["rungs"]}
    first, *others = (system["name"] for system in results["systems"])
    pairs += [(first, system) for system in others if system not in rungs]
    return [pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1]][:MAX_PAIRS]


def find_differences(
    pairs: Sequence[tuple[str, str]],
    tagged: TaggedInputs,
    chrf_statistics: Mapping[str, np.ndarray],
    bootstrap: Bootstrap,
) -> list[SystemDifferences]:
    """Return, for each pair, the n-grams and the sentences that most favour either system."""
    changes: list[dict[Ngram, dict[int, int]]] = [{} for _ in pairs]  # n-gram -> line -> gain
    totals: dict[str, Counter[Ngram]] = {first: Counter() for first, _ in pairs}
    systems = {system for pair in pairs for system in pair}
    for line, references in enumerate(zip(*tagged.references, strict=True) if pairs else ()):
        count_matches = cache(_NgramMatcher(references).count_matches)
        matches = {system: count_matches(tagged.systems[system][line]) for system in systems}
        for system, counts in totals.items():
            counts.update(matches[system].elements())
        for gains, (first, second) in zip(changes, pairs, strict=True):
            for ngram, _ in matches[first].items() ^ matches[second].items():
                gains.setdefault(ngram, {})[line] = matches[second][ngram] - matches[first][ngram]
    return [
        {
            "systems": list(pair),
            "ngrams": list(_select_ngrams(gains, totals[pair[0]], bootstrap)),
            "sentences": _select_sentences(*(compute_chrf(chrf_statistics[s]) for s in pair)),
        }
        for pair, gains in zip(pairs, changes, strict=True)
    ]


class _NgramMatcher:
    """Counts an output's n-grams, clipped to their highest count in one line's references."""

    def __init__(self, references: Sequence[Sentence]) -> None:
        self.limits: Counter[Ngram] = Counter()
        for words in (reference.words for reference in references):
            self.limits |= Counter(
                words[start : start + order]
                for order in range(1, MAX_ORDER + 1)
                for start in range(len(words) - order + 1)
            )

    def count_matches(self, output: Sentence) -> Counter[Ngram]:
        words = output.words
        counts: dict[Ngram, int] = {}
        for start in range(len(words)):
            for end in range(start + 1, min(start + MAX_ORDER, len(words)) + 1):
                if not (limit := self.limits.get(ngram := words[start:end])):
                    break
                counts[ngram] = min(counts.get(ngram, 0) + 1, limit)
        return Counter(counts)


def _select_ngrams(
    gains: Mapping[Ngram, Mapping[int, int]],
    first: Counter[Ngram],
    bootstrap: Bootstrap,
) -> Iterator[NgramDifference]:
    """Rank by compare-mt's score: a system's fraction of the matches, with add-one smoothing."""
    # The match counts of the first system, and of the second.
    counted = [(n, a := first.get(n, 0), a + sum(lines.values())) for n, lines in gains.items()]
    for heap in (
        [((a + 1) / (a + b + 2), -len(ngram), ngram) for ngram, a, b in counted if b > a],
        [((b + 1) / (a + b + 2), -len(ngram), ngram) for ngram, a, b in counted if a > b],
    ):
        heapq.heapify(heap)
        selected: dict[tuple[tuple[int, int], ...], Ngram] = {}
        while heap and len(selected) < EXAMPLES_PER_SYSTEM:
            ngram = heapq.heappop(heap)[-1]
            # The n-grams of one phrase differ on the same lines, so the longest represents them.
            selected.setdefault(tuple(gains[ngram].items()), ngram)
        for line_gains, ngram in selected.items():
            lines, counts = np.array(line_gains).T
            low, high = compute_interval(bootstrap.resample_sums(counts[:, None], lines))[:, 0]
            yield {
                "ngram": " ".join(ngram),
                "matches": [first[ngram], first[ngram] + int(counts.sum())],
                "low": float(low),
                "high": float(high),
                "lines": (lines + 1).tolist(),
            }


def _select_sentences(first: np.ndarray, second: np.ndarray) -> list[SentenceDifference]:
    return [
        {"line": line + 1, "chrf": [float(first[line]), float(second[line])]}
        for gain in (second - first, first - second)
        for line in np.argsort(-gain, kind="stable")[:EXAMPLES_PER_SYSTEM].tolist()
        if gain[line] > 0
    ]
