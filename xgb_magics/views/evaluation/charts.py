"""An evaluation's charts, as plain data that ``figures`` lays out."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...evaluation.drift import LARGE_PSI
from ...evaluation.report import Report
from ...schema.columns import booster_types, input_names
from .. import charts, palette
from ..charts import TOP_FEATURES, Chart, large_dots, literal, literals, ranked_bars, rows_axis, trace
from . import text

POINTS, MOST_SEGMENTS = 400, 20


def _marked(name: str, x: Any, y: Any, colour: str, **more: Any) -> dict[str, Any]:
    return trace(name, x, y, colour, **more) | {"mode": "lines+markers" if len(x) <= 60 else "lines"}


def _guide(x: Any, y: Any) -> dict[str, Any]:
    return trace("", x, y, palette.GREY, "dot", showlegend=False, hoverinfo="skip")


def _bars(x: Any, y: Any) -> dict[str, Any]:
    return {"type": "bar", "x": list(x), "y": list(y), "showlegend": False, "marker": {"color": palette.BLUE}}


@dataclass(frozen=True)
class CalibrationCurve:
    """A point for each band of scores, and the x and y of the line that a perfect model's points would lie on."""

    title: str
    x_title: str
    y_title: str
    x: pd.Series
    y: pd.Series
    ideal: tuple[list[float], list[float]]


def calibration_curve(report: Report) -> CalibrationCurve | None:
    """A quantile is judged by its coverage. An expectile has no curve, as it is not meant to equal the mean label."""
    if not (report.is_labelled and len(bands := report.calibration)):
        return None
    ends = [bands["predicted"].min(), bands["predicted"].max()]
    if report.coverage_metric:
        title, ideal = f"Coverage of the {report.level} quantile", (ends, [float(str(report.level))] * 2)
        return CalibrationCurve(title, "predicted", "share at or below", bands["predicted"], bands["coverage"], ideal)
    if report.level:
        return None
    x, y = ("highest probability", "accuracy") if len(report.classes) > 2 else ("predicted", "observed")
    return CalibrationCurve("Calibration", x, y, bands["predicted"], bands["observed"], (ends, ends))


def calibration(report: Report) -> list[Chart]:
    if (drawn := calibration_curve(report)) is None:
        return []
    traces = [_guide(*drawn.ideal), _marked("", drawn.x, drawn.y, palette.ORANGE, showlegend=False)]
    return [Chart(drawn.title, traces, drawn.x_title, drawn.y_title)]


def _has_gains(report: Report) -> bool:
    observed = report.gains["observed"]
    return report.measure.kind in ("binary", "regression") and bool((observed >= 0).all() and observed.any())


def gains(report: Report) -> list[Chart]:
    if not _has_gains(report):
        return []
    line = _marked("", [0, *report.gains["flagged"]], [0, *report.gains["captured"]], palette.BLUE, showlegend=False)
    x, y = ({"title": title, "tickformat": ".0%"} for title in ("highest scores", "captured"))
    return [Chart("Gains", [_guide([0, 1], [0, 1]), line], x, y)]


def lift(report: Report) -> list[Chart]:
    if not _has_gains(report):
        return []
    traces = [_bars(report.gains["band"], report.gains["lift"]), _guide([0.5, len(report.gains) + 0.5], [1, 1])]
    return [Chart("Lift", traces, "tenth, highest first", "times the mean")]


