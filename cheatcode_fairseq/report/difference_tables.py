"""Tables of the n-grams and the sentences that most set two systems apart."""

from cheatcode_fairseq.core.result_sections import SystemDifferences
from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from cheatcode_fairseq.report.views import SentenceLink, build_slugs

MAX_LINKED_LINES = 100


def build_difference_tables(results: Results) -> dict[str, list[Table]]:
    """Return the tables of each pair of systems, by tab label."""
    pairs = results.get("differences", [])
    labels = [f"{pair['systems'][1]} vs {pair['systems'][0]}" for pair in pairs]
    slugs = build_slugs([pair["systems"][1] for pair in pairs])
    return {
        label: [_build_ngram_table(pair, slug), _build_sentence_table(results, pair, slug)]
        for label, pair, slug in zip(labels, pairs, slugs, strict=True)
    }


def _build_ngram_table(pair: SystemDifferences, slug: str) -> Table:
    first, second = pair["systems"]
    rows = []
    for row in pair["ngrams"]:
        lines = ",".join(map(str, row["lines"][:MAX_LINKED_LINES]))
        link = SentenceLink(system=second, compare=first, line=lines, mark=row["ngram"])
        rows.append(
            [
                Cell(row["ngram"], link=link),
                *(Cell(count, ",") for count in row["matches"]),
                Cell(row["matches"][1] - row["matches"][0], "+,", link),
                build_interval_cell(row["low"], row["high"], ".0f"),
            ]
        )
    caption = (
        f"How often each system matches an n-gram of the reference: first those that most favour "
        f"{second}, then those that favour {first}. The intervals do not account for this "
        "selection, so they are not tests."
    )
    header = ["N-gram", first, second, "Difference", "95%"]
    return Table(f"ngrams-{slug}", f"N-grams: {second} against {first}", caption, header, rows)


def _build_sentence_table(results: Results, pair: SystemDifferences, slug: str) -> Table:
    first, second = pair["systems"]
    rows = []
    for row in pair["sentences"]:
        link = SentenceLink(system=second, compare=first, line=row["line"])
        rows.append(
            [
                Cell(row["line"], link=link),
                *(Cell(score, ".1f") for score in row["chrf"]),
                Cell(row["chrf"][1] - row["chrf"][0], "+.1f", link),
                Cell(results["text"]["references"][0][row["line"] - 1]),
            ]
        )
    caption = "The lines with the largest difference in sentence chrF, in each direction."
    header = ["Line", first, second, "Difference", "Reference"]
    return Table(f"lines-{slug}", f"Sentences: {second} against {first}", caption, header, rows)
