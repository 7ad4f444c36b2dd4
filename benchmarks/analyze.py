"""`cheatcode analyze` against `reference_analysis.py`, and its scaling with the corpus size.

Usage: python benchmarks/analyze.py [--reference-stride N]
"""

import json
import random
import string
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import (
    BENCHMARK_DIRECTORY,
    BIN_DIRECTORY,
    DATA_DIRECTORY,
    WMT21_DIRECTORY,
    Measurement,
    measure_command,
    print_comparison,
)

from cheatcode_fairseq import api
from cheatcode_fairseq.core.files import write_lines

REFERENCE_A, REFERENCE_B = WMT21_DIRECTORY / "ref.A.en", WMT21_DIRECTORY / "ref.B.en"
SYSTEMS_DIRECTORY = WMT21_DIRECTORY / "systems"
NEWS_DIRECTORY = DATA_DIRECTORY / "news"
LINES_PER_NEW_WORD = 4
SYSTEM_COUNT, SYNTHETIC_LINE_COUNT, CORPUS_LINE_COUNT = 9, 1000, 1_000_000
SUBSTITUTION_RATE = 0.15


def repeat_news(line_count: int) -> Iterator[str]:
    return islice(cycle(api.read_sentences(NEWS_DIRECTORY / "train.en")), line_count)


