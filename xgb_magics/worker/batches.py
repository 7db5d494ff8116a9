"""Regroups Spark's Arrow batches into tables of the size that the caller needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa


def regrouped(batches: Iterable[pa.RecordBatch], rows_for: Callable[[pa.RecordBatch], int]) -> Iterator[pa.Table]:
    """The same rows in order, uncopied. Each table but the last has one to two times ``rows_for(batch)`` rows."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        wanted = max(rows_for(batch), 1)
        for start in range(0, len(batch), wanted):
            held.append(batch.slice(start, wanted))
            rows += len(held[-1])
            if rows >= wanted:
                yield pa.Table.from_batches(held)
                held, rows = [], 0
    if held:
        yield pa.Table.from_batches(held)
