"""The tests of a comparison: overall, by category, by group, by glossary and by name."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from cheatcode_fairseq.compare.permutation import (
    PERMUTATION_COUNT,
    PairedCounts,
    compute_adjusted_p_values,
)
from cheatcode_fairseq.core.bootstrap import (
    Bootstrap,
    FloatArray,
    compute_interval,
    convert_nan_to_none,
    divide_or_nan,
)
from cheatcode_fairseq.core.result_sections import ComparisonSection
from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.diagnose.categories import ALL_WORDS, TERMS
from cheatcode_fairseq.diagnose.hardness import MIN_LINES, build_correct_mask
from cheatcode_fairseq.diagnose.line_groups import build_groupings
from cheatcode_fairseq.diagnose.metrics import SCORE_FUNCTIONS, LineStatistics
from cheatcode_fairseq.diagnose.word_f1 import count_matched_words

Subject = tuple[str, str, str]  # kind, dimension, label
SystemPair = tuple[str, str]  # old, new
TEST_FAMILIES = (("overall",), ("category", "group", "terminology"), ("name",))  # by kind


@dataclass(frozen=True)
class Change:
    """One test, before its p-value is known."""

    systems: SystemPair
    subject: Subject
    metric: str
    counts: PairedCounts
    outcomes: Iterable[int]  # fixed, broken, still missed


def build_comparison_section(
    analysis: Analysis,
    pairs: Sequence[SystemPair],
    statistics: LineStatistics,
    hard_subjects: Collection[Subject],
    alpha: float,
    bootstrap: Bootstrap,
) -> ComparisonSection:
    """Test each pair of systems of `analysis`. `hard_subjects` were hard in both runs."""
    changes = [change for pair in pairs for change in list_changes(analysis, pair, statistics)]
    settings = analysis.results["settings"]
    tests: dict[SystemPair, list[Any]] = {pair: [] for pair in pairs}
    for change, p_value in compute_change_p_values(changes, settings["lines"], settings["seed"]):
        row = _summarise_change(change, bootstrap) | {"p": p_value}
        if p_value <= alpha:
            row["verdict"] = "worse" if row["difference"] < 0 else "better"
        elif change.subject in hard_subjects or (row["kind"] == "name" and row["still_missed"]):
            row["verdict"] = "still hard"
        else:
            row["verdict"] = "not significant"
        tests[change.systems].append(row)
    return {
        "alpha": alpha,
        "permutations": PERMUTATION_COUNT,
        "regression": any(row["verdict"] == "worse" for rows in tests.values() for row in rows),
        "pairs": [{"systems": list(pair), "tests": rows} for pair, rows in tests.items()],
    }


def compute_change_p_values(
    changes: Sequence[Change], line_count: int, seed: int
) -> list[tuple[Change, float]]:
    """Return each change with its adjusted p-value.

    The overall scores and the names are families of their own, so that hundreds of other tests
    hide neither a small, general loss nor a name that is lost in all of its few mentions.
    """
    families = [
        [change for change in changes if change.subject[0] in kinds] for kinds in TEST_FAMILIES
    ]
    counts = [[change.counts for change in family] for family in families]
    p_values = np.concatenate(compute_adjusted_p_values(counts, line_count, seed)).tolist()
    return list(zip(chain(*families), p_values, strict=True))


def list_changes(
    analysis: Analysis, systems: SystemPair, statistics: LineStatistics
) -> Iterator[Change]:
    """Yield every test of one pair. Which tests there are does not depend on the pair's order."""
    results, categories, reference = analysis.results, analysis.categories, analysis.references[0]
    all_lines = np.arange(len(reference))
    category_indices, word_lines = categories.concatenate_category_indices(reference)
    in_old, in_new = (build_correct_mask(analysis.matches.first[system]) for system in systems)
    outcomes = np.stack(  # lines x categories x (fixed, broken, still missed)
        [
            categories.count_words(category_indices[mask], word_lines[mask], len(reference))
            for mask in (in_new & ~in_old, in_old & ~in_new, ~in_old & ~in_new)
        ],
        axis=-1,
    )
    old_words, new_words = (
        count_matched_words(analysis.matches.closest[system], categories) for system in systems
    )

    def build_change(
        subject: Subject, metric: str, lines: np.ndarray, category_index: int = 0
    ) -> Change:
        if metric == "f1":
            old, new = old_words[lines, category_index], new_words[lines, category_index]
        else:
            old, new = (statistics[metric][system][lines] for system in systems)
        counts = PairedCounts(lines, old, new, SCORE_FUNCTIONS[metric])
        return Change(systems, subject, metric, counts, outcomes[lines, category_index].sum(axis=0))

    for metric in ("bleu", "chrf", "f1"):
        yield build_change(("overall", *ALL_WORDS), metric, all_lines)
    for index, category in enumerate(categories.all):
        if index and old_words[:, index, 0].any() and new_words[:, index, 0].any():
            lines = np.flatnonzero((old_words[:, index] + new_words[:, index]).any(axis=1))
            yield build_change(("category", *category), "f1", lines, index)
    for name, groups in build_groupings(results["text"]["line_labels"]).items():
        for label, lines in groups.items() if len(groups) > 1 else ():
            yield build_change(("group", name, label), "chrf", lines)
    for name, section in results["terminology"].items():
        if terms := section["terms"]:
            items = [(line, t["source"]) for t in terms for line in t["lines"]]
            misses = [
                [(line, t["source"]) for t in terms for line in t["missed_lines"].get(system, ())]
                for system in systems
            ]
            yield _compare_misses(systems, ("terminology", TERMS, name), "accuracy", items, misses)
    for row in (*results["names"], *results["rare_names"]):
        misses = [
            [(miss["line"], "") for miss in row["systems"][system].get("misses", ())]
            for system in systems
        ]
        if any(misses):
            # The results have only the total of mentions. Those that neither system misses do not
            # affect the test, so they are assigned to the name's lines in turn.
            items = list((Counter(misses[0]) | Counter(misses[1])).elements())
            lines_in_turn = np.resize(row["lines"], row["test_count"] - len(items)).tolist()
            items += [(line, "") for line in lines_in_turn]
            yield _compare_misses(systems, ("name", "name", row["name"]), "recall", items, misses)


