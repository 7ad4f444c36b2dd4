"""A reference line and its translation as aligned words, prepared once for all of its names."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import regex

from cheatcode_fairseq.diagnose.names.candidates import NAME_TAGS, NON_NAME_LABELS, Mention
from cheatcode_fairseq.diagnose.names.phrases import UNSPACED_CLASS, Span, SpanSet
from cheatcode_fairseq.diagnose.names.word_alignment import UNALIGNED, WordAlignment
from cheatcode_fairseq.tagging.tagger import Sentence

# Quotes, marks and placeholders stay inside a word, because garbling puts them there: Coru"a.
WORD = regex.compile(r"""(?:<unk>|[\w⁇\ufffd])+(?:(?!'s\b)["'’?.&](?:<unk>|[\w⁇\ufffd])+)*""")
UNSPACED_CHARACTER = regex.compile(UNSPACED_CLASS)
PERSON_LABELS, PLACE_LABELS = ("PERSON", "PER"), ("GPE", "LOC")
NOMINAL_TAGS = ("NOUN", "PROPN", "ADJ")


class OutputWord(NamedTuple):
    text: str
    span: Span
    is_common: bool  # tagged as something other than a name
    is_nominal: bool
    label: str  # the entity type, or an empty string


class LinePair:
    def __init__(self, reference: Sentence, output: Sentence, mentions: Iterable[Mention]) -> None:
        self.reference, self.output = reference, output
        # A mention may begin or end inside a match of `WORD`, as in "Reuters.com".
        cuts = sorted({0, len(reference.text), *(i for m in mentions for i in (m.start, m.end))})
        self._reference_spans = [
            span
            for start, end in pairwise(cuts)
            for span in _find_word_spans(reference, start, end)
        ]
        self.reference_words = [reference.text[start:end] for start, end in self._reference_spans]
        tags = list(zip(output.starts, output.pos, output.entity_labels, strict=True))
        common = {i for i, pos, label in tags if pos not in NAME_TAGS or label in NON_NAME_LABELS}
        nominal = {i for i, pos, _ in tags if pos in NOMINAL_TAGS}
        labels = {i: label for i, _, label in tags}
        self.output_words = [
            OutputWord(
                output.text[start:end],
                (start, end),
                start in common,
                start in nominal,
                labels.get(start, ""),
            )
            for start, end in _find_word_spans(output)
        ]
        self.nationality_spans = SpanSet(
            len(output.text),
            (output.get_character_span(a, b) for a, b, label in output.entities if label == "NORP"),
        )
        self.alignment = WordAlignment(self.reference_words, [w.text for w in self.output_words])

    def get_word_span(self, mention: Mention) -> Span:
        """Return the indices of the mention in `reference_words`."""
        spans = self._reference_spans
        return bisect_left(spans, (mention.start,)), bisect_left(spans, (mention.end,))

    def project_output_offset(self, offset: int) -> int:
        """Return the start of the aligned reference word, or else the proportional offset."""
        index = bisect_left(self.output_words, offset, key=lambda word: word.span[0])
        links = self.alignment.inverse_links
        if index < len(links) and links[index] != UNALIGNED:
            return self._reference_spans[links[index]][0]
        return offset * len(self.reference.text) // len(self.output.text)


def _find_word_spans(sentence: Sentence, start: int = 0, end: int | None = None) -> list[Span]:
    """Return the matches of `WORD` in `start:end`, split into tokens in an unspaced script."""
    text, end = sentence.text, len(sentence.text) if end is None else end
    spans: list[Span] = [match.span() for match in WORD.finditer(text, start, max(start, end))]
    if not UNSPACED_CHARACTER.search(text, start, max(start, end)):
        return spans
    token_spans: list[Span] = []
    for first, last in spans:
        inner = sentence.starts[
            bisect_left(sentence.starts, first + 1) : bisect_left(sentence.starts, last)
        ]
        cuts = [
            offset for offset in inner if UNSPACED_CHARACTER.search(text, offset - 1, offset + 1)
        ]
        token_spans += pairwise([first, *cuts, last])
    return token_spans
