"""The results as flat records, for long-format CSV files and for pandas."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from cheatcode_fairseq.core.errors import CheatcodeError
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.analysis import Analysis
from cheatcode_fairseq.report.tables import Cell, Table
from cheatcode_fairseq.report.views import get_rankings

if TYPE_CHECKING:
    import pandas

Records = Iterator[dict[str, Any]]


def to_dataframe(results: Results | Analysis, table: str = "f1") -> "pandas.DataFrame":
    """Convert one part of the results to a long-format pandas table.

    Args:
        results: An analysis, or its results.
        table: `f1`, `scores`, `hardness`, `paraphrase`, `groups`, `group_hardness`,
            `terminology`, `names`, `words`, `ngrams` or `comparison`.

    Returns:
        One row per record, with the keys of `results.json` as columns. It is empty if the results
        lack that part.

    Raises:
        CheatcodeError: If `table` is unknown, or pandas is not installed.
    """
    if table not in RECORD_BUILDERS:
        raise CheatcodeError(
            f"table is {table!r}, but must be one of {', '.join(RECORD_BUILDERS)}."
        )
    try:
        import pandas
    except ImportError:
        raise CheatcodeError("to_dataframe needs pandas. Run: pip install pandas") from None
    results = results.results if isinstance(results, Analysis) else results
    return pandas.DataFrame(RECORD_BUILDERS[table](results))


def build_long_groups_table(results: Results) -> Table:
    """Tabulate all scores by group in long format: one row per group and system."""
    records = list(RECORD_BUILDERS["groups"](results))
    rows = [list(map(Cell, record.values())) for record in records]
    return Table("groups", "Scores by group", "", list(records[0]) if records else [], rows)


def _flatten_tables(tables: Mapping[str, Any], *key_names: str) -> Records:
    """Yield each cell of nested dictionaries, with its keys as the columns `key_names`."""
    for key, value in tables.items():
        records = _flatten_tables(value, *key_names[1:]) if key_names[1:] else [value]
        yield from ({key_names[0]: key, **record} for record in records)


def _select_scalars(row: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in row.items() if not isinstance(value, list | dict)}


def _list_hardness(results: Results) -> Records:
    rankings: Mapping[str, Any] = (
        results["ranking"]["methods"] if "ranking" in results else get_rankings(results)
    )
    for method, ranking in rankings.items():
        rows = (ranking["all_words"], *ranking["categories"], *ranking.get("morphology", ()))
        yield from ({"method": method, **row} for row in rows)


def _list_group_hardness(results: Results) -> Records:
    for grouping, rows in results["ranking"]["groups"].items() if "ranking" in results else ():
        yield from ({"grouping": grouping, "label": "", **_select_scalars(row)} for row in rows)


def _list_paraphrase(results: Results) -> Records:
    if section := results.get("paraphrase"):
        yield from map(dict, (section["all_words"], *section["categories"]))


def _list_terminology(results: Results) -> Records:
    for glossary, section in results.get("terminology", {}).items():
        for record in _flatten_tables(section["systems"], "system"):
            yield {"glossary": glossary, **record, "occurrences": section["occurrences"]}


def _list_names(results: Results) -> Records:
    for name in (*results["names"], *results["rare_names"]):
        for system, misses in name["systems"].items():
            yield {**_select_scalars(name), "system": system, "missed": misses["missed"]}


def _list_words(results: Results) -> Records:
    section: Mapping[str, Any] = results["words"]
    columns = {"word": section["reference"]}
    for key, value in section.items():
        if isinstance(value, dict):
            columns |= {f"{key}: {name}": lines for name, lines in value.items()}
        elif key != "reference":
            columns[key] = value
    for line, words in enumerate(section["reference"]):
        for index in range(len(words)):
            values = {title: lines[line][index] for title, lines in columns.items()}
            yield {"line": line + 1, "index": index, **values}


def _list_ngrams(results: Results) -> Records:
    for pair in results.get("differences", ()):
        for row in pair["ngrams"]:
            titles = ("first", "second", "first_matches", "second_matches")
            values = (*pair["systems"], *row["matches"])
            yield dict(zip(titles, values, strict=True)) | _select_scalars(row)


def _list_tests(results: Results) -> Records:
    for pair in results["comparison"]["pairs"] if "comparison" in results else ():
        old, new = pair["systems"]
        yield from ({"old_system": old, "new_system": new, **row} for row in pair["tests"])


RECORD_BUILDERS: dict[str, Callable[[Results], Records]] = {
    "f1": lambda results: _flatten_tables(results["f1"], "dimension", "label", "system"),
    "scores": lambda results: _flatten_tables(
        {row["name"]: {k: v for k, v in row.items() if k != "name"} for row in results["systems"]},
        "system",
    ),
    "hardness": _list_hardness,
    "paraphrase": _list_paraphrase,
    "groups": lambda r: _flatten_tables(r.get("groups", {}), "grouping", "label", "system"),
    "group_hardness": _list_group_hardness,
    "terminology": _list_terminology,
    "names": _list_names,
    "words": _list_words,
    "ngrams": _list_ngrams,
    "comparison": _list_tests,
}
