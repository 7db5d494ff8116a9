"""Where matrices rest between passes: in memory up to a budget, then on the executor's local disk."""

from __future__ import annotations

import math
import tempfile
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_matrix, issparse

from ...core.columns import Array
from ..system.memory import own_room
from ..system.scratch import local_disk, unwritable

# Python's memory counts against spark.executor.memoryOverhead, which is small by default. Spilled rows
# stay in the page cache while there is room, so spilling early costs little.
MEMORY_BYTES = 32 * 2**20


@dataclass(frozen=True)
class _Spilled:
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
    """A list of matrices, dense or sparse, each readable again in whole or in part."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES) -> None:
        limit = own_room()
        self._room = memory_bytes if limit is None else min(memory_bytes, limit // 8)
        self._items: list[Array | _Spilled | _Sparse] = []
        self._file: IO[bytes] | None = None
        self.spilled_bytes = 0

    def append(self, matrix: Any) -> int:
        """Keeps a C-ordered or CSR matrix and returns its index."""
        if issparse(matrix):
            item = _Sparse(self._keep(matrix.data), self._keep(matrix.indices), matrix.indptr, matrix.shape[1])
            self._items.append(item)
        else:
            self._items.append(self._keep(matrix))
        return len(self._items) - 1

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Any:
        item = self._items[index]
        if not isinstance(item, _Sparse):
            return self._fetch(item, start, stop)
        starts = item.starts[start : None if stop is None else stop + 1]
        values, places = (self._fetch(part, int(starts[0]), int(starts[-1])) for part in (item.values, item.places))
        return csr_matrix((values, places, starts - starts[0]), shape=(len(starts) - 1, item.width))

    def _keep(self, array: Array) -> Array | _Spilled:
        if array.nbytes > self._room:
            return self._spill(array)
        self._room -= array.nbytes
        return array

    def _fetch(self, item: Array | _Spilled, start: int, stop: int | None) -> Array:
        if not isinstance(item, _Spilled):
            return item[start:stop]
        assert self._file is not None
        rows, *rest = item.shape
        rows, row_bytes = (rows if stop is None else stop) - start, math.prod(rest) * item.dtype.itemsize
        self._file.seek(item.offset + start * row_bytes)
        return np.frombuffer(self._file.read(rows * row_bytes), item.dtype).reshape(rows, *rest)

    def close(self) -> None:
        self._items.clear()
        if self._file is not None:
            self._file.close()

    def _spill(self, matrix: Array) -> _Spilled:
        folder = local_disk()
        try:
            if self._file is None:
                # The file has no name, so it is gone however this process ends.
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._file.seek(self.spilled_bytes)
            self._file.write(matrix.data)
            self._file.flush()
        except OSError as error:
            raise unwritable(error.strerror) from error
        spilled = _Spilled(self.spilled_bytes, matrix.shape, matrix.dtype)
        self.spilled_bytes += matrix.nbytes
        return spilled
