"""Detection and removal of held-out lines, and their near-duplicates, in training data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from cheatcode_fairseq.core.words import split_folded_words

WORDS_PER_EDIT = 10
# The shortest segment that `_split_segments` can return.
NGRAM_ORDER = WORDS_PER_EDIT // 2

Ngram = tuple[str, ...]


class NearDuplicateIndex:
    """An index of held-out pairs that finds those with a near-duplicate of a given line.

    A line is a near-duplicate of a held-out line if both have the same letters and digits after
    case folding and NFKC, or if their word edit distance is at most one per `WORDS_PER_EDIT`
    words of the held-out line. An identical line is a near-duplicate; an empty line never is.

    The search is exact. With k edits allowed, one of k + 1 disjoint segments of the held-out
    line is unedited, so one n-gram of each segment is indexed and only its hits are verified.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pair_indices_by_key: dict[str, set[int]] = defaultdict(set)
        words_by_key: dict[str, set[Ngram]] = defaultdict(set)
        for pair_index, pair in enumerate(pairs):
            for line in filter(None, pair):
                words = split_folded_words(line)
                key = _build_key(line, words)
                self._pair_indices_by_key[key].add(pair_index)
                if len(words) >= WORDS_PER_EDIT:
                    words_by_key[key].add(tuple(words))
        long_lines = [words for variants in words_by_key.values() for words in variants]
        ngram_counts = Counter(ngram for words in long_lines for ngram in _iterate_ngrams(words))
        self._lines_by_ngram: dict[Ngram, list[Ngram]] = defaultdict(list)
        for held_out_words in long_lines:
            for segment in _split_segments(held_out_words):
                rarest_ngram = min(_iterate_ngrams(segment), key=ngram_counts.__getitem__)
                self._lines_by_ngram[rarest_ngram].append(held_out_words)

    def find_matches(self, pair: tuple[str, str]) -> Iterator[int]:
        """Yield the index of each held-out pair that a side of `pair` matches, with repeats."""
        for line in pair:
            words = split_folded_words(line)
            yield from self._pair_indices_by_key.get(_build_key(line, words), ())
            for ngram in self._lines_by_ngram.keys() & _iterate_ngrams(words):
                for candidate in self._lines_by_ngram[ngram]:
                    max_edits = len(candidate) // WORDS_PER_EDIT
                    if (
                        abs(len(candidate) - len(words)) <= max_edits
                        and Levenshtein.distance(candidate, words, score_cutoff=max_edits)
                        <= max_edits
                    ):
                        yield from self._pair_indices_by_key["".join(candidate)]

    def has_match(self, pair: tuple[str, str]) -> bool:
        """Return whether a side of `pair` is a near-duplicate of a held-out line."""
        return next(self.find_matches(pair), None) is not None


class LeakFilter:
    """Removes the training pairs in which either side matches a held-out line.

    Memory depends on `held_out_pairs` only. The counts describe the latest `remove_leaks` pass.

    Attributes:
        exact_count: Pairs removed because a side is identical to a held-out line.
        near_duplicate_count: Other pairs removed; see `NearDuplicateIndex`.
    """

    def __init__(self, held_out_pairs: Iterable[tuple[str, str]]) -> None:
        pairs = list(held_out_pairs)
        self._held_out_lines = {line for pair in pairs for line in pair if line}
        self._index = NearDuplicateIndex(pairs)
        self.exact_count = self.near_duplicate_count = 0

    def remove_leaks(self, pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """Yield the `pairs` that match no held-out line, in order, and count the others."""
        self.exact_count = self.near_duplicate_count = 0
        for pair in pairs:
            if not self._held_out_lines.isdisjoint(pair):
                self.exact_count += 1
            elif self._index.has_match(pair):
                self.near_duplicate_count += 1
            else:
                yield pair


def _build_key(line: str, words: Sequence[str]) -> str:
    """Return the letters and digits of `line`, or `line` itself if it has none."""
    return "".join(words) or line


def _iterate_ngrams(words: Sequence[str]) -> Iterator[Ngram]:
    return zip(*[words[start:] for start in range(NGRAM_ORDER)], strict=False)


def _split_segments(words: Ngram) -> list[Ngram]:
    """Split `words` evenly into one more segment than the number of edits allowed."""
    count = len(words) // WORDS_PER_EDIT + 1
    return [words[len(words) * i // count : len(words) * (i + 1) // count] for i in range(count)]
