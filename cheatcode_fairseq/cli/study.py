"""`cheatcode study` and `cheatcode demo`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cheatcode_fairseq.cli.diagnosis import (
    add_analysis_arguments,
    add_output_argument,
    build_options,
    print_results,
)
from cheatcode_fairseq.core.errors import CheatcodeError

if TYPE_CHECKING:
    from cheatcode_fairseq.study.config import StudyConfig
    from cheatcode_fairseq.study.run import Baseline

# The flags that describe a model, by the flag that names it.
MODEL_FLAGS = {
    "baseline": ("source_dict", "target_dict", "subword_model", "moses", "truecase"),
    "hf_model": ("prompt", "hf_revision", "allow_pickle"),
}


def add_study(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for side, example in (("source", "de"), ("target", "en")):
        add(f"--{side}-lang", required=True, metavar="LANG", help=f"such as {example}")
    for split, purpose in (("train", "train on"), ("valid", "choose checkpoints")):
        help_text = f"plain text to {purpose}: PREFIX.LANG for both languages"
        add(f"--{split}", type=Path, metavar="PREFIX", help=help_text)
    add(
        "--test",
        type=Path,
        required=True,
        metavar="PREFIX",
        help="plain text to cheat on: PREFIX.LANG for both languages, or a sacreBLEU test set "
        "such as wmt21",
    )
    add_output_argument(parser)
    add(
        "--preset",
        choices=("tiny", "small", "base"),
        help="for fairseq: small, the default, suits a CPU and a small corpus; base is the "
        "paper's model (default with --baseline: by the model's width)",
    )
    add("--config", type=Path, metavar="FILE", help="TOML settings that override the defaults")
    add("--retrain", action="store_true", help="discard models in DIR whose inputs have changed")
    add(
        "--dedicated", action="store_true", help="train a model for each code size, as in the paper"
    )
    _add_huggingface_arguments(parser)
    _add_fairseq_arguments(parser)
    add_analysis_arguments(parser)
    parser.set_defaults(run=_run_study)


def add_demo(parser: ArgumentParser) -> None:
    add_output_argument(parser)
    parser.set_defaults(run=_run_demo)


def _add_huggingface_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a Hugging Face model").add_argument
    add(
        "--hf-model",
        metavar="NAME_OR_DIRECTORY",
        help="a translator or LLM to study; without --train and --valid, by fine-tuning only",
    )
    add(
        "--prompt",
        metavar="TEXT",
        help="its input, with {source} for the sentence (default: by model and languages)",
    )
    add("--hf-revision", metavar="REVISION", help="its branch, tag or commit on the hub")
    add(
        "--allow-pickle",
        action="store_true",
        default=None,
        help="load its pytorch_model.bin if it has no safetensors weights",
    )


def _add_fairseq_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a fairseq model").add_argument
    add(
        "--baseline",
        type=Path,
        metavar="CHECKPOINT",
        help="a fairseq transformer to study; without --train and --valid, by fine-tuning only",
    )
    for side in ("source", "target"):
        help_text = f"its {side} dictionary (default: dict.LANG.txt beside the checkpoint)"
        add(f"--{side}-dict", type=Path, metavar="FILE", help=help_text)
    add(
        "--subword-model",
        "--bpe-codes",
        type=Path,
        action="append",
        metavar="FILE",
        help="its SentencePiece model or BPE codes; twice, source first, if each language has one",
    )
    add(
        "--moses",
        action=BooleanOptionalAction,
        help="whether its text was tokenised by Moses (default: yes, except with SentencePiece)",
    )
    add(
        "--truecase",
        action=BooleanOptionalAction,
        help="whether its text was truecased (default: detected from its scores for the test set)",
    )


def _run_study(args: Namespace) -> None:
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.study.run import run_study

    _check_model_flags(args)
    baseline, config = _load_baseline_and_config(args)
    analysis = run_study(
        (args.source_lang, args.target_lang),
        args.train,
        args.valid,
        args.test,
        args.out,
        config,
        build_options(args),
        args.retrain,
        Display(),
        baseline,
    )
    print_results(analysis, args.out)


def _check_model_flags(args: Namespace) -> None:
    for model_flag, flags in MODEL_FLAGS.items():
        for flag in flags:
            if getattr(args, flag) is not None and not getattr(args, model_flag):
                raise CheatcodeError(f"--{flag} requires --{model_flag}.".replace("_", "-"))
    if args.hf_model and (args.baseline or args.preset):
        raise CheatcodeError("--baseline and --preset are for fairseq, and exclude --hf-model.")


def _load_baseline_and_config(args: Namespace) -> tuple["Baseline | None", "StudyConfig"]:
    from cheatcode_fairseq.study.config import load_config
    from cheatcode_fairseq.study.huggingface_model import HuggingFaceModel
    from cheatcode_fairseq.study.own_model import OwnModel

    overrides: dict[str, Any] = {"codes": {"dedicated": True}} if args.dedicated else {}
    if args.hf_model:
        model = HuggingFaceModel(
            args.hf_model, args.prompt, args.hf_revision, bool(args.allow_pickle)
        ).pin_revision(args.out)
        return model, model.config(args.config, **overrides)
    if args.baseline:
        own_model = OwnModel(args.baseline, *(getattr(args, f) for f in MODEL_FLAGS["baseline"]))
        return own_model, own_model.config(args.preset, args.config, **overrides)
    return None, load_config(args.preset or "small", args.config, **overrides)


def _run_demo(args: Namespace) -> None:
    from cheatcode_fairseq.core.progress import Display
    from cheatcode_fairseq.study.demo import run_demo

    print_results(run_demo(args.out, Display()), args.out)
