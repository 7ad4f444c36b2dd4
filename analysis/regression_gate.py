"""How often `cheatcode compare --fail-on-regression` fails, with and without a planted loss.

Usage: python analysis/regression_gate.py WMT21_DIRECTORY [TRIALS]
The directory has source.de, ref.A.en and systems/*.en. A simulated run takes each line from one of
three real systems at random, so two runs differ as retrained models do but are equally good.
"""

import random
import re
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from scipy.stats import binomtest

from cheatcode_fairseq import api
from cheatcode_fairseq.compare.changes import build_comparison_section
from cheatcode_fairseq.compare.runs import DEFAULT_ALPHA
from cheatcode_fairseq.core.bootstrap import Bootstrap
from cheatcode_fairseq.diagnose.metrics import CorpusScorer

SYSTEMS = ("Online-A", "Online-W", "UEdin")
GROUP_LINES, DOCUMENT_LINES = 100, 15
LOSS_TRIAL_DIVISOR = 5  # a condition with a loss gets this many times fewer trials

Corruption = Callable[[int, str], str]  # (line index, line) -> line
rng = random.Random(2)


def drop_words(line: str, rate: float) -> str:
    return " ".join(word for word in line.split() if rng.random() >= rate)


# Condition -> the number of consecutive lines that come from one system, and the loss.
CONDITIONS: dict[str, tuple[int, Corruption | None]] = {
    "No loss": (1, None),
    "No loss, one system per 15 lines": (DOCUMENT_LINES, None),
    "1% of words dropped": (1, lambda _, line: drop_words(line, 0.01)),
    "3% of words dropped": (1, lambda _, line: drop_words(line, 0.03)),
    "10% of words dropped in one group": (1, lambda i, x: drop_words(x, 0.1 * (i < GROUP_LINES))),
    "Germany always mistranslated": (1, lambda _, line: re.sub(r"\bGermany\b", "Denmark", line)),
}


def sample_run(pool: list[list[str]], block_lines: int) -> list[str]:
    lines: list[str] = []
    while len(lines) < len(pool[0]):
        lines += rng.choice(pool)[len(lines) : len(lines) + block_lines]
    return lines


def simulate_condition(directory: Path, title: str, trial_count: int) -> str:
    """Return a table row. One analysis covers all trials, and each is tested as `compare` does."""
    block_lines, corrupt_line = CONDITIONS[title]
    reference = api.read_sentences(directory / "ref.A.en")
    pool = new_pool = [api.read_sentences(directory / "systems" / f"{s}.en") for s in SYSTEMS]
    if corrupt_line:
        new_pool = [[corrupt_line(*item) for item in enumerate(lines)] for lines in pool]
        trial_count = max(1, trial_count // LOSS_TRIAL_DIVISOR)
    pairs = [(f"old {trial}", f"new {trial}") for trial in range(trial_count)]
    runs = {
        name: sample_run(systems, block_lines)
        for pair in pairs
        for name, systems in zip(pair, (pool, new_pool), strict=True)
    }
    labels = [str(index // GROUP_LINES) for index in range(len(reference))]
    options = api.Options(groups={"part": labels}, skip_input_checks=True)
    analysis = api.analyze([reference], runs, src=directory / "source.de", options=options)
    bootstrap = Bootstrap(len(reference), options.seed)
    statistics = CorpusScorer([reference], "en", bootstrap).compute_line_statistics(runs)
    sections = [
        build_comparison_section(analysis, [pair], statistics, (), DEFAULT_ALPHA, bootstrap)
        for pair in pairs
    ]
    tests = [section["pairs"][0]["tests"] for section in sections]
    failure_count = sum(section["regression"] for section in sections)
    unadjusted_count = sum(any((row["high"] or 0) < 0 for row in rows) for rows in tests)
    low, high = binomtest(failure_count, trial_count).proportion_ci()
    return (
        f"| {title} | {fmean(rows[0]['difference'] for rows in tests):+z.1f} "
        f"| {fmean(map(len, tests)):.0f} | {failure_count} of {trial_count} "
        f"[{low:.0%}, {high:.0%}] | {unadjusted_count} |"
    )


if __name__ == "__main__":
    print("| New run | Change in BLEU | Tests | Gate fails [95%] | An interval is below zero |")
    print("|---|---|---|---|---|")
    for condition in CONDITIONS:
        trials = int(sys.argv[2]) if sys.argv[2:] else 100
        print(simulate_condition(Path(sys.argv[1]), condition, trials), flush=True)
