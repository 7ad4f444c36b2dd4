"""Groupings of the test lines: by the user's labels, by those of WMT markup, and by length."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.file_formats import detect_text_format
from cheatcode_fairseq.core.text import SAMPLE_LINE_COUNT, normalise_line, read_raw_lines
from cheatcode_fairseq.diagnose.categories import build_frequency_bands
from cheatcode_fairseq.diagnose.input_files import count_lines_with_text
from cheatcode_fairseq.diagnose.inputs import Inputs, build_natural_sort_key
from cheatcode_fairseq.diagnose.memory_text import MemoryText, TextInput, resolve_text_input
from cheatcode_fairseq.tagging.tagger import Sentence

LENGTH, NO_LABEL = "length", "(no label)"
LENGTH_CUTOFFS = (10, 20, 30, 40, 60, 100)  # in reference words
MAX_LABELS, MAX_LABEL_CHARACTERS = 1000, 200

Groupings = dict[str, dict[str, NDArray[np.intp]]]  # grouping -> label -> line indices


def read_line_labels(name: str, value: TextInput) -> MemoryText:
    """Read the labels of `--groups name=value`, one for each line."""
    text = resolve_text_input(value, f"groups[{name!r}]")
    if not isinstance(text, MemoryText):
        raw_lines = list(read_raw_lines(text))
        format_name = detect_text_format(text, raw_lines[:SAMPLE_LINE_COUNT])
        if not format_name and any("\t" in line.strip() for line in raw_lines):
            format_name = "a table with several columns"
        if format_name:
            raise CheatcodeError(
                f"--groups {name}: {text} is {format_name}. Pass one plain label for each test "
                "line, and repeat --groups for each column."
            )
        text = MemoryText(str(text), list(map(normalise_line, raw_lines)))
    if not any(text.lines):
        raise CheatcodeError(f"--groups {name}: {text} has no labels.")
    if (label_count := len(set(text.lines))) > MAX_LABELS:
        raise CheatcodeError(
            f"--groups {name}: {text} has {label_count:,} distinct labels, and the limit is "
            f"{MAX_LABELS:,}."
        )
    for line_number, label in enumerate(text.lines, 1):
        if len(label) > MAX_LABEL_CHARACTERS:
            raise CheatcodeError(
                f"--groups {name}: {text}, line {line_number}: {len(label):,} characters exceed "
                f"the limit of {MAX_LABEL_CHARACTERS} for a label."
            )
    return text


def check_label_count(name: str, text: MemoryText, line_count: int) -> None:
    """Raise unless `text` has `line_count` labels, apart from trailing blank lines."""
    actual_count = min(len(text.lines), max(line_count, count_lines_with_text(text.lines)))
    if actual_count != line_count:
        hint = " If its first line is a header, remove it." * (actual_count == line_count + 1)
        raise CheatcodeError(
            f"--groups {name}: {text} has {actual_count:,} lines, but the test set has "
            f"{line_count:,}. Pass one label for each test line.{hint}"
        )


def collect_line_labels(
    inputs: Inputs, groups: Mapping[str, TextInput], reference: Sequence[Sentence]
) -> dict[str, list[str]]:
    """Return each grouping's label for each line. A name in `groups` overrides a built-in one."""
    labels = {name: read_line_labels(name, value).lines for name, value in groups.items()}
    for name, values in inputs.line_labels.items():
        if len(set(values)) <= MAX_LABELS:
            labels.setdefault(name, values)
    _, bands = build_frequency_bands((), LENGTH_CUTOFFS)
    bands[0] = f"1-{LENGTH_CUTOFFS[0] - 1}"  # also for an empty line
    lengths = [bands[bisect_right(LENGTH_CUTOFFS, len(s.words))] for s in reference]
    labels.setdefault(LENGTH, lengths)
    return {
        name: [label or NO_LABEL for label in values[: len(reference)]]
        for name, values in labels.items()
    }


def build_groupings(line_labels: Mapping[str, Sequence[str]]) -> Groupings:
    """Return the line indices of each label, with the labels in natural order."""
    groupings: Groupings = {}
    for name, labels in line_labels.items():
        indices: dict[str, list[int]] = {}
        for index, label in enumerate(labels):
            indices.setdefault(label, []).append(index)
        ordered = sorted(indices, key=build_natural_sort_key)
        groupings[name] = {label: np.array(indices[label]) for label in ordered}
    return groupings
