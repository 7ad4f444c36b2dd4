"""Tables of the hardness rankings, of the hardest words, and of the methods' agreement."""

from collections.abc import Mapping, Sequence
from typing import Any

from cheatcode_fairseq.core.result_sections import ScoreRow, Verdict
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.corrections import SATURATION_FRACTION
from cheatcode_fairseq.diagnose.hardness import MIN_LINES, MIN_WORDS, OVERALL, get_score_key
from cheatcode_fairseq.report.hard_words import MIN_OCCURRENCES, rank_words
from cheatcode_fairseq.report.labels import format_category_title, format_list
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import (
    SentenceLink,
    build_category_link,
    build_slugs,
    get_category,
    get_example_system,
    rank_categories,
)

VERDICT_SIGNS = {"hard": 1, "easy": -1}
NO_VERDICT = "too few"
MAX_HARD_WORDS = 200
ERROR_TITLES = ("Error rate", "Hardness of errors")
ERROR_CAPTION = (
    "A category is hard if it has many errors before cheating, or if they are corrected late. "
    "Error rate shows the former, and hardness of errors the latter."
)


def get_score_title(results: Results) -> str:
    """Return the name of the ranked score. With no ladder, nothing shows that a word is hard."""
    return "Hardness" if results["ladders"] else "Miss rate"


def describe_ranked_words(results: Results) -> str:
    """Return the noun for the words that are ranked."""
    return "consensus words" if results["ranking"]["consensus"] else "words"


def build_verdict_cell(results: Results, verdict: Verdict | None) -> Cell:
    titles = {} if results["ladders"] else {"hard": "higher", "easy": "lower"}
    return Cell(titles.get(verdict, verdict) if verdict else NO_VERDICT, strong=verdict == "hard")


def build_score_cell(row: Mapping[str, Any], link: SentenceLink, key: str = "score") -> Cell:
    """Return `row[key]`, shaded darker the higher it is if `row` has a verdict."""
    shade = 1 - row[key] if row["verdict"] and row[key] is not None else None
    return Cell(row[key], ".2f", link, shade=shade)


def build_ranking_table(results: Results, rows_key: str = "categories") -> Table:
    """Tabulate the overall ranking beside the one that is adjusted for frequency.

    `rows_key` is `categories`, or `morphology` for the morphological features.
    """
    ranking: Mapping[str, Any] = results["ranking"]["methods"][OVERALL]
    title, noun = get_score_title(results), describe_ranked_words(results)
    system = get_example_system(results)
    rows = []
    for row in (ranking["all_words"], *ranking[rows_key]):
        link = build_category_link(get_category(row), system)
        adjusted_cells = [Cell(None)] * 3
        if row["adjusted_verdict"] and row["dimension"] != "all":
            adjusted_cells = [
                build_verdict_cell(results, row["adjusted_verdict"]),
                build_score_cell(row, link, "adjusted_score"),
                build_interval_cell(row["adjusted_low"], row["adjusted_high"], ".2f"),
            ]
        rows.append([*_build_ranking_cells(results, row, link), *adjusted_cells])
        if results["ladders"]:
            rows[-1] += [Cell(row["error_rate"], ".0%"), _build_error_score_cell(row)]
    corpus = "training" if results["ranking"]["frequency_source"] == "training" else "the reference"
    caption = (
        f"The mean over the category's {noun}. Gap is the difference from all {noun}, and decides "
        "the verdict. The intervals and verdicts are corrected for the number of rows. The "
        f"adjusted columns compare each word with words of similar frequency in {corpus}. A "
        f"verdict needs {MIN_WORDS} words in at least {MIN_LINES} lines."
    )
    header = [*_build_ranking_header(results), "Adjusted verdict", "Adjusted", "Adjusted 95%"]
    if results["ladders"]:
        caption, header = f"{caption} {ERROR_CAPTION}", [*header, *ERROR_TITLES]
    if rows_key == "categories":
        return Table("hardness", f"{title} by category", caption, header, rows)
    return Table("features-hardness", f"{title} by feature", caption, header, rows)


