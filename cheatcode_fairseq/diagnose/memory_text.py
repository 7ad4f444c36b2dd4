"""Text that the Python API receives as lines, where the command line has a path."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import regex

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.files import StrPath, write_lines
from cheatcode_fairseq.core.text import STANDARD_INPUT, normalise_line

TextInput = StrPath | Iterable[str]  # a path, or the lines themselves
INVALID_CHARACTER = regex.compile(r"[\0\p{Surrogate}]")


@dataclass(frozen=True, eq=False)
class MemoryText:
    """Normalised lines. Error messages show `label` instead of a path."""

    label: str
    lines: list[str]

    def __str__(self) -> str:
        return self.label

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines)


TextSource = Path | MemoryText


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def resolve_text_input(value: TextInput, label: str) -> TextSource:
    """Return `value` as a path, or as lines that are named `label` in error messages."""
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, MemoryText):
        return value
    if not _is_ordered_iterable(value):
        raise CheatcodeError(
            f"{label} must be a path or a list of strings, not {type(value).__name__}."
        )
    lines = []
    for index, line in enumerate(value):
        if not isinstance(line, str):
            raise CheatcodeError(f"{label}[{index}] must be a string, not {line!r:.60}.")
        if INVALID_CHARACTER.search(line):
            raise CheatcodeError(f"{label}[{index}] contains a NUL or a surrogate code point.")
        lines.append(normalise_line(line))
    return MemoryText(label, lines)


def resolve_references(
    ref: TextInput | Iterable[TextInput], has_memory_systems: bool
) -> list[TextSource]:
    """Return the references in `ref`: a path, the lines of one reference, or a list of either."""
    if not isinstance(ref, list | tuple):
        if is_path(ref) or not _is_ordered_iterable(ref):
            return [resolve_text_input(ref, "ref")]  # type: ignore[arg-type]
        ref = list(ref)  # type: ignore[arg-type]
    strings = [item for item in ref if isinstance(item, str)]
    has_nested_input = any(not isinstance(x, str) and isinstance(x, Iterable) for x in ref)
    has_path_object = any(isinstance(item, os.PathLike) for item in ref)
    if has_nested_input or has_path_object or _are_filenames(strings, has_memory_systems):
        return [resolve_text_input(item, f"ref[{index}]") for index, item in enumerate(ref)]
    return [resolve_text_input(ref, "ref")]  # type: ignore[arg-type]


def materialise_corpus(text: TextSource | None, directory: Path) -> Path | None:
    """Return the path of a training corpus, after writing it to `directory` if it is in memory."""
    if not isinstance(text, MemoryText):
        return text
    write_lines(path := directory / text.label, text.lines)
    return path


def _is_ordered_iterable(value: object) -> bool:
    """A set has no line order, and a mapping or a data frame iterates over its keys."""
    is_unordered = isinstance(value, Mapping | set | frozenset) or hasattr(value, "columns")
    return isinstance(value, Iterable) and not is_unordered


def _are_filenames(strings: list[str], has_memory_systems: bool) -> bool:
    """Return whether `strings` are the paths of references, rather than the lines of one."""
    existing_count = sum(
        Path(x) == STANDARD_INPUT or (os.path.exists(x) and not os.path.isdir(x))  # noqa: PTH110, PTH112
        for x in strings
    )
    if 2 * existing_count >= len(strings):
        return True
    # A mistyped path must fail as a missing file.
    return not has_memory_systems and all(regex.search(r"[./\\]\w+$", x) for x in strings)
