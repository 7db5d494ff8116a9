"""What the figures of a model's quality are drawn from: a few hundred numbers, whatever the data's size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.columns import Array
from .aggregates import Aggregator, RocCounts, bin_of

CURVE_POINTS = 200
MOST_CURVES = 8
MOST_CONFUSED = 20
RESIDUAL_BINS = 40


def curve_points(curve: RocCounts, positive: int) -> dict[str, Any]:
    """Points spread evenly along both the ROC and the precision-recall curve of one class."""
    recall, fall_out = curve.true / (curve.true[-1] or 1), curve.false / (curve.false[-1] or 1)
    kept = np.unique(np.searchsorted(recall + fall_out, np.linspace(0, recall[-1] + fall_out[-1], CURVE_POINTS)))
    flagged = (curve.true + curve.false)[kept]
    precision = np.divide(curve.true[kept], flagged, out=np.full(len(kept), np.nan), where=flagged > 0)
    return {
        "class": positive,
        "recall": recall[kept].tolist(),
        "fall_out": fall_out[kept].tolist(),
        "precision": precision.tolist(),
        "base_rate": float(curve.true[-1] / flagged[-1]),
    }


def commonest(shares: Array, most: int) -> list[int]:
    """Of the classes, which have those weights."""
    return sorted(np.argsort(-shares, kind="stable")[:most].tolist())


def confusion(over: Aggregator, label: Array, predicted: Callable[[slice], Array], shares: Array) -> dict[str, Any]:
    """Weight by true class, then by predicted class. Past the commonest, a last row and column hold the rest."""
    shown = commonest(shares, MOST_CONFUSED)
    size = len(shown) + (len(shares) > len(shown))
    place = np.full(len(shares), size - 1)
    place[shown] = np.arange(len(shown))

    def cells(rows: slice) -> Array:
        found: Array = place.take(label[rows].astype(np.intp)) * size + place.take(predicted(rows))
        return found

    return {"classes": shown, "counts": over.histogram(cells, size**2).reshape(size, -1).tolist()}


def residuals(over: Aggregator, label: Array, predicted: Array) -> dict[str, Any]:
    """Weight on a grid of residual (label minus prediction) by prediction, and the bins' centres."""
    axes: dict[str, Callable[[slice], Array]] = {
        "residual": lambda rows: label[rows].astype(np.float64) - predicted[rows],
        "predicted": lambda rows: predicted[rows],
    }
    spans = {name: over.span(values) for name, values in axes.items()}

    def cells(rows: slice) -> Array:
        row, column = (bin_of(values(rows), *spans[name], RESIDUAL_BINS) for name, values in axes.items())
        return np.where(np.isfinite(predicted[rows]), row * RESIDUAL_BINS + column, RESIDUAL_BINS**2)

    counts = over.histogram(cells, RESIDUAL_BINS**2 + 1)[:-1]
    centres = {
        name: (low + (np.arange(RESIDUAL_BINS) + 0.5) * ((high - low) or 1) / RESIDUAL_BINS).tolist()
        for name, (low, high) in spans.items()
    }
    return {**centres, "counts": counts.reshape(RESIDUAL_BINS, -1).tolist()}
