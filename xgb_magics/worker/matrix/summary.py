"""A quantile summary of a large set, to take bins from. Sorting for it is several times faster than sketching."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ...schema.columns import Array
from ..system.buffers import empty_matrix
from ..threads import in_threads

# A summary of a smaller share of the rows would save too little.
LEAST_STRIDE = 8
# The columns that are sorted together, and the rows of them that are transposed at a time, within a CPU's cache.
_COLUMNS, _ROWS = 32, 512
_GOLDEN = (5**0.5 - 1) / 2


def stride_for(rows: int, batch_rows: int, max_bin: int) -> int:
    """How many rows each row of the summary stands for, or 0 if there are too few rows to summarise."""
    stride = rows // int(max(16, 2 * math.sqrt(rows / batch_rows)) * max(max_bin, 256))
    return stride if stride >= LEAST_STRIDE else 0


def summarise(batches: Iterable[Array], stride: int, max_bin: int, threads: int) -> Array:
    """Every ``stride``-th value of each sorted column, its least and greatest, and its rare ones. NaN pads it."""

    def digest(numbered: tuple[int, Array]) -> tuple[Array, list[Array]]:
        number, batch = numbered
        # Another offset for each batch, so that their errors cancel.
        offset = int((0.5 + number * _GOLDEN) % 1 * stride)
        spaced, distinct = [], []
        for start in range(0, batch.shape[1], _COLUMNS):
            ordered = _transposed(batch[:, start : start + _COLUMNS])
            ordered.sort(axis=1)
            spaced.append(ordered[:, offset::stride].copy())
            distinct += _landmarks(ordered, max_bin)
        return np.concatenate(spaced).T, distinct

    parts, marks = [], None
    for spaced, distinct in in_threads(digest, enumerate(batches), threads):
        parts.append(spaced)
        marks = (
            distinct
            if marks is None
            else [_thinned(np.union1d(*pair), max_bin) for pair in zip(marks, distinct, strict=True)]
        )
    assert marks is not None
    rare = np.full((max(map(len, marks)), len(marks)), np.nan, np.float32)
    for column, values in enumerate(marks):
        rare[: len(values), column] = values
    return np.concatenate([*parts, rare])


def _transposed(rows: Array) -> Array:
    columns = empty_matrix(*rows.shape[::-1])
    for start in range(0, len(rows), _ROWS):
        columns[:, start : start + _ROWS] = rows[start : start + _ROWS].T
    return columns


def _landmarks(ordered: Array, most: int) -> list[Array]:
    """For each sorted feature: its distinct values if it has many ties or missing values, else its two ends."""
    firsts = np.concatenate([~np.isnan(ordered[:, :1]), ordered[:, 1:] > ordered[:, :-1]], axis=1)
    counts = np.count_nonzero(firsts, axis=1)
    return [
        _thinned(values[marks], most) if 2 * count <= len(values) else np.array([values[0], np.fmax.reduce(values)])
        for values, marks, count in zip(ordered, firsts, counts, strict=True)
    ]


def _thinned(values: Array, most: int) -> Array:
    return values if len(values) <= most else values[np.linspace(0, len(values) - 1, most).round().astype(int)]