def _compare_misses(
    systems: SystemPair,
    subject: Subject,
    metric: str,
    items: Sequence[tuple[int, str]],
    misses: Sequence[Sequence[tuple[int, str]]],
) -> Change:
    """Compare the fractions of `items`, which are (line number, text), that are not missed."""
    totals = Counter(line for line, _ in items)
    old, new = (
        np.array([(total - missed[line], total) for line, total in totals.items()])
        for missed in (Counter(line for line, _ in system_misses) for system_misses in misses)
    )
    old_misses, new_misses = map(Counter, misses)
    outcomes = (old_misses - new_misses, new_misses - old_misses, old_misses & new_misses)
    counts = PairedCounts(np.array(list(totals)) - 1, old, new, _compute_fraction)
    return Change(systems, subject, metric, counts, [outcome.total() for outcome in outcomes])


def _compute_fraction(counts: np.ndarray) -> FloatArray:
    return divide_or_nan(counts[..., 0], counts[..., 1])


def _summarise_change(change: Change, bootstrap: Bootstrap) -> dict[str, Any]:
    counts = change.counts
    old, new = (
        counts.compute_score(bootstrap.resample_sums(per_line, counts.line_indices))
        for per_line in (counts.old, counts.new)
    )
    has_interval = len(counts.line_indices) >= MIN_LINES
    low, high = compute_interval(new - old) if has_interval else (np.nan, np.nan)
    return {
        **dict(zip(("kind", "dimension", "label"), change.subject, strict=True)),
        "metric": change.metric,
        "old": float(old[0]),
        "new": float(new[0]),
        "difference": float(new[0] - old[0]),
        "low": convert_nan_to_none(low),
        "high": convert_nan_to_none(high),
        **dict(zip(("fixed", "broken", "still_missed"), map(int, change.outcomes), strict=True)),
    }
