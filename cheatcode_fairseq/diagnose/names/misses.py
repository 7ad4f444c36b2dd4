"""Finds the names of a reference line that its translation lacks."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cheatcode_fairseq.core.result_sections import MissKind
from cheatcode_fairseq.diagnose.names.candidates import Mention
from cheatcode_fairseq.diagnose.names.line_pair import LinePair
from cheatcode_fairseq.diagnose.names.miss_classification import MissClassifier, MissContext
from cheatcode_fairseq.diagnose.names.phrases import Span, SpanSet, find_phrase_spans
from cheatcode_fairseq.tagging.casing import lowercase_text
from cheatcode_fairseq.tagging.tagger import Sentence


@dataclass(frozen=True)
class Miss:
    mention: Mention
    kind: MissKind
    substitute: str  # the output's text instead of the name; for a dropped name, what remains
    context: MissContext = field(compare=False)


def find_misses(
    mentions: Sequence[Mention], reference: Sentence, output: Sentence, lowercase: bool = False
) -> list[Miss]:
    """Return the misses among the `mentions` of one line, which are sorted by position.

    With `lowercase`, `output` is in lower case and `reference` is not.
    """
    by_name: dict[str, list[Mention]] = {}
    for mention in mentions:
        by_name.setdefault(mention.name, []).append(mention)
    # The longest name first, so that "Donald Trump" does not also match a later "Trump".
    occurrences = {
        name: find_phrase_spans(lowercase_text(name) if lowercase else name, output.text)
        for name in sorted(by_name, key=lambda name: (-len(name), name))
    }
    if _are_all_present(by_name, occurrences, len(output.text)):
        return []
    pair = LinePair(reference, _restore_case(output, reference) if lowercase else output, mentions)
    claimed = SpanSet(len(output.text))
    missed = [
        mention
        for name, spans in occurrences.items()
        for mention in _claim_occurrences(by_name[name], spans, pair, claimed)
    ]
    misses = []
    for mention in missed:
        classifier = MissClassifier(mention, pair, claimed)
        kind, span = classifier.classify_miss()
        claimed.add_span(span)
        if not classifier.is_case_variant(span):
            substitute = output.text[slice(*span)]
            misses.append(Miss(mention, kind, substitute, classifier.build_context(span)))
    return misses


def _are_all_present(
    mentions: Mapping[str, Sequence[Mention]],
    occurrences: Mapping[str, Sequence[Span]],
    output_length: int,
) -> bool:
    """Return whether each mention has an occurrence of its own, which needs no word alignment."""
    claimed = SpanSet(output_length)
    for name, spans in occurrences.items():
        free_spans = [span for span in spans if not claimed.overlaps_span(span)]
        if len(free_spans) < len(mentions[name]):
            return False
        for span in free_spans[: len(mentions[name])]:
            claimed.add_span(span)
    return True


def _claim_occurrences(
    mentions: Sequence[Mention], spans: Sequence[Span], pair: LinePair, claimed: SpanSet
) -> list[Mention]:
    """Pair one name's `mentions` with its output `spans`, and return the remaining mentions.

    A span takes the mention that it is aligned with, or else the nearest. It is added to `claimed`.
    """
    unmatched, starts = list(mentions), {mention.start for mention in mentions}
    offsets = {span: pair.project_output_offset(span[0]) for span in spans}
    for span in sorted(spans, key=lambda span: offsets[span] not in starts):
        if unmatched and not claimed.overlaps_span(span):
            claimed.add_span(span)
            offset = offsets[span]
            index = bisect_left(unmatched, offset, key=lambda mention: mention.start)
            neighbours = range(max(index - 1, 0), min(index + 1, len(unmatched)))
            del unmatched[min((abs(unmatched[i].start - offset), i) for i in neighbours)[1]]
    return unmatched


def _restore_case(output: Sentence, reference: Sentence) -> Sentence:
    """Approximate the capitals of the lower-cased `output`, which classification relies on.

    A word is spelled as in `reference`, or else capitalised if it is tagged as a name or starts
    like a capitalised reference word.
    """
    spellings = {lowercase_text(word): word for word in reference.words}
    prefixes = {key[:3] for key, word in spellings.items() if key != word and len(key) > 3}
    characters = list(output.text)
    for start, word, pos in zip(output.starts, output.words, output.pos, strict=True):
        is_name = pos == "PROPN" or word[:3] in prefixes
        cased = spellings.get(word, word.capitalize() if is_name else word)
        if len(cased) == len(word):
            characters[start : start + len(word)] = cased
    return replace(output, text="".join(characters))
