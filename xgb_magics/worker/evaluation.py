"""Final metrics over all workers' rows. No row leaves its worker."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import xgboost

from ..core.columns import Array
from ..core.metrics import RANKED
from . import diagnostics
from .aggregates import curve_of, total
from .boosting import score_sets
from .scoring import probabilities


def evaluate(
    booster: xgboost.Booster, matrix: xgboost.DMatrix, objective: str, classes: int, diagnose: bool
) -> tuple[dict[str, float], dict[str, Any]]:
    """The run's own metrics and the usual ones for its task; with ``diagnose``, also what figures need."""
    metrics = score_sets(booster, {"set": matrix})["set"]
    label = matrix.get_label().astype(np.float64)
    weight = matrix.get_weight().astype(np.float64)
    if not len(weight):
        weight = np.ones(len(label))

    def mean(values: Array) -> float:
        weighted, weights = total(np.array([values @ weight, weight.sum()]))
        return float(weighted / weights)

    output = booster.predict(matrix)
    if not classes:
        predicted = output.reshape(-1)
        squared, spread = mean((predicted - label) ** 2), mean((label - mean(label)) ** 2)
        metrics.update(rmse=math.sqrt(squared), mae=mean(np.abs(predicted - label)))
        metrics["r2"] = 1 - squared / spread if spread else math.nan
        return metrics, {"residuals": diagnostics.residuals(label, predicted, weight)} if diagnose else {}

    chances = probabilities(output, objective, classes)
    if objective.startswith("binary:"):
        # Margins spread evenly over the bins, where the probabilities of a rare class crowd near 0.
        curves = {1: curve_of(booster.predict(matrix, output_margin=True).reshape(-1), label == 1, weight)}
        ranked, drawn = list(RANKED), [1]
    else:
        ranked = [name for name in RANKED if name in metrics]
        drawn = diagnostics.commonest(label, weight, classes, diagnostics.MOST_CURVES) if diagnose else []
        curves = {
            index: curve_of(
                np.log((chances[:, index] + 1e-12) / (1 - chances[:, index] + 1e-12)), label == index, weight
            )
            for index in (range(classes) if ranked else drawn)
        }
    curves = {index: curve for index, curve in curves.items() if curve.true[-1] and curve.false[-1]}
    for name in ranked:
        # Each class against the rest, weighted by its share, as in XGBoost.
        areas = [curve.auc() if name == "auc" else curve.aucpr() for curve in curves.values()]
        metrics[name] = float(np.average(areas, weights=[c.true[-1] for c in curves.values()])) if areas else math.nan
    chosen = chances.argmax(axis=1)
    metrics["accuracy"] = mean(chosen == label)
    if not diagnose:
        return metrics, {}
    points = [diagnostics.curve_points(curves[index], index) for index in drawn if index in curves]
    return metrics, {"curves": points, "confusion": diagnostics.confusion(label, chosen, weight, classes)}
