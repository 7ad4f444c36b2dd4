"""Tables of the groups of lines: their hardness, their hard categories and their scores."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from cheatcode_fairseq.core.false_discovery import SIGNIFICANCE_LEVEL, select_significant
from cheatcode_fairseq.core.result_sections import GroupHardnessRow
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import format_category_id
from cheatcode_fairseq.diagnose.hardness import MIN_LINES, MIN_WORDS
from cheatcode_fairseq.report.hardness_tables import (
    VERDICT_SIGNS,
    build_score_cell,
    build_verdict_cell,
    describe_ranked_words,
    get_score_title,
)
from cheatcode_fairseq.report.labels import format_category_title
from cheatcode_fairseq.report.significance import (
    compute_sign,
    describe_significance_marks,
)
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import (
    SentenceLink,
    build_slugs,
    format_subset_id,
    get_category,
    get_example_system,
    list_key_systems,
    rank_categories,
)

MAX_GROUP_COLUMNS = 12
GAP_TEST = f"{SIGNIFICANCE_LEVEL:.0%} false discovery rate"
GROUP_METRICS = {
    "bleu": ("BLEU", ".1f"),
    "chrf": ("chrF", ".1f"),
    "f1": ("Word F1", ".3f"),
    "length_ratio": ("Length ratio", ".2f"),
}


def build_group_slugs(results: Results) -> dict[str, str]:
    """Return the file stem of each grouping that has several labels."""
    names = [name for name, table in results.get("groups", {}).items() if len(table) > 1]
    return dict(zip(names, build_slugs(names), strict=True))


def build_group_tables(results: Results) -> dict[str, list[Table]]:
    """Return the tables of each grouping."""
    return {
        name: [
            *_build_hardness_tables(results, name, slug),
            _build_scores_table(results, name, slug),
        ]
        for name, slug in build_group_slugs(results).items()
    }


def _build_hardness_tables(results: Results, name: str, slug: str) -> Iterator[Table]:
    groups, system = results["ranking"]["groups"][name], get_example_system(results)
    title, noun = get_score_title(results), describe_ranked_words(results)
    links = {
        row["label"]: SentenceLink(system=system, subset=format_subset_id(name, row["label"]))
        for row in groups
    }
    rows = [
        [
            Cell(row["label"], link=links[row["label"]]),
            build_verdict_cell(results, row["verdict"]),
            build_score_cell(row, links[row["label"]]),
            build_interval_cell(row["low"], row["high"], ".2f"),
            Cell(row["gap"], "+.2f", significant_sign=VERDICT_SIGNS.get(row["verdict"] or "", 0)),
            build_interval_cell(row["gap_low"], row["gap_high"], ".2f"),
            Cell(row["lines"], ","),
            Cell(row["words"], ",.0f"),
        ]
        for row in groups
    ]
    caption = (
        f"The mean over the group's {noun}. Gap is the difference from all lines, and the verdict "
        f"is whether it is significant ({GAP_TEST}). That needs {MIN_WORDS} words in at least "
        f"{MIN_LINES} lines."
    )
    header = ["Group", "Verdict", title, "95%", "Gap", "Gap 95%", "Lines", noun.capitalize()]
    yield Table(f"group-hardness-{slug}", f"{title} by {name}", caption, header, rows)
    caption = (
        f"Each cell is the {title.lower()}. ↑ and ↓: significantly above or below all "
        f"{noun} of the same group ({GAP_TEST}). An empty cell has too few words."
    )
    if len(links) > MAX_GROUP_COLUMNS:
        caption += f" Only the {MAX_GROUP_COLUMNS} largest groups are shown."
    content = _tabulate_categories(results, name, groups, links)
    yield Table(f"group-categories-{slug}", f"Categories by {name}", caption, *content)


def _tabulate_categories(
    results: Results, name: str, groups: list[GroupHardnessRow], links: Mapping[str, SentenceLink]
) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and the rows of a categories x groups table."""
    largest = sorted(groups, key=lambda group: -group["lines"])[:MAX_GROUP_COLUMNS]
    rows_by_label = {g["label"]: {get_category(r): r for r in g["categories"]} for g in largest}
    labels = [label for label in results["groups"][name] if rows_by_label.get(label)]
    rows = []
    for category in rank_categories(results):
        cells = [Cell(None)] * len(labels)
        for index, label in enumerate(labels):
            if row := rows_by_label[label].get(category):
                link: SentenceLink = {**links[label], "category": format_category_id(category)}
                interval = build_interval_cell(row["low"], row["high"], ".2f")
                tooltip = f"95% {interval}, of {row['words']:,.0f}"
                sign = VERDICT_SIGNS.get(row["verdict"] or "", 0)
                cells[index] = replace(
                    build_score_cell(row, link), tooltip=tooltip, significant_sign=sign
                )
        if any(cell.is_number for cell in cells):
            rows.append([Cell(format_category_title(*category)), *cells])
    return ["Category", *labels], rows


def _build_scores_table(results: Results, name: str, slug: str) -> Table:
    table: Mapping[str, Mapping[str, Mapping[str, Any]]] = results["groups"][name]
    systems, baseline = list_key_systems(results), results["systems"][0]["name"]
    significant = select_significant(
        {
            (label, system, metric): cells[system][f"{metric}_p"]
            for label, cells in table.items()
            for system in systems
            for metric in GROUP_METRICS
        }
    )
    rows = []
    for label, cells in table.items():
        for system in systems:
            scores = cells[system]
            link = SentenceLink(system=system, subset=format_subset_id(name, label))
            row = [Cell(label, link=link), Cell(system), Cell(scores["lines"], ",")]
            for metric, (_, spec) in GROUP_METRICS.items():
                sign = compute_sign((scores[metric] or 0) - (cells[baseline][metric] or 0))
                sign *= (label, system, metric) in significant
                row += [
                    Cell(scores[metric], spec, link, significant_sign=sign),
                    build_interval_cell(scores[f"{metric}_low"], scores[f"{metric}_high"], spec),
                ]
            rows.append(row)
    caption = f"A group with fewer than {MIN_LINES} lines has no interval."
    if len(systems) > 1:
        caption += f" {describe_significance_marks(baseline)}"
    if len(systems) < len(results["systems"]):
        caption += " tables/groups.csv has every rung."
    titles = [title + suffix for title, _ in GROUP_METRICS.values() for suffix in ("", " 95%")]
    header = ["Group", "System", "Lines", *titles]
    return Table(f"group-scores-{slug}", f"Scores by {name}", caption, header, rows)
