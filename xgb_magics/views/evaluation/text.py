"""An evaluation in words and in rows of text."""

from __future__ import annotations

import datetime
import decimal
import math
from typing import Any

import pandas as pd

from ...core.errors import listing, plural, shorten
from ...core.text.names import abbreviated
from ...core.text.units import duration, number
from ...evaluation.comparison import sign_of
from ...evaluation.report import Report
from ...schema.categories import LEAST_AGGREGATED
from ...schema.columns import input_names
from .. import palette

# A header, which may be empty, and rows.
Table = tuple[list[str], list[list[str]]]
SHOWN_SEGMENTS, SHOWN_FEATURES = 12, 7
_SHARES = ("missing", "unseen", "missing_before", "changed", "flagged", "captured", "recall", "false_positive_rate")
_DECISIONS = ("flagged", "flagged_ratio", "recall", "false_positive_rate")
_RATES = ("predicted_rate", "observed_rate")
# Metrics that the tables of segments have under another name, or that say little there.
_NOT_BY_SEGMENT = ("mean_prediction", "base_rate", "mean_label", "baseline_accuracy", "average_precision", "score_psi")


def outcome(report: Report) -> str:
    verb = "Evaluated" if report.is_labelled else "Scored"
    return f"{verb} {plural(report.rows, 'row')} in {duration(report.seconds)}."


def model_line(report: Report) -> str:
    facts = report.facts
    more = "".join(f" {name}: {facts[name]}." for name in ("Calibration", "Threshold", "Weight") if name in facts)
    return f"Model of {listing([report.label])}: {facts['Model']}.{more}"


def baseline_line(report: Report) -> str:
    return f"Baseline: {report.facts['Baseline']}." if "Baseline" in report.facts else ""


def level_line(report: Report) -> str:
    """Compares the mean prediction with the mean label, or a quantile's coverage with its level."""
    metrics = report.metrics
    if coverage := report.coverage_metric:
        return f"{metrics[coverage]:.1%} of the labels are at or below the predicted {report.level} quantile."
    if report.classes:
        seen = f", and {100 * metrics['base_rate']:.3g}% observed" if report.is_labelled else ""
        named = f"Class {listing([report.classes[report.place]])}{', the commonest' if len(report.classes) > 2 else ''}"
        return f"{named}: {100 * metrics['mean_prediction']:.3g}% predicted{seen}."
    if report.measure.kind not in ("regression", "quantiles"):
        return ""
    seen = f", and {metrics['mean_label']:,.5g} observed" if report.is_labelled and not report.level else ""
    return f"Mean: {metrics['mean_prediction']:,.5g} predicted{of_output(report)}{seen}."


def of_output(report: Report) -> str:
    """Names the class, of more than two, or the level of the quantile or expectile that a figure is of."""
    if report.measure.kind == "multiclass":
        return f" for class {listing([report.classes[report.place]])}"
    return f" for the level {report.level}" if report.level else ""


def of_score(report: Report) -> str:
    """Says what the bands of scores are of, where that is not simply the prediction."""
    return ", each row's highest probability" if report.measure.kind == "multiclass" else of_output(report)


def segment_series(report: Report, segments: pd.DataFrame) -> tuple[str, dict[str, str]]:
    """What a chart of segments shows: its title, and the colour of each column that it draws."""
    if coverage := report.coverage_metric:
        return f"Coverage of the {report.level} quantile", {coverage: palette.ORANGE}
    names = ["predicted"] if report.level else [name for name in palette.MEANS if segments[name].notna().any()]
    return f"Mean{of_output(report)}", {name: palette.MEANS[name] for name in names}


def metric_rows(report: Report) -> list[list[str]]:
    """Beside a --baseline, ``baseline_accuracy`` would be taken for that model's, and is left out."""
    labels = {"baseline_accuracy": "baseline_accuracy (commonest class)"}
    shown = (name for name in report.metrics if not (report.deciding and name == "baseline_accuracy"))
    return [[labels.get(name, name), cell(report.metrics[name])] for name in shown]


def marked_drift(report: Report) -> pd.DataFrame:
    """The table of drift, with the features that have drifted marked and first."""
    has_drifted = report.drift["feature"].isin(report.drifted)
    table = report.drift.assign(drifted=has_drifted.map({True: "yes", False: "no"}))
    return pd.concat([table[has_drifted], table[~has_drifted]])


