"""The names in a reference: the tagger's entities, and capitalised spans shared with the source."""

import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from cheatcode_fairseq.diagnose.names.phrases import (
    HYPHENS,
    PhraseFinder,
    Span,
    SpanSet,
    find_phrase_spans,
    replace_hyphens,
)
from cheatcode_fairseq.tagging.tagger import Sentence

NUMERIC_LABELS = {"DATE", "TIME", "PERCENT", "MONEY", "QUANTITY", "ORDINAL", "CARDINAL"}
# Nationalities and languages are adjectives, which a translation may rephrase.
NON_NAME_LABELS = NUMERIC_LABELS | {"NORP", "LANGUAGE"}
NAME_TAGS = ("PROPN", "X", "")
SENTENCE_DELIMITERS = set(".!?:\"'(-")
MAX_NAME_WORDS = 8
MAX_PARTICLE_LENGTH = 3  # "of", "van", "al": lower-case words that can join the parts of a name
# A word is not a name if the reference has it in lower case this often, and at least this
# fraction as often as capitalised.
MIN_LOWERCASE_COUNT, MIN_LOWERCASE_RATIO = 3, 1 / 5
SCRIPT_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Mention:
    name: str
    line: int
    start: int  # character offsets in the reference's text
    end: int
    label: str | None  # the entity type, if the tagger found this mention
    is_proper_noun: bool = True  # false if every word is tagged as something else


def can_share_names(reference: Sequence[str], source: Sequence[str]) -> bool:
    """Return whether both texts mainly use the same script, and have capitals in it."""
    scripts = {_find_cased_script(reference), _find_cased_script(source)}
    return len(scripts) == 1 and None not in scripts


def find_mentions(
    reference: Sequence[Sentence], source: Sequence[str] | None, stop_words: Collection[str]
) -> list[list[Mention]]:
    """Return the non-overlapping mentions of each line, from left to right."""
    counts = Counter(word for sentence in reference for word in sentence.words)
    labelled = (pair for s in reference for pair in zip(s.words, s.entity_labels, strict=True))
    date_counts = Counter(word for word, label in labelled if label == "DATE")
    date_words = {word for word, count in date_counts.items() if count > counts[word] / 2}
    nouns = _find_capitalised_nouns(reference, counts)
    canonical_names: dict[str, str] = {}  # the first spelling, with or without hyphens
    all_mentions: list[list[Mention]] = []
    for line, sentence in enumerate(reference):
        all_mentions.append([])
        finder = _NameSpanFinder(sentence, source[line] if source else "", stop_words, date_words)
        for span, label in finder.find_name_spans().items():
            span = finder.trim_translated_nouns(*span, nouns)
            words = sentence.words[slice(*span)]
            start, end = sentence.get_character_span(*span)
            text = sentence.text[start:end].rstrip(HYPHENS)  # "US- und EU-Bürger"
            end = start + len(text)
            min_count = max(MIN_LOWERCASE_COUNT, MIN_LOWERCASE_RATIO * counts[text])
            is_common_word = text.istitle() and counts[text.lower()] >= min_count
            if all(word in nouns or word.islower() or word.isdigit() for word in words):
                is_common_word = is_common_word or not finder.find_in_source(*span)
            if not is_common_word and _is_phrase_at(sentence.text, (start, end)):
                is_proper_noun = any(tag in NAME_TAGS for tag in sentence.pos[slice(*span)])
                name = canonical_names.setdefault(replace_hyphens(text), text)
                all_mentions[-1].append(Mention(name, line, start, end, label, is_proper_noun))
    phrase_finder = PhraseFinder(canonical_names.values())
    for line, (sentence, mentions) in enumerate(zip(reference, all_mentions, strict=True)):
        _add_known_names(mentions, line, sentence.text, phrase_finder)
    return all_mentions


def _add_known_names(mentions: list[Mention], line: int, text: str, finder: PhraseFinder) -> None:
    """Add the names that were found on other lines, except a single word that starts a sentence."""
    covered = SpanSet(len(text), ((mention.start, mention.end) for mention in mentions))
    for name, start, end in sorted(finder.find_all(text), key=lambda match: match[1] - match[2]):
        is_ambiguous = " " not in replace_hyphens(name) and _is_sentence_start(text, start)
        if not (is_ambiguous or covered.overlaps_span((start, end))):
            mentions.append(Mention(name, line, start, end, None))
            covered.add_span((start, end))
    mentions.sort(key=lambda mention: mention.start)


