"""Separates the acceptable variants of a name from its misses."""

from typing import NamedTuple

import regex

from cheatcode_fairseq.core.result_sections import VariantKind
from cheatcode_fairseq.diagnose.names.abbreviations import (
    are_abbreviations,
    has_acronym,
    is_abbreviation,
)
from cheatcode_fairseq.diagnose.names.candidates import MAX_PARTICLE_LENGTH, Mention
from cheatcode_fairseq.diagnose.names.consensus import Votes
from cheatcode_fairseq.diagnose.names.difference import NameDifference, is_derivation
from cheatcode_fairseq.diagnose.names.evidence import WORD
from cheatcode_fairseq.diagnose.names.line_pair import PLACE_LABELS
from cheatcode_fairseq.diagnose.names.places import find_place_ids
from cheatcode_fairseq.diagnose.names.spelling import (
    UNKNOWN_TOKEN,
    compute_similarity,
    is_transliteration,
)

STYLE_MARK = regex.compile("[.'’]")
CAPITALS = regex.compile(
    r"\b\p{Lu}{4,}\b"
)  # a shorter acronym is spelled out, so its case is fixed
NUMBERED_NOUN = regex.compile(r"\p{Lu}\p{Ll}+ (\d+)")
MIN_MISSPELLING_SIMILARITY = 0.8
MIN_EXPANSION_RATIO = 4  # the characters of a written-out acronym for each of its letters
NOUN_CAPITALISING_LANGS = ("de", "lb")  # their taggers often take a noun for a proper noun
MIN_DESCRIPTIVE_WORDS = 3  # a name this long is usually a description: "Ministry of Trade"


class Variant(NamedTuple):
    mention: Mention
    kind: VariantKind
    substitute: str


