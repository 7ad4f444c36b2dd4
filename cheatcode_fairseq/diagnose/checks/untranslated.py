"""Checks that a translation is not the source."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import correlation

from cheatcode_fairseq.core.text import InputCheckError
from cheatcode_fairseq.diagnose.checks.input_text import InputText

MIN_COPIED_FRACTION = 0.8
MONOLINGUAL_SIMILARITY = 0.35  # texts at least this similar are in the same language
MIN_SWAPPED_LINE_COUNT = 3
MIN_LINE_COUNT, MIN_WORD_COUNT = 8, 100
FREQUENT_WORD_COUNT, MIN_FREQUENT_OCCURRENCES = 20, 3
MIN_PEAK_RATIO = 4  # of the highest word count to the mean; words drawn uniformly have less
MIN_FREQUENT_FRACTION, MAX_FREQUENT_OVERLAP = 0.1, 0.25
MIN_DISTINCT_BIGRAM_FRACTION, MIN_HAPAX_FRACTION = 0.7, 0.2
MIN_LENGTH_CORRELATION = 0.6


def check_translated(text: InputText, reference: InputText, source: InputText | None) -> None:
    """Raise if `text` is `source`, was swapped with it, or is parallel text in another language."""
    if (
        source
        and _is_copy(text, source)
        and (source.compute_similarity(reference) < MONOLINGUAL_SIMILARITY)
    ):
        raise InputCheckError(
            f"{text.label} is a copy of the source, {source.label}, not a translation of it."
        )
    if text.compute_similarity(reference) >= MONOLINGUAL_SIMILARITY:
        return
    if source and _is_swapped(text, reference, source):
        raise InputCheckError(
            f"{text.label} and the source, {source.label}, appear to be swapped: the source "
            f"matches {reference.label} and the translation does not. Check --src and --hyp."
        )
    if _is_other_language(text, reference):
        raise InputCheckError(
            f"{text.label} is in another language than {reference.label}: their line lengths "
            "correlate, but their frequent words differ. One of them is probably the source."
        )


def _is_copy(text: InputText, source: InputText) -> bool:
    is_copied = [
        words == source_words
        for words, source_words in zip(text.words, source.words, strict=True)
        if source_words
    ]
    return sum(is_copied) > MIN_COPIED_FRACTION * len(is_copied)


def _is_swapped(text: InputText, reference: InputText, source: InputText) -> bool:
    """Return whether `source` reads as a translation, and `text` as text in another language."""
    lines = [text.words[index] for index in text.sample_shared_indices(reference)]
    return (
        len(lines) >= MIN_SWAPPED_LINE_COUNT
        and source.lines != reference.lines
        and source.compute_similarity(reference)
        >= max(MONOLINGUAL_SIMILARITY, 2 * text.compute_similarity(reference))
        and _is_natural_text(lines)
    )


def _is_other_language(text: InputText, reference: InputText) -> bool:
    """Return whether `text` is natural text, parallel to `reference`, with other frequent words."""
    indices = text.sample_shared_indices(reference)
    lines, reference_lines = ([side.words[i] for i in indices] for side in (text, reference))
    counts, reference_counts = (Counter(chain(*side)) for side in (lines, reference_lines))
    if (
        len(indices) < MIN_LINE_COUNT
        or min(counts.total(), reference_counts.total()) < MIN_WORD_COUNT
    ):
        return False
    lengths = [[side.log_lengths[i] for i in indices] for side in (text, reference)]
    return (
        _lacks_frequent_words(counts, reference_counts)
        and _lacks_frequent_words(reference_counts, counts)
        and all(len(set(side)) > 1 for side in lengths)
        and correlation(*lengths) >= MIN_LENGTH_CORRELATION
        and _is_natural_text(lines)
    )


def _lacks_frequent_words(counts: Counter[str], other_counts: Counter[str]) -> bool:
    """Return whether `other_counts` has frequent words, and `counts` has few of them."""
    frequent_counts = Counter(
        {
            word: count
            for word, count in other_counts.most_common(FREQUENT_WORD_COUNT)
            if count >= MIN_FREQUENT_OCCURRENCES
        }
    )
    return (
        max(other_counts.values()) >= MIN_PEAK_RATIO * other_counts.total() / len(other_counts)
        and frequent_counts.total() >= MIN_FREQUENT_FRACTION * other_counts.total()
        and (frequent_counts & counts).total() < MAX_FREQUENT_OVERLAP * frequent_counts.total()
    )


def _is_natural_text(lines: Sequence[Sequence[str]]) -> bool:
    """Return whether `lines` have no repetition loops and many words that occur only once."""
    bigram_count = sum(len(words) - 1 for words in lines)
    distinct_count = sum(len(set(pairwise(words))) for words in lines)
    counts = Counter(chain(*lines))
    hapax_count = sum(count == 1 for count in counts.values())
    return (
        distinct_count > MIN_DISTINCT_BIGRAM_FRACTION * bigram_count
        and hapax_count >= MIN_HAPAX_FRACTION * len(counts)
    )
