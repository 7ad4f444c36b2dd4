"""Selections and orderings of the results that findings, tables and figures share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, NotRequired, TypedDict

import regex

from cheatcode_fairseq.core.result_sections import (
    CategoryKey,
    HardnessRow,
    LadderRanking,
    MissedName,
    ParaphraseRow,
    ScoreRanking,
    SystemRanking,
)
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, Category, format_category_id
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.report.labels import METRIC_TITLES

MAX_SLUG_LENGTH = 50


class SentenceLink(TypedDict):
    """Parameters of the page's sentence view, as they appear in its URL."""

    system: NotRequired[str]
    group: NotRequired[str]
    category: NotRequired[str]  # from `format_category_id`
    compare: NotRequired[str]  # a second system, shown side by side
    name: NotRequired[str]  # a missed name
    term: NotRequired[str]  # from `format_term_id`
    subset: NotRequired[str]  # a group of lines, from `format_subset_id`
    line: NotRequired[int | str]  # starts at 1; several are joined by commas
    search: NotRequired[str]
    mark: NotRequired[str]  # text to highlight, which unlike `search` selects no lines
    all: NotRequired[int]  # 1 to include the lines with no errors


@dataclass(frozen=True)
class Group:
    """Systems that share a figure or a table.

    Attributes:
        name: The ladder's name, or `systems` or `other systems`.
        systems: The rungs in ladder order, or the systems in ascending BLEU order.
        is_ladder: Whether the group is a ladder.
        slug: `name` in a form that is valid in a file name.
    """

    name: str
    systems: list[str]
    is_ladder: bool
    slug: str


class MissCount(NamedTuple):
    kind: str
    output_text: str
    occurrences: int


def groups(results: Results) -> list[Group]:
    """Group the systems for plotting.

    Args:
        results: The results of an analysis.

    Returns:
        One group per ladder, followed by one for the systems that are on no ladder, if any.
    """
    entries = [(ladder["name"], ladder["rungs"], True) for ladder in results["ladders"]]
    ladder_rungs = {rung for _, rungs, _ in entries for rung in rungs}
    bleu = get_bleu_scores(results)
    if other_systems := sorted((s for s in bleu if s not in ladder_rungs), key=bleu.__getitem__):
        entries.append(("other systems" if entries else "systems", other_systems, False))
    slugs = build_slugs([name for name, _, _ in entries])
    return [Group(*entry, slug) for entry, slug in zip(entries, slugs, strict=True)]


def build_slugs(names: Sequence[str]) -> list[str]:
    """Return a file name stem per name, unique even on a case-insensitive file system."""
    slugs: dict[str, str] = {}
    for name in names:
        slug = stem = regex.sub(r"[^\w]+", "-", name).strip("-")[:MAX_SLUG_LENGTH] or "unnamed"
        suffix = 1
        while slug.casefold() in slugs:
            suffix += 1
            slug = f"{stem}-{suffix}"
        slugs[slug.casefold()] = slug
    return list(slugs.values())


def get_bleu_scores(results: Results) -> dict[str, float]:
    """Return each system's BLEU, in the order of `results["systems"]`."""
    return {system["name"]: system["bleu"] for system in results["systems"]}


def get_metric_titles(results: Results) -> dict[str, str]:
    """Return the title of each corpus-level metric that was computed, by key."""
    signatures = results["settings"]["signatures"]
    return {metric: title for metric, title in METRIC_TITLES.items() if metric in signatures}


def list_labels(results: Results, dimension: str) -> list[str]:
    """Return the labels of `dimension` that occur in a reference."""
    table = results["f1"].get(dimension, {})
    return [label for label, cells in table.items() if any(c["ref"] for c in cells.values())]


def list_dimensions(results: Results) -> list[str]:
    """Return the category dimensions that were ranked: not the totals, nor morphology."""
    return [d for d, table in results["f1"].items() if table and d not in ("all", MORPHOLOGY)]


def find_first_rung(results: Results) -> str:
    """Return the first system that starts a ladder. `results` must have a ladder."""
    first_rungs = {ladder["rungs"][0] for ladder in results["ladders"]}
    return next(system["name"] for system in results["systems"] if system["name"] in first_rungs)


