"""The table model that HTML, CSV and LaTeX share, and the tables of scores, F1 and names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import regex

from cheatcode_fairseq.core.false_discovery import select_significant
from cheatcode_fairseq.core.result_sections import F1Cell, MatchedPair, MissedName
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import ALL_WORDS, Category
from cheatcode_fairseq.diagnose.hardness import MIN_WORDS
from cheatcode_fairseq.report.labels import (
    format_category_title,
    format_count,
    format_list,
    get_dimension_title,
)
from cheatcode_fairseq.report.significance import (
    SIGNIFICANCE_TEST,
    compute_sign,
    describe_significance_marks,
)
from cheatcode_fairseq.report.views import (
    Group,
    SentenceLink,
    build_category_link,
    count_misses,
    find_first_rung,
    get_bleu_scores,
    get_category,
    get_metric_titles,
    list_labels,
    sort_categories_by_f1,
)

MAX_LISTED_MISSES = 3


@dataclass(frozen=True)
class Cell:
    """A table cell. `str(cell)` is its formatted value."""

    value: str | float | None
    spec: str = ""  # the format specification of a number
    link: SentenceLink | None = None
    tooltip: str = ""
    shade: float | None = None  # from 0 (darkest) to 1
    strong: bool = False
    significant_sign: int = 0  # the sign of a significant difference from the table's baseline

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, int | float)

    def __str__(self) -> str:
        if self.value is None:
            return ""
        # The `z` option drops the sign of a float that rounds to zero.
        spec = regex.sub(r"^\+?(?=,?\.)", r"\g<0>z", self.spec) if self.is_number else self.spec
        return format(self.value, spec)


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes:
        name: The stem of its file names.
        title: Its heading.
        caption: The explanation of its columns.
        header: The column titles.
        rows: The cells, by row. Empty if the results lack the table's data.
    """

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def build_interval_cell(low: float | None, high: float | None, spec: str) -> Cell:
    """Return a cell with `[low, high]` in format `spec`, or an empty one if a bound is None."""
    if low is None or high is None:
        return Cell(None)
    return Cell(f"[{Cell(low, spec)}, {Cell(high, spec)}]")


def scores_table(results: Results) -> Table:
    """Tabulate the corpus-level metrics (the paper's Table 6).

    Args:
        results: The results of an analysis.

    Returns:
        A table with one row per system: each metric's score, 95% interval and p-value against
        the first system.
    """
    signatures, metric_titles = results["settings"]["signatures"], get_metric_titles(results)
    systems: Sequence[Mapping[str, Any]] = results["systems"]
    baseline = systems[0]
    significant = select_significant(
        {(s["name"], metric): s[f"{metric}_p"] for s in systems for metric in metric_titles}
    )
    rows = []
    for system in systems:
        link = SentenceLink(system=system["name"])
        row = [Cell(system["name"], link=link)]
        for metric in metric_titles:
            sign = compute_sign(system[metric] - baseline[metric])
            sign *= (system["name"], metric) in significant
            row += [
                Cell(system[metric], ".1f", link, significant_sign=sign),
                build_interval_cell(system[f"{metric}_low"], system[f"{metric}_high"], ".1f"),
                Cell(system[f"{metric}_p"], ".3f", {**link, "compare": baseline["name"]}),
            ]
        if "length_ratio" in system:
            interval = system["length_ratio_low"], system["length_ratio_high"]
            row += [
                Cell(system["length_ratio"], ".3f", link),
                build_interval_cell(*interval, ".3f"),
            ]
        rows.append(row)
    caption = f"sacreBLEU signatures: {signatures['bleu']} and {signatures['chrf']}."
    if len(systems) > 1:
        marks = describe_significance_marks(baseline["name"])
        caption = f"{marks} p is that test's unadjusted p-value. {caption}"
    if "comet" in metric_titles:
        caption += f" COMET is {signatures['comet']}, times 100."
    if "machine_like" in metric_titles:
        caption += (
            f" Machine-like is the mean probability, in percent, that the classifier "
            f"{signatures['machine_like']} assigns to machine translation. The reference scores "
            f"{results['reference_machine_like']:.1f}."
        )
    titles = list(metric_titles.values())
    header = ["System", *(title + suffix for title in titles for suffix in ("", " 95%", " p"))]
    if "length_ratio" in baseline:
        header += ["Length ratio", "Length ratio 95%"]
    return Table("scores", format_list(titles), caption, header, rows)


