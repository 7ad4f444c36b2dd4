"""The figure of the first screen: the ranking, beside what paraphrase may explain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.diagnose.categories import ALL_WORDS, Category
from cheatcode_fairseq.diagnose.hardness import OVERALL
from cheatcode_fairseq.report.charts import (
    COLOURS,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Chart,
    Point,
    use_report_style,
)
from cheatcode_fairseq.report.distinct_labels import abbreviate_labels
from cheatcode_fairseq.report.hardness_tables import get_score_title
from cheatcode_fairseq.report.labels import DIFFERENCE_TITLES, describe_category
from cheatcode_fairseq.report.views import (
    build_category_link,
    get_category,
    get_example_system,
    rank_categories,
)

MAX_CATEGORIES = 12
MAX_LABEL_WIDTH = 27  # in columns
BOTTOM, HEIGHT = 0.11, 0.76  # of both panels, as fractions of the figure
LEGEND_STYLE: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (-0.04, 0.99),
    "handlelength": 1.2,
    "labelspacing": 0.2,
}
# In descending lightness, so that they need no colour vision.
KIND_COLOURS = {"different_word": "#c9ced4", "different_form": "#E69F00", "moved": COLOURS[0]}
Rows = Mapping[Category, Mapping[str, Any]]


@use_report_style()
def build_overview_figure(results: Results) -> Chart:
    """Plot the highest-scoring categories and all words. `results` must rank a category."""
    categories = [ALL_WORDS, *rank_categories(results)[:MAX_CATEGORIES]]
    scope = " of consensus words" if results["ranking"]["consensus"] else ""
    title = f"{get_score_title(results)}{scope} by category, with 95% intervals"
    chart = Chart("hardest", title, Figure((6.4, 4.5)))
    left = chart.figure.add_axes((0.345, BOTTOM, 0.355, HEIGHT))
    right = chart.figure.add_axes((0.74, BOTTOM, 0.235, HEIGHT), sharey=left)
    ranking_rows = _select_rows(results["ranking"]["methods"][OVERALL], categories)
    _draw_ranking(chart, left, results, ranking_rows)
    draw_panel = _draw_human_variation if results["ranking"]["consensus"] else _draw_kinds
    draw_panel(chart, right, results, _select_rows(results["paraphrase"], categories))

    descriptions = [describe_category(*category) for category in categories]
    labels = abbreviate_labels(descriptions, MAX_LABEL_WIDTH)
    left.set_yticks(range(len(categories)), [labels[text] for text in descriptions])
    for label, row in zip(left.get_yticklabels(), ranking_rows.values(), strict=True):
        label.set_fontweight("bold" if row["verdict"] == "hard" else "normal")
    left.set_ylim(len(categories) - 0.4, -0.6)
    right.tick_params(left=False, labelleft=False)
    right.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    right.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axes in (left, right):
        axes.grid(axis="y", visible=False)
    return chart


def _select_rows(section: Mapping[str, Any], categories: Sequence[Category]) -> Rows:
    rows = {get_category(row): row for row in (section["all_words"], *section["categories"])}
    return {category: rows[category] for category in categories}


def _list_points(rows: Rows, key: str, system: str) -> list[Point]:
    return [
        (row[key], y, build_category_link(category, system))
        for y, (category, row) in enumerate(rows.items())
        if row[key] is not None
    ]


def _draw_ranking(chart: Chart, axes: Axes, results: Results, rows: Rows) -> None:
    title, system = get_score_title(results), get_example_system(results)
    lows, highs = ([row[bound] for row in rows.values()] for bound in ("low", "high"))
    axes.hlines(range(len(rows)), lows, highs, color=COLOURS[0], linewidth=1.2)
    axes.axvline(rows[ALL_WORDS]["score"], color=TEXT_COLOUR, linewidth=0.8, linestyle=":")
    series: dict[str, tuple[list[Point], dict[str, Any]]] = {
        title.lower(): (_list_points(rows, "score", system), {"marker": "o", "color": COLOURS[0]}),
        "adjusted for frequency": (
            _list_points(rows, "adjusted_score", system)[1:],
            {"marker": "D", "color": COLOURS[1], "markerfacecolor": "none"},
        ),
    }
    handles = [
        chart.plot_curve(axes, label, points, linestyle="none", markersize=5, **style)
        for label, (points, style) in series.items()
    ]
    axes.legend(handles, list(series), **LEGEND_STYLE)
    axes.set_xlabel(f"{title} (bold: significantly high)")


def _draw_human_variation(chart: Chart, axes: Axes, results: Results, rows: Rows) -> None:
    system = results["paraphrase"]["baselines"][0]
    series = {
        "another reference": ("human_miss_rate", "s", MUTED_COLOUR),
        "the baseline" if results["ladders"] else "the output": ("miss_rate", "o", TEXT_COLOUR),
    }
    handles = [
        chart.plot_curve(
            axes, label, _list_points(rows, key, system), linestyle="none", marker=marker, c=colour
        )
        for label, (key, marker, colour) in series.items()
    ]
    starts, ends = ([row[key] or 0 for row in rows.values()] for key, _, _ in series.values())
    axes.hlines(range(len(rows)), starts, ends, color=MUTED_COLOUR, linewidth=1, zorder=1)
    axes.legend(handles, list(series), **LEGEND_STYLE)
    axes.set_xlabel("Reference words missed")


def _draw_kinds(_chart: Chart, axes: Axes, results: Results, rows: Rows) -> None:
    starts = np.zeros(len(rows))
    for kind, colour in KIND_COLOURS.items():
        widths = [row[kind] for row in rows.values()]
        axes.barh(
            range(len(rows)), widths, 0.6, starts, color=colour, label=DIFFERENCE_TITLES[kind]
        )
        starts += widths
    axes.legend(**LEGEND_STYLE)
    axes.set_xlabel("Before cheating" if results["ladders"] else "In the output")