def sort_categories_by_f1(results: Results, system: str) -> dict[Category, float]:
    """Return the F1 of `system` for each category with enough words for a verdict, ascending."""
    rows = results["hardness"]["systems"]["categories"]
    categories = [get_category(row) for row in rows if row["verdict"]]
    f1 = {c: results["f1"][c.dimension][c.label][system]["f1"] or 0.0 for c in categories}
    return dict(sorted(f1.items(), key=lambda item: (item[1], item[0])))


def get_category(row: CategoryKey) -> Category:
    """Return the hashable (dimension, label) key of a results row."""
    return Category(row["dimension"], row["label"])


def get_rankings(results: Results) -> dict[str, ScoreRanking | LadderRanking | SystemRanking]:
    """Return the rankings behind the headline.

    That is the overall one. Results from before word scores have one for each method instead or,
    with no ladder, one by F1.
    """
    if "ranking" in results:
        return {OVERALL: results["ranking"]["methods"][OVERALL]}
    return {**results["hardness"]["methods"]} or {"systems": results["hardness"]["systems"]}


def rank_categories(results: Results) -> list[Category]:
    """Return the categories that have a verdict, hardest first."""
    if "ranking" in results:
        score_rows = results["ranking"]["methods"][OVERALL]["categories"]
        return [get_category(row) for row in score_rows if row["verdict"]]
    rows: dict[Category, list[HardnessRow]] = {}
    for ranking in get_rankings(results).values():
        for row in ranking["categories"]:
            if row["verdict"]:
                rows.setdefault(get_category(row), []).append(row)
    return sorted(
        rows,
        key=lambda category: (
            -sum(row["verdict"] == "hard" for row in rows[category]),
            fmean(row["gap"] or 0.0 for row in rows[category]),
        ),
    )


def list_hard_rows(results: Results) -> list[HardnessRow]:
    """Return a row for each category that is hard in one of `get_rankings`, hardest first."""
    rows = {
        get_category(row): row
        for ranking in get_rankings(results).values()
        for row in ranking["categories"]
        if row["verdict"] == "hard"
    }
    return [rows[category] for category in rank_categories(results) if category in rows]


def get_example_system(results: Results) -> str:
    """Return the system whose errors illustrate a score: the first one that does not cheat."""
    return results["paraphrase"]["baselines"][0]


def compute_excess_sign(row: ParaphraseRow) -> int:
    """Return 1 or -1 if the output misses significantly more or fewer words than a human, or 0."""
    return ((row["excess_low"] or 0) > 0) - ((row["excess_high"] or 0) < 0)


def count_misses(name: MissedName) -> list[MissCount]:
    """Count the distinct misses of `name` over all systems, most frequent first."""
    misses = (miss for system in name["systems"].values() for miss in system.get("misses", ()))
    counts = Counter((miss["kind"], miss["found"]) for miss in misses)
    return [MissCount(*miss, count) for miss, count in counts.most_common()]


def format_subset_id(grouping: str, label: str) -> str:
    """Return the identifier of a group of lines in the page's URL: `domain:news`."""
    return f"{grouping}:{label}"


def format_term_id(glossary: str, source_term: str) -> str:
    """Return the identifier of a glossary entry in the page's URL."""
    return f"{glossary}:{source_term}"


def list_key_systems(results: Results) -> list[str]:
    """Return each ladder's first and evaluated rung, and the systems that are on no ladder."""
    ladders, rankings = results["ladders"], results["hardness"]["ladders"]
    omitted = {rung for ladder in ladders for rung in ladder["rungs"]}
    omitted -= {ladder["rungs"][0] for ladder in ladders}
    omitted -= {rung for ranking in rankings.values() for rung in ranking["judged_at"]}
    return [system for system in get_bleu_scores(results) if system not in omitted]


def build_category_link(
    category: Category, system: str, group_name: str | None = None
) -> SentenceLink:
    """Link to the errors of `system` in `category`."""
    link = SentenceLink(system=system, category=format_category_id(category))
    if group_name is not None:
        link["group"] = group_name
    return link


def sample_evenly(items: Sequence[str], max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced items, including the first and the last."""
    if len(items) <= max_count:
        return list(items)
    return [items[round(i * (len(items) - 1) / (max_count - 1))] for i in range(max_count)]