def build_first_rung_table(results: Results) -> Table:
    """Tabulate the F1 of every category before cheating, lowest first. Empty with no ladder."""
    if not results["ladders"]:
        return Table("first-rung", "", "", [], [])
    rung = find_first_rung(results)
    rows = []
    for category in (ALL_WORDS, *sort_categories_by_f1(results, rung)):
        scores = results["f1"][category.dimension][category.label][rung]
        rows.append(
            [
                Cell(format_category_title(*category)),
                Cell(scores["ref"], ","),
                _build_f1_cell(scores, build_category_link(category, rung)),
                build_interval_cell(scores["low"], scores["high"], ".3f"),
            ]
        )
    caption = (
        f"BLEU is {get_bleu_scores(results)[rung]:.1f}. Categories with enough words for a "
        "verdict, lowest F1 first."
    )
    header = ["Category", "Words", "F1", "95%"]
    return Table("first-rung", f"Word F1 before cheating: {rung}", caption, header, rows)


def build_f1_table(results: Results, dimension: str, group: Group) -> Table:
    """Tabulate F1 by the labels of `dimension` and the systems of `group` (the paper's Table 2)."""
    categories = [ALL_WORDS, *(Category(dimension, x) for x in list_labels(results, dimension))]
    scores = {c: results["f1"][c.dimension][c.label] for c in categories}
    baseline = results["systems"][0]["name"]
    significant = select_significant(
        {
            (category, system): scores[category][system]["p"]
            for category in categories
            for system in group.systems
            if scores[category][system]["ref"] >= MIN_WORDS
        }
    )
    rows = []
    for category, cells in scores.items():
        row = [Cell(format_category_title(*category)), Cell(cells[group.systems[0]]["ref"], ",")]
        for system in group.systems:
            cell = _build_f1_cell(cells[system], build_category_link(category, system, group.name))
            if (category, system) in significant:
                difference = (cells[system]["f1"] or 0.0) - (cells[baseline]["f1"] or 0.0)
                cell = replace(cell, significant_sign=compute_sign(difference))
            row.append(cell)
        rows.append(row)
    title = f"Word F1 by {get_dimension_title(dimension)}: {group.name}"
    caption = "Words is the count in the reference. Darker is lower."
    if group.systems != [baseline]:
        caption += f" {describe_significance_marks(baseline)}"
        caption += f" Rows with fewer than {MIN_WORDS} words are not tested."
    header = ["Category", "Words", *group.systems]
    return Table(f"{dimension}-{group.slug}", title, caption, header, rows)


def build_long_f1_table(results: Results) -> Table:
    """Tabulate all F1 statistics in long format: one row per category and system."""
    columns = ["f1", "low", "high", "precision", "recall", "ref", "hyp", "matched", "p"]
    tables: Mapping[str, Mapping[str, Mapping[str, Mapping[str, Any]]]] = results["f1"]
    rows = [
        [Cell(dimension), Cell(label), Cell(system), *(Cell(cell[column]) for column in columns)]
        for dimension, table in tables.items()
        for label, cells in table.items()
        for system, cell in cells.items()
    ]
    return Table("f1", "Word F1", "", ["dimension", "label", "system", *columns], rows)


def methods_table(results: Results) -> Table:
    """Compare the methods at matched BLEU (the paper's Table 5).

    Args:
        results: The results of an analysis.

    Returns:
        A table of word F1 with two columns per matched pair of rungs, and no rows if there is no
        such pair.
    """
    pairs = results["matched_pairs"]
    tests = [{get_category(row): row for row in pair["categories"]} for pair in pairs]
    categories = [c for c in (tests[0] if tests else ()) if all(c in test for test in tests)]
    significant = select_significant(
        {
            (category, index): tests[index][category]["p"]
            for category in categories
            for index, pair in enumerate(pairs)
            if _count_reference_words(results, category, pair) >= MIN_WORDS
        }
    )
    rows = [[Cell("BLEU"), *(Cell(bleu, ".1f") for pair in pairs for bleu in pair["bleu"])]]
    for category in categories:
        row = [Cell(format_category_title(*category))]
        cells = results["f1"][category.dimension][category.label]
        for index, pair in enumerate(pairs):
            first, second = pair["systems"]
            difference = tests[index][category]["difference"] or 0.0
            for system, other, gain in ((first, second, -difference), (second, first, difference)):
                link: SentenceLink = {**build_category_link(category, system), "compare": other}
                is_better = (category, index) in significant and gain > 0
                row.append(replace(_build_f1_cell(cells[system], link), strong=is_better))
        rows.append(row)
    caption = (
        "Word F1 for pairs of rungs with about the same BLEU. Bold marks the significantly better "
        f"rung of a pair ({SIGNIFICANCE_TEST})."
    )
    header = ["Category", *(system for pair in pairs for system in pair["systems"])]
    return Table("methods", "The methods at matched BLEU", caption, header, rows if pairs else [])


