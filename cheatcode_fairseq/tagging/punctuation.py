"""Moses's punctuation normalisation, which the paper applies before tokenisation."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

import regex

# Moses's rules treat "<" like the end of a line, and no line contains a NUL.
LINE_SEPARATOR = "<\0"
# These are not whitespace in Unicode, so sacreBLEU scores them. Word matching ignores them.
ZERO_WIDTH_CHARACTERS = "\u180e\u200b\u2060"
# Equivalents of Moses's patterns that skip single spaces, and that do not rescan a run of
# punctuation from each of its characters.
FASTER_PATTERNS = {
    " +": "  +",
    r'(\.+)"(\s*[^<])': r'(\.++)(*SKIP)"(\s*[^<])',
}
# A line with single spaces and no match of this pattern is unchanged by `normalise_block`.
AFFECTED_CHARACTER = re.compile(
    rf"""[()`„“”–—´‘’‚…«»{ZERO_WIDTH_CHARACTERS}'"%:;]"""
    r"(?<![^']')"  # unless it is a single apostrophe,
    r'(?<![^,.]"(?![,.]))'  # a quotation mark with no adjacent comma or full stop,
    r"(?<![^ ][%:;])"  # or one of these without a space before it
)


def normalise_block(lines: Sequence[str], lang: str) -> str:
    """Return `lines` normalised in one pass and joined by line feeds."""
    text = remove_zero_width(LINE_SEPARATOR.join(lines))
    for pattern, replacement in _compile_rules(lang):
        text = pattern.sub(replacement, text)
    return text.replace(LINE_SEPARATOR, "\n")


def normalise_unordered(lines: Iterable[str], lang: str) -> list[str]:
    """Return the lines of `normalise_block` in any order. `lines` must have single spaces."""
    unaffected: list[str] = []
    affected: list[str] = []
    for line in lines:
        (affected if AFFECTED_CHARACTER.search(line) else unaffected).append(line)
    return unaffected + (normalise_block(affected, lang).split("\n") if affected else [])


def remove_zero_width(text: str) -> str:
    for character in ZERO_WIDTH_CHARACTERS:
        text = text.replace(character, "")
    return text


def normalise_punctuation(lines: Sequence[str], lang: str) -> list[str]:
    """Return normalised lines with single spaces, because spaCy tokenises any other whitespace."""
    if not lines:
        return []
    return [" ".join(line.split()) for line in normalise_block(lines, lang).split("\n")]


@cache
def _compile_rules(lang: str) -> list[tuple[regex.Pattern[str], str]]:
    """Compile sacremoses's rules with `regex`, which skips ahead to a pattern's literals."""
    from sacremoses import MosesPunctNormalizer

    return [
        (regex.compile(FASTER_PATTERNS.get(pattern, pattern)), replacement)
        for pattern, replacement in MosesPunctNormalizer(lang=lang).substitutions
    ]
