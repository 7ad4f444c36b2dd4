"""`cheatcode translationese`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from cheatcode_fairseq.cli.diagnosis import add_output_argument


def add_translationese(parser: ArgumentParser) -> None:
    for split in ("train", "test"):
        parser.add_argument(
            f"--{split}",
            type=Path,
            nargs=2,
            required=True,
            metavar=("ORIGINAL", "MACHINE"),
            help=f"original text and machine translations to {split} on, one sentence per line",
        )
    parser.add_argument(
        "--valid",
        type=Path,
        nargs=2,
        metavar=("ORIGINAL", "MACHINE"),
        help="the same, to select the learning rate, the epoch and the decision threshold on "
        "(default: 10%% of --train, held out)",
    )
    add_output_argument(parser)
    parser.add_argument(
        "--lang", help="the language of all files (default: inferred from the first one)"
    )
    parser.add_argument(
        "--classifiers",
        metavar="NAME,...",
        help="text, text-masked, speech-frozen, speech-unfrozen and bimodal, or all "
        "(default: text,text-masked)",
    )
    parser.add_argument(
        "--preset",
        choices=("small", "paper"),
        default="small",
        help="small (default) has base-sized encoders; paper has the paper's large models",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML settings that override the preset"
    )
    for modality in ("text", "speech"):
        parser.add_argument(
            f"--{modality}-model",
            metavar="NAME",
            help=f"the {modality} encoder, by hub name or directory",
        )
    audio_sources = parser.add_mutually_exclusive_group()
    audio_sources.add_argument(
        "--audio", type=Path, metavar="DIR", help="WAV files and their word alignments"
    )
    audio_sources.add_argument(
        "--voice", metavar="NAME", help="the Piper voice for speech synthesis, by name or file"
    )
    parser.add_argument(
        "--spacy-model",
        metavar="NAME",
        help="the spaCy pipeline that finds entities (default: the language's small one)",
    )
    parser.add_argument(
        "--retrain", action="store_true", help="discard stored classifiers whose inputs changed"
    )
    parser.add_argument(
        "--skip-input-checks",
        action="store_true",
        help="accept files that appear preprocessed, or a complete overlap of the splits",
    )
    parser.set_defaults(run=_run_command)


def _run_command(args: Namespace) -> None:
    from rich.console import Console

    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.report.summary import print_grid
    from cheatcode_fairseq.report.write import PAGE_FILENAME
    from cheatcode_fairseq.translationese import api
    from cheatcode_fairseq.translationese.config import load_config_for_file

    results = api.run_translationese(
        args.train,
        args.test,
        args.out,
        load_config_for_file(args.train[0], args.preset, args.config, **_build_overrides(args)),
        valid=args.valid,
        audio=args.audio,
        spacy_model=args.spacy_model,
        retrain=args.retrain,
        skip_input_checks=args.skip_input_checks,
        display=Display(),
    )
    print_grid(api.summary(results), Console())
    print(f"Report: {args.out / PAGE_FILENAME}")


def _build_overrides(args: Namespace) -> dict[str, Any]:
    """Return the settings that the provided flags override."""
    from cheatcode_fairseq.classifiers.config import CLASSIFIER_NAMES

    sections = {
        "text": {"model": args.text_model},
        "speech": {"model": args.speech_model, "voice": args.voice},
    }
    overrides: dict[str, Any] = {
        section: {key: value for key, value in flags.items() if value}
        for section, flags in sections.items()
    }
    if args.lang:
        overrides["lang"] = args.lang
    if args.classifiers:
        names = [name.strip() for name in args.classifiers.split(",")]
        overrides["classifiers"] = list(CLASSIFIER_NAMES) if names == ["all"] else names
    return overrides
