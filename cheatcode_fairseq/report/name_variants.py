"""The table of the differences from a reference's names that are not counted as misses."""

from collections import Counter

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.report.tables import Cell, Table


def build_name_variants_table(results: Results) -> Table:
    """Tabulate each distinct variant of each name, the most frequent first."""
    counts: Counter[tuple[str, str, str]] = Counter()
    first_occurrences: dict[tuple[str, str, str], tuple[str, int]] = {}
    for name in (*results["names"], *results["rare_names"], *results.get("variant_names", ())):
        for system, cell in name["systems"].items():
            for variant in cell.get("variants", ()):
                key = name["name"], variant["found"], variant["kind"]
                counts[key] += 1
                first_occurrences.setdefault(key, (system, variant["line"]))
    rows = []
    for key, count in counts.most_common():
        (text, *details), (system, line) = key, first_occurrences[key]
        name_cell = Cell(text, link={"system": system, "line": line})
        rows.append([name_cell, *map(Cell, details), Cell(count, ",")])
    caption = (
        "Differences that are probably acceptable, and are not counted as misses. The kind "
        "“reference” means that the reference departs from the source or from the other "
        "translations, and “boundary” that the words that differ are not part of a name."
    )
    header = ["Name", "In the output", "Kind", "Occurrences"]
    return Table("name-variants", "Variants of names", caption, header, rows)
