"""The tables and the statements of `cheatcode compare`."""

from collections.abc import Iterator, Sequence

from cheatcode_fairseq.core.result_sections import ComparisonRow, ComparisonSection
from cheatcode_fairseq.diagnose.categories import MORPHOLOGY, Category, format_category_id
from cheatcode_fairseq.report.labels import (
    METRIC_TITLES,
    describe_category,
    format_category_title,
    format_list,
)
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import SentenceLink, format_subset_id

MAX_EXAMPLES = 4
# Kind of test -> its tab label.
KIND_TITLES = {
    "overall": "overall",
    "category": "categories",
    "group": "groups",
    "terminology": "terminology",
    "name": "names",
}
TEST_METRIC_TITLES = METRIC_TITLES | {"f1": "word F1", "accuracy": "accuracy", "recall": "recall"}
VERDICT_SIGNS = {"worse": -1, "better": 1}
Test = tuple[Sequence[str], ComparisonRow]  # the old and the new system, and their test


def build_comparison_tables(section: ComparisonSection) -> dict[str, list[Table]]:
    """Return a table for each kind of test, by tab label."""
    has_several_pairs = len(section["pairs"]) > 1
    caption = (
        "Fixed, broken and still missed count the reference's words (for names and terminology, "
        "their occurrences) that only the old system, only the new one, or both miss. The verdict "
        f"is worse (↓) or better (↑) if the adjusted p-value is at most {section['alpha']:g}. The "
        "95% interval is not adjusted."
    )
    header = ["Subject", *["System"] * has_several_pairs, "Verdict", "Metric", "Old", "New"]
    header += ["Change", "95%", "Adjusted p", "Fixed", "Broken", "Still missed"]
    tables = {}
    for kind, title in KIND_TITLES.items():
        rows = []
        for systems, row in _sort_tests(section, kind):
            link, spec = _build_link(systems, row), _get_format(row)
            sign = VERDICT_SIGNS.get(row["verdict"], 0)
            subject = _describe_subject(row)
            if kind == "category":
                subject = format_category_title(row["dimension"], row["label"])
            rows.append(
                [
                    Cell(subject, link=link),
                    *[Cell(systems[1])] * has_several_pairs,
                    Cell(row["verdict"], strong=bool(sign)),
                    Cell(TEST_METRIC_TITLES[row["metric"]]),
                    Cell(row["old"], spec),
                    Cell(row["new"], spec),
                    Cell(row["difference"], f"+{spec}", link, significant_sign=sign),
                    build_interval_cell(row["low"], row["high"], spec),
                    Cell(row["p"], ".4f"),
                    *(Cell(n, ",") for n in (row["fixed"], row["broken"], row["still_missed"])),
                ]
            )
        tables[title] = [Table(f"changes-{title}", f"Changes: {title}", caption, header, rows)]
    return tables


def describe_comparison(section: ComparisonSection) -> str:
    """Return the headline of a comparison."""
    for verdict, prefix in (("worse", "Regression:"), ("better", "No regression, and")):
        tests = [test for test in _sort_tests(section) if test[1]["verdict"] == verdict]
        if tests:
            subjects = list(dict.fromkeys(_describe_subject(row) for _, row in tests))
            return f"{prefix} significantly {verdict} on {_format_examples(subjects)}."
    return "No regression: no difference between the two runs is significant."


