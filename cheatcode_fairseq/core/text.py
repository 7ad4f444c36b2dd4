"""The reader of users' text: UTF-8, one sentence per line, plain or compressed."""

import bz2
import gzip
import lzma
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.file_formats import describe_binary_format, detect_text_format
from cheatcode_fairseq.core.subword_marks import (
    MIN_MARKED_FRACTION,
    SUBWORD_SCHEMES,
    describe_segmented_text,
)

STANDARD_INPUT = Path("-")
MAX_LINE_BYTES = 1_000_000
MAX_LINE_CHARACTERS = 20_000  # applies to lines that are tagged
BYTE_ORDER_MARK = "\ufeff"  # also occurs inside concatenated files
SUBWORD_MARKS = ("▁", "@@")  # the schemes of fairseq dictionaries
SAMPLE_LINE_COUNT = 1000


class InputCheckError(CheatcodeError):
    """A heuristic check rejected the input. `--skip-input-checks` disables these checks."""


@contextmanager
def suggest_skipping_checks() -> Iterator[None]:
    """Add the override flag to an `InputCheckError`, for callers that honour the flag."""
    try:
        yield
    except InputCheckError as error:
        raise CheatcodeError(
            f"{error} If the file is as intended, pass --skip-input-checks."
        ) from None


@contextmanager
def _open_zstd(path: Path, mode: str) -> Iterator[Any]:
    from compression import zstd  # Python 3.14 and later

    try:
        with zstd.ZstdFile(path, "rb") as file:
            yield file
    except zstd.ZstdError as error:
        raise OSError(str(error)) from None


OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": _open_zstd,
}


def _open_binary(path: Path) -> AbstractContextManager[IO[bytes]]:
    if path == STANDARD_INPUT:
        return nullcontext(sys.stdin.buffer)
    return OPENERS.get(path.suffix, open)(path, "rb")


def read_raw_lines(path: Path) -> Iterator[str]:
    """Yield the decoded lines of `path` with their terminators, opening it once.

    Only a line feed ends a line. The path `-` is standard input.
    """
    line_number = 0
    try:
        with _open_binary(path) as file:
            while data := file.readline(MAX_LINE_BYTES + 1):
                line_number += 1
                if line_number == 1 and (message := describe_binary_format(path, data)):
                    raise CheatcodeError(message)
                if len(data) > MAX_LINE_BYTES:
                    raise CheatcodeError(
                        f"{path}, line {line_number}: longer than the limit of "
                        f"{MAX_LINE_BYTES:,} bytes. Only a line feed ends a line."
                    )
                line = data.decode("utf-8-sig" if line_number == 1 else "utf-8")
                if "\0" in line:
                    raise CheatcodeError(
                        f"{path}, line {line_number}: contains a NUL byte, so it is not UTF-8 "
                        "text. It may be UTF-16."
                    )
                if line_number == 1 and "\n" not in line and "\r" in line.strip():
                    raise CheatcodeError(
                        f"{path}: lines end in a carriage return alone. Save it with line feeds."
                    )
                yield line
    except UnicodeError:
        raise CheatcodeError(
            f"{path}, line {line_number}: not UTF-8 text. Save it as UTF-8."
        ) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise CheatcodeError(f"Cannot read {path}: {cause}.") from None


def normalise_line(line: str) -> str:
    """Return `line` in NFC, stripped, with each run of white space replaced by one space."""
    if not line.isascii():
        line = unicodedata.normalize("NFC", line.replace(BYTE_ORDER_MARK, ""))
    line = line.strip()
    # U+0020 is the only printable white space.
    return line if line.isprintable() and "  " not in line else " ".join(line.split())


def stream_sentences(path: Path, plain: bool = True) -> Iterator[str]:
    """Yield the normalised lines of `path`, without trailing blank lines, opening it once.

    With `plain`, raise `InputCheckError` before the first line if the first `SAMPLE_LINE_COUNT`
    lines are in a structured format or in subwords.
    """
    raw_lines = read_raw_lines(path)
    sample = list(islice(raw_lines, SAMPLE_LINE_COUNT))
    if plain:
        reject_text_format(path, detect_text_format(path, sample))
        reject_subwords(path, list(map(normalise_line, sample)))
    blank_count, has_text = 0, False
    for line in map(normalise_line, chain(sample, raw_lines)):
        if not line:
            blank_count += 1
            continue
        if blank_count:
            yield from [""] * blank_count
            blank_count = 0
        has_text = True
        yield line
    if not has_text:
        raise CheatcodeError(f"{path} has no text.")


def read_sentences(path: str | PathLike[str]) -> list[str]:
    """Read a plain-text file as the commands do.

    Args:
        path: A UTF-8 file with one sentence per line, or `-` for standard input. A name that
            ends in `.gz`, `.xz`, `.bz2` or `.zst` is decompressed.

    Returns:
        The lines in NFC with single spaces, without trailing blank lines.

    Raises:
        CheatcodeError: If the file is unreadable, empty, not UTF-8, in a structured format such
            as XML or JSON, or segmented into subwords.
    """
    return list(stream_sentences(Path(path)))


def find_subword_example(lines: Sequence[str]) -> str | None:
    """Return a mark of `SUBWORD_MARKS` and a line that has it, if `lines` are segmented with it."""
    for mark in SUBWORD_MARKS:
        indices = SUBWORD_SCHEMES[mark].find_marked_indices(lines)
        if len(indices) > MIN_MARKED_FRACTION * len(lines):
            return f"{mark} in {lines[indices[0]][:60]!r}"
    return None


def reject_text_format(path: Path, format_name: str | None) -> None:
    """Raise `InputCheckError` unless `format_name` is None: its syntax would count as words."""
    if format_name:
        raise InputCheckError(
            f"{path} is {format_name}, not plain text. Extract the text, one sentence per line."
        )


def reject_subwords(path: Path | str, lines: Sequence[str]) -> None:
    """Raise `InputCheckError` if `lines` are segmented: their subwords would count as words."""
    if message := describe_segmented_text(lines):
        raise InputCheckError(f"{path}, {message}")


def build_line_count_error(
    path: Path | str, line_count: int, other_path: Path | str, expected_count: int
) -> CheatcodeError:
    """Return the error for parallel files whose line counts differ."""
    return CheatcodeError(
        f"{path} has {line_count:,} lines, but {other_path} has {expected_count:,}. "
        "Parallel files must have one line for each sentence."
    )
