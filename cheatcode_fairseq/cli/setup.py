"""`cheatcode setup` and `cheatcode user-dir`."""

from argparse import ArgumentParser, Namespace

DEFAULT_SPACY_MODEL = "en_core_web_sm"


def add_setup(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--spacy-model",
        action="append",
        metavar="NAME",
        help=f"a spaCy model to install; may be repeated (default: {DEFAULT_SPACY_MODEL})",
    )
    parser.add_argument(
        "--no-fairseq",
        action="store_true",
        help="do not install fairseq and torch, which `cheatcode analyze` does not need",
    )
    parser.set_defaults(run=_run_setup)


def add_user_dir(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_print_user_dir)


def _run_setup(args: Namespace) -> None:
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.install.fairseq_setup import setup_fairseq
    from cheatcode_fairseq.install.spacy_models import setup_spacy_model

    display = Display()
    if not args.no_fairseq:
        setup_fairseq(display)
    for model_name in args.spacy_model or [DEFAULT_SPACY_MODEL]:
        setup_spacy_model(model_name, display)


def _print_user_dir(args: Namespace) -> None:
    from cheatcode_fairseq.backends.fairseq.train_command import find_user_dir

    print(find_user_dir())
