"""Number formats, significance marks and LaTeX output."""

import shutil

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from cheatcode_fairseq import api
from cheatcode_fairseq.core.false_discovery import select_significant
from cheatcode_fairseq.report.contents import build_contents
from cheatcode_fairseq.report.table_files import render_csv, render_latex
from cheatcode_fairseq.report.tables import Cell, Table, build_interval_cell
from tests.support import run_command, write_lines

NON_LATIN_TEXTS = ["基线", "机线", "Москва", "μάθημα", "δ → Δ", "Việt", "😀", "نظام", "\u0301"]


def build_text_table(texts):
    return Table("texts", "基线", "", ["Text", "Count"], [[Cell(t), Cell(1)] for t in texts])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [(".2f", "0.00"), ("+.0%", "+0%"), (",.0f", "0"), ("+.3f", "+0.000"), (".1e", "-1.0e-04")],
)
def test_number_that_rounds_to_zero_has_no_minus_sign(spec, expected):
    assert str(Cell(-0.0001, spec)) == expected
    assert str(build_interval_cell(-0.0001, -0.0001, spec)) == f"[{expected}, {expected}]"


def test_csv_has_no_negative_zero():
    assert "-" not in render_csv(Table("zero", "", "", ["a"], [[Cell(-0.0)]]))


def test_significance_matches_scipys_benjamini_hochberg():
    p_values = np.random.default_rng(1).random(200) ** 3
    expected = set(np.flatnonzero(false_discovery_control(p_values) <= 0.05))
    assert 0 < len(expected) < (p_values <= 0.05).sum()
    assert select_significant({**dict(enumerate(p_values)), "untested": None}) == expected


def test_only_significant_differences_are_marked(synthetic_analysis):
    results = synthetic_analysis.results
    signs = {str(row[0]): row[1].significant_sign for row in api.scores_table(results).rows}
    assert (signs["baseline"], signs["cc8f"]) == (0, 1)
    _, table = api.f1_exhibits(results, "pos", api.groups(results)[-1])
    signs = {str(row[0]): [cell.significant_sign for cell in row[2:]] for row in table.rows}
    assert signs["VERB: verbs"] == [0, 1, 1, 1]
    assert signs["PUNCT: punctuation"] == [0, 0, 0, 0]


def test_unknown_dimension_gets_a_figure_and_a_table(synthetic_report):
    results = api.load_results(synthetic_report)
    results["f1"]["terms"] = {"medical": results["f1"]["pos"]["VERB"]}
    names = [exhibit.name for exhibit in build_contents(results).list_exhibits()]
    assert names.count("terms-fine-tuning") == 2


def test_latex_transliterations_are_distinct():
    latex = render_latex(build_text_table(NON_LATIN_TEXTS))
    for expected in (
        "{基线}{JiXian (U+57FA)}",
        "{机线}{JiXian (U+673A)}",
        "{Moskva}",
        "{U+0301}",
        "transliterated",
    ):
        assert expected in latex
    assert r"$\delta$ $\rightarrow$ $\Delta$" in latex


def test_truncated_latex_table_says_so_when_typeset():
    latex = render_latex(build_text_table(["a"] * 50))
    assert r"\multicolumn{2}{l}{\footnotesize The first 45 of 50 rows.}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles(special_text_report, synthetic_report, tmp_path):
    paths = [p for d in (special_text_report, synthetic_report) for p in d.glob("tables/*.tex")]
    tables = [path.read_text(encoding="utf-8") for path in paths]
    assert any(r"50\% \& \$" in text and r"\textless{}unk\textgreater{}" in text for text in tables)
    characters = [chr(point) for point in (*range(0x80, 0x250), *range(0x2000, 0x2130))]
    tables.append(render_latex(Table("characters", "", "", ["a", *characters], [])))
    tables.append(render_latex(build_text_table(NON_LATIN_TEXTS * 6)))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs}"
    write_lines(tmp_path / "all.tex", [preamble, r"\begin{document}", *tables, r"\end{document}"])
    assert "Output written" in run_command("pdflatex", "-halt-on-error", "all.tex", cwd=tmp_path)
