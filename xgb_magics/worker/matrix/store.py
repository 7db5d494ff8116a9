"""Stores a worker's rows between passes: in memory up to a budget, then on the executor's local disk."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_matrix, issparse, vstack

from ...devices.scratch import local_disk, unwritable
from ...schema.columns import Array
from ..system.buffers import empty_matrix
from ..system.memory import own_room

# Python's memory counts against spark.executor.memoryOverhead, which is small by default. Spilled rows
# stay in the page cache while there is room, so spilling early costs little.
MEMORY_BYTES = 32 * 2**20

# An item's index, and the start and stop of a range of its rows.
Stretch = Sequence[int]


@dataclass(frozen=True)
class _Spilled:
    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _Sparse:
    values: Array | _Spilled
    places: Array | _Spilled
    starts: Array
    width: int


class Store:
    """Matrices, dense or sparse, each readable again in whole or in part. Threads may append and read at once."""

    def __init__(self, memory_bytes: float | None = None) -> None:
        limit = own_room()
        usual = MEMORY_BYTES if limit is None else min(MEMORY_BYTES, limit // 8)
        self._room = usual if memory_bytes is None else memory_bytes
        self._items: list[Array | _Spilled | _Sparse] = []
        # Each thread has its own file, since a file system serialises the writes to one file.
        self._files: dict[int, IO[bytes]] = {}
        self._lock = threading.Lock()
        self.held_bytes = 0

    def append(self, matrix: Any) -> int:
        """Keeps a C-ordered or CSR matrix and returns its index."""
        item: Array | _Spilled | _Sparse
        if issparse(matrix):
            item = _Sparse(self._keep(matrix.data), self._keep(matrix.indices), matrix.indptr, matrix.shape[1])
        else:
            item = self._keep(matrix)
        with self._lock:
            self._items.append(item)
            return len(self._items) - 1

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Any:
        item = self._items[index]
        if not isinstance(item, _Sparse):
            return _fetch(item, start, stop)
        starts = item.starts[start : None if stop is None else stop + 1]
        values, places = (_fetch(part, int(starts[0]), int(starts[-1])) for part in (item.values, item.places))
        return csr_matrix((values, places, starts - starts[0]), shape=(len(starts) - 1, item.width))

    def read_joined(self, stretches: Sequence[Stretch]) -> Any:
        """Concatenates one or more stretches of float32 matrices of the same width and form."""
        items: list[Any] = [self._items[index] for index, _, _ in stretches]
        if isinstance(items[0], _Sparse):
            return vstack([self.read(*stretch) for stretch in stretches], format="csr")
        ends = list(itertools.accumulate(stop - start for _, start, stop in stretches))
        joined = empty_matrix(ends[-1], *items[0].shape[1:])
        for item, (_, start, stop), end in zip(items, stretches, ends, strict=True):
            if isinstance(item, _Spilled):
                _read_into(joined[end - stop + start : end], item, start)
            else:
                joined[end - stop + start : end] = item[start:stop]
        return joined

    def spill(self) -> None:
        """Moves all that is in memory to the disk."""
        self._room = self.held_bytes = 0
        for index, item in enumerate(self._items):
            if isinstance(item, _Sparse):
                self._items[index] = replace(item, values=self._spill(item.values), places=self._spill(item.places))
            else:
                self._items[index] = self._spill(item)

    def close(self) -> None:
        self._items.clear()
        for file in self._files.values():
            file.close()

    def _keep(self, array: Array) -> Array | _Spilled:
        with self._lock:
            if self.held_bytes + array.nbytes <= self._room:
                self.held_bytes += array.nbytes
                return array
        return self._spill(array)

    def _spill(self, array: Array | _Spilled) -> _Spilled:
        if isinstance(array, _Spilled):
            return array
        try:
            if (thread := threading.get_ident()) not in self._files:
                # The file has no name, so it is gone however this process ends.
                self._files[thread] = tempfile.TemporaryFile(dir=local_disk())  # noqa: SIM115
            file = self._files[thread]
            spilled = _Spilled(file, file.tell(), array.shape, array.dtype)
            file.write(array.data)
            file.flush()
        except OSError as error:
            raise unwritable(error.strerror) from error
        return spilled


def _fetch(item: Array | _Spilled, start: int, stop: int | None) -> Array:
    if not isinstance(item, _Spilled):
        return item[start:stop]
    shape = ((item.shape[0] if stop is None else stop) - start, *item.shape[1:])
    rows = empty_matrix(*shape) if item.dtype == np.float32 else np.empty(shape, item.dtype)
    _read_into(rows, item, start)
    return rows


def _read_into(rows: Array, item: _Spilled, start: int) -> None:
    offset = item.offset + start * math.prod(item.shape[1:]) * item.dtype.itemsize
    left = rows.reshape(-1).view(np.uint8).data
    while left:
        if not (count := os.preadv(item.file.fileno(), [left], offset)):
            raise OSError(f"A file of training rows in {local_disk()} has been cut short.")
        left, offset = left[count:], offset + count
