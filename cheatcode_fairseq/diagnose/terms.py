"""The user's terms in the test set: which words they cover, and terminology accuracy."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cheatcode_fairseq.core.bootstrap import Bootstrap, divide_or_nan
from cheatcode_fairseq.core.result_sections import GlossaryTerm, TerminologySection
from cheatcode_fairseq.diagnose.metrics import add_scores
from cheatcode_fairseq.diagnose.names.phrases import PhraseFinder, Span, SpanSet
from cheatcode_fairseq.diagnose.tagged_inputs import TaggedInputs
from cheatcode_fairseq.diagnose.term_files import TermRow
from cheatcode_fairseq.tagging.casing import lowercase_text
from cheatcode_fairseq.tagging.punctuation import normalise_punctuation
from cheatcode_fairseq.tagging.tagger import Sentence


class TermFinder:
    """Finds terms at word boundaries. Only a term's capital letters are case-sensitive."""

    def __init__(self, terms: Iterable[str], lang: str, lowercase: bool) -> None:
        distinct = list(dict.fromkeys(terms))
        self._variants: dict[str, list[tuple[str, list[int]]]] = {}
        for term, text in zip(distinct, normalise_punctuation(distinct, lang), strict=True):
            capitals = [] if lowercase else [i for i, c in enumerate(text) if c.isupper()]
            if text:
                self._variants.setdefault(lowercase_text(text), []).append((term, capitals))
        self._finder = PhraseFinder(self._variants)
        self._occurrences: dict[str, list[tuple[str, Span]]] = {}

    def find_terms(self, text: str) -> list[tuple[str, Span]]:
        """Return every occurrence in `text`, including those that overlap."""
        if text not in self._occurrences:
            self._occurrences[text] = [
                (term, (start, end))
                for phrase, start, end in self._finder.find_all(lowercase_text(text))
                for term, capitals in self._variants[phrase]
                if all(text[start + offset].isupper() for offset in capitals)
            ]
        return self._occurrences[text]

    def build_word_mask(self, sentence: Sentence) -> list[bool]:
        """Return whether each word of `sentence` is part of a term."""
        if not (occurrences := self.find_terms(sentence.text)):
            return [False] * len(sentence.words)
        covered = SpanSet(len(sentence.text), (span for _, span in occurrences))
        return [
            covered.overlaps_span(sentence.get_character_span(index, index + 1))
            for index in range(len(sentence.words))
        ]

    def count_longest_terms(self, text: str, terms: Sequence[str] | None = None) -> Counter[str]:
        """Count the occurrences of `terms`, by default all, preferring the longest overlap."""
        occurrences = [o for o in self.find_terms(text) if terms is None or o[0] in terms]
        covered, counts = SpanSet(len(text)), Counter[str]()
        for term, span in sorted(occurrences, key=lambda o: (o[1][0] - o[1][1], o[1][0], o[0])):
            if not covered.overlaps_span(span):
                covered.add_span(span)
                counts[term] += 1
        return counts


def score_terminology(
    rows: Sequence[TermRow],
    target_finder: TermFinder,
    tagged: TaggedInputs,
    lang: str,
    bootstrap: Bootstrap,
) -> TerminologySection:
    """Score a glossary on the source occurrences for which a reference has a target term."""
    targets: dict[str, list[str]] = {}
    for source, target in rows:
        targets.setdefault(source, []).append(target)
    source_finder = TermFinder(targets, lang, tagged.lowercase)
    counts = np.zeros((len(tagged.references[0]), 1 + len(tagged.systems)))  # expected, correct
    terms: dict[str, GlossaryTerm] = {}
    source_total = 0
    for line, source_text in enumerate(tagged.source or ()):
        for source, source_count in source_finder.count_longest_terms(source_text).items():
            source_total += source_count
            reference_count = max(
                _count_targets(target_finder, targets[source], tagged.references, line)
            )
            if not (expected_count := min(source_count, reference_count)):
                continue
            output_counts = _count_targets(
                target_finder, targets[source], tagged.systems.values(), line
            )
            correct_counts = [min(count, expected_count) for count in output_counts]
            counts[line] += [expected_count, *correct_counts]
            term = terms.setdefault(
                source,
                {"source": source, "targets": targets[source], "lines": [], "missed_lines": {}},
            )
            term["lines"] += [line + 1] * expected_count
            for system, count in zip(tagged.systems, correct_counts, strict=True):
                if missed_lines := [line + 1] * (expected_count - count):
                    term["missed_lines"].setdefault(system, []).extend(missed_lines)
    totals = bootstrap.resample_sums(counts)
    scores: list[Any] = [{"correct": int(count)} for count in totals[0, 1:]]
    add_scores(scores, "accuracy", divide_or_nan(totals[:, 1:], totals[:, :1]))
    return {
        "occurrences": int(totals[0, 0]),
        "not_in_reference": source_total - int(totals[0, 0]),
        "systems": dict(zip(tagged.systems, scores, strict=True)),
        "terms": sorted(terms.values(), key=lambda t: -sum(map(len, t["missed_lines"].values()))),
    }


def build_term_finders(
    term_lists: Mapping[str, Sequence[TermRow]], lang: str, lowercase: bool
) -> dict[str, TermFinder]:
    """Return a finder of the target terms of each list."""
    return {
        name: TermFinder((row[-1] for row in rows), lang, lowercase)
        for name, rows in term_lists.items()
    }


def _count_targets(
    finder: TermFinder, targets: Sequence[str], texts: Iterable[Sequence[Sentence]], line: int
) -> Iterator[int]:
    return (finder.count_longest_terms(text[line].text, targets).total() for text in texts)
