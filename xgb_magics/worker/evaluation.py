"""Final metrics over all workers' rows, from sums and histograms: no row leaves its worker."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import xgboost
from xgboost import collective

from ..core.columns import Array
from ..core.metrics import RANKED
from .boosting import score_sets
from .scoring import probabilities

SCORE_BINS = 2**16


@dataclass(frozen=True)
class Curve:
    """The weight of true and of false positives as the threshold falls, from 0 to the totals."""

    true: Array
    false: Array

    def auc(self) -> float:
        pairs = self.true[-1] * self.false[-1]
        area = np.sum(np.diff(self.false) * (self.true[1:] + self.true[:-1]) / 2)
        return float(area / pairs) if pairs else math.nan

    def aucpr(self) -> float:
        """Precision integrated over recall, with both counts growing linearly in each step, as in XGBoost."""
        if not self.true[-1] * self.false[-1]:
            return math.nan
        gained, before = np.diff(self.true), (self.true + self.false)[:-1]
        added = gained + np.diff(self.false)
        purity = gained / added
        growth = np.log1p(np.divide(added, before, out=np.zeros_like(added), where=before > 0))
        return float(np.sum(purity * (gained + (self.true[:-1] - purity * before) * growth)) / self.true[-1])


def _total(values: Array) -> Array:
    summed: Array = collective.allreduce(values.astype(np.float64), collective.Op.SUM).reshape(values.shape)
    return summed


def _span(values: Array) -> tuple[float, float]:
    ends = np.array([-values.min(initial=np.inf), values.max(initial=-np.inf)], dtype=np.float64)
    low, high = collective.allreduce(ends, collective.Op.MAX)
    return -float(low), float(high)


def _bin(values: Array, low: float, high: float, count: int) -> Array:
    scaled = (values.astype(np.float64) - low) * (count / ((high - low) or 1))
    bins: Array = np.clip(scaled, 0, count - 1).astype(np.int32)
    return bins


def _curve(scores: Array, positive: Array, weight: Array) -> Curve:
    cells = 2 * _bin(scores, *_span(scores), SCORE_BINS) + positive
    counts = _total(np.bincount(cells, weight, minlength=2 * SCORE_BINS)).reshape(-1, 2)[::-1]
    false, true = np.vstack([[0, 0], counts[counts.sum(axis=1) > 0]]).cumsum(axis=0).T
    return Curve(true, false)


def evaluate(booster: xgboost.Booster, matrix: xgboost.DMatrix, objective: str, classes: int) -> dict[str, float]:
    """The run's own metrics, then the usual ones for its task."""
    metrics = score_sets(booster, {"set": matrix})["set"]
    label = matrix.get_label().astype(np.float64)
    weight = matrix.get_weight().astype(np.float64)
    if not len(weight):
        weight = np.ones(len(label))

    def mean(values: Array) -> float:
        weighted, total = _total(np.array([values @ weight, weight.sum()]))
        return float(weighted / total)

    output = booster.predict(matrix)
    if not classes:
        error = output.reshape(-1) - label
        squared, spread = mean(error**2), mean((label - mean(label)) ** 2)
        usual = {"rmse": math.sqrt(squared), "mae": mean(np.abs(error))}
        return {**metrics, **usual, "r2": 1 - squared / spread if spread else math.nan}

    chances = probabilities(output, objective, classes)
    if objective.startswith("binary:"):
        # Margins spread evenly over the bins, where the probabilities of a rare class crowd near 0.
        curve = _curve(booster.predict(matrix, output_margin=True).reshape(-1), label == 1, weight)
        metrics.update(auc=curve.auc(), aucpr=curve.aucpr())
    elif wanted := [name for name in RANKED if name in metrics]:
        # Each class against the rest, weighted by its share, as in XGBoost.
        odds = np.log(chances + 1e-12) - np.log(1 - chances + 1e-12)
        curves = [_curve(odds[:, index], label == index, weight) for index in range(classes)]
        curves = [curve for curve in curves if curve.true[-1]]
        for name in wanted:
            areas = [curve.auc() if name == "auc" else curve.aucpr() for curve in curves]
            metrics[name] = float(np.average(areas, weights=[curve.true[-1] for curve in curves]))
    return {**metrics, "accuracy": mean(chances.argmax(axis=1) == label)}