def thresholds(report: Report) -> list[Chart]:
    if report.best is None:
        return []
    # Half of the points are spaced evenly over the table's rows, and half over the x axis.
    every = report.thresholds["threshold"]
    by_row = np.linspace(0, len(every) - 1, POINTS // 2).astype(int)
    by_value = every.searchsorted(np.linspace(every.min(), every.max(), POINTS // 2))
    table = report.thresholds.iloc[np.union1d(by_row, by_value)]
    rates = [
        trace(name, table["threshold"], table[name], colour)
        for name, colour in zip(("precision", "recall", "flagged"), palette.SERIES, strict=False)
    ]
    goal, title = ("cost", "Total cost") if report.cost else ("f1", "F1")
    line = trace(goal, table["threshold"], table[goal], palette.PINK, showlegend=False)
    best = large_dots("best", [report.best["threshold"]], [report.best[goal]], palette.RED, showlegend=False)
    return [Chart("By threshold", rates, "threshold"), Chart(title, [line, best], "threshold")]


def residuals(report: Report) -> list[Chart]:
    if not len(report.residuals):
        return []
    bars = _bars(report.residuals["residual"], report.residuals["weight"])
    return [Chart(f"Residuals{text.of_output(report)}", [bars], "label − prediction", "rows")]


def coverage(report: Report) -> list[Chart]:
    found = sorted(
        (float(name.partition("@")[2]), value) for name, value in report.metrics.items() if name.startswith("coverage@")
    )
    if not found:
        return []
    line = _marked("", [level for level, _ in found], [share for _, share in found], palette.ORANGE, showlegend=False)
    return [Chart("Coverage", [_guide([0, 1], [0, 1]), line], "quantile", "labels at or below it")]


def scores(report: Report) -> list[Chart]:
    if report.is_labelled or not len(bands := report.calibration):
        return []
    return [
        Chart(
            f"Scores{text.of_score(report)}", [_bars(bands["band"], bands["predicted"])], "tenth, lowest first", "mean"
        )
    ]


def segments(report: Report) -> list[Chart]:
    """Times and many numbers are drawn as lines, and other segments as a row of dots each."""
    found, metric = [], next(iter(report.metrics)) if report.is_labelled else None
    # Where the segments show a quantile's coverage, each should lie at its level.
    levels = [[float(str(report.level))] * 2] if report.coverage_metric else []
    for by, of_column in report.segments.groupby("by", sort=False):
        what, colours = text.segment_series(report, of_column)
        title, first = f"by {literal(by, 30)}", of_column["value"].iloc[0]
        if text.is_in_time(of_column) or (pd.api.types.is_number(first) and len(of_column) > MOST_SEGMENTS):
            of_column = of_column.dropna(subset="value")
            x = list(map(text.segment_name if text.is_in_time(of_column) else float, of_column["value"]))
            lines = [_marked(name, x, of_column[name], colour) for name, colour in colours.items()]
            lines += [_guide([x[0], x[-1]], level) for level in levels if x]
            found.append(Chart(f"{literal(what, 70)} {title}", lines, height=200, wide=True))
            if metric:
                line = _marked(metric, x, of_column[metric], palette.GREEN, showlegend=False)
                found.append(Chart(f"{literal(metric)} {title}", [line], height=160, wide=True))
            continue
        title += f": the largest {MOST_SEGMENTS} of {len(of_column):,}" if len(of_column) > MOST_SEGMENTS else ""
        of_column = of_column.nlargest(MOST_SEGMENTS, "rows").sort_index()
        labels, rows = literals(list(map(text.segment_name, of_column["value"]))), range(len(of_column))
        hover = {"text": labels, "hovertemplate": "%{text}: %{x:.4g}"}
        dots = [large_dots(name, of_column[name], rows, colour, **hover) for name, colour in colours.items()]
        dots += [_guide(level, [-0.5, len(rows) - 0.5]) for level in levels]
        found.append(
            Chart(f"{literal(what, 70)} {title}", dots, "", rows_axis(labels), 24 * len(of_column) + 10, wide=True)
        )
    return found


def drift(report: Report) -> list[Chart]:
    top = [(name, psi) for name, psi in text.marked_drift(report)[["feature", "psi"]].head(TOP_FEATURES).to_numpy()]
    if not top:
        return []
    chart = ranked_bars("Drift", top, f"PSI (red: drifted; large from {LARGE_PSI} on)", are_shares=False)
    chart.traces[0]["marker"]["color"] = [palette.RED if name in report.drifted else palette.SKY for name, _ in top]
    chart.traces.append(_guide([LARGE_PSI] * 2, [-0.5, len(top) - 0.5]))
    return [chart]


def partial(report: Report) -> list[Chart]:
    """Under each curve, a dot for each point has the size of the share of the rows that lie there."""
    found, names = [], input_names(report.features)
    for curve in report.curves:
        values, title = report.values_of(curve), f"Partial dependence on {literal(names[curve.place], 24)}"
        title += f", which {'obeys' if curve.obeys else 'breaks'} its constraint" if curve.sign else ""
        level = literal(f"{'probability' if report.classes else 'prediction'}{text.of_output(report)}")
        sizes = 4 + 22 * np.sqrt(curve.shares)
        if booster_types(report.features)[curve.place] == "c":
            labels = literals(["missing" if value is None else value for value in values])
            dots = large_dots(
                "", curve.predicted, range(len(values)), palette.BLUE, showlegend=False, **_shares(curve.shares)
            )
            dots["marker"]["size"] = sizes.tolist()
            found.append(
                Chart(
                    title, [dots], f"{level} (size: share of rows)", rows_axis(labels), 24 * len(values) + 10, wide=True
                )
            )
        elif (known := ~np.isnan(curve.values)).any():
            x, y = list(itertools.compress(values, known)), curve.predicted[known]
            floor = y.min() - 0.15 * (np.ptp(y) or abs(y[0]) or 1)
            rows = large_dots("", x, [floor] * len(x), palette.GREY, showlegend=False, **_shares(curve.shares[known]))
            rows["marker"] |= {"size": sizes[known].tolist(), "opacity": 0.5}
            missing = "" if known.all() else f"; missing: {curve.predicted[~known][0]:.3g}"
            line = _marked("", x, y, palette.BLUE, showlegend=False)
            found.append(Chart(title, [line, rows], f"grey: share of rows{missing}", level, 200, wide=True))
    return found


def _shares(shares: Any) -> dict[str, Any]:
    return {"customdata": shares.tolist(), "hovertemplate": "%{customdata:.0%} of the rows<extra></extra>"}


KINDS: dict[str, Callable[[Report], list[Chart]]] = {
    "roc": charts.roc,
    "precision_recall": charts.precision_recall,
    "gains": gains,
    "lift": lift,
    "thresholds": thresholds,
    "calibration": calibration,
    "residuals": residuals,
    "coverage": coverage,
    "confusion": charts.confusion,
    "scores": scores,
    "segments": segments,
    "drift": drift,
    "partial": partial,
}
