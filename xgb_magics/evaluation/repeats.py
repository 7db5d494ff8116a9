"""How the values of an input repeat among rows, which tells an identifier from a measurement."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..schema.columns import Array
from ..schema.samples import Sample

_LEAST_PAIRS = 30
_MOST_COMPARED = 64
# An input follows from another if rows that share that one nearly always share it, and other rows mostly do not.
_NEARLY_ALWAYS, _BY_CHANCE = 0.9, 0.3


@dataclass(frozen=True)
class Repeats:
    """How the input at ``place`` repeats.

    ``values`` is its effective number of distinct values: that many equally common ones would repeat as often.
    ``followers`` counts the other inputs that it determines. ``overlap`` is how often a held-out row and a training row
    share a value, over how often two training rows do.
    """

    place: int
    values: float
    followers: int
    overlap: float | None


def repeats_of(place: int, training: Sample, held_out: Sample | None) -> Repeats | None:
    """Returns None unless the input's values are whole numbers or categories, and repeat."""
    (column,) = training.values_of([place])
    rows = np.flatnonzero(~np.isnan(column))
    rows = rows[column[rows].argsort(kind="stable")]
    distinct, counts = np.unique(column[rows], return_counts=True)
    if (distinct % 1).any() or len(rows) - len(distinct) < _LEAST_PAIRS:
        return None
    sharing = float(counts @ (counts - 1)) / (len(rows) * (len(rows) - 1))
    others = training.values_of([at for at in range(min(training.matrix.shape[1], _MOST_COMPARED)) if at != place])
    pairs = np.flatnonzero(column[rows[1:]] == column[rows[:-1]])
    shuffled = np.random.default_rng(0).permutation(len(column))
    within, between = _agreement(others, rows[pairs], rows[pairs + 1]), _agreement(others, shuffled[1:], shuffled[:-1])
    followers = int(np.count_nonzero((within >= _NEARLY_ALWAYS) & (between <= _BY_CHANCE)))
    if held_out is None:
        return Repeats(place, 1 / sharing, followers, None)
    (held,) = held_out.values_of([place])
    held = held[~np.isnan(held)]
    found = distinct.searchsorted(held).clip(max=len(distinct) - 1)
    across = counts[found][distinct[found] == held].sum() / max(len(held) * len(rows), 1)
    return Repeats(place, 1 / sharing, followers, float(across / sharing))


def _agreement(columns: Array, some: Array, others: Array) -> Array:
    """For each column, the share of those pairs of rows whose values are equal, among the pairs with none missing."""
    first, second = columns[:, some], columns[:, others]
    known = np.count_nonzero(~np.isnan(first) & ~np.isnan(second), axis=1)
    return np.asarray(np.count_nonzero(first == second, axis=1) / np.maximum(known, 1))
