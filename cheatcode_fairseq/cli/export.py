"""`cheatcode export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cheatcode_fairseq.cli.diagnosis import add_output_argument


def add_export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS_DIR", help="the output of analyze or study")
    add_output_argument(parser)
    add("--top", type=int, metavar="N", help="the number of lines (default: a tenth)")
    add(
        "--category",
        action="append",
        default=[],
        metavar="DIMENSION=LABEL",
        help="rank by these words only, as in pos=VERB or terms=NAME; may be repeated",
    )
    add(
        "--method",
        default="overall",
        metavar="NAME",
        help="the method of cheating to rank by, such as fine-tuning (default: overall)",
    )
    for flag, text in (("--ref", "first reference"), ("--src", "source")):
        add(flag, type=Path, metavar="FILE", help=f"the run's {text}, if its results lack the text")
    parser.set_defaults(run=_run_export)


def _run_export(args: Namespace) -> None:
    from cheatcode_fairseq.export.challenge_set import LINES_FILENAME, export_challenge_set
    from cheatcode_fairseq.report.labels import format_count

    options = {name: getattr(args, name) for name in ("top", "category", "method", "ref", "src")}
    records = export_challenge_set(args.results, args.out, **options)
    if args.top and len(records) < args.top:
        print(f"Fewer than --top {args.top} lines have a hard word.")
    print(f"Exported {format_count(len(records), 'line')}: {args.out / LINES_FILENAME}")
