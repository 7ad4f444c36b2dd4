"""Classifies a missed name as respelled, garbled, replaced or dropped, and finds its substitute."""

from collections.abc import Iterator
from itertools import takewhile
from math import inf
from typing import NamedTuple

from cheatcode_fairseq.core.result_sections import MissKind
from cheatcode_fairseq.diagnose.names.abbreviations import is_abbreviation
from cheatcode_fairseq.diagnose.names.candidates import MAX_PARTICLE_LENGTH, Mention
from cheatcode_fairseq.diagnose.names.line_pair import (
    PERSON_LABELS,
    LinePair,
    OutputWord,
)
from cheatcode_fairseq.diagnose.names.phrases import Span, SpanSet, overlaps_any
from cheatcode_fairseq.diagnose.names.spelling import (
    MIN_GARBLED_SIMILARITY,
    PREFIX_LENGTH,
    UNKNOWN_TOKEN,
    compute_similarity,
    is_respelling,
    normalise_spelling,
)
from cheatcode_fairseq.diagnose.names.word_alignment import UNALIGNED, get_window

MIN_LOWERCASE_SIMILARITY = 0.8  # a lower-case word must resemble the whole name this closely
# A word at most this far from the name's aligned position can be its substitute without resembling
# it. Further away, it needs `MIN_DISTANT_SIMILARITY`.
MAX_DISTANCE, MIN_DISTANT_SIMILARITY = 4, 0.7
MAX_NOUN_DISTANCE = 1  # for a common noun
MIN_OMITTED_WORDS = 4  # the words besides the name that an omitted passage has
CONTEXT_CHARACTERS = 20
Classification = tuple[MissKind, Span]  # the span is the substitute's, in the output's characters


class MissContext(NamedTuple):
    text: str  # the substitute, and `CONTEXT_CHARACTERS` of the output on each side
    is_omitted: bool  # the output also lacks the words around the name
    is_demonym: bool  # the substitute is tagged as a nationality, or is an adjective
    labels: set[str]  # the entity types of its words
    has_common_word: bool  # it has a new word that is tagged as a common noun or an adjective


