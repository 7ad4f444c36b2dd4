"""Parses the command line, and prints a `CheatcodeError` or `OSError` without a traceback."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence

from cheatcode_fairseq import GC_THRESHOLD, __version__
from cheatcode_fairseq.cli import analyze, compare, export, setup, study, translationese
from cheatcode_fairseq.core.errors import CheatcodeError

SIGINT_EXIT_STATUS = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cheatcode",
        description="Find what a translation model finds hardest, by letting it cheat by degrees.",
    )
    parser.add_argument("--version", action="version", version=f"cheatcode-fairseq {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, summary in (
        ("setup", setup.add_setup, "install fairseq and spaCy models into this environment"),
        ("demo", study.add_demo, "run a complete study on a synthetic corpus, in a few minutes"),
        ("study", study.add_study, "train on a parallel corpus, cheat, and report what is hard"),
        ("analyze", analyze.add_analyze, "report what is hard in any systems' translations"),
        ("compare", compare.add_compare, "test what a new run fixed and broke, against an old one"),
        ("export", export.add_export, "write a run's hardest lines as a challenge set"),
        (
            "translationese",
            translationese.add_translationese,
            "train detectors of machine translation, and measure their reliance on names",
        ),
        ("user-dir", setup.add_user_dir, "print the path to pass as fairseq's --user-dir"),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        add_arguments(commands.add_parser(name, help=summary, description=description))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a non-UTF-8 locale
    gc.set_threshold(GC_THRESHOLD)
    try:
        return args.run(args) or 0
    except (CheatcodeError, OSError) as error:
        print(f"cheatcode: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cheatcode: interrupted.", file=sys.stderr)
        return SIGINT_EXIT_STATUS
