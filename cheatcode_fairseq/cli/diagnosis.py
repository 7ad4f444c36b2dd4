"""The flags and the final output that `analyze` and `study` share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from cheatcode_fairseq.core.errors import CheatcodeError

if TYPE_CHECKING:
    from cheatcode_fairseq.diagnose.analysis import Analysis
    from cheatcode_fairseq.diagnose.options import Options

DEFAULT_COMET_MODEL = "Unbabel/wmt22-comet-da"


def add_output_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the output directory"
    )


def add_analysis_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("analysis")
    for flag, description in (
        ("--groups", "one label for each test line, such as its domain"),
        ("--terms", "one word or phrase per line, or a source term, a tab and a target term"),
    ):
        help_text = f"{description}; may be repeated"
        group.add_argument(flag, action="append", default=[], metavar="NAME=FILE", help=help_text)
    group.add_argument(
        "--spacy-model",
        metavar="NAME",
        help="any spaCy pipeline, by name or directory (default: the smallest installed)",
    )
    group.add_argument(
        "--min-name-count",
        type=int,
        metavar="N",
        help="the training count from which a missed name is frequent (default: 10)",
    )
    group.add_argument(
        "--frequency-cutoffs",
        type=_parse_integers,
        metavar="N,N,...",
        help="the lower bounds of the frequency bands (default: 1,10,100 and so on)",
    )
    group.add_argument(
        "--comet",
        nargs="?",
        const=DEFAULT_COMET_MODEL,
        metavar="MODEL",
        help=f"also score with COMET, by hub name or checkpoint (default: {DEFAULT_COMET_MODEL})",
    )
    group.add_argument(
        "--detector",
        metavar="DIR",
        help="also score how machine-like each output reads (see `cheatcode translationese`)",
    )
    group.add_argument("--lowercase", action="store_true", help="ignore case in every score")
    group.add_argument(
        "--skip-input-checks",
        action="store_true",
        help="score the text even if it looks tokenised, lower-cased, segmented or misaligned",
    )
    group.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")


def build_options(args: Namespace) -> "Options":
    from cheatcode_fairseq.diagnose.options import Options

    values = {field.name: getattr(args, field.name, None) for field in fields(Options)}
    values |= {flag: _collect_named_paths(flag, values[flag] or []) for flag in ("groups", "terms")}
    provided = {name: value for name, value in values.items() if value is not None}
    return Options(cache=not args.no_cache, **provided)


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Lock `directory`. If this creates it and the run fails before writing, remove it again."""
    from cheatcode_fairseq.core.files import LOCK_FILENAME, lock_directory

    new_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    with lock_directory(directory):
        try:
            yield
        except BaseException:
            if new_directories:
                with suppress(OSError):  # `rmdir` fails if there is any other file
                    (directory / LOCK_FILENAME).unlink()
                    for path in new_directories:
                        path.rmdir()
            raise


def print_results(analysis: "Analysis", output_directory: Path) -> None:
    from rich.console import Console

    from cheatcode_fairseq.report.summary import print_summary
    from cheatcode_fairseq.report.write import PAGE_FILENAME

    print_summary(analysis.results, Console())
    print(f"Report: {output_directory / PAGE_FILENAME}")


def parse_named_path(argument: str) -> tuple[str, Path]:
    """Parse `NAME=FILE` or `FILE`. Either part may contain "=", so split where a file follows."""
    from cheatcode_fairseq.core.text import STANDARD_INPUT
    from cheatcode_fairseq.diagnose.inputs import get_system_name

    candidates = [
        (argument[:index], Path(argument[index + 1 :]).expanduser())
        for index, character in enumerate(argument)
        if character == "="
    ]
    candidates.append((get_system_name(Path(argument)), Path(argument)))
    readable = (c for c in candidates if c[1] == STANDARD_INPUT or c[1].exists())
    return next(readable, candidates[0])


def _collect_named_paths(flag: str, arguments: list[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for name, path in map(parse_named_path, arguments):
        if name in paths:
            raise CheatcodeError(f"Duplicate --{flag} name {name!r}, for {paths[name]} and {path}.")
        paths[name] = path
    return paths


def _parse_integers(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected integers, as in 1,10,100, not {text!r}") from None
