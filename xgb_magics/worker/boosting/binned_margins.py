"""Reduces many rows of two classes to a weighted row for each class and bin of margins, before they are summarised.

The bins are those of the summary's own histogram, or finer. So its curves, their areas and the accuracy come out as
from all rows. Its sums of losses are of each bin's lowest margin, and a run takes its losses from XGBoost instead.
"""

from __future__ import annotations

import numpy as np

from ...evaluation.histogram import LOG_ODDS_OFFSET, VALUE_BITS, bin_starts
from ...evaluation.summary import MOST_BINS
from ...schema.columns import Array
from ..threads import in_threads

BLOCK_ROWS = 2**21


def binned(margin: Array, label: Array, weight: Array, threads: int) -> tuple[Array, Array, Array]:
    """Takes and returns flat float32 arrays. ``weight`` may be empty, and few rows are returned as they are."""

    def of_block(start: int) -> tuple[Array, Array, Array]:
        rows = slice(start, start + BLOCK_ROWS)
        return _binned_block(margin[rows], label[rows], weight[rows])

    # A block leaves two rows for each bin, and two more for the margins above 0.
    while len(margin) > 2 * MOST_BINS + 2:
        parts = in_threads(of_block, range(0, len(margin), BLOCK_ROWS), threads)
        margin, label, weight = map(np.concatenate, zip(*parts, strict=True))
    return margin, label, weight


def _binned_block(margin: Array, label: Array, weight: Array) -> tuple[Array, Array, Array]:
    # A double whose high half is a float32 sorts as that does. The low half takes the weight along, signed by class.
    pairs = np.empty((len(margin), 2), "<f4")
    pairs[:, 0], pairs[:, 1] = np.copysign(weight if len(weight) else np.float32(1), label - np.float32(0.5)), margin
    pairs.view("<f8").sort(axis=0)
    margin, signed = pairs[:, 1], pairs[:, 0]
    keys = np.add(margin, LOG_ODDS_OFFSET, dtype=np.float64)
    starts, _ = bin_starts(keys.view(np.uint64), MOST_BINS, 64 - VALUE_BITS)
    # No bin may hold rows that are predicted as both classes.
    first_positive = min(int(np.count_nonzero(margin <= 0)), len(margin) - 1)
    if first_positive not in starts:
        starts = np.insert(starts, starts.searchsorted(first_positive), first_positive)
    sides = (np.minimum(signed, 0), np.maximum(signed, 0))
    weights = np.abs(np.concatenate([np.add.reduceat(side, starts, dtype=np.float64) for side in sides]))
    kept = np.flatnonzero(weights) if weights.any() else np.zeros(1, np.intp)
    classes, bins = np.divmod(kept, len(starts))
    return margin[starts[bins]], classes.astype(np.float32), weights[kept].astype(np.float32)
