"""What the figures of a model's quality are drawn from: a few hundred numbers, whatever the data's size."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.columns import Array
from .aggregates import RocCounts, bin_of, blocks, span, total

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


def commonest(label: Array, weight: Array, classes: int, most: int) -> list[int]:
    shares = total(np.sum([np.bincount(own.astype(np.int32), w, classes) for own, w in blocks(label, weight)], axis=0))
    return sorted(np.argsort(-shares, kind="stable")[:most].tolist())


def confusion(label: Array, predicted: Array, weight: Array, classes: int) -> dict[str, Any]:
    """Weight by true class, then by predicted class. Past the commonest, a last row and column hold the rest."""
    shown = commonest(label, weight, classes, MOST_CONFUSED)
    size = len(shown) + (classes > len(shown))
    place = np.full(classes, size - 1)
    place[shown] = np.arange(len(shown))
    counts = np.zeros(size**2)
    for truth, guess, weights in blocks(label, predicted, weight):
        counts += np.bincount(place[truth.astype(np.int32)] * size + place[guess], weights, size**2)
    return {"classes": shown, "counts": total(counts).reshape(size, -1).tolist()}


def residuals(label: Array, predicted: Array, weight: Array) -> dict[str, Any]:
    """Weight on a grid of residual (label minus prediction) by prediction, and the bins' centres."""
    found: dict[str, Any] = {}
    cells = np.zeros(len(label), dtype=np.int32)
    for name, values in (("residual", label - predicted), ("predicted", predicted)):
        low, high = span(values)
        cells = cells * RESIDUAL_BINS + bin_of(values, low, high, RESIDUAL_BINS)
        found[name] = (low + (np.arange(RESIDUAL_BINS) + 0.5) * ((high - low) or 1) / RESIDUAL_BINS).tolist()
    counts = total(np.bincount(cells, weight * np.isfinite(predicted), minlength=RESIDUAL_BINS**2))
    return {**found, "counts": counts.reshape(RESIDUAL_BINS, -1).tolist()}
