"""Prints the measurements behind each claim of Pal and Heafield (2023), as Markdown tables.

Usage: python analysis/paper_claims.py RESULTS
RESULTS is the directory of a study with training data, or its results.json.
"""

import sys
from collections.abc import Iterable, Sequence

from cheatcode_fairseq import api
from cheatcode_fairseq.core.rungs import BASELINE
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.report.views import get_category, list_key_systems, list_labels


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")


def format_score(score: float | None, verdict: str | None) -> str:
    return f"{score:.2f} {verdict}" if verdict else ""


results = api.load_results(sys.argv[1])
print_table("BLEU", ["Rung", "BLEU"], ((x["name"], f"{x['bleu']:.1f}") for x in results["systems"]))
print_table(
    "The baseline's word F1 by training frequency",
    ["Frequency", "F1"],
    (
        (band, "{f1:.2f} [{low:.2f}, {high:.2f}]".format(**cells[BASELINE]))
        for band, cells in results["f1"]["frequency"].items()
        if band in list_labels(results, "frequency")
    ),
)
rankings = results["ranking"]["methods"]
rows_by_method = {
    method: {get_category(row): row for row in (ranking["all_words"], *ranking["categories"])}
    for method, ranking in rankings.items()
    if method != OVERALL
}
print_table(
    "Hardness, and by method that of the errors alone",
    ["Category", "Hardness", "Adjusted", *rows_by_method],
    (
        (
            row["label"],
            format_score(row["score"], row["verdict"]),
            format_score(row["adjusted_score"], row["adjusted_verdict"]),
            *(
                format_score(method_row["error_score"], method_row["error_verdict"])
                for method_row in (rows[get_category(row)] for rows in rows_by_method.values())
            ),
        )
        for row in (rankings[OVERALL]["all_words"], *rankings[OVERALL]["categories"])
        if row["verdict"]
    ),
)
for pair in results["matched_pairs"]:
    first, second = (f"{x} ({y:.1f})" for x, y in zip(pair["systems"], pair["bleu"], strict=True))
    print_table(
        f"Word F1 of {second} minus that of {first}",
        ["Part of speech", "Difference"],
        (
            (row["label"], "{difference:+.2f} [{low:+.2f}, {high:+.2f}]".format(**row))
            for row in pair["categories"]
            if row["dimension"] == "pos" and row["low"] is not None
        ),
    )
systems = list_key_systems(results)
print_table(
    "Missed names, without variants",
    ["Training frequency", "Names", "Mentions", *systems],
    (
        [row["label"], row["names"], row["mentions"]]
        + [f"{row['missed'][system] / row['mentions']:.0%}" for system in systems]
        for row in results["name_miss_rates"]
        if row["mentions"]
    ),
)
