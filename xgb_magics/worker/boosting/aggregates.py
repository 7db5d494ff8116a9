"""Sums and histograms over all workers' rows. Every worker must make the same calls in the same order."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xgboost import collective

from ...core.columns import Array

SCORE_BINS = 2**16
# Rows are worked on in blocks, so that no wider copy of them all is made.
BLOCK_ROWS = 2**18


@dataclass(frozen=True)
class RocCounts:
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


def total(values: Array) -> Array:
    summed: Array = collective.allreduce(values.astype(np.float64), collective.Op.SUM).reshape(values.shape)
    return summed


def blocks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    for start in range(0, len(arrays[0]) or 1, BLOCK_ROWS):
        yield tuple(array[start : start + BLOCK_ROWS] for array in arrays)


def span(values: Array) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    ends = np.array([-values.min(initial=np.inf), values.max(initial=-np.inf)], dtype=np.float64)
    low, high = collective.allreduce(ends, collective.Op.MAX)
    return (-float(low), float(high)) if np.isfinite(high) else (0.0, 0.0)


def bin_of(values: Array, low: float, high: float, count: int) -> Array:
    scaled = (values.astype(np.float64) - low) * (count / ((high - low) or 1))
    bins: Array = np.clip(np.nan_to_num(scaled), 0, count - 1).astype(np.int32)
    return bins


def curve_of(scores: Array, positive: Array, weight: Array) -> RocCounts:
    """``positive`` is each row's share of being so, which mostly is 0 or 1."""
    ends, sides = span(scores), np.zeros((SCORE_BINS, 2))
    for own, share, weights in blocks(scores, positive, weight):
        bins = bin_of(own, *ends, SCORE_BINS)
        sides += np.column_stack([np.bincount(bins, weights * part, SCORE_BINS) for part in (1.0 - share, share)])
    counts = total(sides)[::-1]
    false, true = np.vstack([[0, 0], counts[counts.sum(axis=1) > 0]]).cumsum(axis=0).T
    return RocCounts(true, false)
