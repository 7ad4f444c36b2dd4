"""Defects that paraphrase does not explain, such as untranslated words and repetition.

Each rule also fires on some good translations. So it is applied in both directions, to the output
against the reference and to the reference against the output. If both are fair translations, the
two counts are about equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from cheatcode_fairseq.core.false_discovery import SIGNIFICANCE_LEVEL
from cheatcode_fairseq.core.result_sections import Defect, DefectKind

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*")
MIN_UNTRANSLATED_LETTERS = 3
MAX_REPEATED_WORDS = 4
TRUNCATED_LENGTH_RATIO = 0.6
# Human translators differ too, so a significant excess also needs this ratio of the two counts,
# and this fraction of the lines.
MIN_EXCESS_RATIO, MIN_EXCESS_FRACTION = 3, 0.02


@dataclass(frozen=True)
class Line:
    text: str

    @cached_property
    def words(self) -> list[str]:
        return WORD.findall(self.text)

    @cached_property
    def has_repetition(self) -> bool:
        """Whether a sequence of up to `MAX_REPEATED_WORDS` words is directly repeated."""
        words = self.words
        return any(
            words[start : start + length] == words[start + length : start + 2 * length]
            for length in range(1, MAX_REPEATED_WORDS + 1)
            for start in range(len(words) - length)
            if words[start] == words[start + length]
        )


class DefectFinder:
    """Without `source`, untranslated words are not looked for."""

    def __init__(self, reference: Sequence[str], source: Sequence[str] | None) -> None:
        self.reference = list(map(Line, reference))
        self.kinds: list[DefectKind] = ["repetition", "truncation", "any"]
        self.source_words: list[set[str]] = [set()] * len(reference)
        if source:
            self.kinds.insert(0, "untranslated")
            self.source_words = [
                {w for w in WORD.findall(x) if w.islower() and len(w) >= MIN_UNTRANSLATED_LETTERS}
                for x in source
            ]

    def find_defects(self, output: Sequence[str]) -> dict[DefectKind, Defect]:
        """Return, for each kind, the lines where only `output` has it, and the converse count."""
        from scipy.special import bdtr

        lines: dict[DefectKind, list[int]] = {kind: [] for kind in self.kinds}
        reference_counts = dict.fromkeys(self.kinds, 0)
        texts = zip(map(Line, output), self.reference, self.source_words, strict=True)
        for line_number, (line, reference, source_words) in enumerate(texts, 1):
            in_output = _find_kinds(line, reference, source_words)
            in_reference = _find_kinds(reference, line, source_words)
            for kind in in_output - in_reference:
                lines[kind].append(line_number)
            for kind in in_reference - in_output:
                reference_counts[kind] += 1
        defects: dict[DefectKind, Defect] = {}
        for kind, reference_count in reference_counts.items():
            count = len(lines[kind])
            p_value = bdtr(reference_count, count + reference_count, 0.5)  # a one-sided sign test
            defects[kind] = {
                "lines": lines[kind],
                "reference_lines": reference_count,
                "is_excess": bool(p_value <= SIGNIFICANCE_LEVEL / len(self.kinds))
                and count >= MIN_EXCESS_RATIO * reference_count
                and count - reference_count >= MIN_EXCESS_FRACTION * len(output),
            }
        return defects


def _find_kinds(line: Line, other: Line, source_words: set[str]) -> set[DefectKind]:
    """Return the defects of `line`, given `other`, a translation of the same source."""
    has_defect: dict[DefectKind, bool] = {
        "untranslated": bool(source_words.intersection(line.words).difference(other.words)),
        "repetition": line.has_repetition,
        "truncation": len(line.text) < TRUNCATED_LENGTH_RATIO * len(other.text),
    }
    has_defect["any"] = any(has_defect.values())  # tests rare kinds together, with more power
    return {kind for kind, is_present in has_defect.items() if is_present}
