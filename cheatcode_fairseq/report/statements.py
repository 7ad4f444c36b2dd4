"""The type of the report's statements, and phrases that several of them use."""

from collections.abc import Sequence
from dataclasses import dataclass

from cheatcode_fairseq.core.result_sections import CategoryKey
from cheatcode_fairseq.report.labels import describe_category, format_list
from cheatcode_fairseq.report.views import get_category

MAX_EXAMPLES = 3  # categories or names per sentence


@dataclass(frozen=True)
class Finding:
    """One statement about the results.

    Attributes:
        title: A short heading.
        text: The statement.
        section: The id of the page section that has the evidence.
        table: The name of the table that supports the statement, if there is one.
    """

    title: str
    text: str
    section: str
    table: str | None = None


def select_examples[Row: CategoryKey](rows: Sequence[Row]) -> list[Row]:
    """Return the first rows, with only one frequency band unless there is nothing else."""
    bands = [row for row in rows if row["dimension"] == "frequency"]
    omitted = bands[1:] if len(bands) < len(rows) else []
    return [row for row in rows if row not in omitted][:MAX_EXAMPLES]


def format_examples(rows: Sequence[CategoryKey]) -> str:
    """Return the first categories of `rows` as `verbs, adverbs and nouns`."""
    return format_list([describe_category(*get_category(row)) for row in select_examples(rows)])
