"""Stores a worker's rows between passes: in memory up to a budget, then on the executor's local disk."""

from __future__ import annotations

import itertools
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_matrix, issparse, vstack

from ...devices.scratch import local_disk, writing_rows
from ...schema.columns import Array
from ..ingest.on_disk import OnDisk, copy_rows
from ..system.buffers import empty_matrix
from ..system.memory import own_room

# Python's memory counts against spark.executor.memoryOverhead, which is small by default. Spilled rows
# stay in the page cache while there is room, so spilling early costs little.
MEMORY_BYTES = 32 * 2**20

# An item's index, and the start and stop of a range of its rows.
Stretch = Sequence[int]


@dataclass(frozen=True)
class _Sparse:
    values: Array | OnDisk
    places: Array | OnDisk
    starts: Array
    width: int


class Store:
    """Matrices, dense or sparse, each readable again in whole or in part. Threads may append and read at once."""

    def __init__(self, memory_bytes: float | None = None) -> None:
        limit = own_room()
        usual = MEMORY_BYTES if limit is None else min(MEMORY_BYTES, limit // 8)
        self._room = usual if memory_bytes is None else memory_bytes
        self._items: list[Array | OnDisk | _Sparse] = []
        # Each thread has its own file, since a file system serialises the writes to one file.
        self._files: dict[int, IO[bytes]] = {}
        self._lock = threading.Lock()
        self.held_bytes = 0

    def append(self, matrix: Any) -> int:
        """Keeps a C-ordered or CSR matrix and returns its index. One that is ``OnDisk`` stays where it is."""
        item: Array | OnDisk | _Sparse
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
            copy_rows(joined[end - stop + start : end], item, start)
        return joined

    def copy_rows(self, target: Array, index: int, start: int) -> Array:
        """Fills ``target`` with a dense matrix's rows from ``start`` on, and returns it."""
        item = self._items[index]
        assert not isinstance(item, _Sparse)
        return copy_rows(target, item, start)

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

    def _keep(self, array: Array | OnDisk) -> Array | OnDisk:
        with self._lock:
            if not isinstance(array, OnDisk) and self.held_bytes + array.nbytes <= self._room:
                self.held_bytes += array.nbytes
                return array
        return self._spill(array)

    def _spill(self, array: Array | OnDisk) -> OnDisk:
        if isinstance(array, OnDisk):
            return array
        with writing_rows(local_disk()):
            if (thread := threading.get_ident()) not in self._files:
                # The file has no name, so it is gone however this process ends.
                self._files[thread] = tempfile.TemporaryFile(dir=local_disk())  # noqa: SIM115
            file = self._files[thread]
            spilled = OnDisk(file, file.tell(), array.shape, array.dtype)
            file.write(array.data)
            file.flush()
        return spilled


def _fetch(item: Array | OnDisk, start: int, stop: int | None) -> Array:
    if not isinstance(item, OnDisk):
        return item[start:stop]
    shape = ((item.shape[0] if stop is None else stop) - start, *item.shape[1:])
    rows = empty_matrix(*shape) if item.dtype == np.float32 else np.empty(shape, item.dtype)
    return copy_rows(rows, item, start)
