"""Recognises acronyms and abbreviations by their letters."""

from collections.abc import Sequence

import regex

MAX_ACRONYM_LENGTH = 4
ABBREVIATION = regex.compile(r"\p{Lu}{2,}|[A-Z][b-df-hj-np-tv-xz]+")  # capitals, or no vowel


def is_abbreviation(word: str) -> bool:
    return len(word) <= MAX_ACRONYM_LENGTH and bool(ABBREVIATION.fullmatch(word))


def are_abbreviations(words: Sequence[str], expansions: Sequence[str]) -> bool:
    """Return whether each of `words` has some letters of its expansion: "St" and "Street"."""
    return 0 < len(words) == len(expansions) and all(
        is_abbreviation(word) and regex.match(".*?".join(word), expansion, regex.IGNORECASE)
        for word, expansion in zip(words, expansions, strict=True)
    )


def has_acronym(words: Sequence[str], replaced: Sequence[str], phrase: Sequence[str]) -> bool:
    """Return whether one of `words` is the initials of `replaced`, which are words of `phrase`."""
    initials = "".join(word[0] for word in phrase).upper()
    acronyms = (word.replace(".", "") for word in words if word.isupper())
    return any(1 < len(replaced) <= len(acronym) and acronym in initials for acronym in acronyms)
