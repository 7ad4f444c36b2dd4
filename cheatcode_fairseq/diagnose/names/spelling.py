"""String comparisons that distinguish a respelled word from a garbled one."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex
import snowballstemmer
from babel import Locale
from rapidfuzz.distance import Indel

UNKNOWN_TOKEN = regex.compile(r"<unk>|[⁇\ufffd]")
TO_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "æ": "ae"})
# Letters that NFKD does not decompose into a base letter and an accent.
TO_BASE_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae"})
TO_SIBILANTS = str.maketrans({"š": "sh", "ş": "sh", "ș": "sh", "č": "ch", "ç": "ch", "ž": "zh"})
MIN_GARBLED_SIMILARITY = 0.6  # below this, a word is a different word
PREFIX_LENGTH = 4
IGNORED_CHARACTERS = regex.compile(r"[\p{M}\p{Pd}\s.,'/]")
# The spellings of one sound in different romanisations, and the symbol that replaces them.
CONSONANT_CLASSES = (("tsch|tch|ch", "C"), ("sC|sh", "S"), ("[jy]", "i"), ("q", "k"))
OTHER_CLASSES = (("ou|oo", "u"), ("ee", "i"), ("w", "v"), (r"(.)\1+", r"\1"))


@lru_cache(maxsize=1 << 16)
def normalise_spelling(text: str) -> frozenset[str]:
    """Remove case, accents, spaces and full stops: `Jürgen` gives `jurgen` and `juergen`."""
    text = text.casefold().replace("&", "and")
    return frozenset(
        IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", text.translate(table)))
        for table in (TO_DIGRAPHS, TO_BASE_LETTERS)
    )


def is_respelling(expected: str, actual: str) -> bool:
    """Return whether the two strings have a normalised spelling in common."""
    return not normalise_spelling(expected).isdisjoint(normalise_spelling(actual))


@lru_cache(maxsize=1 << 16)
def compute_similarity(expected: str, actual: str) -> float:
    """Return 1 for a respelling, and at least `MIN_GARBLED_SIMILARITY` for a common prefix."""
    return max(
        max(Indel.normalized_similarity(a, b), MIN_GARBLED_SIMILARITY * _share_prefix(a, b))
        for a in normalise_spelling(expected)
        for b in normalise_spelling(UNKNOWN_TOKEN.sub("?", actual))
    )


def _share_prefix(first: str, second: str) -> bool:
    return len(first) >= PREFIX_LENGTH and first[:PREFIX_LENGTH] == second[:PREFIX_LENGTH]


@cache
def load_stemmer(lang: str) -> Callable[[str], str]:
    """Return Snowball's stemmer of lower-case words for `lang`, or else the identity function."""
    algorithm = Locale("en").languages.get(lang, "").lower().partition(" ")[0]
    if algorithm not in snowballstemmer.algorithms():
        return str
    return lru_cache(maxsize=1 << 16)(snowballstemmer.stemmer(algorithm).stemWord)


def is_transliteration(expected: str, actual: str, strict: bool) -> bool:
    """Return whether the strings differ only in letters that romanisations use interchangeably.

    With `strict`, only `CONSONANT_CLASSES` apply, so that "Klop" is not a form of "Klopp".
    """
    keys = []
    for text in (expected, actual):
        forms = normalise_spelling(text) | normalise_spelling(text.lower().translate(TO_SIBILANTS))
        for pattern, symbol in CONSONANT_CLASSES + (() if strict else OTHER_CLASSES):
            forms = frozenset(re.sub(pattern, symbol, form) for form in forms)
        keys.append(forms)
    return not keys[0].isdisjoint(keys[1])
