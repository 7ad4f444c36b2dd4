"""Terminal output of the findings."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.report.findings import findings, headline


def print_summary(results: Results, console: Console) -> None:
    """Print the headline, the findings and the notes."""
    console.print(Text(), _build_literal_text(headline(results), "bold"), sep="\n")
    print_grid(((finding.title, finding.text) for finding in findings(results)), console)
    for note in results["notes"]:
        console.print(_build_literal_text(note, "dim"))


def print_grid(rows: Iterable[tuple[str, str]], console: Console) -> None:
    """Print (title, text) `rows` in two aligned columns."""
    grid = Table.grid(padding=(0, 2))
    for title, text in rows:
        grid.add_row(_build_literal_text(title, "bold"), _build_literal_text(text))
    console.print(Text(), grid, Text(), sep="\n")


def _build_literal_text(text: str, style: str = "") -> Text:
    """Wrap `text` so that rich parses no markup in it, and strip its control characters."""
    return Text("".join(filter(str.isprintable, text)), style=style)
