"""The report's figures. Margins are fixed because automatic layout dominates the draw time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len

from cheatcode_fairseq.core.results import Results
from cheatcode_fairseq.core.rungs import BASELINE, parse_finetune_updates
from cheatcode_fairseq.diagnose.categories import ALL_WORDS, Category
from cheatcode_fairseq.diagnose.hardness import MIN_WORDS
from cheatcode_fairseq.report.charts import (
    MARKERS,
    MUTED_COLOUR,
    TEXT_COLOUR,
    Chart,
    Point,
    get_series_style,
    use_report_style,
)
from cheatcode_fairseq.report.distinct_labels import abbreviate_labels
from cheatcode_fairseq.report.labels import describe_category, format_list, get_dimension_title
from cheatcode_fairseq.report.views import (
    Group,
    build_category_link,
    get_bleu_scores,
    get_metric_titles,
    groups,
    list_hard_rows,
    list_labels,
    rank_categories,
    sample_evenly,
)

FULL_WIDTH = 9.0  # inches
MAX_HIGHLIGHTED_CATEGORIES = 5
MAX_PANELS = 4
MAX_CURVES = 8
MAX_TICKS = 20
# Label widths, in columns.
MAX_NAME_WIDTH, MAX_AXIS_WIDTH = 18, 80


class CurveLabel(NamedTuple):
    y: float
    text: str
    colour: Any


@use_report_style()
def build_frequency_figure(results: Results, group: Group) -> Chart:
    """Plot F1 by training frequency, one curve per rung (the paper's Figure 2)."""
    chart, axes = _create_f1_chart("frequency", group)
    bands, systems = list_labels(results, "frequency"), sample_evenly(group.systems, MAX_CURVES)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(systems)))
    handles = []
    for index, (system, colour) in enumerate(zip(systems, colours, strict=True)):
        points = [
            _build_f1_point(results, x, Category("frequency", band), system, group)
            for x, band in enumerate(bands)
        ]
        marker = MARKERS[index % len(MARKERS)]
        handles.append(chart.plot_curve(axes, system, points, color=colour, marker=marker))
    axes.set_xticks(range(len(bands)), bands)
    axes.set_xlabel("Occurrences in training")
    labels = _label_systems(systems, group)
    axes.legend(handles[::-1], labels[::-1], loc="upper left", bbox_to_anchor=(1.01, 1))
    return chart


