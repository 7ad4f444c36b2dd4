"""A study's translation stage, against one `fairseq-generate` per rung and against CTranslate2."""

import re
import sys
from argparse import Namespace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import mean

import sacrebleu
import torch
from timing import (
    BENCHMARK_DIRECTORY,
    BIN_DIRECTORY,
    MULTI30K_DIRECTORY,
    USER_DIR_FLAG,
    Measurement,
    get_checkpoint_path,
    measure_command,
    print_comparison,
)

from cheatcode_fairseq import api
from cheatcode_fairseq.core.rungs import NO_CODE, PAPER_RUNGS
from cheatcode_fairseq.ladders.config import DecodingConfig
from cheatcode_fairseq.study.pipeline import list_finetuned_files

SEARCH_FLAGS = ("--beam=5", "--max-len-a=2", "--max-len-b=20", "--max-tokens=4096")
RUNG_KINDS = (r"baseline|iter\d+", r"cc0|cc\d+f", r"cc\d+v")


def measure_study(
    output_directory: Path, train_prefix: Path, *flags: str, stop_at: str
) -> Measurement:
    """Run `cheatcode study` with Multi30k's validation and test sets until it prints `stop_at`."""
    return measure_command(
        *(BIN_DIRECTORY / "cheatcode", "study", "--source-lang=de", "--target-lang=en"),
        *(f"--{split}={MULTI30K_DIRECTORY / split}" for split in ("valid", "test")),
        *(f"--train={train_prefix}", f"--out={output_directory}", *flags),
        stop_at=stop_at,
    )


@cache
def measure_engine(
    study_directory: Path, work_directory: Path, engine: str, *rungs: str
) -> Measurement:
    """Translate `rungs` in one process, into the subdirectory `engine` of `work_directory`."""
    script = (sys.executable, BENCHMARK_DIRECTORY / "tuned_rungs.py")
    return measure_command(*script, engine, study_directory, work_directory / engine, *rungs)


def measure_translation_stage(study_directory: Path, work_directory: Path) -> Measurement:
    rungs = list_rungs(study_directory)
    return measure_engine(study_directory, work_directory, "cheatcode", *rungs)


@cache
def measure_generate(study_directory: Path, work_directory: Path, rung: str) -> Measurement:
    """Run stock fairseq, or for a code `rung` the plugin in fp32, with its faster beam search."""
    if rung.startswith("cc"):
        flags = [f"--path={get_checkpoint_path(study_directory, rung)}", USER_DIR_FLAG]
        flags += ["--task=cheat_translation", "--precision=fp32", f"--cheat-rung={rung}"]
    else:
        flags = [f"--path={export_stock_checkpoint(study_directory, work_directory, rung)}"]
    subword_model_path = study_directory / "vocabulary" / "sentencepiece.model"
    flags += ["--bpe=sentencepiece", f"--sentencepiece-model={subword_model_path}", "--sacrebleu"]
    command = (BIN_DIRECTORY / "fairseq-generate", study_directory / "test")
    return measure_command(*command, *flags, *SEARCH_FLAGS)


def export_stock_checkpoint(study_directory: Path, work_directory: Path, rung: str) -> Path:
    """Copy the checkpoint of `rung` with its architecture renamed to the equal `transformer`."""
    with torch.serialization.safe_globals([Namespace]):
        state = torch.load(get_checkpoint_path(study_directory, rung), "cpu")
    vars(state["cfg"]["model"]).update(arch="transformer", _name="transformer", task="translation")
    state["cfg"]["task"] = {"_name": "translation", "data": str(study_directory / "test")}
    state["cfg"]["common"]["user_dir"] = state["cfg"]["model"].user_dir = None
    torch.save(state, output_path := work_directory / f"{rung}.pt")
    return output_path


def list_rungs(study_directory: Path) -> list[str]:
    has_codes = get_checkpoint_path(study_directory, str(NO_CODE)).exists()
    finetuned = list_finetuned_files(study_directory / "finetune", "pt")
    codes = map(str, [NO_CODE, *PAPER_RUNGS] * has_codes)
    return ["baseline", *codes, *(path.stem for path in finetuned)]


def select_generate_rungs(study_directory: Path, is_complete: bool) -> dict[str, int]:
    """Return the rungs that the reference translates, and how many rungs each stands for."""
    rungs = list_rungs(study_directory)
    if is_complete:
        return dict.fromkeys(rungs, 1)
    kinds = ([rung for rung in rungs if re.fullmatch(kind, rung)] for kind in RUNG_KINDS)
    return {members[len(members) // 2]: len(members) for members in kinds if members}


def measure_all_generates(
    study_directory: Path, work_directory: Path, is_complete: bool = False
) -> Measurement:
    total = Measurement(0)
    for rung, count in select_generate_rungs(study_directory, is_complete).items():
        measurement = measure_generate(study_directory, work_directory, rung)
        total += measurement.replace_seconds(count * measurement.seconds)
    return total


def read_output(path: Path) -> list[str]:
    """Unlike `api.read_sentences`, accept a translation whose lines are all empty."""
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def compute_bleu(lines: list[str]) -> float:
    return sacrebleu.corpus_bleu(lines, [api.read_sentences(MULTI30K_DIRECTORY / "test.en")]).score


def benchmark_decoding(
    study_directory: Path, work_directory: Path, is_complete: bool = False
) -> None:
    directories = study_directory, work_directory
    candidate = measure_translation_stage(*directories)
    reference = measure_all_generates(*directories, is_complete)
    differences = {}
    for rung in select_generate_rungs(study_directory, is_complete):
        log = measure_generate(*directories, rung).output_text
        matches = re.findall(r"^D-(\d+)\t\S+\t(.*)", log, re.MULTILINE)
        generated_lines = [text for _, text in sorted(matches, key=lambda match: int(match[0]))]
        lines = read_output(work_directory / "cheatcode" / rung)
        differences[rung] = compute_bleu(lines) - compute_bleu(generated_lines)
    worst_rung = max(differences, key=lambda rung: abs(differences[rung]))
    note = f"BLEU differs by up to {differences[worst_rung]:+.2f} ({worst_rung})"
    if not is_complete:
        note += f"; the reference is extrapolated from {', '.join(differences)}"
    title = (
        f"Translating {len(list_rungs(study_directory))} rungs, with bits and controls on "
        f"{DecodingConfig().control_lines} lines"
    )
    print_comparison(title, reference, candidate, note=note)


def benchmark_ctranslate2(study_directory: Path, work_directory: Path) -> None:
    if not find_spec("ctranslate2"):
        print("Skipped: ctranslate2 is not installed. Run: pip install ctranslate2")
        return
    rungs = [rung for rung in list_rungs(study_directory) if rung.startswith("iter")]
    for rung in rungs:
        export_stock_checkpoint(study_directory, work_directory, rung)
    engines = ("int8", "cheatcode-text")
    measurements = [measure_engine(study_directory, work_directory, e, *rungs) for e in engines]
    expected, actual = (
        [compute_bleu(read_output(work_directory / engine / rung)) for rung in rungs]
        for engine in engines
    )
    difference = max((a - e for a, e in zip(actual, expected, strict=True)), key=abs)
    note = f"mean BLEU {mean(expected):.2f} -> {mean(actual):.2f}, at most {difference:+.2f} apart"
    title = f"{len(rungs)} fine-tuned rungs, against CTranslate2 in int8"
    print_comparison(title, *measurements, note=note)
