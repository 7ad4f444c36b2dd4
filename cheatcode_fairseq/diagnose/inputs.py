"""The test set and the systems' translations, read and checked against each other."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.text import (
    OPENERS,
    STANDARD_INPUT,
    InputCheckError,
    build_line_count_error,
    suggest_skipping_checks,
)
from cheatcode_fairseq.diagnose.checks.checker import InputChecker
from cheatcode_fairseq.diagnose.checks.input_text import InputText
from cheatcode_fairseq.diagnose.checks.line_alignment import ReferenceIndex
from cheatcode_fairseq.diagnose.input_files import FileText, InputFileReader, count_lines_with_text
from cheatcode_fairseq.diagnose.memory_text import TextSource

MAX_SYSTEMS = 1000


@dataclass(frozen=True)
class Inputs:
    """Normalised lines, with the same line count in every list.

    Attributes:
        references: The references. An empty string after the first list is a missing reference.
            The first list is empty only on a line where all are.
        systems: Each system's translations, by name.
        source: The source, if one was provided.
        target_lang: The target language that a WMT XML or SGM file declares.
        line_labels: Each line's `docid`, `domain` and `origlang`, where such a file has them.
    """

    references: list[list[str]]
    systems: dict[str, list[str]]
    source: list[str] | None
    target_lang: str | None = None
    line_labels: dict[str, list[str]] = field(default_factory=dict)


def read_inputs(
    references: Sequence[TextSource],
    systems: Sequence[tuple[str, TextSource]],
    source: TextSource | None,
    *,
    lowercase: bool = False,
    skip_checks: bool = False,
) -> Inputs:
    """Read and check the files of an analysis.

    A WMT XML or SGM file contributes all its references or systems. `lowercase` disables the
    comparison of case, and `skip_checks` every heuristic check.
    """
    if not references or not systems:
        raise CheatcodeError("Pass a reference (--ref) and a system (--hyp or --hyp-dir).")
    return _read_files(references, systems, source, lowercase, skip_checks)


def read_test_set(reference: Path, source: Path | None, *, skip_checks: bool = False) -> Inputs:
    """Read and check a test set as `read_inputs` does, before any translation of it exists."""
    return _read_files([reference], [], source, False, skip_checks)


def systems_in(folder: Path) -> list[tuple[str, Path]]:
    """List the files of a directory as systems, for the `hyps` of `analyze`.

    Args:
        folder: A directory with one system's translations in each file. Hidden files and
            subdirectories are ignored.

    Returns:
        `(name, path)` pairs in natural order, so `iter20` precedes `iter100`. The name is the
        file's name without its extension.

    Raises:
        CheatcodeError: If `folder` is not a directory or has no files.
    """
    if not folder.is_dir():
        raise CheatcodeError(f"{folder} is not a directory.")
    paths = [path for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
    if not paths:
        raise CheatcodeError(f"{folder} has no files.")
    systems = [(get_system_name(path), path) for path in paths]
    return sorted(systems, key=lambda system: build_natural_sort_key(system[0]))


def get_system_name(path: Path) -> str:
    """Return the default name of a system: `iter10` for `iter10.en.gz`, `output.3` unchanged."""
    if path == STANDARD_INPUT:
        return "stdin"
    name = Path(path.stem if path.suffix in OPENERS else path.name)
    return name.stem if name.suffix[1:].isalpha() else name.name


def build_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that compares the numbers in `name` by value."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


@suggest_skipping_checks()
def _read_files(
    reference_paths: Sequence[TextSource],
    system_paths: Sequence[tuple[str, TextSource]],
    source_path: TextSource | None,
    lowercase: bool,
    skip_checks: bool,
) -> Inputs:
    _check_system_names(system_paths)
    paths = [*reference_paths, source_path, *(path for _, path in system_paths)]
    if (use_count := paths.count(STANDARD_INPUT)) > 1:
        raise CheatcodeError(f"Standard input (-) can be read once, but {use_count} files name it.")
    reader = InputFileReader(reference_paths[0], skip_checks=skip_checks)
    references = [text for path in reference_paths for text in reader.read_texts(path, "ref")]
    source = reader.read_texts(source_path, "src")[0] if source_path else None
    named_texts = [
        pair for name, path in system_paths for pair in _read_systems(reader, name, path)
    ]
    _check_system_names([(name, text.label) for name, text in named_texts])

    # Trailing blank lines of the first reference are gaps if another reference has text there.
    line_count = min(
        len(references[0].lines), max(count_lines_with_text(text.lines) for text in references)
    )
    first_reference = replace(references[0], lines=references[0].lines[:line_count])
    references = [_trim_lines(text, first_reference) for text in references]
    source = source and _trim_lines(source, first_reference)
    systems = {name: _trim_lines(text, first_reference) for name, text in named_texts}
    translations = [*references, *systems.values()]
    if not skip_checks:
        _check_declared_languages(translations)
        checker = InputChecker(
            [_wrap_text(text) for text in references],
            _wrap_text(source) if source else None,
            lowercase=lowercase,
        )
        checker.check_test_set()
        for text in systems.values():
            checker.check_translation(_wrap_text(text))

    line_labels = reader.get_line_labels(source_path) if source_path else {}
    line_labels |= reader.get_line_labels(reference_paths[0])
    return Inputs(
        references=_fill_first_reference([text.lines for text in references]),
        systems={name: text.lines for name, text in systems.items()},
        source=source.lines if source else None,
        target_lang=next((text.lang for text in translations if text.lang), None),
        line_labels={name: values[:line_count] for name, values in line_labels.items()},
    )


def _wrap_text(text: FileText) -> InputText:
    return InputText(text.label, text.lines)


def _read_systems(
    reader: InputFileReader, name: str, path: TextSource
) -> list[tuple[str, FileText]]:
    """Return the systems in `path`. Of several, `name` selects one if it is a declared name."""
    texts = reader.read_texts(path, "hyp")
    texts = [text for text in texts if text.author == name] or texts
    return [(name if len(texts) == 1 else text.author, text) for text in texts]


def _trim_lines(text: FileText, reference: FileText) -> FileText:
    """Drop the blank lines of `text` beyond the end of `reference`. Raise if the counts differ."""
    expected_count = len(reference.lines)
    lines = text.lines[: max(expected_count, count_lines_with_text(text.lines))]
    if len(lines) != expected_count:
        error = build_line_count_error(text.label, len(lines), reference.label, expected_count)
        actual, expected = _wrap_text(text), _wrap_text(reference)
        if misalignment := ReferenceIndex(expected).find_misalignment(actual):
            raise CheatcodeError(f"{error} {misalignment.describe(actual, expected)}")
        raise error
    return replace(text, lines=lines)


def _fill_first_reference(references: list[list[str]]) -> list[list[str]]:
    """Fill each gap of the first reference, in place, by moving the next reference's line there."""
    for index, line in enumerate(references[0]):
        if not line and (donor := next((lines for lines in references if lines[index]), None)):
            references[0][index], donor[index] = donor[index], ""
    return references


def _check_declared_languages(texts: Sequence[FileText]) -> None:
    labels_by_lang = {
        re.split("[-_]", text.lang)[0].lower(): text.label for text in texts if text.lang
    }
    if len(labels_by_lang) > 1:
        declarations = ", ".join(f"{lang} in {label}" for lang, label in labels_by_lang.items())
        raise InputCheckError(f"The files declare different target languages: {declarations}.")


def _check_system_names(systems: Sequence[tuple[str, TextSource | str]]) -> None:
    if len(systems) > MAX_SYSTEMS:
        raise CheatcodeError(f"{len(systems):,} systems exceed the limit of {MAX_SYSTEMS:,}.")
    for name, use_count in Counter(name for name, _ in systems).items():
        if use_count == 1 and name.strip() and name.isprintable():
            continue
        paths = " and ".join(str(path) for other_name, path in systems if other_name == name)
        if use_count > 1:
            raise CheatcodeError(
                f"Duplicate system name {name!r}, for {paths}. Name each with --hyp NAME=FILE."
            )
        raise CheatcodeError(f"{paths} needs a printable system name, not {name!r}.")
