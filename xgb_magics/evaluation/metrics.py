"""The metrics of all rows, or of one segment, from their summary."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.metrics import RANKED
from ..schema.columns import Array
from .curves import MOST_CURVES, RocCounts, commonest, confusion_places, curve_points, mean_area
from .histogram import Histogram
from .measures import HAZARD, MARGIN, SCORE, Measure
from .summary import Breakdown, Summary

Metrics = dict[str, float]
Arrays = dict[str, Array]
Curves = dict[str, RocCounts]


def roc_of(scores: Histogram) -> RocCounts:
    _, weight, positive, _ = scores.sums
    return RocCounts.of(np.column_stack([np.maximum(weight - positive, 0), positive]))


def class_curves(histograms: dict[str, Histogram]) -> dict[int, RocCounts]:
    """Returns the curve of each class against the rest, or of each target."""
    return {int(name): roc_of(counted) for name, counted in histograms.items() if name.isdigit()}


def class_figures(summary: Summary, measure: Measure) -> dict[str, Any]:
    """The confusion matrix, and the curves of the positive class or of the commonest ones."""
    histograms, shares = summary.breakdowns[0].histograms, summary.breakdowns[0].sums["observed"][0]
    (shown, place), cells = confusion_places(shares), summary.confusion.tocoo()
    counts = np.zeros((place.max() + 1,) * 2)
    np.add.at(counts, (place[cells.row], place[cells.col]), cells.data)
    if measure.classes > 2:
        curves = class_curves(histograms)
        drawn = [index for index in commonest(shares, MOST_CURVES) if index in curves and curves[index].has_both]
        points = [curve_points(curves[index], index) for index in drawn]
    else:
        scores = histograms.get(MARGIN, histograms[SCORE]).weighed()
        thresholds = None if MARGIN in histograms else scores.lowest[::-1]
        points = [curve_points(roc_of(scores), 1, thresholds)] if shares.all() else []
    return {"confusion": {"classes": shown, "counts": counts.tolist()}, "curves": points}


def headline_place(overall: Breakdown, measure: Measure, is_labelled: bool) -> int:
    """The class or the output that stands for all: the positive class, the commonest of more, or the middle output."""
    if measure.kind == "multiclass":
        return int(overall.sums["observed" if is_labelled else "predicted"][0].argmax())
    return max(measure.classes, measure.outputs) // 2


def metrics_of(breakdown: Breakdown, segment: int, measure: Measure, place: int, is_labelled: bool) -> Metrics:
    """Returns one segment's metrics, with NaN for any that its rows cannot give. ``place`` is ``headline_place``."""
    sums = {name: values[segment] for name, values in breakdown.sums.items()}
    histograms = {name: counted.segment(segment) for name, counted in breakdown.histograms.items()}
    curves = {name: roc_of(counted) for name, counted in histograms.items() if measure.classes or name.isdigit()}
    found = metrics_from(sums, curves, measure, place, is_labelled)
    if is_labelled and HAZARD in histograms:
        with np.errstate(all="ignore"):
            found = {"cox-nloglik": np.array(_cox(histograms[HAZARD], sums["log hazard"][0]))} | found
    return {name: float(value) for name, value in found.items()}


def metrics_from(sums: Arrays, curves: Curves, measure: Measure, place: int, is_labelled: bool) -> Arrays:
    """Computes the metrics. They keep any leading axis of the sums and curves, such as a bootstrap's replicates."""
    with np.errstate(all="ignore"):
        means = {name: values / sums["weight"] for name, values in sums.items()}
        found: Arrays = {}
        if is_labelled and "xgboost" in sums:
            found |= zip(measure.by_xgboost, sums["xgboost"].T[:-1] / sums["xgboost"].T[-1], strict=True)
            found |= {"rmsle": np.sqrt(found["rmsle"])} if "rmsle" in found else {}
        if is_labelled and measure.classes:
            found = _class_metrics(means, curves, measure, place) | found
        elif is_labelled and measure.kind not in ("ranking", "survival"):
            found = _quantile_metrics(means, measure) | _regression_metrics(means, curves, measure) | found
        predicted = means["predicted"]
        found["mean_prediction"] = predicted.mean(axis=-1) if measure.kind == "targets" else predicted[..., place]
        if is_labelled and "observed" in means and not measure.classes:
            found["mean_label"] = means["observed"].mean(axis=-1)
        if "exposure" in means:
            found["predicted_rate"] = found["mean_prediction"] / means["exposure"][..., 0]
            found |= {"observed_rate": found["mean_label"] / means["exposure"][..., 0]} if is_labelled else {}
    return found


