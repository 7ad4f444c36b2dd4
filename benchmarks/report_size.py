"""The report page's size and load time for 110 rungs of 1,000 lines. Requires Chromium.

The rungs are synthetic: WMT21 outputs with words replaced at random, so that almost all lines
differ. That is the worst case, since adjacent rungs of a real ladder share most lines.
"""

import random
import shutil
import tempfile
from itertools import cycle
from pathlib import Path

from analyze import REFERENCE_A, REFERENCE_B, SYSTEMS_DIRECTORY, measure_analyze
from playwright.sync_api import sync_playwright
from timing import DATA_DIRECTORY, WMT21_DIRECTORY, print_measurement

from cheatcode_fairseq.core.files import write_lines
from cheatcode_fairseq.core.rungs import list_code_rungs
from cheatcode_fairseq.core.text import stream_sentences

RUNGS = ["baseline", *map(str, list_code_rungs("nested", 25)), *(f"iter{n}0" for n in range(1, 96))]
REPLACEMENT_PROBABILITY = 0.1


def write_synthetic_rungs(directory: Path) -> None:
    rng, vocabulary = random.Random(1), " ".join(stream_sentences(REFERENCE_B)).split()

    def replace_words(line: str) -> str:
        return " ".join(
            rng.choice(vocabulary) if rng.random() < REPLACEMENT_PROBABILITY else word
            for word in line.split()
        )

    for rung, system_path in zip(RUNGS, cycle(sorted(SYSTEMS_DIRECTORY.iterdir())), strict=False):
        write_lines(directory / rung, map(replace_words, stream_sentences(system_path)))


def measure_load_seconds(page_path: Path) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(page_path.as_uri())
        return float(page.locator("body[data-ready]").get_attribute("data-ready") or "nan") / 1000


def benchmark_report(work_directory: Path) -> None:
    write_synthetic_rungs(work_directory / "rungs")
    measurement = measure_analyze(
        work_directory,
        *("--ref", REFERENCE_A, "--src", WMT21_DIRECTORY / "source.de", "--no-cache"),
        *("--hyp-dir", work_directory / "rungs", "--train-tgt", DATA_DIRECTORY / "news/train.en"),
    )
    print_measurement(f"Analysing {len(RUNGS)} rungs", measurement)
    page_path = work_directory / "report" / "report.html"
    megabytes = page_path.stat().st_size / 1e6
    print(f"{megabytes:.1f} MB, ready in {measure_load_seconds(page_path):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_report(Path(temporary_directory))