class MissClassifier:
    """One missed mention. `claimed` has the output characters that other names account for."""

    def __init__(self, mention: Mention, pair: LinePair, claimed: SpanSet) -> None:
        self.mention, self.pair, self.output = mention, pair, pair.output.text
        alignment, (start, end) = pair.alignment, pair.get_word_span(mention)
        self.parts = pair.reference_words[start:end] or [mention.name]
        (left, output_left), (right, output_right) = alignment.find_anchors(start, end)
        window = get_window(alignment.monotonic_indices[start], len(pair.output_words))
        self.tagged_words = pair.output_words[window]
        self.words = [word.text for word in self.tagged_words]
        self.spans = [word.span for word in self.tagged_words]
        self.is_unclaimed = [not claimed.overlaps_span(span) for span in self.spans]
        links = alignment.inverse_links[window]
        self.linked_words = [pair.reference_words[i] if i != UNALIGNED else "" for i in links]
        self.is_linked = [start <= link < end for link in links]
        # A word that is aligned with another part of the reference is accounted for.
        self.is_candidate = [
            is_unclaimed and (link == UNALIGNED or start <= link < end)
            for link, is_unclaimed in zip(links, self.is_unclaimed, strict=True)
        ]
        # The output words between the anchors. If they are reordered, `gap_end < gap_start`.
        self.gap_start, self.gap_end = output_left + 1 - window.start, output_right - window.start
        # The unaligned reference words between the name and each anchor.
        self.left_margin, self.right_margin = start - left - 1, right - end

    def _is_in_omitted_passage(self) -> bool:
        """Return whether the output also lacks the words around the name."""
        following = takewhile(bool, self.is_candidate[max(self.gap_start, 0) :])
        preceding = takewhile(bool, reversed(self.is_candidate[: max(self.gap_end, 0)]))
        available_count = max(sum(following), sum(preceding))
        margin = self.left_margin + self.right_margin
        return margin >= MIN_OMITTED_WORDS and available_count <= margin / 2

    def classify_miss(self) -> Classification:
        for start, end in self._list_respelling_candidates():
            span = self._get_character_span(start, end)
            if is_respelling(self.mention.name, self.output[slice(*span)]):
                return "respelled", span
        kind, span = (
            self._classify_by_similarity()
            or self._classify_by_stem()
            or self._classify_by_position()
            or ("dropped", (0, 0))
        )
        is_incomplete = kind == "dropped" or len(self._get_words(span)) < len(self.parts)
        return (self._classify_by_nouns(span) if is_incomplete else None) or (kind, span)

    def build_context(self, span: Span) -> MissContext:
        """Describe the substitute at `span`, which is empty if there is none."""
        words = self._get_words(span)
        is_adjective = self.output[slice(*span)].islower() and any(w.is_nominal for w in words)
        start, end = max(span[0] - CONTEXT_CHARACTERS, 0), span[1] + CONTEXT_CHARACTERS
        return MissContext(
            text=self.output[start:end] if words else "",
            is_omitted=self._is_in_omitted_passage(),
            is_demonym=is_adjective or self.pair.nationality_spans.overlaps_span(span),
            labels={word.label for word in words if word.label},
            has_common_word=any(
                word.is_common and word.is_nominal and word.label not in PERSON_LABELS
                for word in words
                if word.text not in self.parts
            ),
        )

    def _get_words(self, span: Span) -> list[OutputWord]:
        return [word for word in self.tagged_words if overlaps_any(word.span, [span])]

    def is_case_variant(self, span: Span) -> bool:
        """Return whether `span` differs only by common words in lower case: "Oakland police"."""
        if self.output[slice(*span)].lower() != self.mention.name.lower():
            return False
        words = self._get_words(span)
        return len(words) == len(self.parts) and all(
            word.text == part or (word.text == part.lower() and word.is_common)
            for word, part in zip(words, self.parts, strict=True)
        )

    def _classify_by_similarity(self) -> Classification | None:
        """Start from the word most similar to a part of the name, and add its neighbours."""
        main_parts = [
            p for p in self.parts if len(p) > 2 and not p.islower() and p != "The"
        ] or self.parts
        ranked = []
        for index in filter(self.is_candidate.__getitem__, range(len(self.words))):
            word, distance = self.words[index], self._get_distance(index)
            if word.islower() and not self._is_lowercase_form(index):
                continue
            similarity = max(compute_similarity(part, word) for part in main_parts)
            is_near = distance <= MAX_DISTANCE
            if similarity >= (MIN_GARBLED_SIMILARITY if is_near else MIN_DISTANT_SIMILARITY):
                ranked.append((self.is_linked[index], is_near, similarity, -distance, index))
        if not ranked:
            return None
        anchor = max(ranked)[-1]
        part_similarities = [compute_similarity(part, self.words[anchor]) for part in self.parts]
        part_index = part_similarities.index(max(part_similarities))
        start, end = anchor, anchor + 1
        while self._continues_name(start - 1, gap_index=start) and (
            anchor - start < part_index or self._is_name_part(start - 1)
        ):
            start -= 1
        while self._continues_name(end, gap_index=end) and (
            end - anchor < len(self.parts) - part_index or self._is_name_part(end)
        ):
            end += 1
        start, end = self._extend_to_links(start, end)
        span = self._get_character_span(start, end)
        return self._compare_parts(self.words[start:end], span), span

    def _is_lowercase_form(self, index: int) -> bool:
        similarity = compute_similarity(self.mention.name, self.words[index])
        is_content_word = len(self.words[index]) > MAX_PARTICLE_LENGTH
        return similarity > MIN_LOWERCASE_SIMILARITY or (self.is_linked[index] and is_content_word)

    def _extend_to_links(self, start: int, end: int) -> Span:
        """Add nearby words that are aligned with the name: "Ministry of Foreign Trade"."""
        reach = len(self.parts)
        for index in range(end, min(end + reach, len(self.words))):
            if not self._is_in_phrase(index, gap_index=index):
                break
            if self.is_linked[index] and len(self.words[index]) > MAX_PARTICLE_LENGTH:
                end = index + 1
        for index in range(start - 1, max(start - 1 - reach, -1), -1):
            if not self._is_in_phrase(index, gap_index=index + 1):
                break
            if self.is_linked[index] and len(self.words[index]) > MAX_PARTICLE_LENGTH:
                start = index
        return start, end

    def _is_in_phrase(self, index: int, gap_index: int) -> bool:
        return self.is_candidate[index] and self._get_separator(gap_index) in (" ", "-")

    def _get_separator(self, index: int) -> str:
        return self.output[self.spans[index - 1][1] : self.spans[index][0]]

    def _compare_parts(self, words: list[str], span: Span) -> MissKind:
        extra = [word for word in words if not any(is_respelling(p, word) for p in self.parts)]
        missing = [part for part in self.parts if not any(is_respelling(part, w) for w in words)]
        if not extra:  # the name is incomplete, or else reordered
            return "dropped" if any(not part.islower() for part in missing) else "replaced"
        is_garbled = all(
            UNKNOWN_TOKEN.search(word)
            or any(compute_similarity(part, word) >= MIN_GARBLED_SIMILARITY for part in missing)
            for word in extra
        )
        # "German" for "Germany" is a different word.
        is_nationality = (
            self.pair.nationality_spans.overlaps_span(span) and "".join(extra).isalpha()
        )
        return "garbled" if is_garbled and not is_nationality else "replaced"

    def _classify_by_stem(self) -> Classification | None:
        """Look for a compound with a one-word name ("Marsgestein"), or an adjective from it."""
        stem = self.parts[0].lower()
        if len(self.parts) > 1 or len(stem) < PREFIX_LENGTH:
            return None
        stem = stem[: max(PREFIX_LENGTH, len(stem) - 1)]
        indices = []
        for index, word in enumerate(map(str.lower, self.words)):
            is_adjective = self.words[index].islower() and self.tagged_words[index].is_nominal
            is_derived = stem in word or (is_adjective and word.startswith(stem[:PREFIX_LENGTH]))
            is_free = stem[:PREFIX_LENGTH] not in self.linked_words[index].lower()
            if is_derived and self.is_unclaimed[index] and (is_free or self.is_linked[index]):
                indices.append(index)
        distance, nearest = min(((self._get_distance(i), i) for i in indices), default=(inf, 0))
        return ("replaced", self.spans[nearest]) if distance <= 2 * MAX_DISTANCE else None

    def _classify_by_position(self) -> Classification | None:
        """Look for a new name near the output position that is aligned with the mention."""
        new_names = [
            index
            for index in range(len(self.words))
            if self._is_new_name(index) and self._get_distance(index) <= MAX_DISTANCE
        ]
        if not new_names:
            return None
        start = min(new_names, key=self._get_distance)
        end = start + 1
        while self._continues_name(start - 1, gap_index=start):
            start -= 1
        while self._continues_name(end, gap_index=end):
            end += 1
        is_unknown = all(UNKNOWN_TOKEN.search(word) for word in self.words[start:end])
        return "garbled" if is_unknown else "replaced", self._get_character_span(start, end)

    def _classify_by_nouns(self, remaining_span: Span) -> Classification | None:
        """Count unaligned nouns in the name's position as a replacement: "Stephen sirens"."""
        remaining = [i for i, span in enumerate(self.spans) if overlaps_any(span, [remaining_span])]
        # A lower-case word is weak evidence, so it must be between the name's own neighbours.
        is_anchored = not (self.left_margin or self.right_margin)
        fits_gap = is_anchored and self.gap_end - self.gap_start <= len(self.parts) + 1
        nouns = {
            index
            for index, word in enumerate(self.tagged_words)
            if self.is_candidate[index]
            and word.is_nominal
            and index not in remaining
            and (word.text[0].isupper() or (fits_gap and self.gap_start <= index < self.gap_end))
        }
        if remaining:
            start, end = remaining[0], remaining[-1] + 1
        else:
            start = min(sorted(nouns), key=self._get_distance, default=0)
            end = start + 1
            is_near = start in nouns and self._get_distance(start) <= MAX_NOUN_DISTANCE
            if not is_near or self._is_in_omitted_passage():
                return None
        while end - start < len(self.parts) and end in nouns and self._is_in_phrase(end, end):
            end += 1
        while (
            end - start < len(self.parts)
            and start - 1 in nouns
            and self._is_in_phrase(start - 1, start)
        ):
            start -= 1
        is_replaced = end - start > len(remaining)
        return ("replaced", self._get_character_span(start, end)) if is_replaced else None

    def _is_name_part(self, index: int) -> bool:
        return self.words[index] in self.parts and not self.words[index].islower()

    def _is_new_name(self, index: int) -> bool:
        word = self.tagged_words[index]
        is_name = word.text[0].isupper() and (not word.is_common or is_abbreviation(word.text))
        return self.is_candidate[index] and (is_name or bool(UNKNOWN_TOKEN.search(word.text)))

    def _continues_name(self, index: int, gap_index: int) -> bool:
        """Return whether word `index` extends a name across the gap before word `gap_index`."""
        if not 0 <= index < len(self.words) or not self.is_unclaimed[index]:
            return False
        word = self.words[index]
        min_similarity = MIN_GARBLED_SIMILARITY if word[0].isupper() else 1
        return self._get_separator(gap_index) in (" ", "-") and (
            any(compute_similarity(part, word) >= min_similarity for part in self.parts)
            or (self.is_candidate[index] and word[0].isupper() and word != "The")
            or self._is_new_name(index)
        )

    def _list_respelling_candidates(self) -> Iterator[Span]:
        """Yield the word spans whose first word is a prefix of the name, the nearest first."""
        spellings = normalise_spelling(self.mention.name)
        prefixes = {
            word
            for word in set(self.words)
            if any(name.startswith(tuple(normalise_spelling(word))) for name in spellings)
        }
        starts = (index for index, word in enumerate(self.words) if word in prefixes)
        for start in sorted(starts, key=self._get_distance):
            for end in range(start + 1, min(len(self.words), start + 3 * len(self.parts)) + 1):
                if all(self.is_unclaimed[start:end]) and any(self.is_candidate[start:end]):
                    yield start, end

    def _get_distance(self, index: int) -> float:
        """Return how many words `index` is from the name's position relative to either anchor.

        An anchor that is further from the name predicts the position less precisely.
        """
        after_left = self.gap_start + self.left_margin
        before_right = self.gap_end - self.right_margin - len(self.parts)
        return min(
            max(start - index, index - (start + len(self.parts) - 1), 0) + margin / 4
            for start, margin in ((after_left, self.left_margin), (before_right, self.right_margin))
        )

    def _get_character_span(self, start: int, end: int) -> Span:
        first, last = self.spans[start][0], self.spans[end - 1][1]
        has_final_dot = "." in self.words[end - 1] and self.output[last : last + 1] == "."  # U.S.
        return first, last + has_final_dot
