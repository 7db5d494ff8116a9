"""Lays charts out as one plotly figure, and puts that in a self-contained HTML page."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from ..core.errors import ParameterError, suggestion
from ..monitor.state import RunState
from . import panel
from .charts import KINDS, Chart
from .shap_charts import Explained, shap_builders

# Heights in pixels: the gap above a chart's title, a line of its title or legend, and its x axis.
_GAP, _LINE, _BELOW = 14, 20, 62
# The charts' width in an output area of 400 pixels.
_NARROWEST = 290
_GRID = "rgba(128,128,128,0.2)"
# A figure cannot know its notebook's theme, and no colour reads well on both white and black. So it has its own paper.
_TEXT, _PAPER = "#444444", "#ffffff"


def run_figure(state: RunState, kinds: Sequence[str] = (), explained: Explained | None = None) -> go.Figure:
    builders = {name: functools.partial(build, state) for name, build in KINDS.items()}
    return figure_of("run", builders | shap_builders(explained), kinds)


def kinds_in(given: Sequence[Any]) -> list[Any]:
    """Flattens the arguments of ``plot``, which takes its kinds one by one or in a list."""
    return [kind for each in given for kind in (each if isinstance(each, list | tuple) else [each])]


def figure_of(noun: str, builders: Mapping[str, Callable[[], list[Chart]]], kinds: Sequence[str]) -> go.Figure:
    """A figure of the ``kinds`` of chart that are named. With none, it has every chart that can be drawn."""
    charts = []
    for kind in kinds_in(kinds):
        if not isinstance(kind, str) or kind not in builders:
            remedy = suggestion(str(kind), builders) or f" Use one of {', '.join(builders)}."
            raise ParameterError(f"There is no figure {kind!r:.60}.{remedy}")
        if not (found := builders[kind]()):
            available = ", ".join(name for name, build in builders.items() if build()) or "none"
            raise ParameterError(f"This {noun} has nothing to draw for {kind!r}. Its figures are: {available}.")
        charts += found
    return draw(charts or [chart for build in builders.values() for chart in build()])


def page_of(title: str, panel_html: str, figure: go.Figure, appendix: str = "") -> str:
    drawn = figure.to_html(full_html=False, include_plotlyjs=True, config={"displaylogo": False})
    return panel.render("report.html", title=title, panel=panel_html, figure=drawn, appendix=appendix)


def report(state: RunState) -> str:
    return page_of(f"{state.title}: {state.label}", panel.final_html(state), run_figure(state))


def draw(charts: Sequence[Chart]) -> go.Figure:
    """Stacks the charts, with two in a row if they can share a legend. Each has its own axes.

    plotly would make room for one long label or legend by shrinking every chart. So the margins are fixed.
    """
    rows: list[list[Chart]] = []
    for chart in charts:
        if rows and len(rows[-1]) == 1 and not (chart.wide or rows[-1][0].wide) and _shares_keys(chart, rows[-1][0]):
            rows[-1].append(chart)
        else:
            rows.append([chart])
    heights = [max(chart.height for chart in row) + _above(row) + _BELOW + row[0].below for row in rows]
    total = max(sum(heights), 200)
    traces: list[dict[str, Any]] = []
    layout: dict[str, Any] = {"annotations": []}
    count, top = 0, total
    for row, height in zip(rows, heights, strict=True):
        vertical = [(top - height + _BELOW + row[0].below) / total, (top - _above(row)) / total]
        halves = [[0.0, 1.0]] if len(row) == 1 else [[0.0, 0.42], [0.58, 1.0]]
        for chart, horizontal in zip(row, halves, strict=True):
            count += 1
            n = "" if count == 1 else count
            axis = {"gridcolor": _GRID, "zeroline": False, "automargin": False}
            # Ticks move the labels down, so that two axes which both start at 0 do not overprint.
            ticks = {"ticks": "outside", "ticklen": 4, "tickcolor": _GRID}
            layout[f"xaxis{n}"] = {**axis, **ticks, **_titled(chart.x), "domain": horizontal, "anchor": f"y{n}"}
            layout[f"yaxis{n}"] = {**axis, **_titled(chart.y), "domain": vertical, "anchor": f"x{n}"}
            corner = {"x": horizontal[0], "y": vertical[1], "xanchor": "left", "yanchor": "bottom"}
            layout[f"legend{n}"] = {**corner, "orientation": "h", "font": {"size": 11}}
            layout[f"legend{n}"]["visible"] = chart is row[0]
            title = {
                "text": f"<b>{'<br>'.join(_title_lines(chart, row))}</b>",
                "align": "left",
                "font": {"size": 14},
                "showarrow": False,
                "yshift": _legend_height(row) + 6,
            }
            layout["annotations"].append({**corner, **title, "xref": "paper", "yref": "paper"})
            traces += [{**trace, "xaxis": f"x{n}", "yaxis": f"y{n}", "legend": f"legend{n}"} for trace in chart.traces]
        top -= height
    page = {
        "template": "none",
        "height": total + 30,
        "margin": {"t": 20, "b": 10, "l": 90, "r": 20},
        "font": {"color": _TEXT, "family": "system-ui, sans-serif"},
        "paper_bgcolor": _PAPER,
        "plot_bgcolor": "rgba(0,0,0,0)",
        "barmode": "overlay",
        "showlegend": True,
    }
    return go.Figure(traces, layout | page)


def _keys(chart: Chart) -> list[str]:
    return [trace["name"] for trace in chart.traces if "name" in trace and trace.get("showlegend", True)]


def _shares_keys(chart: Chart, first: Chart) -> bool:
    return set(_keys(chart)) <= set(_keys(first))


def _title_lines(chart: Chart, row: Sequence[Chart]) -> list[str]:
    return textwrap.wrap(chart.title, _NARROWEST // 9 // len(row), break_long_words=False) or [""]


def _legend_height(row: Sequence[Chart]) -> int:
    """plotly wraps a legend into columns as wide as its longest key."""
    keys = _keys(row[0])
    columns = max(_NARROWEST // (6 * max(map(len, keys), default=0) + 46), 1)
    return _LINE * math.ceil(len(keys) / columns)


def _above(row: Sequence[Chart]) -> int:
    return _GAP + _legend_height(row) + _LINE * max(len(_title_lines(chart, row)) for chart in row)


def _titled(axis: str | dict[str, Any]) -> dict[str, Any]:
    axis = {"title": axis} if isinstance(axis, str) else axis
    return {**axis, "title": {"text": axis.get("title", ""), "standoff": 6, "font": {"size": 12}}}