def names_table(results: Results, key: Literal["names", "rare_names"] = "names") -> Table:
    """Tabulate the missed names (the paper's Table 4).

    Args:
        results: The results of an analysis.
        key: `names` for those that are frequent in training, or `rare_names` for the others.

    Returns:
        A table with one row per name, the most surprising first. Empty columns are omitted.
    """
    rows = [_build_name_cells(name) for name in results[key]]
    header = [title for title in (rows[0] if rows else ()) if any(str(r[title]) for r in rows)]
    settings = results["settings"]
    title = "Missed names"
    if settings["training_lines"] and settings["min_name_count"]:
        relation = "fewer than" if key == "rare_names" else "at least"
        threshold = format_count(settings["min_name_count"], "time")
        title = f"Names seen {relation} {threshold} in training"
    caption = (
        "The most surprising first: often missed, frequent in training, and present in the "
        "source. A miss is a difference from the reference, not always an error. The output has "
        "the name respelled, garbled or replaced, or it is dropped."
    )
    if results["ladders"]:
        caption += " For each ladder, a column gives the rung from which it is stably correct."
    cells = [[row[column] for column in header] for row in rows]
    return Table(key.replace("_", "-"), title, caption, header, cells)


def build_miss_rates_table(results: Results) -> Table:
    """Tabulate each system's name miss rate by training frequency band."""
    bands = results["name_miss_rates"]
    rows = []
    for system in (row["name"] for row in results["systems"]):
        rates = [band["missed"][system] / band["mentions"] for band in bands]
        cells = [Cell(rate, ".1%", shade=1 - rate) for rate in rates]
        rows.append([Cell(system, link={"system": system}), *cells])
    caption = "The fraction of the reference's mentions that are missed, of the count in brackets."
    header = ["System", *(f"Seen {band['label']} ({band['mentions']:,})" for band in bands)]
    title = "Names missed, by training frequency"
    return Table("name-miss-rates", title, caption, header, rows if bands else [])


def build_suspects_table(results: Results) -> Table:
    """Tabulate the lines that differ from the reference at the top rung of every method."""
    top_rungs = results["suspects"]["systems"]
    rows = [
        [
            Cell(row["line"], link={"system": top_rungs[-1], "line": row["line"]}),
            Cell(len(row["missed"])),
            Cell(" ".join(row["missed"])),
            Cell(" ".join(results["words"]["reference"][row["line"] - 1])),
        ]
        for row in results["suspects"]["lines"]
    ]
    caption = f"Lines that differ from the reference at {format_list(top_rungs)}."
    header = ["Line", "Missed by all", "Missed words", "Reference"]
    return Table("suspects", "Incorrect at the top rung", caption, header, rows)


def _count_reference_words(results: Results, category: Category, pair: MatchedPair) -> int:
    cells = results["f1"][category.dimension][category.label]
    return min(cells[system]["ref"] for system in pair["systems"])


def _build_f1_cell(scores: F1Cell, link: SentenceLink) -> Cell:
    statistics = {
        "95%": build_interval_cell(scores["low"], scores["high"], ".3f"),
        "precision": Cell(scores["precision"], ".3f"),
        "recall": Cell(scores["recall"], ".3f"),
        "reference words": Cell(scores["ref"], ","),
        "p": Cell(scores["p"], ".3f"),
    }
    tooltip = ", ".join(f"{title} {cell}" for title, cell in statistics.items() if str(cell))
    return Cell(scores["f1"], ".3f", link, tooltip, shade=scores["f1"])


def _build_name_cells(name: MissedName) -> dict[str, Cell]:
    systems = [system for system, misses in name["systems"].items() if misses["missed"]]
    link = SentenceLink(system=systems[-1], name=name["name"])
    misses = []
    for kind, output_text, count in count_misses(name):
        separator = ", leaving" if kind == "dropped" else ":"
        detail = f"{separator} “{output_text}”" if output_text else ""
        misses.append(f"{kind}{detail} ×{count}")
    listed_misses = misses[:MAX_LISTED_MISSES] + ["…"] * (len(misses) > MAX_LISTED_MISSES)
    return {
        "Name": Cell(name["name"], link=link),
        "In the output": Cell("; ".join(listed_misses), tooltip="; ".join(misses)),
        "Systems that miss it": Cell(len(systems), link=link, tooltip=", ".join(systems)),
        "In training": Cell(name["train_count"], ","),
        "In training source": Cell(name["train_source_count"], ","),
        "In test": Cell(name["test_count"]),
        "In test source verbatim": Cell(name["in_source"]),
        **{f"Stably correct from: {ladder}": Cell(r) for ladder, r in name["mended_at"].items()},
        "Subwords": Cell(" ".join(name.get("subwords", ()))),
        "Not in the vocabulary": Cell(" ".join(name.get("unknown_characters", ()))),
    }
