"""Abbreviation and transliteration that map distinct texts to distinct labels."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import regex
from anyascii import anyascii
from rapidfuzz.distance import Prefix
from rich.cells import cell_len, set_cell_size

ELLIPSIS = "…"
PREFIX_WIDTH = 5
TOKEN_PATTERN = regex.compile(r"[\p{L}\p{M}\d]+")


def abbreviate_labels(texts: Iterable[str], max_width: int) -> dict[str, str]:
    """Map each text to a unique label of about `max_width` columns; a CJK character takes two.

    Texts whose labels would collide keep the parts in which they differ.
    """
    collisions: dict[str, list[str]] = defaultdict(list)
    for text in dict.fromkeys(texts):
        collisions[_elide_middle(text, max_width)].append(text)
    labels: dict[str, str] = {}
    for label, colliding_texts in collisions.items():
        candidates = [label] * len(colliding_texts)
        for extract_differences in (_extract_distinct_tokens, _strip_common_affixes):
            if len(set(candidates)) < len(candidates):
                prefix = set_cell_size(colliding_texts[0], PREFIX_WIDTH).rstrip()
                candidates = [
                    prefix + ELLIPSIS + _elide_middle(difference, max_width - PREFIX_WIDTH - 1)
                    for difference in extract_differences(colliding_texts)
                ]
        labels.update(zip(colliding_texts, candidates, strict=True))
    return _number_duplicates(labels)


def transliterate_labels(
    texts: Iterable[str], unsupported_characters: Container[str]
) -> dict[str, str]:
    """Map each text to a unique label, with words that have `unsupported_characters` in ASCII."""

    def transliterate_word(match: regex.Match[str]) -> str:
        word = match[0]
        if not any(character in unsupported_characters for character in word):
            return word
        return anyascii(word) or "".join(f"U+{ord(character):04X}" for character in word)

    collisions: dict[str, list[str]] = defaultdict(list)
    for text in dict.fromkeys(texts):
        collisions[regex.sub(r"[^ ]+", transliterate_word, text)].append(text)
    labels = {}
    for label, colliding_texts in collisions.items():
        # Unlike a serial number, a code point identifies the text in every figure and table.
        index = _measure_common_prefix(colliding_texts)
        for text in colliding_texts:
            has_suffix = text != label and index < len(text)
            labels[text] = f"{label} (U+{ord(text[index]):04X})" if has_suffix else label
    return _number_duplicates(labels)


def find_unsupported_characters(
    texts: Iterable[str], is_supported: Callable[[str], object]
) -> set[str]:
    """Return the characters of `texts` for which `is_supported` is false."""
    return {character for character in set("".join(texts)) if not is_supported(character)}


def _elide_middle(text: str, max_width: int) -> str:
    if cell_len(text) <= max_width:
        return text
    head_width = max_width // 3
    head = set_cell_size(text, head_width).rstrip()
    tail = set_cell_size(text[::-1], max_width - head_width - 1)[::-1].lstrip()
    return head + ELLIPSIS + tail


def _extract_distinct_tokens(texts: Sequence[str]) -> list[str]:
    token_lists = [TOKEN_PATTERN.findall(text) for text in texts]
    shared_tokens = set(token_lists[0]).intersection(*token_lists)
    return [ELLIPSIS.join(t for t in tokens if t not in shared_tokens) for tokens in token_lists]


def _strip_common_affixes(texts: Sequence[str]) -> list[str]:
    prefix_length = _measure_common_prefix(texts)
    remainders = [text[prefix_length:] for text in texts]
    suffix_length = _measure_common_prefix([text[::-1] for text in remainders])
    return [text[: len(text) - suffix_length] + ELLIPSIS for text in remainders]


def _measure_common_prefix(texts: Sequence[str]) -> int:
    return min(Prefix.similarity(texts[0], text) for text in texts)


def _number_duplicates(labels: Mapping[str, str]) -> dict[str, str]:
    """Append ` #2`, ` #3`, ... to repeated labels. A text that is its own label is unchanged."""
    used_labels = {label for text, label in labels.items() if label == text}
    unique_labels = {}
    for text, label in sorted(labels.items()):
        unique_label, suffix = label, 1
        while unique_label != text and unique_label in used_labels:
            suffix += 1
            unique_label = f"{label} #{suffix}"
        used_labels.add(unique_label)
        unique_labels[text] = unique_label
    return unique_labels
