"""Runs cheatcode and a reference implementation on the same input, and prints time and memory.

Usage: python benchmarks/run.py STUDY [BENCHMARK]...
STUDY is the finished Multi30k study of docs/results.md. It is only read.
"""

import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path

import analyze
import decoding
import ladder
import name_precision
import preparation
import scaling
import training
from timing import BIN_DIRECTORY, MULTI30K_DIRECTORY, Measurement, measure_command, print_comparison

from cheatcode_fairseq import api
from cheatcode_fairseq.core.rungs import PAPER_RUNGS

DEDICATED_UPDATES = 300
START_UP_REPETITIONS = 5


def benchmark_start_up(study_directory: Path, work_directory: Path) -> None:
    commands = ((sys.executable, "-c", "pass"), (BIN_DIRECTORY / "cheatcode", "--help"))
    fastest_runs = (
        Measurement(min(measure_command(*command).seconds for _ in range(START_UP_REPETITIONS)))
        for command in commands
    )
    print_comparison("cheatcode --help, against a bare interpreter", *fastest_runs)


def benchmark_whole_study(
    study_directory: Path, work_directory: Path, single_batch_study: Path | None
) -> None:
    """Estimate a study's time from the time and the repetition count of each of its stages."""
    directories = study_directory, work_directory
    config = api.load_results(study_directory)["study"]["config"]
    baseline_updates, code_updates = config["baseline"]["updates"], config["codes"]["updates"]
    measure_update = partial(training.measure_small_update, study_directory)
    code_flags = training.get_preset_code_flags(study_directory)
    dedicated_update = measure_update(*training.FIXED_FLAGS, *code_flags, "--precision=fp32")
    corpus_path, test_path = (MULTI30K_DIRECTORY / f"{split}.en" for split in ("train", "test"))
    translations = study_directory / "translations"
    analyze_flags = (
        f"--ref={test_path}",
        f"--hyp-dir={translations}",
        f"--train-tgt={corpus_path}",
    )
    reference_stages = [
        (measure_update(*training.STOCK_FLAGS), baseline_updates),
        (dedicated_update, len(PAPER_RUNGS) * DEDICATED_UPDATES),
        (ladder.estimate_stock_ladder(*directories, single_batch_study), 1),
        (decoding.measure_all_generates(*directories), 1),
        (analyze.measure_reference_analysis(corpus_path, test_path, translations), 1),
    ]
    candidate_stages = [
        (measure_update(*training.BASELINE_FLAGS), baseline_updates),
        (measure_update(*training.NESTED_FLAGS, *code_flags), code_updates),
        (ladder.measure_ladder(*directories), 1),
        (decoding.measure_translation_stage(*directories), 1),
        (analyze.measure_analyze(work_directory, *analyze_flags, "--no-cache"), 1),
    ]
    stage_totals = [
        [measurement.replace_seconds(measurement.seconds * count) for measurement, count in stages]
        for stages in (reference_stages, candidate_stages)
    ]
    note = " -> ".join(" + ".join(map(str, stages)) for stages in stage_totals)
    totals = (sum(stages, Measurement(0)) for stages in stage_totals)
    print_comparison("The whole study, summed", *totals, note=note)


BENCHMARKS: dict[str, Callable[..., None]] = {
    "baseline": training.benchmark_baseline,
    "codes": training.benchmark_codes,
    "finetuning": training.benchmark_finetuning,
    "ladder": ladder.benchmark_ladder,
    "decoding": decoding.benchmark_decoding,
    "decoding_complete": partial(decoding.benchmark_decoding, is_complete=True),
    "ctranslate2": decoding.benchmark_ctranslate2,
    "analysis": analyze.benchmark_analysis,
    "counting": analyze.benchmark_counting,
    "names": lambda *directories: name_precision.benchmark_name_precision(),
    "preparing": preparation.benchmark_preparation,
    "whole_study": benchmark_whole_study,
    "start_up": benchmark_start_up,
    "texts": scaling.benchmark_texts,
    "base": scaling.benchmark_base_model,
    "gpu": scaling.benchmark_gpu,
}


def run_benchmarks() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=", ".join(BENCHMARKS))
    parser.add_argument(
        "--single-batch-study",
        type=Path,
        metavar="DIRECTORY",
        help="STUDY with finetune.batches_per_pass = 1, for the length of the reference's ladder",
    )
    args = parser.parse_args()
    if unknown_names := set(args.names) - BENCHMARKS.keys():
        parser.error(f"unknown BENCHMARK {min(unknown_names)}; use {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as work_directory:
        for name in args.names or BENCHMARKS:
            extra_arguments = [args.single_batch_study] * (name in ("ladder", "whole_study"))
            BENCHMARKS[name](args.study.resolve(), Path(work_directory), *extra_arguments)


if __name__ == "__main__":
    run_benchmarks()
