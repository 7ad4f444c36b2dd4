"""The marks that subword segmenters leave in text."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

MIN_MARKED_FRACTION = 0.1
MIN_AMBIGUOUS_LINES = 10


@dataclass(frozen=True)
class SubwordScheme:
    """A segmentation scheme.

    Attributes:
        mark: The string that the segmenter inserts.
        pattern: Matches `mark` in use. Its groups, concatenated, are part of the decoded text.
        remedy: An imperative sentence that says how to decode the text.
        is_ambiguous: Whether `pattern` also matches ordinary text, such as a hashtag.
        min_marked_fraction: The fraction of lines above which a file counts as segmented.
    """

    mark: str
    pattern: regex.Pattern[str]
    remedy: str
    is_ambiguous: bool = False
    min_marked_fraction: float = MIN_MARKED_FRACTION

    def find_marked_indices(self, lines: Sequence[str]) -> list[int]:
        """Return the indices of the `lines` that match `pattern`."""
        return [
            index
            for index, line in enumerate(lines)
            if self.mark in line and self.pattern.search(line)
        ]

    def describe_line(self, lines: Sequence[str], index: int) -> str:
        """Return the error message for `lines[index]`, to follow a file name and a comma."""
        start = max(0, lines[index].find(self.mark) - 20)
        excerpt = lines[index][start : start + 60]
        return f"line {index + 1}: still in subwords ({self.mark} in {excerpt!r}). {self.remedy}"


SUBWORD_SCHEMES = {
    scheme.mark: scheme
    for scheme in (
        SubwordScheme(
            "▁",
            regex.compile(r"▁(\w+)"),
            "Decode it with SentencePiece (fairseq-generate --post-process sentencepiece).",
        ),
        SubwordScheme(
            "@@",
            regex.compile(r"\b(\w++)@@(?: (?=(\w+|\S))|$)"),
            "Remove the BPE separators (fairseq-generate --post-process subword_nmt).",
            is_ambiguous=True,
        ),
        SubwordScheme(
            "##",
            regex.compile(r"\b(\w++) ##(?=(\w+))"),
            "Decode it with its WordPiece tokeniser.",
            is_ambiguous=True,
        ),
        SubwordScheme(
            "￭",
            regex.compile(r"￭ (?=(\S+))| ￭(\S+)"),
            "Decode it with the OpenNMT tokeniser.",
        ),
        # Ġ is also a capital letter of Maltese, where consecutive words rarely begin with it.
        SubwordScheme(
            "Ġ",
            regex.compile(r"Ġ([^\WĠ]++)(?= ?Ġ)"),
            "Decode it with its byte-level BPE tokeniser.",
            is_ambiguous=True,
            min_marked_fraction=0.3,
        ),
        SubwordScheme(
            "</w>",
            regex.compile(r"\b(\w++) ?</w>"),
            "Decode it with its BPE tokeniser.",
            is_ambiguous=True,
        ),
    )
}


def describe_segmented_text(lines: Sequence[str]) -> str | None:
    """Return an error message if `lines` are segmented, judging by the frequency of marks alone."""
    line_count = sum(map(bool, lines))
    for scheme in SUBWORD_SCHEMES.values():
        indices = scheme.find_marked_indices(lines)
        is_sparse = len(indices) < MIN_AMBIGUOUS_LINES and 2 * len(indices) <= line_count
        if len(indices) > scheme.min_marked_fraction * line_count and not (
            scheme.is_ambiguous and is_sparse
        ):
            return scheme.describe_line(lines, indices[0])
    return None