def metrics_line(report: Report) -> str:
    """A footnote for a classifier's table of metrics, about those that a reader could misread."""
    if "average_precision" not in report.metrics:
        return ""
    return (
        f"Accuracy and the confusion matrix are at the model's threshold, {report.cut!r}. Quote average_precision, "
        "as scikit-learn has it. aucpr is XGBoost's interpolated area, to compare with training."
    )


def threshold_line(report: Report) -> str:
    if (best := report.best) is None:
        return ""
    costs = ",".join(f"{name}={cost:g}" for name, cost in (report.cost or {}).items() if cost)
    aim = f"The cheapest threshold for {costs}" if costs else "The threshold with the best F1"
    score = f"a total cost of {best['cost']:,.6g}" if costs else f"F1 {best['f1']:.3f}"
    found = f"precision {best['precision']:.1%}, recall {best['recall']:.1%} and " if best["flagged"] else ""
    flagged = f"{best['flagged']:.1%} as {listing(report.classes[1:])}"
    return f"{aim} is {float(best['threshold'])!r}. It flags {flagged}, with {found}{score}."


def verdict(report: Report) -> str:
    if (row := report.deciding) is None:
        return ""
    judged = {1: "is better than", -1: "is worse than", 0: "is not shown to differ from"}[sign_of(row)]
    judged = "cannot be compared with" if math.isnan(row["low"]) else judged
    interval = f"95% interval {row['low']:+.3g} to {row['high']:+.3g}"
    interval = report.no_interval if math.isnan(row["low"]) else interval
    cuts = f" The model's threshold is {report.cut!r}, and the baseline's {report.baseline_cut!r}."
    is_at_cuts = len(report.classes) == 2 and (report.cut != report.baseline_cut or row["metric"] == "cost")
    return (
        f"The model {judged} the baseline: {row['metric']} {number(row['model'])} against {number(row['baseline'])}, "
        f"a difference of {row['difference']:+.3g} ({interval}).{cuts if is_at_cuts else ''}"
    )


def compared_segments(report: Report) -> pd.DataFrame:
    """Each segment's comparison in the verdict's metric, without segments so small that they would reveal rows."""
    table = report.segment_comparison
    return table[(table["metric"] == (report.deciding or {}).get("metric")) & (table["rows"] >= LEAST_AGGREGATED)]


def segment_verdicts(report: Report) -> list[str]:
    """For each --by column, a line that says for which values the model is better or worse than the baseline."""
    lines = []
    for by, compared in compared_segments(report).groupby("by", sort=False):
        rows = sorted(compared.to_dict("records"), key=lambda row: -abs(row["difference"]) if sign_of(row) else 0)
        better, worse = ([segment_name(row["value"]) for row in rows if sign_of(row) == sign] for sign in (1, -1))
        better_in, worse_in = (
            f"{len(each):,}" + (f" ({listing(each, 4)})" if each else "") for each in (better, worse)
        )
        every = int((report.segments["by"] == by).sum())
        unjudged = every - int(compared["low"].notna().sum())
        too_small = f" In {unjudged:,}, there are too few rows or keys for an interval." if unjudged else ""
        lines.append(
            f"Of {plural(every, 'value')} of {by!r}, it is better in {better_in} and worse in {worse_in}.{too_small} "
            "Even for equal models, about one segment in 20 would differ by chance."
        )
    return lines


def comparison_table(frame: pd.DataFrame) -> Table:
    def signed(value: float) -> str:
        """Writes no exponent, so that a column's figures can be compared by eye."""
        return f"{decimal.Decimal(f'{value:.3g}'):+,f}" if abs(value) >= 1e-9 else f"{value:+.3g}"

    columns = {name: frame[name].map(signed, na_action="ignore") for name in ("difference", "low", "high")}
    return table_of(frame.assign(**columns))


