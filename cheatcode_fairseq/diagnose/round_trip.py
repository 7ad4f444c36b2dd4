"""Finds the reference words that the model's tokeniser does not reproduce.

No amount of cheating can make the model produce them, so they are not counted as its errors.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.result_sections import RoundTripLine, RoundTripSection
from cheatcode_fairseq.core.text import build_line_count_error, normalise_line, read_raw_lines
from cheatcode_fairseq.diagnose.matching import UNMATCHED, TokenizerChange, match_sentence
from cheatcode_fairseq.diagnose.memory_text import MemoryText, TextSource
from cheatcode_fairseq.tagging.tagger import Sentence

# A file that loses more of the reference's words is a translation, and would hide real errors.
MAX_LOST_FRACTION = 0.3
MIN_CHECKED_WORDS = 100


def read_round_trip(path: TextSource, reference_label: str, line_count: int) -> MemoryText:
    """Read the encoded and decoded reference, which must have `line_count` lines."""
    lines = list(map(normalise_line, read_raw_lines(path) if isinstance(path, Path) else path))
    if len(lines) < line_count or any(lines[line_count:]):
        raise build_line_count_error(str(path), len(lines), reference_label, line_count)
    return MemoryText(str(path), lines[:line_count])


def find_tokenizer_changes(
    reference: Sequence[Sentence], round_trip: Sequence[Sentence]
) -> dict[int, TokenizerChange]:
    """Return the change of each line whose words differ in `round_trip`, by line index."""
    changes = {}
    for line, (original, decoded) in enumerate(zip(reference, round_trip, strict=True)):
        if original.words != decoded.words:
            match = match_sentence(original, decoded)
            pairs = zip(decoded.words, match.reference_indices, strict=True)
            changes[line] = TokenizerChange(
                lost_indices=tuple((~match.correct_mask).nonzero()[0].tolist()),
                substitutes=tuple(word for word, index in pairs if index == UNMATCHED),
            )
    return changes


def check_round_trip(
    path: TextSource, section: RoundTripSection, reference: Sequence[Sentence]
) -> None:
    """Raise if so many words are lost that `path` is unlikely to be a round trip."""
    word_count = sum(len(sentence.words) for sentence in reference)
    if word_count >= MIN_CHECKED_WORDS and section["words"] > MAX_LOST_FRACTION * word_count:
        raise CheatcodeError(
            f"The round trip {path} lacks {section['words']:,} of the reference's {word_count:,} "
            "words. It must be the first reference, encoded and decoded by a tokeniser that covers "
            "its language. Pass --skip-input-checks to use it anyway."
        )


def build_round_trip_section(
    changes: Mapping[int, TokenizerChange],
    reference: Sequence[Sentence],
    round_trip_lines: Sequence[str],
) -> RoundTripSection:
    lines = [
        RoundTripLine(
            line=line + 1,
            indices=list(change.lost_indices),
            words=[reference[line].words[index] for index in change.lost_indices],
            round_trip=round_trip_lines[line],
        )
        for line, change in changes.items()
        if change.lost_indices
    ]
    return {"words": sum(len(line["words"]) for line in lines), "lines": lines}
