"""Finds names at word boundaries: `Mac` is in `Fleetwood-Mac-Fan`, but not in `Macron`."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import regex
from ahocorasick_rs import AhoCorasick, BytesAhoCorasick, Implementation

from cheatcode_fairseq.tagging.punctuation import ZERO_WIDTH_CHARACTERS

HYPHENS = "-\u2010\u2011"
UNSPACED_CLASS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# A character that continues a word. Unspaced scripts do not mark their word boundaries.
WORD_CHARACTER = regex.compile(rf"[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED_CLASS}]", regex.V1)
WORD = regex.compile(r"\w+")
Span = tuple[int, int]  # the start and the exclusive end, in characters or in words


def replace_hyphens(text: str) -> str:
    """Replace hyphens with spaces, so that a compound contains its name. Offsets are unchanged."""
    for hyphen in HYPHENS:
        text = text.replace(hyphen, " ")
    return text


def is_on_word_boundaries(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` splits no word."""
    return not (_is_inside_word(text, start) or _is_inside_word(text, end))


def overlaps_any(span: Span, others: Iterable[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


class SpanSet:
    """The positions that some spans cover. An operation is linear in the length of its span."""

    def __init__(self, length: int, spans: Iterable[Span] = ()) -> None:
        self._mask = bytearray(length)
        for span in spans:
            self.add_span(span)

    def add_span(self, span: Span) -> None:
        self._mask[span[0] : span[1]] = b"\1" * (span[1] - span[0])

    def overlaps_span(self, span: Span) -> bool:
        return self._mask.find(1, *span) >= 0


@lru_cache(maxsize=1 << 12)  # a long line is searched for a name once for each of its mentions
def find_phrase_spans(name: str, text: str) -> tuple[Span, ...]:
    """Return the non-overlapping occurrences of `name` in `text`, from left to right."""
    phrase, text = replace_hyphens(name), replace_hyphens(text)
    spans, start = [], text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        is_complete = is_on_word_boundaries(text, start, end)
        if is_complete:
            spans.append((start, end))
        start = text.find(phrase, end if is_complete else start + 1)
    return tuple(spans)


class PhraseFinder:
    """Searches for many names at once, in time that is independent of their number."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self.automaton = AhoCorasick(map(replace_hyphens, self.names))

    def find_all(self, text: str) -> Iterator[tuple[str, int, int]]:
        """Yield each occurrence's name, start and end, including those inside longer names."""
        matches = self.automaton.find_matches_as_indexes(replace_hyphens(text), overlapping=True)
        for index, start, end in matches:
            if is_on_word_boundaries(text, start, end):
                yield self.names[index], start, end


def select_candidate_lines(text: str, names: Collection[str]) -> list[str]:
    """Return the lines of `text` that have a name's longest word, or a zero-width character.

    No other line can contain a name, even after its punctuation is normalised.
    """
    words = {max(WORD.findall(name), key=len, default="").encode() for name in names}
    if b"" in words:
        return text.split("\n")
    data, lines, line_end = f"{text}\n".encode(), [], 0
    words.update(character.encode() for character in ZERO_WIDTH_CHARACTERS)
    automaton = BytesAhoCorasick(words, implementation=Implementation.DFA)
    for _, start, _ in automaton.find_matches_as_indexes(data):
        if start >= line_end:
            line_end = data.index(b"\n", start)
            lines.append(data[data.rfind(b"\n", 0, start) + 1 : line_end].decode())
    return lines


def _is_inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and _is_word_pair(text[offset - 1 : offset + 1])


@lru_cache(maxsize=1 << 14)
def _is_word_pair(characters: str) -> bool:
    return all(map(WORD_CHARACTER.match, characters))
