"""Final metrics over all workers' rows."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import csr_matrix

from ...core.columns import Array
from ...core.functions import Functions
from ...core.metrics import RANKED, levels
from ..scoring import probabilities
from ..sharing import exchange
from . import diagnostics
from .aggregates import blocks, curve_of, total
from .loop import function_inputs, function_scores, score_sets

# A metric that is a function needs all predictions in one place. Past this many it is the workers' mean.
MOST_GATHERED = 50_000_000
_ROW_INFO = ("label", "weight", "label_lower_bound", "label_upper_bound")


@dataclass
class Evaluation:
    metrics: dict[str, float]
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def evaluate(
    booster: xgboost.Booster,
    matrix: xgboost.DMatrix,
    params: Mapping[str, Any],
    classes: int,
    functions: Functions,
    diagnose: bool,
) -> Evaluation:
    """The run's own metrics and the usual ones for its task; with ``diagnose``, also what figures need."""
    result, objective = Evaluation(score_sets(booster, {"set": matrix})["set"]), params["objective"]
    if not objective.startswith(("rank:", "survival:")):
        label, weight = matrix.get_label(), matrix.get_weight()
        weight = weight.astype(np.float64) if len(weight) else np.broadcast_to(1.0, matrix.num_row())
        if classes:
            result.diagnostics = _classes(booster, matrix, label, weight, objective, classes, result.metrics, diagnose)
        elif len(levels(params)) <= 1:
            shape = (matrix.num_row(), params.get("num_target", 1))
            output, label = booster.predict(matrix).reshape(shape), label.astype(np.float64).reshape(shape)
            result.diagnostics = _amounts(output, label, weight, result.metrics, diagnose)
    if functions.metrics:
        result.metrics |= _function_scores(function_inputs(booster, matrix, functions), matrix, functions, result.notes)
    return result


def _mean(values: Array, weight: Array) -> float:
    weighted, weights = total(np.array([sum((own * w).sum() for own, w in blocks(values, weight)), weight.sum()]))
    return float(weighted / weights)


def _amounts(output: Array, label: Array, weight: Array, metrics: dict[str, float], diagnose: bool) -> dict[str, Any]:
    """Each has a column for each target, and the targets count equally."""
    targets = list(zip(output.T, label.T, strict=True))
    squared = [_mean((guess - truth) ** 2, weight) for guess, truth in targets]
    spreads = [_mean((truth - _mean(truth, weight)) ** 2, weight) for _, truth in targets]
    metrics["rmse"] = math.sqrt(np.mean(squared))
    metrics["mae"] = _mean(np.abs(output - label).mean(axis=1), weight)
    metrics["r2"] = float(np.mean([1 - a / b if b else math.nan for a, b in zip(squared, spreads, strict=True)]))
    if ranked := [name for name in RANKED if name in metrics]:
        curves = [curve_of(guess, truth, weight) for guess, truth in targets]
        metrics |= {name: float(np.mean([getattr(curve, name)() for curve in curves])) for name in ranked}
    return (
        {"residuals": diagnostics.residuals(label[:, 0], output[:, 0], weight)}
        if diagnose and len(targets) == 1
        else {}
    )


def _function_scores(
    predictions: Array, matrix: xgboost.DMatrix, functions: Functions, notes: list[str]
) -> dict[str, float]:
    if xgboost.collective.get_world_size() == 1:
        return function_scores(predictions, matrix, functions)
    if total(np.array([predictions.size]))[0] > MOST_GATHERED:
        notes.append(f"Past {MOST_GATHERED:,} predictions, a metric that is a function is the workers' mean.")
        return function_scores(predictions, matrix, functions)
    own: dict[str, Any] = {name: matrix.get_float_info(name) for name in _ROW_INFO}
    message = io.BytesIO()
    np.savez(message, predictions=predictions, group=np.diff(matrix.get_uint_info("group_ptr")), **own)
    parts = [dict(np.load(io.BytesIO(part))) for part in exchange(iter([message.getvalue()]))]
    whole = {name: np.concatenate([part[name] for part in parts if len(part["predictions"])]) for name in parts[0]}
    predictions = whole.pop("predictions")
    whole["label"] = whole["label"].reshape(len(predictions), -1)
    labels = xgboost.DMatrix(csr_matrix((len(predictions), 1)), **{k: v for k, v in whole.items() if len(v)})
    return function_scores(predictions, labels, functions)


def _classes(
    booster: xgboost.Booster,
    matrix: xgboost.DMatrix,
    label: Array,
    weight: Array,
    objective: str,
    classes: int,
    metrics: dict[str, float],
    diagnose: bool,
) -> dict[str, Any]:
    output = booster.predict(matrix).reshape(len(label), classes if objective.startswith("multi:") else 1)
    chosen = np.concatenate(
        [probabilities(part, objective, classes).argmax(axis=1).astype(np.int16) for (part,) in blocks(output)]
    )
    if objective.startswith("binary:"):
        # Margins spread evenly over the bins, where the probabilities of a rare class crowd near 0.
        curves = {1: curve_of(booster.predict(matrix, output_margin=True).reshape(-1), label == 1, weight)}
        ranked, drawn = list(RANKED), [1]
    else:
        ranked = [name for name in RANKED if name in metrics]
        drawn = diagnostics.commonest(label, weight, classes, diagnostics.MOST_CURVES) if diagnose else []
        curves = {
            index: curve_of(_log_odds(output[:, index]), label == index, weight)
            for index in (range(classes) if ranked else drawn)
        }
    curves = {index: curve for index, curve in curves.items() if curve.true[-1] and curve.false[-1]}
    for name in ranked:
        # Each class against the rest, weighted by its share, as in XGBoost.
        areas = [curve.auc() if name == "auc" else curve.aucpr() for curve in curves.values()]
        metrics[name] = float(np.average(areas, weights=[c.true[-1] for c in curves.values()])) if areas else math.nan
    metrics["accuracy"] = _mean(chosen == label, weight)
    if not diagnose:
        return {}
    points = [diagnostics.curve_points(curves[index], index) for index in drawn if index in curves]
    return {"curves": points, "confusion": diagnostics.confusion(label, chosen, weight, classes)}


def _log_odds(chances: Array) -> Array:
    exact = chances.astype(np.float64)
    odds: Array = np.log((exact + 1e-12) / (1 - exact + 1e-12))
    return odds
