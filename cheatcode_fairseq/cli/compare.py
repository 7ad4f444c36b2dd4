"""`cheatcode compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cheatcode_fairseq.cli.diagnosis import (
    add_output_argument,
    lock_output_directory,
    print_results,
)

REGRESSION_EXIT_STATUS = 3  # an error exits with 1, and a usage error with 2


def add_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for side, order in (("old", "earlier"), ("new", "later")):
        add(side, type=Path, metavar=f"{side.upper()}_DIR", help=f"the output of the {order} run")
        add(
            f"--{side}-system",
            metavar="NAME",
            help=f"the system of {side.upper()}_DIR to compare (default: paired by name)",
        )
    add_output_argument(parser)
    add(
        "--fail-on-regression",
        action="store_true",
        help=f"exit with status {REGRESSION_EXIT_STATUS} if any loss is significant",
    )
    add(
        "--alpha",
        type=float,
        metavar="P",
        help="the acceptable probability of a false alarm, over all tests together (default: 0.01)",
    )
    add("--spacy-model", metavar="NAME", help="the spaCy pipeline (default: that of NEW_DIR)")
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.set_defaults(run=_run_compare)


def _run_compare(args: Namespace) -> int:
    from cheatcode_fairseq.compare.runs import DEFAULT_ALPHA, compare
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.report.write import check_output_directory, write_report

    check_output_directory(args.out, is_comparison=True)
    display = Display()
    with lock_output_directory(args.out):
        analysis = compare(
            args.old,
            args.new,
            old_system=args.old_system,
            new_system=args.new_system,
            alpha=DEFAULT_ALPHA if args.alpha is None else args.alpha,
            spacy_model=args.spacy_model,
            cache=not args.no_cache,
            display=display,
        )
        with display.track_progress("Writing the report", None):
            write_report(analysis, args.out)
    print_results(analysis, args.out)
    has_failed = args.fail_on_regression and analysis.results["comparison"]["regression"]
    return REGRESSION_EXIT_STATUS if has_failed else 0
