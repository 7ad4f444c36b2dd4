"""Serialisation of a table as CSV or LaTeX, with user-provided text escaped."""

import csv
import io
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import batched

import regex

from cheatcode_fairseq.report.distinct_labels import (
    find_unsupported_characters,
    transliterate_labels,
)
from cheatcode_fairseq.report.tables import Cell, Table

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
MAX_LATEX_COLUMNS, MAX_LATEX_ROWS = 8, 45  # per page, excluding the first column and the header
LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    # At the start of a row, these two would be parsed as arguments of the preceding \\.
    "[": "{[}",
    "*": "{*}",
    "▁": r"\_",
    "⁇": "??",
}
LATEX_SYMBOLS = {
    "δ": r"$\delta$",
    "Δ": r"$\Delta$",
    "μ": r"$\mu$",
    "ρ": r"$\rho$",
    "→": r"$\rightarrow$",
    "−": "$-$",
}
TEXT_TRANSLATION = str.maketrans(LATEX_ESCAPES)
SYMBOL_TRANSLATION = str.maketrans(LATEX_ESCAPES | LATEX_SYMBOLS)
SIGNIFICANCE_MARKS = {-1: r"\rlap{$^\downarrow$}", 0: "", 1: r"\rlap{$^\uparrow$}"}
# What pdfLaTeX typesets with the T1 font encoding and no other package.
T1_CHARACTER = regex.compile(r"[[ -~¡-žȘ-ț–—‘’‚“”„†‡•…‰‹›€™]--[ĦħĸĿŀŉŦŧ]]", regex.VERSION1)
TRANSLITERATION_NOTE = "Text that the font lacks is transliterated."
# Arguments: a code point, the text, its transliteration. A document may define its own version.
UNICODE_TEXT_MACRO = (
    r"\providecommand{\cheatcodetext}[3]{\ifdefined\Umathcode"
    r"\ifdefined\CJKfamily#2\else\iffontchar\font#1 #2\else#3\fi\fi\else#3\fi}%"
)


def render_csv(table: Table) -> str:
    """Return CSV with unrounded numbers, and a byte-order mark so that spreadsheets read UTF-8."""
    buffer = io.StringIO()
    rows = ([Cell(title) for title in table.header], *table.rows)
    csv.writer(buffer).writerows([_escape_csv_value(cell) for cell in row] for row in rows)
    return f"\ufeff{buffer.getvalue()}"


def render_latex(table: Table) -> str:
    """Return `booktabs` tabulars of at most `MAX_LATEX_COLUMNS` and `MAX_LATEX_ROWS` each."""
    header, rows = [Cell(title) for title in table.header], table.rows[:MAX_LATEX_ROWS]
    texts = [_normalise_text(str(cell)) for row in (header, *rows) for cell in row]
    latex_texts = _convert_texts_to_latex(texts)
    lines = [f"% {_normalise_text(f'{table.title}. {table.caption}')}"]
    notes = []
    if len(rows) < len(table.rows):
        notes.append(f"The first {len(rows)} of {len(table.rows):,} rows.")
    if code_points := [max(c) for text in texts if (c := _find_non_t1_code_points(text))]:
        lines.append(UNICODE_TEXT_MACRO)
        notes.append(rf"\cheatcodetext{{{max(code_points)}}}{{}}{{{TRANSLITERATION_NOTE}}}")
    for batch in batched(range(1, len(header)), MAX_LATEX_COLUMNS):
        columns = [0, *batch]
        alignment = "".join("r" if any(r[i].is_number for r in rows) else "l" for i in columns)
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        lines += [_render_latex_row([header[i] for i in columns], latex_texts), r"\midrule"]
        lines += [_render_latex_row([row[i] for i in columns], latex_texts) for row in rows]
        lines.append(r"\bottomrule")
        lines += [rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {n}}} \\" for n in notes]
        lines += [r"\end{tabular}", ""]
    return "\n".join(lines)


def _escape_csv_value(cell: Cell) -> object:
    if isinstance(cell.value, str) and cell.value.startswith(FORMULA_PREFIXES):
        return f"'{cell.value}"
    return 0.0 if isinstance(cell.value, float) and cell.value == 0 else cell.value  # not -0.0


def _convert_texts_to_latex(texts: Sequence[str]) -> dict[str, str]:
    """Map each text to LaTeX that compiles with any engine."""
    non_t1_characters = find_unsupported_characters(texts, _is_t1_character)
    transliterations = transliterate_labels(texts, non_t1_characters)
    latex_texts = {}
    for text in texts:
        if code_points := _find_non_t1_code_points(text):
            original, fallback = (
                t.translate(TEXT_TRANSLATION) for t in (text, transliterations[text])
            )
            latex_texts[text] = rf"\cheatcodetext{{{max(code_points)}}}{{{original}}}{{{fallback}}}"
        else:
            latex_texts[text] = text.translate(SYMBOL_TRANSLATION)
    return latex_texts


def _is_t1_character(character: str) -> bool:
    return character in LATEX_ESCAPES or bool(T1_CHARACTER.match(character))


def _find_non_t1_code_points(text: str) -> list[int]:
    """Return the code points that have neither a T1 glyph nor an entry in `LATEX_SYMBOLS`."""
    return [ord(c) for c in text if not _is_t1_character(c) and c not in LATEX_SYMBOLS]


def _render_latex_row(cells: Sequence[Cell], latex_texts: Mapping[str, str]) -> str:
    rendered_cells = []
    for cell in cells:
        text = latex_texts[_normalise_text(str(cell))] + SIGNIFICANCE_MARKS[cell.significant_sign]
        rendered_cells.append(rf"\textbf{{{text}}}" if cell.strong else text)
    return " & ".join(rendered_cells) + r" \\"


def _normalise_text(text: str) -> str:
    """Compose accents, unify spaces and strip control characters."""
    text = unicodedata.normalize("NFC", regex.sub(r"\p{Zs}", " ", text))
    return "".join(filter(str.isprintable, text))
