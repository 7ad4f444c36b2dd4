"""The reader of `--terms`: a list of words and phrases, or a two-column glossary."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.file_formats import detect_text_format
from cheatcode_fairseq.core.files import StrPath
from cheatcode_fairseq.core.text import SAMPLE_LINE_COUNT, normalise_line, read_raw_lines
from cheatcode_fairseq.diagnose.memory_text import is_path, resolve_text_input

TermRow = tuple[str, ...]  # (target,) or (source, target)
TermsInput = StrPath | Mapping[str, str] | Iterable[str | Sequence[str]]
MAX_TERMS, MAX_TERM_CHARACTERS = 500_000, 500
EXPECTED_FORMAT = "Pass one term per line, or a source term, a tab and a target term."
# A first row of only these words is a header.
HEADER_WORDS = {"source", "target", "src", "tgt", "trg", "term", "translation"}


def read_terms(name: str, value: TermsInput) -> list[TermRow]:
    """Return the distinct rows of `--terms name=value`, which all have one or two columns."""
    if is_path(value):
        label, rows = str(value), _read_file_rows(Path(value), name)  # type: ignore[arg-type]
    else:
        label = f"terms[{name!r}]"
        rows = _convert_rows(value, label)  # type: ignore[arg-type]
    terms: dict[TermRow, int] = {}
    for line_number, fields in enumerate(rows, 1):
        row = list(map(normalise_line, fields))
        while row and not row[-1]:
            row.pop()
        if not row:
            continue
        first_row, first_line = next(iter(terms.items()), (tuple(row), line_number))
        location = f"--terms {name}: {label}, line {line_number}"
        if len(row) > 2:
            raise CheatcodeError(f"{location} has {len(row)} columns. {EXPECTED_FORMAT}")
        if not row[0]:
            raise CheatcodeError(f"{location} has an empty first column. {EXPECTED_FORMAT}")
        if len(row) != len(first_row):
            raise CheatcodeError(
                f"{location} has a column count of {len(row)}, but line {first_line} has "
                f"{len(first_row)}. {EXPECTED_FORMAT}"
            )
        if max(map(len, row)) > MAX_TERM_CHARACTERS:
            raise CheatcodeError(f"{location}: a term exceeds {MAX_TERM_CHARACTERS} characters.")
        terms.setdefault(tuple(row), line_number)
        if len(terms) > MAX_TERMS:
            raise CheatcodeError(f"--terms {name}: {label} exceeds {MAX_TERMS:,} terms.")
    if not terms:
        raise CheatcodeError(f"--terms {name}: {label} has no terms.")
    return list(terms)


def _convert_rows(value: Iterable[str | Sequence[str]], label: str) -> Iterator[Sequence[str]]:
    if not isinstance(value, Iterable) or hasattr(value, "columns"):
        raise CheatcodeError(
            f"{label} must be a path, a list or a dictionary, not {type(value).__name__}."
        )
    for index, row in enumerate(value.items() if isinstance(value, Mapping) else value):
        fields = row.split("\t") if isinstance(row, str) else row
        yield list(resolve_text_input(fields, f"{label}[{index}]"))  # type: ignore[arg-type]


def _read_file_rows(path: Path, name: str) -> Iterator[Sequence[str]]:
    lines = list(read_raw_lines(path))
    sample = [line.strip() for line in lines[:SAMPLE_LINE_COUNT] if line.strip()]
    suffixes = {suffix.lower() for suffix in path.suffixes}
    format_name = detect_text_format(path, sample)
    if format_name and not format_name.startswith(("a TSV", "a CSV")):
        raise CheatcodeError(f"--terms {name}: {path} is {format_name}. {EXPECTED_FORMAT}")
    delimiter = "\t"
    if sample and not any("\t" in line for line in sample):
        if ".csv" in suffixes:
            delimiter = ";" if all(";" in line for line in sample) else ","
        elif len(sample) > 1 and (mark := _find_other_separator(sample)):
            raise CheatcodeError(
                f"--terms {name}: every line of {path} contains {mark!r}, which is not its column "
                f"separator. {EXPECTED_FORMAT} For commas or semicolons, name the file *.csv."
            )
    rows: list[list[str]]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error as error:
        if delimiter != "\t":
            raise CheatcodeError(f"--terms {name}: {path} is invalid CSV: {error}.") from None
        rows = []
    if delimiter == "\t" and len(rows) != len(lines):  # quotation marks that are not quoting
        rows = [line.split("\t") for line in lines]
    if len(rows) > 1 and lines[0].strip() in ("sep=,", "sep=;"):  # Excel's delimiter hint
        rows[0] = []
    if len(rows) > 1 and len(rows[0]) > 1:
        words = " ".join(rows[0]).casefold().replace("_", " ").split()
        if HEADER_WORDS.issuperset(words):
            rows[0] = []
    return iter(rows)


def _find_other_separator(lines: Sequence[str]) -> str | None:
    marks = (",", ";", "|", "=", "->", "→")
    return next((mark for mark in marks if all(mark in line for line in lines)), None)
