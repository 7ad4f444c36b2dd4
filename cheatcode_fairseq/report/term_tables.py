"""Tables of terminology accuracy, and of the glossary terms that are missed."""

from cheatcode_fairseq.core.false_discovery import select_significant
from cheatcode_fairseq.core.result_sections import TerminologySection
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import TERMS, Category
from cheatcode_fairseq.report.labels import format_count
from cheatcode_fairseq.report.significance import (
    compute_sign,
    describe_significance_marks,
)
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import (
    SentenceLink,
    build_category_link,
    build_slugs,
    format_term_id,
    list_key_systems,
)


def build_terminology_table_names(results: Results) -> dict[str, str]:
    """Return the file stem of each glossary's accuracy table."""
    names = list(results.get("terminology", {}))
    return {n: f"terminology-{slug}" for n, slug in zip(names, build_slugs(names), strict=True)}


def build_terminology_tables(results: Results) -> dict[str, list[Table]]:
    """Return the tables of each glossary."""
    return {
        name: [
            _build_accuracy_table(name, table_name, results["terminology"][name]),
            _build_missed_table(results, name, f"missed-{table_name}"),
        ]
        for name, table_name in build_terminology_table_names(results).items()
    }


def _build_accuracy_table(name: str, table_name: str, section: TerminologySection) -> Table:
    systems = section["systems"]
    baseline = next(iter(systems))
    significant = select_significant({system: s["accuracy_p"] for system, s in systems.items()})
    rows = []
    for system, scores in systems.items():
        link = build_category_link(Category(TERMS, name), system)
        sign = compute_sign(scores["correct"] - systems[baseline]["correct"])
        sign *= system in significant
        accuracy = scores["accuracy"]
        rows.append(
            [
                Cell(system, link=link),
                Cell(accuracy, ".1%", link, shade=accuracy, significant_sign=sign),
                build_interval_cell(scores["accuracy_low"], scores["accuracy_high"], ".1%"),
                Cell(scores["correct"], ","),
            ]
        )
    caption = (
        f"Of {format_count(section['occurrences'], 'source occurrence')} for which the reference "
        "has a glossary translation, the fraction for which the output has one. Not counted, "
        f"because the reference has none: {section['not_in_reference']:,}."
    )
    if len(systems) > 1:
        caption += f" {describe_significance_marks(baseline)}"
    header = ["System", "Accuracy", "95%", "Correct"]
    return Table(table_name, f"Terminology accuracy: {name}", caption, header, rows)


def _build_missed_table(results: Results, name: str, table_name: str) -> Table:
    systems, rows = list_key_systems(results), []
    for term in results["terminology"][name]["terms"]:
        counts = {system: len(term["missed_lines"].get(system, ())) for system in systems}
        if not any(counts.values()):
            continue
        term_id, total = format_term_id(name, term["source"]), len(term["lines"])
        worst_system = max(counts, key=counts.__getitem__)
        rows.append(
            [
                Cell(term["source"], link=SentenceLink(system=worst_system, term=term_id)),
                Cell("; ".join(term["targets"])),
                Cell(total, ","),
                *(
                    Cell(count, ",", {"system": system, "term": term_id}, shade=1 - count / total)
                    for system, count in counts.items()
                ),
            ]
        )
    caption = "How often each system lacks the glossary's translation, the most missed term first."
    header = ["Source term", "Target term", "Occurrences", *systems]
    return Table(table_name, f"Missed terms: {name}", caption, header, rows)