def list_comparison_statements(section: ComparisonSection) -> Iterator[tuple[str, str, str]]:
    """Yield the title, the text and the supporting table of each finding."""
    for pair in section["pairs"]:
        overall = [row for row in pair["tests"] if row["kind"] == "overall"]
        text = (
            f"From {pair['systems'][0]} to {pair['systems'][1]}: "
            f"{format_list([_describe_change(row) for row in overall])}. Reference words fixed: "
            f"{overall[0]['fixed']:,}; broken: {overall[0]['broken']:,}; still missed: "
            f"{overall[0]['still_missed']:,}."
        )
        yield "Overall", text, "changes-overall"
    tests = [test for test in _sort_tests(section) if test[1]["kind"] != "overall"]
    for title, verdict in (("Broken", "worse"), ("Fixed", "better"), ("Still hard", "still hard")):
        rows = [row for _, row in tests if row["verdict"] == verdict]
        if verdict == "still hard":
            rows = [r for r in rows if r["kind"] != "name" and r["dimension"] != MORPHOLOGY]
            rows.sort(key=_get_miss_rate, reverse=True)
        if rows:
            changes = _format_examples([_describe_change(row) for row in rows])
            prefix = "Hard in both runs" if verdict == "still hard" else f"Significantly {verdict}"
            yield title, f"{prefix}: {changes}.", f"changes-{KIND_TITLES[rows[0]['kind']]}"
    names = [row for _, row in tests if row["kind"] == "name"]
    examples = {
        "Missed more often": [row["label"] for row in names if row["difference"] < 0],
        "Missed less often": [row["label"] for row in names[::-1] if row["difference"] > 0],
        "Missed as before": [row["label"] for row in names if row["difference"] == 0],
    }
    if names:
        sentences = [f"{title}: {_format_examples(x)}." for title, x in examples.items() if x]
        yield "Names", " ".join(sentences), "changes-names"


def _sort_tests(section: ComparisonSection, kind: str | None = None) -> list[Test]:
    """Return the tests of `kind`: overall ones, then significant ones, then by net loss."""
    tests = [(p["systems"], r) for p in section["pairs"] for r in p["tests"]]

    def get_sort_key(test: Test) -> tuple[float, ...]:
        row = test[1]
        if row["kind"] == "overall":
            return (0,)
        rank = {"worse": 1, "better": 2}.get(row["verdict"], 3)
        net_gain = row["fixed"] - row["broken"]
        effect = -abs(_get_relative_change(row)) if rank < 3 else net_gain
        return rank, row["p"] if rank < 3 else 1, effect, -row["still_missed"]

    return sorted((t for t in tests if kind in (None, t[1]["kind"])), key=get_sort_key)


def _get_relative_change(row: ComparisonRow) -> float:
    return row["difference"] / (row["old"] + row["new"] or 1)


def _get_miss_rate(row: ComparisonRow) -> float:
    return 1 - row["new"] / (100 if row["metric"] in METRIC_TITLES else 1)


def _get_format(row: ComparisonRow) -> str:
    return ".1f" if row["metric"] in METRIC_TITLES else ".3f"


def _describe_subject(row: ComparisonRow) -> str:
    return {
        "overall": TEST_METRIC_TITLES[row["metric"]],
        "category": describe_category(row["dimension"], row["label"]),
        "group": f"{row['dimension']} {row['label']}",
        "terminology": f"the glossary {row['label']}",
        "name": row["label"],
    }[row["kind"]]


def _describe_change(row: ComparisonRow) -> str:
    spec, metric = _get_format(row), TEST_METRIC_TITLES[row["metric"]]
    change = f"{metric} {row['old']:{spec}} to {row['new']:{spec}}"
    return change if row["kind"] == "overall" else f"{_describe_subject(row)} ({change})"


def _format_examples(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_EXAMPLES
    return format_list([*items[:MAX_EXAMPLES], *[f"{omitted_count:,} more"] * (omitted_count > 0)])


def _build_link(systems: Sequence[str], row: ComparisonRow) -> SentenceLink:
    link = SentenceLink(system=systems[1], compare=systems[0])
    if row["kind"] in ("category", "terminology"):
        link["category"] = format_category_id(Category(row["dimension"], row["label"]))
    elif row["kind"] == "group":
        link["subset"] = format_subset_id(row["dimension"], row["label"])
    elif row["kind"] == "name":
        link["name"] = row["label"]
    return link