def decisions_of(breakdown: Breakdown, is_labelled: bool) -> Arrays:
    """For two classes, what the model's threshold does in each segment. All of it is weighted."""
    sums = breakdown.sums
    flagged, weight = sums["flagged"][:, 0], sums["weight"][:, 0]
    with np.errstate(all="ignore"):
        found = {"flagged": flagged / weight, "flagged_ratio": flagged / weight / (flagged.sum() / weight.sum())}
        if is_labelled:
            hits, (negative, positive) = sums["true positive"][:, 0], sums["observed"].T
            false_alarms = np.where(negative > 0, np.maximum(flagged - hits, 0), math.nan)
            found |= {"recall": hits / positive, "false_positive_rate": false_alarms / negative}
    return found


def _class_metrics(means: Arrays, curves: Curves, measure: Measure, place: int) -> Arrays:
    if measure.kind == "binary":
        curve = curves.get(MARGIN, curves[SCORE])
        found = {name: getattr(curve, name)() for name in (*RANKED, "average_precision", "ks")}
    else:
        each = [curve for name, curve in curves.items() if name.isdigit()]
        found = {name: mean_area(each, name) for name in RANKED if name in measure.metrics}
    found["mlogloss" if measure.objective.startswith("multi:") else "logloss"] = means["logloss"][..., 0]
    found |= {name: 1 - means["correct"][..., 0] for name in ("error", "merror") if name in measure.metrics}
    found |= {"brier": means["brier"][..., 0], "accuracy": means["correct"][..., 0]}
    return found | {"baseline_accuracy": means["observed"].max(axis=-1), "base_rate": means["observed"][..., place]}


def _regression_metrics(means: Arrays, curves: Curves, measure: Measure) -> Arrays:
    """Several targets count equally."""
    if "squared" not in means:
        return {}
    variance, size = means["spread"] - (means["observed"] - measure.centre) ** 2, means["size"].sum(axis=-1)
    ranked = [name for name in RANKED if name in measure.metrics]
    return {
        "rmse": np.sqrt(means["squared"].mean(axis=-1)),
        "mae": means["absolute"].mean(axis=-1),
        "r2": np.where(variance > 1e-12 * means["spread"], 1 - means["squared"] / variance, math.nan).mean(axis=-1),
        "bias": (means["predicted"] - means["observed"]).mean(axis=-1),
        "wape": np.where(size > 0, means["absolute"].sum(axis=-1) / size, math.nan),
    } | {name: np.mean([getattr(curve, name)() for curve in curves.values()], axis=0) for name in ranked}


def _quantile_metrics(means: Arrays, measure: Measure) -> Arrays:
    if not measure.levels:
        return {}
    if measure.objective == "reg:expectileerror":
        return {"expectile": means["tilted"].mean(axis=-1)}
    found = {"quantile": means["tilted"].mean(axis=-1)}
    found |= {"coverage": means["within"][..., 0]} if measure.outputs else {}
    if measure.kind != "targets":
        for level, covered, loss in zip(measure.levels, means["covered"].T, means["tilted"].T, strict=True):
            found |= {f"coverage@{level}": covered, f"pinball@{level}": loss}
    return found


def _cox(times: Histogram, log_hazards: float) -> float:
    """The partial likelihood of each event among those still at risk, with Breslow's ties."""
    _, _, events, hazards = times.sums
    return float((events @ np.log(hazards[::-1].cumsum()[::-1]) - log_hazards) / events.sum())
