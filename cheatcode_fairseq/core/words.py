"""Language-independent word splitting, for comparing lines without a tagger."""

import unicodedata

import regex

# Line_Break=SA covers Thai, Lao, Khmer and Myanmar.
UNSPACED_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]")


class _WordBoundaryTable(dict[int, str]):
    """A `str.translate` table, filled on demand, that turns every word boundary into a space."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        category = unicodedata.category(character)
        if category == "Cf":  # soft hyphens and zero-width characters
            replacement = ""
        elif category[0] not in "LMN":
            replacement = " "
        else:
            replacement = f" {character} " if UNSPACED_CHARACTER.match(character) else character
        self[code_point] = replacement
        return replacement


_WORD_BOUNDARIES = _WordBoundaryTable()


def split_folded_words(line: str) -> list[str]:
    """Return the words of `line` in NFKC, case-folded and without punctuation or symbols.

    In a script that is written without spaces, each character is a word.
    """
    return unicodedata.normalize("NFKC", line).casefold().translate(_WORD_BOUNDARIES).split()
