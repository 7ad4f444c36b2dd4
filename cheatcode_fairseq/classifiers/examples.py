"""Labelled sentences, before and after tagging."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cheatcode_fairseq.core.files import hash_json
from cheatcode_fairseq.tagging.tagger import Sentence

CLASS_NAMES = ("original", "machine")


@dataclass(frozen=True)
class LabelledLine:
    split: str  # of its file: `train`, `valid` or `test`. A held-out line keeps `train`.
    label: int  # an index into `CLASS_NAMES`
    path: Path
    line_number: int  # 1-based
    text: str

    @property
    def line_id(self) -> str:
        """The identifier in stored records and file names, such as `train.original/1`."""
        return f"{self.split}.{CLASS_NAMES[self.label]}/{self.line_number}"

    def __str__(self) -> str:
        return f"{self.path}, line {self.line_number}"


@dataclass(frozen=True)
class Example(LabelledLine):
    sentence: Sentence


def hash_lines(lines: Sequence[LabelledLine]) -> str:
    """Return a digest of the identifiers and texts of `lines`."""
    return hash_json([(line.line_id, line.text) for line in lines])
