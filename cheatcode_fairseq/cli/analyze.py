"""`cheatcode analyze`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from cheatcode_fairseq.cli.diagnosis import (
    add_analysis_arguments,
    add_output_argument,
    build_options,
    lock_output_directory,
    parse_named_path,
    print_results,
)
from cheatcode_fairseq.core.errors import CheatcodeError

NamedPath = tuple[str, Path]


def add_analyze(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--ref",
        type=Path,
        action="append",
        required=True,
        metavar="FILE",
        help="a reference, or - for standard input; may be repeated",
    )
    add(
        "--hyp",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a system's translation, or - for standard input; may be repeated, and the others "
        "are tested against the first",
    )
    add(
        "--hyp-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a directory of translations, each named after its file",
    )
    add(
        "--ladder",
        type=_parse_ladder,
        action="append",
        default=[],
        metavar="NAME=RUNGS",
        help="systems from the least cheating to the most, as names or patterns ('base,step*') "
        "or a directory; may be repeated (default: inferred from names like cc8f and iter300)",
    )
    add_output_argument(parser)
    for flag, description in (
        ("--src", "the source, which helps to find names"),
        ("--train-tgt", "the training corpus's target side"),
        ("--train-src", "the training corpus's source side"),
        ("--subword-model", "the model's SentencePiece file"),
        (
            "--round-trip",
            "the first reference, encoded and decoded by the model's tokeniser; the words that "
            "it changes are not counted as errors",
        ),
    ):
        add(flag, type=Path, metavar="FILE", help=description)
    add(
        "--lang",
        help="the translations' language, as in cs, zh_CN or deu_Latn (default: from the "
        "reference's extension, or else from its text)",
    )
    add("--seed", type=int, metavar="N", help="the seed of the bootstrap (default: 1)")
    add("--export-compare-mt", action="store_true", help="also write compare-mt's input files")
    add_analysis_arguments(parser)
    parser.set_defaults(run=_run_analyze)


def _run_analyze(args: Namespace) -> None:
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.diagnose.analysis import analyze
    from cheatcode_fairseq.report.write import check_output_directory, write_report
    from cheatcode_fairseq.tagging.pipelines import import_thinc_without_torch

    systems, ladders = _collect_systems(args)
    check_output_directory(args.out)
    import_thinc_without_torch()
    display = Display()
    with lock_output_directory(args.out):
        analysis = analyze(
            args.ref,
            systems,
            src=args.src,
            train_tgt=args.train_tgt,
            train_src=args.train_src,
            ladders=ladders,
            subword_model=args.subword_model,
            round_trip=args.round_trip,
            options=build_options(args),
            display=display,
        )
        with display.track_progress("Writing the report", None):
            write_report(analysis, args.out, args.export_compare_mt)
    print_results(analysis, args.out)


def _collect_systems(args: Namespace) -> tuple[list[NamedPath], dict[str, list[str]]]:
    """Return the systems of `--hyp`, `--hyp-dir` and `--ladder`, and each ladder's rungs."""
    from cheatcode_fairseq.diagnose.inputs import systems_in

    systems = [parse_named_path(argument) for argument in args.hyp]
    names_by_path = {path.resolve(): name for name, path in systems}
    # The other input files are often in the same directory as the translations.
    other_paths = (args.src, args.train_tgt, args.train_src, args.subword_model, args.round_trip)
    annotation_paths = [parse_named_path(x)[1] for x in (*args.groups, *args.terms)]
    excluded = {path.resolve() for path in (*args.ref, *other_paths, *annotation_paths) if path}

    def add_directory(directory: Path) -> list[str]:
        """Add its systems and return their names. A file passed as `--hyp` keeps that name."""
        entries = [entry for entry in systems_in(directory) if entry[1].resolve() not in excluded]
        systems.extend(
            [e for e in entries if e[1].resolve() not in names_by_path and e not in systems]
        )
        return [names_by_path.get(path.resolve(), name) for name, path in entries]

    for directory in args.hyp_dir:
        add_directory(directory)
    ladders: dict[str, list[str]] = {}
    for name, rungs in args.ladder:
        if name in ladders:
            raise CheatcodeError(f"Duplicate --ladder name {name!r}.")
        ladders[name] = []
        for rung in rungs:
            is_directory = rung not in dict(systems) and Path(rung).is_dir()
            ladders[name] += add_directory(Path(rung)) if is_directory else [rung]
    return systems, ladders


def _parse_ladder(argument: str) -> tuple[str, list[str]]:
    name, _, rungs = argument.partition("=")
    if not (name.strip() and name.isprintable() and rungs):
        raise ArgumentTypeError(f"expected NAME=RUNG,RUNG,... or NAME=DIR, not {argument!r}")
    return name, [rung.strip() for rung in rungs.split(",") if rung.strip()]
