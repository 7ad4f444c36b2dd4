"""Sizes that were not used for tuning: tiny and large test sets, paragraphs, and a large model."""

import random
import sys
import tempfile
from functools import cache, partial
from itertools import batched
from pathlib import Path

import torch
from analyze import REFERENCE_A, SYSTEMS_DIRECTORY, measure_analyze, repeat_news
from timing import (
    BIN_DIRECTORY,
    DATA_DIRECTORY,
    USER_DIR_FLAG,
    measure_command,
    print_comparison,
    print_measurement,
)
from training import (
    BASELINE_FLAGS,
    FAIRSEQ_TRAIN,
    NESTED_FLAGS,
    PER_TOKEN_FLAGS,
    STOCK_FLAGS,
    measure_update,
)

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import write_lines

VOCABULARY_SIZE, SPECIAL_SYMBOL_COUNT, SENTENCE_LENGTH = 32_000, 4, 28
CHARACTERS_PER_SUBWORD = 5
TRAIN_WITHOUT_CUDNN_ATTENTION = (
    *(sys.executable, "-c"),
    "import torch; torch.backends.cuda.enable_cudnn_sdp(False); "
    "from fairseq_cli.train import cli_main; cli_main()",
)
TRAINING_ONLY_FLAGS = (
    "--disable-validation",
    "--valid-subset=test",
    "--no-save-optimizer-state",
    "--label-smoothing=0.1",
)


def benchmark_texts(study_directory: Path, work_directory: Path) -> None:
    """Analyse two systems without the cache. The 20,000-line systems are synthetic."""
    paths = [REFERENCE_A, *(path for _, path in api.systems_in(SYSTEMS_DIRECTORY)[:2])]
    wmt_texts, rng = list(map(api.read_sentences, paths)), random.Random(1)
    news_lines = list(repeat_news(20_000))
    synthetic_systems = (
        [" ".join(w for w in line.split() if rng.random() > deletion_rate) for line in news_lines]
        for deletion_rate in (0.02, 0.04)
    )
    paragraph_texts = [list(map(" ".join, batched(lines[:1000], 20))) for lines in wmt_texts]
    cases = {
        "20 lines": ([lines[:20] for lines in wmt_texts], ()),
        "20,000 lines": ([news_lines, *synthetic_systems], ()),
        "50 paragraphs of 20 sentences": (paragraph_texts, ()),
        "100 lines with en_core_web_trf": (
            [lines[:100] for lines in wmt_texts],
            ("--spacy-model=en_core_web_trf",),
        ),
    }
    input_paths = [work_directory / f"{name}.en" for name in ("ref", "a", "b")]
    input_flags = [f"--ref={input_paths[0]}", *(f"--hyp={path}" for path in input_paths[1:])]
    for title, (texts, flags) in cases.items():
        for path, lines in zip(input_paths, texts, strict=True):
            write_lines(path, lines)
        measurement = measure_analyze(work_directory, *input_flags, "--no-cache", *flags)
        print_measurement(f"Analysing {title}", measurement)


@cache
def binarise_random_corpus(work_directory: Path, has_news_lengths: bool = False) -> Path:
    """Return a fairseq data directory of random sentences over `VOCABULARY_SIZE` symbols."""
    rng, work_directory = random.Random(1), Path(tempfile.mkdtemp(dir=work_directory))
    words = [f"w{index}" for index in range(VOCABULARY_SIZE - SPECIAL_SYMBOL_COUNT)]
    write_lines(work_directory / "dict.txt", (f"{word} 1" for word in words))
    for lang, news_lang in (("x", "de"), ("y", "en")):
        lengths = [SENTENCE_LENGTH] * 5000
        if has_news_lengths:
            news_lines = api.read_sentences(DATA_DIRECTORY / "news" / f"train.{news_lang}")
            lengths = [len(line) // CHARACTERS_PER_SUBWORD + 1 for line in news_lines]
        lines = [" ".join(rng.choices(words, k=min(length, 250))) for length in lengths]
        write_lines(work_directory / f"train.{lang}", lines)
        write_lines(work_directory / f"test.{lang}", lines[:64])
    measure_command(
        *(BIN_DIRECTORY / "fairseq-preprocess", "--source-lang=x", "--target-lang=y"),
        *(f"--{split}pref={work_directory / split}" for split in ("train", "test")),
        *("--joined-dictionary", f"--srcdict={work_directory / 'dict.txt'}"),
        f"--destdir={work_directory / 'bin'}",
    )
    return work_directory / "bin"


def benchmark_gpu(study_directory: Path, work_directory: Path) -> None:
    """Train transformer-base on one GPU and news's line lengths, against stock `--fp16`."""
    if not torch.cuda.is_available():
        print("Skipped: no CUDA device is available.")
        return
    measure_gpu_update = partial(
        measure_update,
        binarise_random_corpus(work_directory, has_news_lengths=True),
        *(*TRAINING_ONLY_FLAGS, "--no-save", "--max-tokens=8192", "--distributed-world-size=1"),
        f"--save-dir={work_directory / 'gpu'}",
        warmup_updates=300,  # over an epoch, so that most shapes have occurred
        total_updates=400,
    )
    stock_runs = (
        measure_gpu_update(*STOCK_FLAGS, "--fp16", program=program)
        for program in (FAIRSEQ_TRAIN, TRAIN_WITHOUT_CUDNN_ATTENTION)
    )
    stock = min(stock_runs, key=lambda measurement: measurement.seconds)
    baseline, nested = (measure_gpu_update(*flags) for flags in (BASELINE_FLAGS, NESTED_FLAGS))
    print_comparison("An update on the GPU, against the faster stock attention", stock, baseline)
    print_comparison("With nested codes, against the plugin's baseline", baseline, nested)


def benchmark_base_model(study_directory: Path, work_directory: Path) -> None:
    """Train and decode transformer-base with `VOCABULARY_SIZE` subwords."""
    data_directory = binarise_random_corpus(work_directory)
    # Unpatched fairseq 0.12.2 cannot decode with a post-norm model.
    pre_norm_flags = ("--encoder-normalize-before", "--decoder-normalize-before")
    variants = {"stock": STOCK_FLAGS, "plugin": BASELINE_FLAGS, "cc2v": PER_TOKEN_FLAGS}
    stock, plugin, with_codes = (
        measure_update(
            *(data_directory, *pre_norm_flags, *TRAINING_ONLY_FLAGS, *flags),
            f"--save-dir={work_directory / f'base-{name}'}",
            warmup_updates=2,
            total_updates=5,
        )
        for name, flags in variants.items()
    )
    print_comparison("An update of transformer-base (1,856 target tokens)", stock, plugin)
    print_comparison("With cc2v, against the plugin's baseline", plugin, with_codes)
    command = (
        *(BIN_DIRECTORY / "fairseq-generate", data_directory),
        f"--path={work_directory / 'base-stock' / 'checkpoint_last.pt'}",
        *(f"--min-len={SENTENCE_LENGTH}", f"--max-len-b={SENTENCE_LENGTH}", "--max-tokens=4096"),
    )
    print_comparison(
        "fairseq-generate with transformer-base, 64 lines",
        measure_command(*command),
        measure_command(*command, USER_DIR_FLAG, "--task=cheat_translation"),
    )