def _find_capitalised_nouns(reference: Sequence[Sentence], counts: Counter[str]) -> set[str]:
    """Return the nouns of a language like German, whose capitals taggers mistake for names."""
    tagged = (pair for s in reference for pair in zip(s.words, s.pos, strict=True))
    nouns = Counter(word for word, tag in tagged if tag == "NOUN")
    if sum(count for word, count in nouns.items() if word[0].isupper()) <= nouns.total() / 2:
        return set()
    return {word for word, count in nouns.items() if count >= counts[word] / 2}


class _NameSpanFinder:
    """Finds the word spans of the names in one line."""

    def __init__(
        self,
        sentence: Sentence,
        source: str,
        stop_words: Collection[str],
        date_words: Collection[str],
    ) -> None:
        self.sentence, self.source = sentence, source
        self.stop_words, self.date_words = stop_words, date_words
        self._occurs_mid_sentence: dict[str, bool] = {}  # in the source, by phrase

    def find_name_spans(self) -> dict[Span, str | None]:
        """Return each name's span, with its entity type if the tagger found it."""
        labels: dict[Span, str | None] = {
            span: label
            for start, end, label in self.sentence.entities
            if label not in NON_NAME_LABELS
            for span in self._split_entity(start, end)
        }
        span_by_word = {index: span for span in labels for index in range(*span)}
        for span in self._find_shared_spans():
            overlapping = list({span_by_word[i] for i in range(*span) if i in span_by_word})
            if not overlapping and not self._is_ambiguous(*span):
                labels[span] = None
            elif len(overlapping) == 1 and overlapping[0][1] - overlapping[0][0] == 1:
                labels[span] = labels.pop(overlapping[0])  # the tagger found one word of it
        return labels

    def find_in_source(self, start: int, end: int) -> Sequence[Span]:
        """Return the occurrences in the source line of the words `start:end`."""
        return find_phrase_spans(self._get_text(start, end), self.source)

    def trim_translated_nouns(self, start: int, end: int, nouns: Collection[str]) -> Span:
        """Remove the `nouns` that a tagger attached to a name which the source has without them."""
        words, pos = self.sentence.words, self.sentence.pos
        indices = [
            index
            for index in range(start, end)
            if self._is_name_word(index)
            # Without its last letter, the genitive "Trumps" is in the source.
            and (words[index] not in nouns or words[index][:-1] in self.source)
        ]
        has_name = any(pos[index] == "PROPN" for index in indices)
        if has_name and self.find_in_source(indices[0], indices[-1] + 1):
            return indices[0], indices[-1] + 1
        return start, end

    def _get_text(self, start: int, end: int) -> str:
        return self.sentence.text[slice(*self.sentence.get_character_span(start, end))]

    def _is_ambiguous(self, start: int, end: int) -> bool:
        """A single shared word may be a loanword ("the Autobahn") or a part ("FC Bayern")."""
        words, pos = self.sentence.words, self.sentence.pos
        if end - start > 1:
            return False
        has_modifier = start > 0 and pos[start - 1] in ("DET", "ADJ", "NUM")
        is_loanword = has_modifier and words[start].istitle() and words[start].isalpha()
        return is_loanword or (end < len(words) and words[end].istitle())

    def _split_entity(self, start: int, end: int) -> Iterator[Span]:
        """Split an entity that a small tagger extended too far ("Tony Martin: Continuing")."""
        for index in range(start, end + 1):
            if index == end or not (self._is_name_word(index) or self._is_connector(index)):
                yield from self._trim_span(start, index)
                start = index + 1

    def _find_shared_spans(self) -> Iterator[Span]:
        """Yield, from left to right, the longest capitalised runs that the source also has."""
        words, labels = self.sentence.words, self.sentence.entity_labels
        is_capitalised = [
            word[0].isupper() and label not in NUMERIC_LABELS
            for word, label in zip(words, labels, strict=True)
        ]
        start = 0
        while start < len(words):
            end = index = start
            while index < min(len(words), start + MAX_NAME_WORDS) and (
                is_capitalised[index] or (index > start and self._is_inner_hyphen(index))
            ):
                index += 1
                if is_capitalised[index - 1] and self.find_in_source(start, index):
                    end = index
            yield from self._trim_span(start, end)
            start = max(end, start + 1)

    def _trim_span(self, start: int, end: int) -> Iterator[Span]:
        """Yield the span without a leading "the", a possessive or a particle, if a name remains."""
        while start < end and not self._can_start_name(start, end):
            start += 1
        while start < end and not self._is_name_word(end - 1):
            end -= 1
        text = "".join(self.sentence.words[start:end])
        if end - start > MAX_NAME_WORDS or sum(map(str.isalnum, text)) < 2:
            return
        # A single word may be capitalised only because it starts a sentence or is in a heading.
        if end - start == 1 and text.istitle():
            is_first = _is_sentence_start(self.sentence.text, self.sentence.starts[start])
            is_proper_noun = self.sentence.pos[start] in ("PROPN", "")
            if text.lower() in self.stop_words or (is_first and not is_proper_noun):
                return
        yield start, end

    def _can_start_name(self, start: int, end: int) -> bool:
        word = self.sentence.words[start]
        if word.lower() == "the" or not self._is_name_word(start) or word.isdigit():
            return False
        if word in self.date_words and self.source and not self.find_in_source(start, end):
            return False  # "In June Seehofer spoke"
        is_first = _is_sentence_start(self.sentence.text, self.sentence.starts[start])
        if not (is_first and word.istitle() and word.lower() in self.stop_words):
            return True
        # "In Berlin" starts a sentence in two languages, but "A Coruña" also occurs inside one.
        text = self._get_text(start, end)
        if text not in self._occurs_mid_sentence:
            self._occurs_mid_sentence[text] = any(
                not _is_sentence_start(self.source, offset)
                for offset, _ in self.find_in_source(start, end)
            )
        return self._occurs_mid_sentence[text]

    def _is_name_word(self, index: int) -> bool:
        """Return whether the word has a capital, is a number, or is in an uncased script."""
        word = self.sentence.words[index]
        if word.upper() in ("'S", "’S"):
            return False
        return word.isdigit() or (not word.islower() and any(map(str.isalpha, word)))

    def _is_connector(self, index: int) -> bool:
        word = self.sentence.words[index]
        is_particle = word.isalpha() and len(word) <= MAX_PARTICLE_LENGTH
        return is_particle or word in ("&", "'s") or self._is_inner_hyphen(index)

    def _is_inner_hyphen(self, index: int) -> bool:
        start, end = self.sentence.get_character_span(index, index + 1)
        is_hyphen = self.sentence.words[index] in HYPHENS
        return is_hyphen and " " not in self.sentence.text[start - 1 : end + 1]


def _is_phrase_at(text: str, span: Span) -> bool:
    """Return whether searching `text` for the phrase at `span` finds that occurrence."""
    spans = find_phrase_spans(text[slice(*span)], text)
    index = bisect_left(spans, span)
    return index < len(spans) and spans[index] == span


def _is_sentence_start(text: str, offset: int) -> bool:
    preceding = text[max(offset - 2, 0) : offset].rstrip()  # spaces are single
    return not preceding or preceding[-1] in SENTENCE_DELIMITERS


def _find_cased_script(lines: Sequence[str]) -> str | None:
    """Return the most frequent script in `lines`, or None if they have no capital in it."""
    letters = Counter(filter(str.isalpha, "".join(lines[:SCRIPT_SAMPLE_LINES])))
    script_counts: Counter[str] = Counter()
    cased_scripts = set()
    for letter, count in letters.items():
        script = unicodedata.name(letter, "").partition(" ")[0]
        script_counts[script] += count
        if letter.isupper():
            cased_scripts.add(script)
    main_script = max(script_counts, key=script_counts.__getitem__, default=None)
    return main_script if main_script in cased_scripts else None