def build_method_tables(results: Results) -> dict[str, Table]:
    """Tabulate each method's ranking, with what happens to the errors of each category."""
    methods, tables = results["hardness"]["methods"], {}
    for (method, corrections), slug in zip(methods.items(), build_slugs([*methods]), strict=True):
        key = get_score_key(method)
        ranking = results["ranking"]["methods"][key]
        ladder = next(ladder for ladder in results["ladders"] if ladder["method"] == method)
        by_category = {
            get_category(row): row for row in (corrections["all_words"], *corrections["categories"])
        }
        rows = []
        for row in (ranking["all_words"], *ranking["categories"]):
            category = get_category(row)
            link = build_category_link(category, corrections["judged_at"][0], ladder["name"])
            rows.append(
                [
                    *_build_ranking_cells(results, row, link),
                    Cell(row["error_rate"], ".0%"),
                    _build_error_score_cell(row),
                    Cell(by_category[category]["mended"], ".0%", link),
                    Cell(by_category[category]["mended_at_top"], ".0%"),
                ]
            )
        caption = (
            f"{ERROR_CAPTION} Corrected is the "
            "fraction of all its errors that are stably correct from "
            f"{format_list(corrections['judged_at'])}: the last rung of a ladder that corrects at "
            f"most {SATURATION_FRACTION:.0%} of all errors."
        )
        header = [
            *_build_ranking_header(results),
            *ERROR_TITLES,
            "Corrected",
            "Corrected at top rung",
        ]
        tables[key] = Table(f"hardness-{slug}", f"Hardness under {method}", caption, header, rows)
    return tables


def build_hard_words_table(results: Results) -> Table:
    """Tabulate the recurring words with the highest mean score."""
    system, title = get_example_system(results), get_score_title(results)
    rows = []
    for word in rank_words(results)[:MAX_HARD_WORDS]:
        lines = ",".join(map(str, dict.fromkeys(word.line_numbers)))
        link = SentenceLink(system=system, line=lines, mark=word.text)
        score_cell = Cell(word.score, ".2f", link, shade=1 - word.score)
        count_cell = Cell(len(word.line_numbers), ",")
        rows.append([Cell(word.text, link=link), Cell(word.pos), score_cell, count_cell])
    caption = (
        f"The {describe_ranked_words(results)} that the reference has at least {MIN_OCCURRENCES} "
        "times and that score above the mean. The order favours frequent words, whose mean is more "
        "reliable."
    )
    header = ["Word", "Part of speech", title, "Occurrences"]
    return Table("hard-words", f"{title} by word", caption, header, rows)


def build_agreement_table(results: Results) -> Table:
    """Tabulate each method's hardness and verdict. Empty with fewer than two methods."""
    section, system = results["ranking"], get_example_system(results)
    rows_by_method = {
        method: {get_category(row): row for row in ranking["categories"]}
        for method, ranking in section["methods"].items()
        if method != OVERALL
    }
    rows = []
    for category in rank_categories(results) if section["agreement"] else ():
        cells = [Cell(format_category_title(*category))]
        for row in (method_rows[category] for method_rows in rows_by_method.values()):
            cells += [
                build_score_cell(row, build_category_link(category, system)),
                build_verdict_cell(results, row["verdict"]),
                _build_error_score_cell(row),
            ]
        rows.append(cells)
    caption = (
        "The methods start from nearly the same errors, so the hardness of those errors alone is "
        "the stricter test of agreement."
    )
    titles = ("hardness", "verdict", "hardness of errors")
    header = [f"{method}: {title}" for method in rows_by_method for title in titles]
    return Table("agreement", "Agreement of the methods", caption, ["Category", *header], rows)


def _build_error_score_cell(row: ScoreRow) -> Cell:
    sign = VERDICT_SIGNS.get(row["error_verdict"] or "", 0)
    return Cell(row["error_score"] if row["error_verdict"] else None, ".2f", significant_sign=sign)


def _build_ranking_header(results: Results) -> list[str]:
    count_title = describe_ranked_words(results).capitalize()
    return ["Category", "Verdict", get_score_title(results), "95%", "Gap", "Gap 95%", count_title]


def _build_ranking_cells(results: Results, row: ScoreRow, link: SentenceLink) -> Sequence[Cell]:
    is_total = row["dimension"] == "all"
    sign = VERDICT_SIGNS.get(row["verdict"] or "", 0)
    return [
        Cell(format_category_title(*get_category(row)), link=link),
        Cell(None) if is_total else build_verdict_cell(results, row["verdict"]),
        build_score_cell(row, link),
        build_interval_cell(row["low"], row["high"], ".2f"),
        Cell(None if is_total else row["gap"], "+.2f", significant_sign=sign),
        build_interval_cell(None if is_total else row["gap_low"], row["gap_high"], ".2f"),
        Cell(row["words"], ","),
    ]
