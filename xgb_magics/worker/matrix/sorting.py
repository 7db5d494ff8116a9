"""An external merge sort of a worker's rows into their canonical order, which follows from their content alone.

Blocks are merged into sorted runs as they arrive, and each run's features are stored once. Only the narrow columns are
then merged, one range of hashes at a time. Any stretch of the whole order lies in one short stretch of each run. All
steps use several threads.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix, vstack

from ...schema.columns import Array, indices
from ...schema.vectors import MAX_WIDTH
from ..ingest.block import LABEL, EncodedBlock
from ..system.buffers import empty_matrix
from ..threads import in_threads
from .categories import Recoder, Tables
from .store import Store

# The rows in a range of hashes, on average.
RANGE_ROWS = 2**18
# The columns that say where a row's features are.
RUN, PLACE = "run", "place"

Rows = dict[str, Array]
Blocks = list[tuple[EncodedBlock, Tables]]


@dataclass(frozen=True)
class Window:
    """Rows that are read together. ``order`` picks them from the joined ``stretches``, each a run, start and stop."""

    stretches: Array
    order: Array


@dataclass(frozen=True)
class _Run:
    """A sorted run. ``features`` and ``vectors`` are indices into the store, and ``rows`` has the other columns."""

    features: int
    vectors: dict[int, int]
    rows: Rows


class SortedRuns:
    """Call ``add``, then ``merge``, and then the others from any thread."""

    def __init__(self, width: int, vectors: Sequence[int], store: Store, threads: int) -> None:
        self._width = width
        self._vectors = vectors
        self._store = store
        self._threads = threads
        self._runs: list[_Run] = []

    def __len__(self) -> int:
        return len(self._runs)

    def add(self, groups: Iterable[Blocks]) -> None:
        """Makes a run of each group, and empties the group."""
        self._runs += in_threads(self._sort, groups, self._threads)

    def merge(self) -> tuple[Rows, list[slice]]:
        """Returns the columns other than features, sorted, with RUN and PLACE; and ranges of rows that cut no key."""
        columns = [run.rows for run in self._runs]
        leading = [rows[_leading_column(rows)] for rows in columns]
        total = sum(map(len, leading))
        count = -(-total // RANGE_ROWS)
        edges = np.array([2**64 * index // count for index in range(count)], np.uint64)
        bounds = np.array([np.append(keys.searchsorted(edges), len(keys)) for keys in leading]).T
        ranges = list(itertools.starmap(slice, itertools.pairwise(bounds.sum(axis=1).tolist())))
        runs = np.arange(len(columns), dtype=np.min_scalar_type(len(columns)))
        merged = {name: np.empty(total, column.dtype) for name, column in columns[0].items()}
        merged |= {RUN: np.empty(total, runs.dtype), PLACE: np.empty(total, np.int32)}

        def fill(index: int) -> slice:
            starts, stops, own = bounds[index], bounds[index + 1], ranges[index]
            spans = list(zip(columns, map(slice, starts.tolist(), stops.tolist()), strict=True))
            part = {name: np.concatenate([rows[name][span] for rows, span in spans]) for name in columns[0]}
            lengths, order = stops - starts, canonical_order(part)
            part[RUN] = runs.repeat(lengths)
            for name, column in part.items():
                column.take(order, out=merged[name][own], mode="clip")
            merged[PLACE][own] = order + (stops - lengths.cumsum()).take(merged[RUN][own])
            return own

        filled = list(in_threads(fill, range(count), self._threads))
        for rows in columns:
            rows.clear()
        return merged, [own for own in filled if own.stop > own.start]

    def window(self, runs: Array, places: Array) -> Window:
        """The window for some rows in canonical order, given by their RUN and PLACE."""
        runs = runs.astype(np.intp)
        first, last = np.zeros(len(self), np.int32), np.full(len(self), -1, np.int32)
        # Where an index repeats, NumPy assigns the last value.
        first[runs[::-1]], last[runs] = places[::-1], places
        lengths = last + 1 - first
        shifts = lengths.cumsum(dtype=np.int32) - last - 1
        stretches = np.column_stack([np.arange(len(self), dtype=np.int32), first, last + 1])
        return Window(stretches[lengths > 0], places + shifts.take(runs))

    def gather(self, windows: Sequence[Window]) -> tuple[Array, dict[int, csr_matrix]]:
        """The features of those rows, in new arrays."""
        features = empty_matrix(sum(len(window.order) for window in windows), self._width)
        vectors = {index: [csr_matrix((0, MAX_WIDTH), dtype=np.float32)] for index in self._vectors}
        left = features
        for window in windows:
            own, left = left[: len(window.order)], left[len(window.order) :]
            stretches = [(self._runs[run], start, stop) for run, start, stop in window.stretches.tolist()]
            dense = self._store.read_joined([(run.features, start, stop) for run, start, stop in stretches])
            dense.take(window.order, axis=0, out=own, mode="clip")
            for index, parts in vectors.items():
                entries = self._store.read_joined([(run.vectors[index], start, stop) for run, start, stop in stretches])
                parts.append(entries[window.order])
        return features, {index: vstack(parts, format="csr") for index, parts in vectors.items()}

    def _sort(self, blocks: Blocks) -> _Run:
        features, rows, vectors = _joined(blocks, self._vectors)
        blocks.clear()
        order = canonical_order(rows)
        features = features.take(order, axis=0, out=empty_matrix(*features.shape), mode="clip")
        stored = {index: self._store.append(entries[order]) for index, entries in vectors.items()}
        return _Run(self._store.append(features), stored, {name: column.take(order) for name, column in rows.items()})


def _joined(blocks: Blocks, vectors: Sequence[int]) -> tuple[Array, Rows, dict[int, csr_matrix]]:
    """Concatenates the blocks, and translates their codes with their tables."""
    parts = [block.features for block, _ in blocks]
    features = np.concatenate(parts, out=empty_matrix(sum(map(len, parts)), parts[0].shape[1]))
    rows = {name: np.concatenate([block.rows[name] for block, _ in blocks]) for name in blocks[0][0].rows}
    start = 0
    for block, tables in blocks if blocks[0][1] else ():
        own = slice(start, start := start + len(block.features))
        Recoder(tables).apply(features[own])
        if LABEL in tables:
            rows[LABEL][own] = tables[LABEL][indices(rows[LABEL][own])]
    entries = {index: vstack([block.vectors[index] for block, _ in blocks], format="csr") for index in vectors}
    return features, rows, entries


def _leading_column(rows: Rows) -> str:
    """The column that rows are ordered by first. Its values are spread evenly over 64 bits."""
    return "group" if "group" in rows else "key" if "key" in rows else "hash"


def canonical_order(rows: Rows) -> Array:
    """Sorts by hash, within groups or keys. A key's rows are alike, and XGBoost is far faster if they are adjacent."""
    order, leading = stable_order(rows["hash"]), _leading_column(rows)
    return order if leading == "hash" else order.take(stable_order(rows[leading].take(order)))


def stable_order(hashes: Array) -> Array:
    """A stable argsort. Two radix sorts, which NumPy uses for 16-bit numbers, leave the full sort almost no work."""
    if not len(hashes):
        return np.empty(0, np.intp)
    low = hashes.min()
    leading = (hashes - low) >> np.uint64(max(int(hashes.max() - low).bit_length() - 32, 0))
    order = leading.astype(np.uint16).argsort(kind="stable")
    order = order.take((leading >> np.uint64(16)).astype(np.uint16).take(order).argsort(kind="stable"))
    exact: Array = order.take(hashes.take(order).argsort(kind="stable"))
    return exact
