"""An evaluation as a panel that needs no script, and is bounded in size."""

from __future__ import annotations

import pandas as pd

from ...evaluation.report import Report
from .. import palette
from ..panel import render
from ..sketch import Curve, Plot, Tick, xy_plot
from . import text

MOST_METRICS, MOST_TIMELINES, MOST_POINTS, MOST_BREAKDOWNS = 24, 2, 400, 6


def html(report: Report, is_page: bool = False) -> str:
    """The panel. As the top of a page, it leaves out the plots and segments, which the page has in full."""
    sizes = report.shap.head(text.SHOWN_FEATURES).to_numpy()
    drift = report.drift.head(text.SHOWN_FEATURES).drop(columns="missing_before")
    metrics = [(name, text.cell(value)) for name, value in report.metrics.items()]
    verdicts = [text.verdict(report), *text.segment_verdicts(report)]
    return render(
        "evaluation.html",
        status="evaluated" if report.is_labelled else "scored",
        headline=text.outcome(report),
        facts=[text.model_line(report)],
        comparison=text.comparison_table(report.comparison) if report.deciding else None,
        findings=[*verdicts, text.level_line(report), text.threshold_line(report)],
        warnings=report.warnings,
        notes=[note for note in report.notes if note not in report.warnings],
        metrics=metrics if is_page else metrics[:MOST_METRICS],
        metrics_line=text.metrics_line(report),
        of_all=", over all outputs" * bool(report.attribution and report.attribution.has_several),
        shap=[(name, size, size / (sizes[0][1] or 1)) for name, size in sizes],
        drift=text.table_of(drift) if len(drift) else None,
        plots=[] if is_page else _plots(report),
        timelines=[] if is_page else _timelines(report),
        segments=[] if is_page else text.segment_tables(report, text.SHOWN_SEGMENTS, 3)[:MOST_BREAKDOWNS],
    )


def _line(label: str, colour: str, x: object, y: object, style: str = "line") -> Curve:
    return Curve(label, colour, list(zip(pd.Series(x), pd.Series(y), strict=True)), style)


def _plots(report: Report) -> list[Plot]:
    plots, bands = [], report.calibration
    if curves := report.diagnostics.get("curves"):
        lines = [_line("", palette.GREY, [0, 1], [0, 1], "dotted")]
        for curve, colour in zip(curves[:3], palette.SERIES, strict=False):
            lines.append(_line(str(report.classes[curve["class"]]), colour, curve["fall_out"], curve["recall"]))
        plots.append(xy_plot("ROC curve: recall by false positive rate", lines))
    if len(report.residuals):
        share = report.residuals["weight"] / report.residuals["weight"].sum()
        line = _line("", palette.BLUE, report.residuals["residual"], share)
        plots.append(xy_plot("Share of rows by label − prediction", [line]))
    if report.is_labelled and len(bands):
        what = "accuracy by highest probability" if len(report.classes) > 2 else "observed by predicted"
        title = f"Calibration: {what}{text.of_output(report) * (not report.classes)}"
        ends = [bands["predicted"].min(), bands["predicted"].max()]
        points = [_line("", palette.ORANGE, bands["predicted"], bands["observed"], style) for style in ("line", "dots")]
        plots.append(xy_plot(title, [_line("equal", palette.GREY, ends, ends, "dotted"), *points]))
    return plots


def _timelines(report: Report) -> list[Plot]:
    plots = []
    for by, own in report.segments.groupby("by", sort=False):
        if not text.is_in_time(own) or len(dated := own.dropna(subset="value").tail(MOST_POINTS)) < 2:
            continue
        times = pd.Series([pd.Timestamp(value).timestamp() for value in dated["value"]])
        colours = {name: colour for name, colour in palette.MEANS.items() if dated[name].notna().any()}
        lines = [_line(name, colour, times, dated[name]) for name, colour in colours.items()]
        at = 100 * (times - times.min()) / (times.max() - times.min())
        # There are at most three ticks, and none at an end, so that their labels fit a narrow window.
        marked = {int((at - wanted).abs().idxmin()) for wanted in (15, 50, 85)}
        names = {row: text.segment_name(dated["value"].iloc[row]) for row in sorted(marked)}
        # If two ticks fall on one day, the labels give the time of day and drop the year.
        part = slice(5, 16) if len({name[:10] for name in names.values()}) < len(names) else slice(10)
        ticks = [Tick(min(max(at[row], 11), 89), name[part]) for row, name in names.items()]
        plots.append(xy_plot(f"Mean{text.of_output(report)} by {by}", lines, ticks))
    return plots[:MOST_TIMELINES]