@use_report_style()
def build_category_figure(results: Results, dimension: str, group: Group) -> Chart:
    """Plot F1 along `group`, one curve per label of `dimension` (the paper's Figure 3)."""
    chart, axes = _create_f1_chart(dimension, group)
    x_positions = _configure_system_axis(axes, group)
    hard_rows = [row for row in list_hard_rows(results) if row["dimension"] == dimension]
    hard_labels = [row["label"] for row in hard_rows[:MAX_HIGHLIGHTED_CATEGORIES]]
    chart.title += " (top-ranked categories in colour)" if hard_labels else ""
    labels, table = list_labels(results, dimension), results["f1"][dimension]
    frequent_labels = [x for x in labels if table[x][group.systems[0]]["ref"] >= MIN_WORDS]
    curve_labels = []
    for category in [*(Category(dimension, x) for x in frequent_labels or labels), ALL_WORDS]:
        marker = "." if len(x_positions) == 1 else ""
        style = {"color": MUTED_COLOUR, "linewidth": 0.9, "marker": marker, "zorder": 2}
        if category == ALL_WORDS:
            style |= {"color": TEXT_COLOUR, "linewidth": 2, "linestyle": ":", "zorder": 4}
        elif category.label in hard_labels:
            style = get_series_style(hard_labels.index(category.label))
            style |= {"zorder": 3, "markevery": max(1, len(x_positions) // 12)}
        points = [
            _build_f1_point(results, x, category, system, group)
            for x, system in zip(x_positions, group.systems, strict=True)
        ]
        chart.plot_curve(axes, describe_category(*category), points, **style)
        text = "all words" if category == ALL_WORDS else category.label
        curve_labels.append(CurveLabel(points[0][1] or 0.0, text, style["color"]))
    _draw_curve_labels(axes, x_positions[0], curve_labels)
    return chart


@use_report_style()
def scores_figure(results: Results, group: Group) -> Chart:
    """Plot BLEU, chrF and any other metric along a group (the paper's Figure 4).

    Args:
        results: The results of an analysis.
        group: An element of `groups(results)`.

    Returns:
        A chart with one curve and 95% band per metric.
    """
    metric_titles = get_metric_titles(results)
    labels = list(metric_titles.values())
    title = f"{format_list(labels)}: {group.name}"
    chart = Chart(f"scores-{group.slug}", title, Figure((FULL_WIDTH, 3.2)))
    axes = chart.figure.add_axes((0.07, 0.27, 0.9, 0.7))
    x_positions = _configure_system_axis(axes, group)
    scores: dict[str, Mapping[str, Any]] = {row["name"]: row for row in results["systems"]}
    handles = []
    for index, (metric, metric_title) in enumerate(metric_titles.items()):
        points: list[Point] = [
            (x, scores[system][metric], {"system": system, "group": group.name})
            for x, system in zip(x_positions, group.systems, strict=True)
        ]
        style = get_series_style(index)
        handles.append(chart.plot_curve(axes, metric_title, points, **style))
        lows, highs = (
            [scores[system][f"{metric}_{bound}"] for system in group.systems]
            for bound in ("low", "high")
        )
        axes.fill_between(x_positions, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
    if (reference_score := results.get("reference_machine_like")) is not None:
        colour = handles[-1].get_color()
        handles.append(axes.axhline(reference_score, color=colour, linewidth=0.8, linestyle=":"))
        labels.append("Machine-like (reference)")
    axes.legend(handles, labels, loc="best", ncols=len(labels))
    return chart


@use_report_style()
def build_interpolation_figure(
    weights: Sequence[float], bleu_curves: Mapping[str, Sequence[float]]
) -> Chart:
    """Plot each of `bleu_curves` against the interpolation weight of reference A's code."""
    chart = Chart("interpolation", "BLEU between two references' codes", Figure((5.8, 3.4)))
    axes = chart.figure.add_axes((0.11, 0.15, 0.86, 0.82), ylabel="BLEU")
    handles = []
    for index, (label, scores) in enumerate(bleu_curves.items()):
        points: list[Point] = [(x, y, {}) for x, y in zip(weights, scores, strict=True)]
        handles.append(chart.plot_curve(axes, label, points, **get_series_style(index)))
    axes.set_xlabel("λ, in λ·code(A) + (1 − λ)·code(B)")
    axes.legend(handles, list(bleu_curves))
    return chart


@use_report_style()
def methods_figure(results: Results) -> Chart:
    """Plot word F1 against BLEU for every ladder.

    Args:
        results: The results of an analysis with at least one ladder.

    Returns:
        A chart with one panel for each of the four hardest categories.
    """
    title = "Word F1 against BLEU, for the hardest categories"
    chart = Chart("methods", title, Figure((FULL_WIDTH, 3)))
    categories = rank_categories(results)[:MAX_PANELS] or [ALL_WORDS]
    margins = {"left": 0.06, "right": 0.99, "top": 0.8, "bottom": 0.15, "wspace": 0.08}
    panels = chart.figure.subplots(
        1, len(categories), sharey=True, squeeze=False, gridspec_kw=margins
    )[0]
    bleu = get_bleu_scores(results)
    ladders = [group for group in groups(results) if group.is_ladder]
    handles: list[Artist] = []
    for axes, category in zip(panels, categories, strict=True):
        description = describe_category(*category)
        handles = [
            chart.plot_curve(
                axes,
                f"{description}, {ladder.name}",
                [_build_f1_point(results, bleu[r], category, r, ladder) for r in ladder.systems],
                **get_series_style(index),
            )
            for index, ladder in enumerate(ladders)
        ]
        axes.set_title(description, fontsize=9)
        axes.set_xlabel("BLEU")
    panels[0].set_ylabel("Word F1")
    labels = _abbreviate_names([ladder.name for ladder in ladders])
    chart.figure.legend(handles, labels, loc="upper center", ncols=5)
    return chart


def _create_f1_chart(dimension: str, group: Group) -> tuple[Chart, Axes]:
    title = f"Word F1 by {get_dimension_title(dimension)}: {group.name}"
    chart = Chart(f"{dimension}-{group.slug}", title, Figure((FULL_WIDTH, 4.0)))
    bounds = (0.07, 0.13, 0.72, 0.84) if dimension == "frequency" else (0.07, 0.22, 0.91, 0.76)
    return chart, chart.figure.add_axes(bounds, ylabel="Word F1")


def _configure_system_axis(axes: Axes, group: Group) -> Sequence[float]:
    """Label the x axis with the systems of `group`, and return their x positions."""
    update_counts = [parse_finetune_updates(rung) for rung in group.systems[1:]]
    if group.is_ladder and group.systems[0] == BASELINE and all(update_counts):
        axes.set_xlabel("Updates on the test set")
        return [0, *filter(None, update_counts)]
    tick_systems = sample_evenly(group.systems, MAX_TICKS)
    tick_positions = [group.systems.index(system) for system in tick_systems]
    labels = _label_systems(tick_systems, group)
    if len(labels) * max(map(cell_len, labels)) > MAX_AXIS_WIDTH:
        axes.set_xticks(tick_positions, labels, rotation=35, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(tick_positions, labels)
        axes.set_xlabel("Rung" if group.is_ladder else "System, in order of BLEU")
    return range(len(group.systems))


def _draw_curve_labels(axes: Axes, x: float, curve_labels: list[CurveLabel]) -> None:
    """Draw each label left of its curve's first point at `x`, shifted to avoid overlap."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    axes.set_xlim(left - 0.14 * (right - left), right)
    spacing = (top - bottom) / max(24, len(curve_labels) + 1)
    curve_labels = sorted(curve_labels, key=lambda label: label.y)
    offsets = np.arange(len(curve_labels)) * spacing
    label_ys = np.maximum.accumulate(np.array([label.y for label in curve_labels]) - offsets)
    label_ys = np.minimum(label_ys, top - spacing / 2 - offsets[-1]) + offsets
    for (y, text, colour), label_y in zip(curve_labels, label_ys, strict=True):
        axes.plot([left, x], [label_y, y], color=colour, linewidth=0.4, scalex=False, scaley=False)
        style: dict[str, Any] = {"color": colour, "weight": "bold"}
        if colour == MUTED_COLOUR:
            style = {"color": "#5b6470"}
        axes.text(left, label_y, f"{text} ", ha="right", va="center", size=8, **style)


def _build_f1_point(
    results: Results, x: float, category: Category, system: str, group: Group
) -> Point:
    f1 = results["f1"][category.dimension][category.label][system]["f1"]
    return x, f1, build_category_link(category, system, group.name)


def _abbreviate_names(names: Sequence[str]) -> list[str]:
    labels = abbreviate_labels(names, MAX_NAME_WIDTH)
    return [labels[name] for name in names]


def _label_systems(systems: Sequence[str], group: Group) -> list[str]:
    """Abbreviate `systems` so that each label identifies one system of the whole `group`."""
    labels = abbreviate_labels(group.systems, MAX_NAME_WIDTH)
    return [labels[system] for system in systems]
