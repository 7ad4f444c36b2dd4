"""Compares a name with its substitute and with the source, word by word."""

from collections.abc import Sequence

from cheatcode_fairseq.diagnose.names.evidence import WORD, NameEvidence
from cheatcode_fairseq.diagnose.names.line_pair import PERSON_LABELS
from cheatcode_fairseq.diagnose.names.misses import Miss
from cheatcode_fairseq.diagnose.names.phrases import find_phrase_spans
from cheatcode_fairseq.diagnose.names.places import find_place_ids
from cheatcode_fairseq.diagnose.names.spelling import (
    MIN_GARBLED_SIMILARITY,
    compute_similarity,
)

# These languages write compounds as one word, and a genitive as an "s" that stemmers often keep.
GERMANIC_LANGS = ("af", "da", "de", "is", "nb", "nl", "nn", "no", "sv")
MIN_STEM_LENGTH = 3
MIN_COMPOUND_PART_LENGTH = 4


class NameDifference:
    """One mention that `output` lacks.

    `parts` and `words` are the content words of the name and of its substitute. `missing` and
    `extra` are those of each that have no form in the other.
    """

    def __init__(self, miss: Miss, output: str, evidence: NameEvidence) -> None:
        self.miss, self.output, self.evidence = miss, output, evidence
        self.name, self.line = miss.mention.name, miss.mention.line
        self.substitute = miss.substitute
        self.source = evidence.source[self.line]
        self.source_count = len(find_phrase_spans(self.name, self.source))
        # Without a source, nothing shows that the name had to be translated.
        self.is_translated = bool(self.source) and not self.source_count
        self.label = miss.mention.label
        self.is_person = self.label in PERSON_LABELS
        self.parts, self.words = map(self._list_content_words, (self.name, self.substitute))
        self.missing = [part for part in self.parts if not self._has_form(part, self.words)]
        self.extra = [w for w in self.words if not any(self._is_form(p, w) for p in self.parts)]

    def _list_content_words(self, text: str) -> list[str]:
        words = WORD.findall(text)
        stop_words = self.evidence.stop_words
        return [word for word in words if word.isupper() or word.lower() not in stop_words] or words

    def _count_phrase(self, phrase: str, text: str) -> int:
        return len(find_phrase_spans(*map(self.evidence.apply_casing, (phrase, text))))

    def _is_in_source(self, word: str) -> bool:
        return word.lower() in self.evidence.get_source_words(self.line)

    def _has_form(self, part: str, words: Sequence[str]) -> bool:
        return any(self._is_form(part, word) for word in words)

    def _is_form(self, part: str, word: str) -> bool:
        """Return whether `word` is `part`, an inflection of it, or a compound with it."""
        expected, actual = part.lower(), word.lower()
        if expected == actual:
            return True
        if self.is_person and self.evidence.lang == "en":
            return False  # "Williams" is no form of "William"
        if self._is_in_source(part) and expected.startswith(actual):
            return False  # a truncated copy
        is_germanic = self.evidence.lang in GERMANIC_LANGS
        if is_germanic and (actual == f"{expected}s" or expected == f"{actual}s"):
            return True
        stem, actual_stem = map(self.evidence.stem_word, (expected, actual))
        if stem == actual_stem:  # a stemmer also removes accents, and rewrites "Harry" to "harri"
            return len(stem) >= MIN_STEM_LENGTH and expected[: len(stem)] == actual[: len(stem)]
        if not is_germanic or self.is_person or len(expected) < MIN_COMPOUND_PART_LENGTH:
            return False
        has_other_part = len(actual_stem) - len(stem) >= MIN_STEM_LENGTH
        return has_other_part and (actual_stem.endswith(stem) or expected in actual)

    def _is_omitted(self) -> bool:
        """Return whether the output omits a passage of the source that has the name."""
        is_short = self.evidence.is_output_short(self.output, self.line)
        return not self.substitute and self.miss.context.is_omitted and is_short

    def _has_counterpart(self) -> bool:
        """Return whether the source line has a name that resembles this one, or translates it."""
        return self._is_place_in(self.source) or any(
            self.evidence.has_cognate(part, self.line, capitalised=True) for part in self.parts
        )

    def _is_place_in(self, text: str) -> bool:
        places = self.evidence.find_any_place_ids(self.name)
        return bool(places and places & self.evidence.get_mentioned_place_ids(text))

    def _has_ordinary_word(self) -> bool:
        """Return whether the substitute has a new word that is not a name."""
        return bool(self.extra) and (
            self.miss.context.has_common_word or any(map(self.evidence.is_known_word, self.extra))
        )

    def _find_place_ids(self, words: Sequence[str]) -> set[str]:
        return {place for word in words for place in find_place_ids(word, self.evidence.lang)}


def is_derivation(name: str, word: str) -> bool:
    has_same_prefix = name.lower()[:MIN_STEM_LENGTH] == word.lower()[:MIN_STEM_LENGTH]
    return has_same_prefix and compute_similarity(name, word) >= MIN_GARBLED_SIMILARITY
