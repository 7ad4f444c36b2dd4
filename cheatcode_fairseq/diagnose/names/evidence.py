"""What the source, the reference and the language show about names, for every system alike."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property

import regex
from anyascii import anyascii
from rapidfuzz.distance import Indel
from rapidfuzz.process import extractOne

from cheatcode_fairseq.diagnose.names.candidates import can_share_names
from cheatcode_fairseq.diagnose.names.phrases import PhraseFinder
from cheatcode_fairseq.diagnose.names.places import find_abbreviated_place_ids, find_place_ids
from cheatcode_fairseq.diagnose.names.spelling import load_stemmer
from cheatcode_fairseq.tagging.language_inference import detect_language

# Dotted initials are one word, and a possessive is no part of a word.
WORD = regex.compile(r"(?<!\w)(?!(?<=\w['’])s\b)[\w\p{M}]+(?:\.\w\b)*")
SYLLABLE = regex.compile(r"[A-Z]?[a-z]+|[A-Z]+")  # anyascii capitalises each Chinese syllable
MAX_SYLLABLES = 3
MIN_COGNATE_SIMILARITY = 0.7
# A complete output may be this much shorter than its source line predicts.
MAX_DEFICIT_FRACTION, MAX_DEFICIT_CHARACTERS = 0.15, 40
MAX_PLACE_WORDS = 3


class NameEvidence:
    """Each index is built on first use. Without a source, `source` has an empty line for each."""

    def __init__(
        self,
        reference: Sequence[str],
        source: Sequence[str] | None,
        names: Collection[str],
        lang: str,
        stop_words: Collection[str],
        apply_casing: Callable[[str], str],
    ) -> None:
        self.reference, self.source = reference, source or [""] * len(reference)
        self.names, self.lang, self.stop_words = names, lang, stop_words
        self.apply_casing = apply_casing  # gives the case in which the outputs are compared
        self.shares_script = can_share_names(reference, self.source)
        self.stem_word = load_stemmer(lang)
        self.get_source_words = cache(self._list_source_words)
        self.get_source_names = cache(self._list_source_names)
        self.get_abbreviated_place_ids = cache(self._find_abbreviated_place_ids)
        self.get_mentioned_place_ids = cache(self._find_mentioned_place_ids)

    @cached_property
    def langs(self) -> list[str]:
        """The languages in which an output may name a place."""
        return [self.lang, "en", *filter(None, [detect_language(self.source)])]

    def find_any_place_ids(self, name: str) -> set[str]:
        """Return the places that `name` denotes in one of `langs`, or as an abbreviation."""
        return find_place_ids(name, *self.langs) | find_abbreviated_place_ids(name)

    def is_common_word(self, word: str) -> bool:
        """Return whether the reference or the source has a form of `word` in lower case."""
        return self.stem_word(word.lower()) in self._common_stems

    def is_known_word(self, word: str) -> bool:
        """Return whether the reference has a form of `word` outside its names."""
        return self.stem_word(word.lower()) in self._reference_stems

    def has_cognate(self, word: str, line: int, capitalised: bool = False) -> bool:
        """Return whether source line `line` has a word, or a `capitalised` one, like `word`."""
        words = self.get_source_names(line) if capitalised else self.get_source_words(line)
        scorer = Indel.normalized_similarity
        match = extractOne(word.lower(), words, scorer=scorer, score_cutoff=MIN_COGNATE_SIMILARITY)
        return match is not None

    def is_output_short(self, output: str, line: int) -> bool:
        """Return whether `output` is too short to translate all of source line `line`."""
        expected = self._length_ratio * len(self.source[line])
        return expected - len(output) > min(MAX_DEFICIT_FRACTION * expected, MAX_DEFICIT_CHARACTERS)

    @cached_property
    def _length_ratio(self) -> float:
        return sum(map(len, self.reference)) / max(sum(map(len, self.source)), 1)

    @cached_property
    def _reference_stems(self) -> set[str]:
        counts = Counter(WORD.findall(" ".join(self.reference)))
        finder = PhraseFinder(self.names)
        for text in self.reference:
            for name in {name for name, _, _ in finder.find_all(text)}:
                counts.subtract(WORD.findall(name))
        return {self.stem_word(word.lower()) for word in +counts}

    @cached_property
    def _common_stems(self) -> set[str]:
        lines = [*self.reference, *self.source] if self.shares_script else self.reference
        return {
            self.stem_word(word) for word in set(WORD.findall(" ".join(lines))) if word.islower()
        }

    def _list_source_words(self, line: int) -> set[str]:
        """Return the line's words in lower case, as written and in ASCII."""
        text = self.source[line]
        words = set(WORD.findall(f"{text} {anyascii(text)}".lower()))
        if not self.shares_script:
            syllables = [syllable.lower() for syllable in SYLLABLE.findall(anyascii(text))]
            for count in range(1, MAX_SYLLABLES + 1):
                words.update("".join(syllables[i : i + count]) for i in range(len(syllables)))
        return words

    def _list_source_names(self, line: int) -> set[str]:
        return {word.lower() for word in _find_capitalised_words(self.source[line])}

    def _find_abbreviated_place_ids(self, line: int) -> set[str]:
        words = _find_capitalised_words(self.source[line])
        return {place for word in words for place in find_abbreviated_place_ids(word)}

    def _find_mentioned_place_ids(self, text: str) -> set[str]:
        words = WORD.findall(text)
        phrases = {
            " ".join(words[start : start + count])
            for start, word in enumerate(words)
            for count in range(1, MAX_PLACE_WORDS + 1)
            if word[0].isupper()
        }
        return {place for phrase in phrases for place in self.find_any_place_ids(phrase)}


def _find_capitalised_words(text: str) -> set[str]:
    return {word for word in WORD.findall(text) if word[0].isupper()}
