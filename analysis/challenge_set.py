"""Whether the lines that `cheatcode export` ranks hardest are also hard for other systems.

Usage: python analysis/challenge_set.py STUDY WMT21_EN_DE_DIRECTORY
STUDY is a study of source.en and ref.A.de, or of some of their lines. The directory also has
systems/*.de, and the references C and D, which show whether a line is hard or only freely
translated in A.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cheatcode_fairseq import api
from cheatcode_fairseq.core.bootstrap import RESAMPLE_COUNT, Bootstrap, compute_interval
from cheatcode_fairseq.diagnose.metrics import SCORE_FUNCTIONS, CorpusScorer, compute_chrf
from cheatcode_fairseq.export.ranking import rank_lines
from cheatcode_fairseq.report.labels import METRIC_TITLES

Indices = NDArray[np.intp]
RANDOM_DRAW_COUNT = 200

rng = np.random.default_rng(1)


def sample_matched_lines(indices: Indices, lengths: Indices) -> Indices:
    """Return for each of `indices` a random line of about the same length, without repetition."""
    is_available = np.ones(len(lengths), dtype=bool)
    matches = np.empty_like(indices)
    for position in rng.permutation(len(indices)):
        candidates = np.flatnonzero(is_available)
        distances = np.abs(lengths[candidates] - lengths[indices[position]])
        matches[position] = candidates[np.argmin(distances + rng.random(len(candidates)))]
        is_available[matches[position]] = False
    return matches


def build_weights(selections: list[Indices], line_count: int) -> NDArray[np.float64]:
    """Return the fraction of `selections` that contain each line."""
    return np.bincount(np.concatenate(selections), minlength=line_count) / len(selections)


def main(study: Path, directory: Path) -> None:
    results = api.load_results(study)
    reference = results["text"]["references"][0]
    line_indices = {line: i for i, line in enumerate(api.read_sentences(directory / "ref.A.de"))}
    if not line_indices.keys() >= set(reference):
        sys.exit(f"{study} has reference lines that ref.A.de lacks.")

    def read_studied_lines(path: Path) -> list[str]:
        lines = api.read_sentences(path)
        return [lines[line_indices[line]] for line in reference]

    line_count, size = len(reference), len(reference) // 10
    systems = {name: read_studied_lines(p) for name, p in api.systems_in(directory / "systems")}
    baseline = api.read_sentences(study / "translations" / "baseline.de")
    bootstrap = Bootstrap(line_count, seed=1)
    scorer = CorpusScorer([reference], "de", bootstrap, use_cache=True)
    baseline_counts = scorer.compute_line_statistics({"": baseline}, ["chrf"])["chrf"][""]
    lengths = np.array(list(map(len, results["words"]["reference"])))
    hardest = np.array([line.line_index for line in rank_lines(results)[:size]])
    lowest_chrf = np.argsort(compute_chrf(baseline_counts), kind="stable")[:size]
    matched = [sample_matched_lines(hardest, lengths) for _ in range(RANDOM_DRAW_COUNT)]
    selections = {
        "Hardest tenth": build_weights([hardest], line_count),
        "Random tenth of the same lengths": build_weights(matched, line_count),
        "Tenth with the lowest baseline chrF": build_weights([lowest_chrf], line_count),
        "All lines": np.ones(line_count),
    }
    shared_count = len(np.intersect1d(hardest, lowest_chrf))
    print(f"{len(systems)} systems, {size} lines, {shared_count} of them in both tenths.")
    print(f"Intervals are from {RESAMPLE_COUNT} resamples of the test lines.\n")
    print("| Lines | Mean words | Metric | Mean score | Hardest minus this | Systems lower |")
    print("|---|---|---|---|---|---|")
    others = [read_studied_lines(directory / f"ref.{name}.de") for name in "CD"]
    statistics = {
        f"{METRIC_TITLES[metric]}, {label}": by_system
        for label, x in (("A", scorer), ("C and D", replace(scorer, references=others)))
        for metric, by_system in x.compute_line_statistics(systems).items()
    }
    for metric, by_system in statistics.items():
        compute_score = SCORE_FUNCTIONS[metric.partition(",")[0].lower()]
        scores = {}  # (1 + resamples) x systems
        for title, weights in selections.items():
            totals = [bootstrap.resample_sums(x * weights[:, None]) for x in by_system.values()]
            scores[title] = compute_score(np.stack(totals, axis=1))
            gaps = scores["Hardest tenth"] - scores[title]
            print(
                f"| {title} | {np.average(lengths, weights=weights):.1f} | {metric} "
                f"| {format_estimate(scores[title])} | {format_estimate(gaps)} "
                f"| {(gaps[0] < 0).sum()} |"
            )


def format_estimate(values: NDArray[np.float64]) -> str:
    """Format the mean over systems of (1 + resamples) x systems `values`, with its interval."""
    low, high = compute_interval(mean := values.mean(axis=1))
    return f"{mean[0]:z.1f} [{low:z.1f}, {high:z.1f}]"


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
