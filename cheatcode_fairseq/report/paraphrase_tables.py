"""Tables that separate errors from paraphrase: kinds of difference, human variation, defects."""

from collections.abc import Mapping
from typing import Any

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.defects import MIN_EXCESS_FRACTION, MIN_EXCESS_RATIO
from cheatcode_fairseq.diagnose.human_variation import MAX_HUMAN_RATIO
from cheatcode_fairseq.report.labels import DEFECT_TITLES, DIFFERENCE_TITLES, format_category_title
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import (
    SentenceLink,
    build_category_link,
    compute_excess_sign,
    get_category,
)

MAX_LINKED_LINES = 200


def build_paraphrase_tabs(results: Results) -> dict[str, list[Table]]:
    """Return the tables by tab. Those of human variation need several references."""
    tabs = {
        "kinds of difference": [_build_kinds_table(results)],
        "defects": [_build_defects_table(results)],
    }
    if results["ranking"]["consensus"]:
        tables = [_build_variation_table(results), _build_system_variation_table(results)]
        return {"human variation": tables, **tabs}
    return tabs


def describe_baselines(results: Results) -> str:
    """Name the systems that the `paraphrase` section's categories describe."""
    baselines = results["paraphrase"]["baselines"]
    return baselines[0] if len(baselines) == 1 else f"mean of {len(baselines):,} systems"


def _build_kinds_table(results: Results) -> Table:
    section = results["paraphrase"]
    rows = []
    for row in (section["all_words"], *section["categories"]):
        link = build_category_link(get_category(row), section["baselines"][0])
        fractions: Mapping[str, Any] = row
        rows.append(
            [
                Cell(format_category_title(*get_category(row)), link=link),
                Cell(row["words"], ","),
                *(Cell(fractions[kind], ".0%", link) for kind in DIFFERENCE_TITLES),
            ]
        )
    caption = (
        "What the output has for each word of the first reference. A moved word is out of order, "
        "and counts as correct elsewhere in this report. A different form has the same stem. A "
        "different word is anything else, including an omission, and may be a fair paraphrase."
    )
    header = ["Category", "Words", *(title.capitalize() for title in DIFFERENCE_TITLES.values())]
    title = f"Kinds of difference: {describe_baselines(results)}"
    return Table("difference-kinds", title, caption, header, rows)


def _build_variation_table(results: Results) -> Table:
    section = results["paraphrase"]
    ranked = sorted(
        section["categories"], key=lambda row: (row["excess_low"] is None, -(row["excess"] or 0))
    )
    rows = []
    for row in (section["all_words"], *ranked):
        link = build_category_link(get_category(row), section["baselines"][0])
        rows.append(
            [
                Cell(format_category_title(*get_category(row)), link=link),
                Cell(row["words"], ","),
                Cell(row["consensus"], ".0%"),
                Cell(row["human_miss_rate"], ".0%"),
                Cell(row["miss_rate"], ".0%", link),
                Cell(row["excess"], "+.0%", significant_sign=compute_excess_sign(row)),
                build_interval_cell(row["excess_low"], row["excess_high"], ".0%"),
            ]
        )
    caption = (
        "Consensus is the fraction of the first reference's words that all references have. The "
        "miss rates are the fractions of a reference's words that another reference, or the "
        "output, lacks, averaged over the references. ↑ and ↓: the output's is significantly "
        "higher or lower, corrected for the number of rows."
    )
    header = ["Category", "Words", "Consensus", "Humans miss", "Output misses", "Excess", "95%"]
    title = f"Human variation by category: {describe_baselines(results)}"
    return Table("human-variation", title, caption, header, rows)


def _build_system_variation_table(results: Results) -> Table:
    rows = []
    for system, section in results["paraphrase"]["systems"].items():
        row = section["humans"]
        rows.append(
            [
                Cell(system, link=SentenceLink(system=system)),
                Cell(row["verdict"], strong=row["verdict"] == "beyond"),
                Cell(row["miss_rate"], ".1%"),
                Cell(row["ratio"], ".2f"),
                build_interval_cell(row["low"], row["high"], ".2f"),
            ]
        )
    caption = (
        "Ratio is the system's miss rate divided by that of the references on each other. The "
        f"system is beyond human variation if the whole interval is above {MAX_HUMAN_RATIO}, and "
        "within it if none is. Within does not mean as good as a human: a literal translation "
        "shares many words with every reference."
    )
    header = ["System", "Verdict", "Miss rate", "Ratio", "95%"]
    return Table("human-variation-systems", "Human variation by system", caption, header, rows)


def _build_defects_table(results: Results) -> Table:
    rows = []
    for system, section in results["paraphrase"]["systems"].items():
        for kind, defect in section["defects"].items():
            lines = ",".join(map(str, defect["lines"][:MAX_LINKED_LINES]))
            link = SentenceLink(system=system, line=lines) if lines else None
            rows.append(
                [
                    Cell(system),
                    Cell(DEFECT_TITLES[kind]),
                    Cell("yes" if defect["is_excess"] else "no", strong=defect["is_excess"]),
                    Cell(len(defect["lines"]), ",", link),
                    Cell(defect["reference_lines"], ","),
                ]
            )
    caption = (
        "Each rule also fires on some good translations, so it is applied to the reference too. "
        f"An excess is significant by a sign test, at least {MIN_EXCESS_RATIO} times the "
        f"reference's count, and at least {MIN_EXCESS_FRACTION:.0%} of the lines."
    )
    header = ["System", "Defect", "Excess", "Lines: output only", "Lines: reference only"]
    return Table("defects", "Defects", caption, header, rows)
