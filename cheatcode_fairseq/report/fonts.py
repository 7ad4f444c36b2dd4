"""Font fallback for figure text that matplotlib's default font cannot render."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from cheatcode_fairseq.report.distinct_labels import (
    find_unsupported_characters,
    transliterate_labels,
)

DEFAULT_FAMILY = "DejaVu Sans"
# matplotlib's placeholder font has a glyph about 1 em wide for every code point.
PLACEHOLDER_FAMILY = "Last Resort High-Efficiency"
TRANSLITERATION_NOTE = "Some labels are transliterated: no installed font has their characters."


@dataclass(frozen=True)
class FontFallback:
    families: list[str]  # in priority order, starting with DEFAULT_FAMILY
    missing_characters: set[str]  # in none of `families`
    has_cff_outlines: bool  # such a font cannot be embedded in a PDF as Type 42


def list_figure_texts(figure: Figure) -> list[str]:
    """Return the strings of the figure's text artists, including explicit tick labels."""
    return [artist.get_text() for artist in figure.findobj(Text)]


def find_default_font_gaps(texts: Iterable[str]) -> frozenset[str]:
    """Return the printable characters of `texts` that `DEFAULT_FAMILY` has no glyph for."""
    font = _load_default_font()
    return frozenset(
        find_unsupported_characters(
            texts, lambda character: character == "\n" or font.get_char_index(ord(character))
        )
    )


@cache
def find_font_fallback(characters: frozenset[str]) -> FontFallback:
    """Select installed fonts that cover `characters`, and register them with matplotlib.

    The file system is searched because matplotlib's font cache omits newly installed fonts.
    """
    families, missing_characters, has_cff_outlines = [DEFAULT_FAMILY], set(characters), False
    for path in sorted(font_manager.findSystemFonts(), key=_rank_font_path):
        with suppress(OSError, RuntimeError):  # an unreadable file or a bitmap-only font
            font = FT2Font(path)
            covered = {c for c in missing_characters if font.get_char_index(ord(c))}
            if covered and font.scalable and "lastresort" not in font.postscript_name.lower():
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing_characters -= covered
                profile = font.get_sfnt_table("maxp")  # version 1.0 means TrueType outlines
                has_cff_outlines |= profile is None or profile["version"] != (1, 0)
        if not missing_characters:
            break
    return FontFallback(families, missing_characters, has_cff_outlines)


def set_font_families(figure: Figure, families: list[str]) -> None:
    """Set the font fallback list of every text artist in `figure`."""
    for artist in figure.findobj(Text):
        artist.set_fontfamily(families)


def transliterate_figure(figure: Figure, missing_characters: set[str]) -> None:
    """Transliterate the texts that contain `missing_characters`, and add a footnote."""
    labels = transliterate_labels(list_figure_texts(figure), missing_characters)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), FuncFormatter):  # explicit tick labels
            tick_labels = [labels.get(t.get_text(), t.get_text()) for t in axis.get_ticklabels()]
            axis.set_ticklabels(tick_labels)
    for artist in figure.findobj(Text):
        artist.set_text(labels.get(artist.get_text(), artist.get_text()))
    figure.text(0.01, -0.02, TRANSLITERATION_NOTE, va="top", size=7, family=DEFAULT_FAMILY)


@cache
def _load_default_font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont(DEFAULT_FAMILY))


def _rank_font_path(path: str) -> tuple[bool, bool, str]:
    """Sort regular-weight sans-serif fonts first."""
    filename = Path(path).name.lower()
    return "sans" not in filename, any(s in filename for s in ("bold", "italic", "mono")), path
