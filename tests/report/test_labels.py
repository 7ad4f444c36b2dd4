"""Figure labels for long names and for scripts that the default font lacks."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from rich.cells import cell_len

from cheatcode_fairseq import api
from cheatcode_fairseq.report import fonts
from cheatcode_fairseq.report.distinct_labels import abbreviate_labels


@pytest.fixture
def system_font_paths(monkeypatch):
    """The list that stands in for the installed fonts."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    fonts.find_font_fallback.cache_clear()
    yield paths
    fonts.find_font_fallback.cache_clear()


def build_chart(report_directory, first_name, second_name):
    """Return a scores chart whose two tick labels are the given system names."""
    results = api.load_results(report_directory)
    results["systems"][0]["name"], results["systems"][1]["name"] = first_name, second_name
    return api.scores_figure(results, api.groups(results)[0])


def write_font(path, characters):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 700))
    pen.lineTo((900, 0))
    pen.closePath()
    glyphs = dict.fromkeys((".notdef", "triangle"), pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangle", "styleName": "Regular", "psName": "Triangle"})
    builder.setupOS2(usWeightClass=400)
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize(
    "names",
    [
        [f"transformer-{size}-seed{n}-finetuned-avg" for size in ("big", "base") for n in (1, 2)],
        ["a" * 30 + middle + "b" * 30 for middle in ("x", "y", "")],
        ["transformer-a-b-finetuned-avg", "transformer-b-a-finetuned-avg", "transf…netuned-avg"],
        [f"基线模型在新闻数据上{size}微调之后的平均结果" for size in "大小"],
        ["a" * length for length in range(17, 24)],
    ],
)
def test_abbreviations_are_distinct_and_short(names):
    labels = abbreviate_labels(names, 18)
    assert len(set(labels.values())) == len(names)
    assert max(map(cell_len, labels.values())) <= 18 + len(" #2")


def test_long_names_keep_the_part_in_which_they_differ(two_system_report):
    names = ("transformer-big-finetuned-avg", "transformer-base-finetuned-avg")
    texts = fonts.list_figure_texts(build_chart(two_system_report, *names).figure)
    assert {"trans…big", "trans…base"} <= set(texts)


@pytest.mark.filterwarnings("error")
def test_installed_font_renders_missing_glyphs(two_system_report, system_font_paths, tmp_path):
    (tmp_path / "corrupt.ttf").write_text("not a font")
    system_font_paths += [str(tmp_path / "corrupt.ttf"), write_font(tmp_path / "t.ttf", "基机线")]
    build_chart(two_system_report, "基线", "机线").save(tmp_path / "chart.pdf")
    pdf = (tmp_path / "chart.pdf").read_bytes()
    assert b"Triangle" in pdf
    assert b"LastResort" not in pdf


@pytest.mark.filterwarnings("error")
def test_labels_are_transliterated_without_a_font(two_system_report, system_font_paths, tmp_path):
    chart = build_chart(two_system_report, "基线", "机线")
    with pytest.warns(UserWarning, match="No installed font has '基机线'") as caught:
        chart.save(tmp_path / "chart.svg")
    assert len(caught) == 1
    svg = (tmp_path / "chart.svg").read_text(encoding="utf-8")
    assert all(
        f">{text}<" in svg
        for text in ("JiXian (U+57FA)", "JiXian (U+673A)", fonts.TRANSLITERATION_NOTE)
    )
    assert ">基线<" in chart.render_svg()  # the page relies on the browser's fonts
