"""Counts the bins and the longest row, from which the driver estimates a matrix's GPU memory."""

from __future__ import annotations

import numpy as np

from ...schema.columns import Array
from ..ingest.block import EncodedBlock
from ..ingest.on_disk import in_memory

SAMPLE_ROWS = 1024


class GpuSizes:
    """``longest_row`` is the most values in a row. Without vectors, it is judged from a sample."""

    def __init__(self) -> None:
        self.longest_row = 0
        self._rows: list[Array] = []
        self._entries: dict[int, list[Array]] = {}
        self._room = SAMPLE_ROWS

    def add(self, block: EncodedBlock) -> None:
        if block.vectors:
            lengths = np.sum([np.diff(entries.indptr) for entries in block.vectors.values()], axis=0)
            others = block.features.shape[1] - len(block.vectors)
            self.longest_row = max(self.longest_row, int(lengths.max()) + others)
        if self._room:
            # Evenly spaced, since the rows of a key lie together.
            chosen = np.arange(0, len(block.features), -(-len(block.features) // self._room))
            self._rows.append(in_memory(block.features)[chosen])
            if not block.vectors:
                self.longest_row = max(self.longest_row, int((~np.isnan(self._rows[-1])).sum(axis=1).max()))
            for index, entries in block.vectors.items():
                self._entries.setdefault(index, []).append(entries[chosen].data)
            self._room -= len(self._rows[-1])

    def distinct_values(self) -> list[int | None]:
        """Each feature's number of distinct values in the sample, or None if other rows may have many more."""
        if not self._rows:
            return []
        ordered = np.sort(np.concatenate(self._rows), axis=0)
        counts = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0) + 1
        seen = np.count_nonzero(~np.isnan(ordered), axis=0)
        for index, parts in self._entries.items():
            # A vector's entries are taken to be alike, and each may also be zero.
            values = np.concatenate(parts)
            counts[index], seen[index] = len(np.unique(values)) + 1, len(values)
        return [int(count) if 4 * count <= rows else None for count, rows in zip(counts, seen, strict=True)]