def generate_distinct_lines(line_count: int, rng: random.Random) -> list[str]:
    """Return synthetic lines that join the halves of two news lines, some with a new word."""
    sentences = [line.split() for line in api.read_sentences(NEWS_DIRECTORY / "train.en")]
    lines: dict[str, None] = {}
    while len(lines) < line_count:
        first, second = rng.choices(sentences, k=2)
        words = first[: len(first) // 2]
        if len(lines) % LINES_PER_NEW_WORD == 0:
            words.append("".join(rng.choices(string.ascii_lowercase, k=8)))
        lines[" ".join(words + second[len(second) // 2 :])] = None
    return list(lines)


def substitute_words(lines: Sequence[str], rng: random.Random) -> Iterator[str]:
    """Yield a synthetic translation of each line, with words replaced by others from `lines`."""
    words = " ".join(lines).split()
    for line in lines:
        yield " ".join(
            rng.choice(words) if rng.random() < SUBSTITUTION_RATE else word for word in line.split()
        )


def write_analysis_inputs(directory: Path) -> None:
    """Write 2,000 test lines, `SYSTEM_COUNT` systems, an added system and a synthetic corpus.

    The first 1,000 lines are WMT21's, with real systems. The others are news with synthetic ones.
    """
    rng = random.Random(1)
    news = {
        lang: api.read_sentences(NEWS_DIRECTORY / f"valid.{lang}")[:SYNTHETIC_LINE_COUNT]
        for lang in ("de", "en")
    }
    write_lines(directory / "ref.en", api.read_sentences(REFERENCE_A) + news["en"])
    write_lines(
        directory / "src.de", api.read_sentences(WMT21_DIRECTORY / "source.de") + news["de"]
    )
    for index, (name, path) in enumerate(api.systems_in(SYSTEMS_DIRECTORY)[: SYSTEM_COUNT + 1]):
        output_path = directory / (f"systems/{name}.en" if index < SYSTEM_COUNT else "added.en")
        write_lines(output_path, [*api.read_sentences(path), *substitute_words(news["en"], rng)])
    write_lines(directory / "train.en", generate_distinct_lines(CORPUS_LINE_COUNT, rng))


def measure_analyze(work_directory: Path, *flags: object) -> Measurement:
    command = (BIN_DIRECTORY / "cheatcode", "analyze", "--out", work_directory / "report", *flags)
    return measure_command(*command, CHEATCODE_CACHE=str(work_directory / "cache"))


def measure_reference_analysis(
    corpus_path: Path, reference_path: Path, systems_directory: Path
) -> Measurement:
    script_path = BENCHMARK_DIRECTORY / "reference_analysis.py"
    system_paths = (path for _, path in api.systems_in(systems_directory))
    return measure_command(sys.executable, script_path, corpus_path, reference_path, *system_paths)


def estimate_reference_analysis(corpus_path: Path, stride: int, *paths: Path) -> Measurement:
    """Measure the reference on every `stride`th corpus line, and scale its counting time."""
    sample_path = corpus_path.with_stem("sample")
    write_lines(sample_path, api.read_sentences(corpus_path)[::stride])
    measurement = measure_reference_analysis(sample_path, *paths)
    start_times = {line.strip(): seconds for seconds, line in measurement.timed_lines}
    counting_seconds = start_times["Tagging"] - start_times["Counting"]
    return measurement.replace_seconds(measurement.seconds + (stride - 1) * counting_seconds)


def benchmark_analysis(study_directory: Path, work_directory: Path, stride: int = 1) -> None:
    """Analyse `write_analysis_inputs` with an empty cache, and then again with one more system."""
    write_analysis_inputs(work_directory)
    corpus_path, reference_path, systems_directory = (
        work_directory / name for name in ("train.en", "ref.en", "systems")
    )
    reference = estimate_reference_analysis(corpus_path, stride, reference_path, systems_directory)
    flags = (
        *("--ref", reference_path, "--src", work_directory / "src.de"),
        *("--hyp-dir", systems_directory, "--train-tgt", corpus_path),
    )
    first_run = measure_analyze(work_directory, *flags)
    f1_tables = api.load_results(work_directory / "report")["f1"]
    differences = [
        abs((cell["f1"] or 0) - expected_f1)
        for dimension, table in json.loads(reference.last_line).items()
        for label, row in table.items()
        for cell, expected_f1 in zip(f1_tables[dimension][label].values(), row, strict=True)
    ]
    count = sum(difference > 1e-9 for difference in differences)
    note = f"F1 differs in {count} of {len(differences)} cells, by up to {max(differences):.4f}"
    if stride > 1:
        note += f"; the reference's counting time is extrapolated from 1/{stride} of the corpus"
    title = f"Analysing {SYSTEM_COUNT} systems of 2,000 lines, with 1M distinct corpus lines"
    print_comparison(title, reference, first_run, note=note)
    second_run = measure_analyze(work_directory, *flags, "--hyp", work_directory / "added.en")
    print_comparison("With one system added, against the first run", first_run, second_run)


def benchmark_counting(study_directory: Path, work_directory: Path) -> None:
    """Count the words of a synthetic corpus: repeated news text with a growing vocabulary."""
    measurements, corpus_path = [], work_directory / "growing.en"
    for line_count in (1_000_000, 10_000_000):
        lines = (
            line if index % LINES_PER_NEW_WORD else f"{line} w{index:x},"
            for index, line in enumerate(repeat_news(line_count))
        )
        write_lines(corpus_path, lines)
        flags = ("--ref", REFERENCE_A, "--hyp", REFERENCE_B, "--train-tgt", corpus_path)
        measurement = measure_analyze(work_directory, *flags, "--no-cache")
        end_times = {
            line.partition(": done")[0]: seconds
            for seconds, line in measurement.timed_lines
            if ": done" in line
        }
        counting_end = max(end for title, end in end_times.items() if title.startswith("Counting"))
        seconds = counting_end - end_times["Tagging"]
        measurements.append(measurement.replace_seconds(seconds * 1_000_000 / line_count))
    corpus_path.unlink()
    print_comparison("Counting, per million lines: a corpus of 1M, then of 10M", *measurements)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reference-stride",
        type=int,
        default=1,
        metavar="N",
        help="time the reference's counting on every Nth corpus line, and multiply it by N",
    )
    with TemporaryDirectory() as temporary_directory:
        benchmark_analysis(Path(), Path(temporary_directory), parser.parse_args().reference_stride)
