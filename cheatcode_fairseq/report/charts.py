"""A matplotlib figure whose points link to sentences, saved as a file or as inline SVG."""

import copy
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cheatcode_fairseq.core.files import write_atomically
from cheatcode_fairseq.report import fonts
from cheatcode_fairseq.report.views import SentenceLink

# The Okabe-Ito palette. Markers and dashes are redundant encodings for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B07A00", "#3A94C8")
MARKERS = "os^Dv*"
LINE_STYLES = ("-", "--", "-.")
MUTED_COLOUR, TEXT_COLOUR = "#a3a9b0", "#1c2430"
RC_PARAMS: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a system name may contain "$"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "lines.markersize": 4,
    "legend.frameon": False,
    "path.simplify": False,  # the page maps each path vertex to a link
    "svg.fonttype": "none",
    "svg.hashsalt": "cheatcode",
    "pdf.fonttype": 42,
}
Point = tuple[float, float | None, SentenceLink]


class Curve(TypedDict):
    label: str
    links: list[SentenceLink]  # one per plotted point


def get_series_style(series_index: int) -> dict[str, Any]:
    """Return the `Axes.plot` style arguments of the series at `series_index`."""
    return {
        "color": COLOURS[series_index % len(COLOURS)],
        "marker": MARKERS[series_index % len(MARKERS)],
        "linestyle": LINE_STYLES[series_index % len(LINE_STYLES)],
    }


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply `RC_PARAMS` over matplotlib's defaults, and restore the user's rcParams on exit."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(RC_PARAMS)
        yield


@dataclass
class Chart:
    """A figure of the report.

    Attributes:
        name: The stem of its file name.
        title: Its caption.
        figure: The matplotlib figure.
        curves: The label and sentence links of each curve, by SVG element id.
    """

    name: str
    title: str
    figure: Figure
    curves: dict[str, Curve] = field(default_factory=dict)

    def plot_curve(self, axes: Axes, label: str, points: Sequence[Point], **style: Any) -> Line2D:
        """Plot the `points` whose y is not None, and record their links."""
        defined = [(x, y, link) for x, y, link in points if y is not None]
        element_id = f"curve-{self.name}-{len(self.curves)}"
        self.curves[element_id] = {"label": label, "links": [link for _, _, link in defined]}
        x_values, y_values = [x for x, _, _ in defined], [y for _, y, _ in defined]
        return axes.plot(x_values, y_values, gid=element_id, **style)[0]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figure to a file.

        Characters that the default font lacks are drawn with an installed font that has them.
        If there is none, the labels are transliterated, with a footnote and a `UserWarning`.

        Args:
            path: The destination. Its extension selects the format, such as `.pdf` or `.png`.
        """
        path = Path(path)
        options: dict[str, Any] = {}
        if path.suffix == ".pdf":
            options["metadata"] = {"CreationDate": None}  # for reproducible output
        with use_report_style(), write_atomically(path) as temporary_path:
            figure = self.figure
            if characters := fonts.find_default_font_gaps(fonts.list_figure_texts(figure)):
                figure, fallback = copy.deepcopy(figure), fonts.find_font_fallback(characters)
                fonts.set_font_families(figure, fallback.families)
                if fallback.has_cff_outlines:
                    matplotlib.rcParams["pdf.fonttype"] = 3
                if fallback.missing_characters:
                    fonts.transliterate_figure(figure, fallback.missing_characters)
                    options["bbox_inches"] = "tight"
                    warnings.warn(
                        f"No installed font has {''.join(sorted(fallback.missing_characters))!r}, "
                        "so figure files have transliterated labels. Install a font for these "
                        "characters, such as Noto Sans, and write the figures again.",
                        stacklevel=2,
                    )
            figure.savefig(temporary_path, **options)

    def render_svg(self) -> str:
        """Return an `<svg>` element with escaped text, which the browser's own fonts render."""
        buffer, figure = io.StringIO(), self.figure
        with use_report_style():
            if fonts.find_default_font_gaps(fonts.list_figure_texts(figure)):
                figure = copy.deepcopy(figure)  # the placeholder font supplies only the metrics
                fonts.set_font_families(figure, [fonts.DEFAULT_FAMILY, fonts.PLACEHOLDER_FAMILY])
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(buffer, format="svg", metadata=metadata)
        document = buffer.getvalue()
        return document[document.index("<svg") :]