class VariantClassifier(NameDifference):
    """The rules, in the order in which they apply, are in `_classify_by_text`."""

    def classify_variant(self, votes: Votes) -> VariantKind | None:
        """Return the kind of variant, or None for a real miss."""
        if UNKNOWN_TOKEN.search(self.substitute) or self._is_untranslated_place():
            return None
        kind = self._classify_by_text()
        return kind or ("reference" if self._is_reference_outlier(votes) else None)

    def _classify_by_text(self) -> VariantKind | None:
        if self._is_added_by_reference():
            return "reference"
        if not self.substitute:
            # A name of several words need not have a proper noun: "Rotes Kreuz".
            is_name = self.miss.mention.is_proper_noun or len(self.name.split()) > 1
            is_omitted_name = is_name and self._is_omitted()
            return "boundary" if self._is_common_noun() and not is_omitted_name else None
        if self._is_style_variant():
            return "alias"
        if self._is_inflection():
            return "inflection"
        if self._is_source_form():
            return "reference"
        if self._is_transliteration():
            return "transliteration"
        if self.miss.kind == "respelled":
            return None
        if self._is_alias():
            return "alias"
        if self.words and self._is_numbered_noun():
            return "translation"
        if self._has_misspelling():
            return None
        if self._is_common_noun() or self._has_wrong_boundary():
            return "boundary"
        return "translation" if self._is_translation() else None

    def _is_reference_outlier(self, votes: Votes) -> bool:
        if not votes.is_never_reproduced() or self._is_omitted():
            return False
        if self.is_translated and self.evidence.shares_script:
            return True
        # Systems share the default romanisation of a person, whatever the established spelling is.
        # Checkpoints of one model also agree on "Yankees Mac", which translates nothing.
        is_plausible = not self.is_person and (self.is_translated or self._has_ordinary_word())
        return is_plausible and not votes.is_unusual(self.substitute)

    def _is_added_by_reference(self) -> bool:
        """Return whether the source gives the output no cause for this mention."""
        if self.source_count:
            is_complete = self.source_count <= self._count_phrase(self.name, self.output)
            return is_complete and self.miss.kind != "garbled"
        if not (self.is_translated and self.evidence.shares_script):
            return False
        if self.substitute:
            is_checkable = self.is_person or bool(find_place_ids(self.name, self.evidence.lang))
            return is_checkable and self.miss.kind == "replaced" and not self._has_counterpart()
        if self._is_omitted():
            return False
        is_repeated = self._count_phrase(self.name, self.output) or self._is_place_in(self.output)
        return bool(is_repeated) or not self._has_counterpart()

    def _is_common_noun(self) -> bool:
        """Return whether only the entity tagger, and not the source, takes this for a name."""
        if not (self.is_translated and self.evidence.shares_script) or self._has_counterpart():
            return False
        has_lowercase_cognate = any(self.evidence.has_cognate(p, self.line) for p in self.parts)
        is_place = bool(find_place_ids(self.name, self.evidence.lang))
        is_proper_noun = self.miss.mention.is_proper_noun and (
            self.is_person or self.evidence.lang not in NOUN_CAPITALISING_LANGS
        )
        return not is_place and (has_lowercase_cognate or not is_proper_noun)

    def _is_style_variant(self) -> bool:
        """Return whether only full stops, apostrophes or words in capitals differ: "Nato"."""
        name, substitute = (STYLE_MARK.sub("", text) for text in (self.name, self.substitute))
        name, substitute = (CAPITALS.sub(lambda m: m[0].title(), t) for t in (name, substitute))
        return substitute == self.evidence.apply_casing(name)

    def _is_untranslated_place(self) -> bool:
        """Return whether the output keeps a place's foreign name: "Italy" in German."""
        places = find_place_ids(self.name, self.evidence.lang)
        return (
            bool(places and self.missing)
            and not find_place_ids(self.substitute, self.evidence.lang)
            and not places.isdisjoint(find_place_ids(self.substitute, *self.evidence.langs))
            and not self._is_in_copied_name()
        )

    def _is_in_copied_name(self) -> bool:
        """Return whether the substitute is part of a longer source name: "Bank of Italy"."""
        word, substitute = r"\p{Lu}\w+", regex.escape(self.substitute)
        head = rf"(?<=[\w,] ){word} (?:\w{{1,{MAX_PARTICLE_LENGTH}}} )?"  # not at a sentence start
        phrases = regex.findall(f"{head}{substitute}|{substitute} {word}", self.source)
        return any(self._count_phrase(phrase, self.output) for phrase in phrases)

    def _is_numbered_noun(self) -> bool:
        """Return whether the name is a noun with a number, and is translated: "Article 50"."""
        mention, context = self.miss.mention, self.miss.context
        # The tagger's entity often lacks the number.
        match = NUMBERED_NOUN.match(self.evidence.reference[self.line], mention.start)
        if not match or mention.end > match.end() or self.miss.kind != "garbled":
            return False
        if not self._count_phrase(f"{self.words[0]} {match[1]}", context.text):
            return False
        return context.has_common_word and not context.labels  # "Boing 747" is tagged as an entity

    def _is_inflection(self) -> bool:
        if self.miss.kind == "respelled" or len(self.parts) != len(self.words):
            return False
        is_demonym = self.miss.context.is_demonym and not self.is_person
        if self.is_translated and self.evidence.shares_script and self._find_place_ids([self.name]):
            is_demonym = is_demonym or not self._is_place_in(self.source)  # "Greeks", not "Greece"
        return all(
            self._is_form(part, word) or (is_demonym and is_derivation(part, word))
            for part, word in zip(self.parts, self.words, strict=True)
        )

    def _is_source_form(self) -> bool:
        """Return whether the output copies the source where the reference does not."""
        if not self.is_translated:
            return False
        is_copy = self._count_phrase(self.substitute, self.source) > 0
        if self.miss.kind == "respelled":
            return is_copy
        if self.evidence.shares_script and self.extra and len(self.missing) < len(self.parts):
            is_copy = is_copy or all(map(self._is_in_source, self.extra))
        return is_copy and not any(map(self._is_in_source, self.missing))

    def _is_transliteration(self) -> bool:
        if self.name.lower() == self.substitute.lower():
            return False
        if self.miss.kind == "respelled" and len(self.words) != len(self.parts):
            # Syllables can be joined or not: "Li Feng", "Lifeng".
            if self.evidence.shares_script:
                return self.is_translated and not any(map(self._is_in_source, self.parts))
            return self.is_translated and all(map(self._is_in_source, self.parts + self.words))
        is_copied = not self.is_translated or (
            self.evidence.shares_script and any(map(self._is_in_source, self.missing))
        )
        if is_copied and self.miss.kind == "respelled":
            return False
        # Other long names consist of ordinary words, whose spelling is fixed.
        is_romanised = self.is_person or self.label in PLACE_LABELS or len(self.parts) == 1
        return is_transliteration(self.name, self.substitute, strict=is_copied or not is_romanised)

    def _is_alias(self) -> bool:
        places, other_places = map(self.evidence.find_any_place_ids, (self.name, self.substitute))
        context = self.miss.context.text
        return (
            not places.isdisjoint(other_places)
            # The alignment may give a part of a longer alias to another word: "United [States]".
            or (self._is_place_in(context) and not self._count_phrase(self.name, context))
            or has_acronym(self.extra, self.missing, self.parts)
            or has_acronym(self.missing, self.extra, self.words)
            or are_abbreviations(self.missing, self.extra)
            or self._is_unlisted_alias(places, other_places)
        )

    def _is_unlisted_alias(self, places: set[str], other_places: set[str]) -> bool:
        """CLDR has one name for a country, but "UK" also translates as "Großbritannien"."""
        if self.miss.kind != "replaced" or (places and other_places):
            return False
        labels = self.miss.context.labels if places else {self.label}
        is_place = not labels.isdisjoint(PLACE_LABELS)
        is_free = bool(places) or not self._has_counterpart()
        abbreviated = self.evidence.get_abbreviated_place_ids(self.line)
        return is_place and is_free and not abbreviated.isdisjoint(places | other_places)

    def _has_misspelling(self) -> bool:
        """Return whether each missing word is nearly matched by one that occurs nowhere else."""
        is_known_word = self.evidence.is_known_word
        unknown = [w for w in self.extra if not (is_known_word(w) or self._is_in_source(w))]
        return bool(self.missing) and all(
            any(compute_similarity(part, word) >= MIN_MISSPELLING_SIMILARITY for word in unknown)
            for part in self.missing
        )

    def _has_wrong_boundary(self) -> bool:
        """Return whether the words that differ are not part of the name, or are only moved."""
        is_reordered = not self.missing and len(self.substitute.split()) <= len(self.name.split())
        if self.is_person and is_reordered and not any(map(str.isupper, self.parts)):
            return False  # "Klopp Jürgen", unlike "Klopp of Liverpool" for "Liverpool's Klopp"
        neighbours = WORD.findall(self.miss.context.text)
        absent = [part for part in self.missing if not self._has_form(part, neighbours)]
        if not absent:
            return not self.extra or self.is_translated
        if self.is_person and absent == self.parts[:1] and len(self.parts) > 1:
            # A title: "Mr Raab", "Colonel David Stirling".
            is_long = len(self.parts) >= MIN_DESCRIPTIVE_WORDS
            is_common = self.evidence.is_common_word(absent[0]) or self.miss.context.has_common_word
            if (is_long and is_common) or (absent[0].istitle() and is_abbreviation(absent[0])):
                return True
        if not self.is_translated or len(self.missing) == len(self.parts):
            return False
        if self.evidence.shares_script and (self.is_person or not self.extra):
            # The tagger joined words that the source has apart, so the output may too.
            return all(
                part.removesuffix("s") in self.output
                or not self.evidence.has_cognate(part, self.line)
                for part in absent
            )
        return False

    def _is_translation(self) -> bool:
        """Return whether the output changes only words that a translation is free to choose."""
        if self.is_person:
            return False
        if len(self.parts) == 1:  # an acronym may be written out in the target language
            is_acronym = self.name.isupper() and is_abbreviation(self.name)
            is_expanded = len(self.substitute) >= MIN_EXPANSION_RATIO * len(self.name)
            return (
                is_acronym
                and is_expanded
                and self.evidence.shares_script
                and self.miss.context.has_common_word
            )
        are_common = all(map(self.evidence.is_common_word, self.missing))
        has_common_word = self.miss.context.has_common_word
        if not self.is_translated:
            is_descriptive = are_common or len(WORD.findall(self.name)) >= MIN_DESCRIPTIVE_WORDS
            is_related = len(self.missing) < len(self.parts) or self.miss.kind == "garbled"
            is_complete = is_related or len(self.substitute) > len(self.name) / 2
            return is_descriptive and is_complete and self._has_ordinary_word()
        if any(map(self._is_in_source, self.missing)) and not are_common:
            return False
        if len(self.missing) == len(self.parts):
            return are_common and has_common_word
        if not self.extra:  # an incomplete name, unless the output shows that it is a description
            return self.substitute.islower()
        return self._find_place_ids(self.missing) == self._find_place_ids(self.extra)