def segment_name(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")
    if isinstance(value, pd.Interval):
        low, high = (f"{edge:,.7g}" for edge in (value.left, value.right))
        return f"under {high}" if low == "-inf" else f"from {low}" if high == "inf" else f"{low} to under {high}"
    return "null" if value is None else shorten(str(value), 60)


def cell(value: Any, column: str = "") -> str:
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if column == "threshold":
        # Many rows may have exactly that score, so any rounding could change their class.
        return repr(float(value))
    if column == "psi":
        return f"{value:.3f}"
    return "–" if math.isnan(value) else f"{value:.1%}" if column in _SHARES else number(value)


def table_of(frame: pd.DataFrame) -> Table:
    """A frame as a table of text, without the columns that have no value."""
    frame = frame.dropna(axis=1, how="all")
    header = [str(name).replace("missing_before", "missing before") for name in frame.columns]
    return header, [list(map(cell, row, frame.columns)) for row in frame.astype(object).to_numpy().tolist()]


def segment_tables(report: Report, most_rows: int, most_metrics: int) -> list[tuple[str, Table]]:
    """A caption and a table for each --by column. Of too many segments, it shows the latest or else the largest."""
    found = []
    for by, segments in report.segments.groupby("by", sort=False):
        is_dated = is_in_time(segments)
        shown = segments.tail(most_rows) if is_dated else segments.nlargest(most_rows, "rows").sort_index()
        metrics = [name for name in report.metrics if name in segments and name not in _NOT_BY_SEGMENT]
        leading = ("auc", "ks", "coverage", *(() if report.level else ("bias", "wape")))
        metrics.sort(key=lambda name: (name not in (*_RATES, report.coverage_metric), name not in leading))
        metrics = metrics[:most_metrics]
        # A short table has room for the share flagged and its ratio alone.
        metrics += [name for name in _DECISIONS if name in segments][: most_metrics - 1]
        shown = shown.assign(value=list(map(segment_name, shown["value"])))
        means = ["predicted"] if report.level else ["predicted", "observed"]
        header, rows = table_of(shown[["value", "rows", *means, *metrics]])
        of = f", with the means{of_output(report)}" if of_output(report) else ""
        cut = (
            f": the {'latest' if is_dated else 'largest'} {len(shown)} of {len(segments):,}"
            if len(shown) < len(segments)
            else ""
        )
        found.append((f"By {shorten(str(by), 40)}{of}{cut}", ([str(by), *header[1:]], rows)))
    return found


def constraint_rows(report: Report) -> list[list[str]]:
    """Each constraint that was applied. A monotone one says whether its feature's partial dependence obeys it."""
    names, curves, rows = input_names(report.features), {curve.place: curve for curve in report.curves}, []
    for place, sign in report.monotone.items():
        checked = "It has no curve of partial dependence here"
        if place in curves:
            checked = f"Its partial dependence {'obeys' if curves[place].obeys else 'does NOT obey'} that"
        rows.append([names[place], f"The prediction never {'falls' if sign > 0 else 'rises'} with it. {checked}."])
    if groups := report.measure.params.get("interaction_constraints"):
        rows.append(["interaction_constraints", str(groups)])
    return rows or [["None", ""]]


def is_in_time(segments: pd.DataFrame) -> bool:
    return isinstance(segments["value"].iloc[0], datetime.date)


def summary(report: Report) -> str:
    lines = [outcome(report), verdict(report), *(f"Warning: {shorten(each, 600)}" for each in report.warnings)]
    lines += [
        model_line(report),
        baseline_line(report),
        *segment_verdicts(report),
        level_line(report),
        threshold_line(report),
    ]
    lines += [f"Note: {shorten(note)}" for note in report.notes if note not in report.warnings]
    lines += _aligned(([], metric_rows(report)))
    lines.append(metrics_line(report))
    lines += ["Against the baseline", *_aligned(comparison_table(report.comparison))] if report.deciding else []
    for caption, table in segment_tables(report, SHOWN_SEGMENTS, 3):
        lines += [caption, *_aligned(table)]
    rankings = [("Most drifted, by PSI", report.drift, "psi"), ("Mean |SHAP|", report.shap, "mean_abs")]
    for title, frame, column in rankings:
        named = zip(abbreviated(list(frame["feature"].head(5))), frame[column], strict=False)
        if top := [f"{shorten(name)} {value:.3f}" for name, value in named]:
            lines.append(f"{title}: {', '.join(top)}")
    return "\n".join(filter(None, lines))


def _aligned(table: Table) -> list[str]:
    rows = list(filter(None, [table[0], *table[1]]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
