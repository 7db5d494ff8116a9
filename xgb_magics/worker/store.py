"""Where matrices rest between passes: in memory up to a budget, then on the executor's local disk."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from typing import IO

import numpy as np

from ..core.columns import Array
from ..core.errors import ClusterError

# Python's memory counts against spark.executor.memoryOverhead, which is small by default. Spilled rows
# stay in the page cache while there is room, so spilling early costs little.
MEMORY_BYTES = 128 * 2**20


@dataclass(frozen=True)
class _Spilled:
    offset: int
    rows: int


class Store:
    """A list of float32 matrices of one width, each readable again in whole or in part."""

    def __init__(self, width: int, memory_bytes: int = MEMORY_BYTES) -> None:
        self._width = width
        self._room = memory_bytes
        self._items: list[Array | _Spilled] = []
        self._file: IO[bytes] | None = None
        self.spilled_bytes = 0

    def append(self, matrix: Array) -> int:
        """Keeps a C-ordered matrix and returns its index."""
        if matrix.nbytes <= self._room:
            self._room -= matrix.nbytes
            self._items.append(matrix)
        else:
            self._items.append(self._spill(matrix))
        return len(self._items) - 1

    def read(self, index: int, start: int = 0, stop: int | None = None) -> Array:
        item = self._items[index]
        if not isinstance(item, _Spilled):
            return item[start:stop]
        assert self._file is not None
        rows = (item.rows if stop is None else stop) - start
        self._file.seek(item.offset + start * self._width * 4)
        return np.frombuffer(self._file.read(rows * self._width * 4), np.float32).reshape(rows, self._width)

    def close(self) -> None:
        self._items.clear()
        if self._file is not None:
            self._file.close()

    def _spill(self, matrix: Array) -> _Spilled:
        folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
        try:
            if self._file is None:
                # The file has no name, so it is gone however this process ends.
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._file.seek(self.spilled_bytes)
            self._file.write(matrix.data)
            self._file.flush()
        except OSError as error:
            raise ClusterError(
                f"Cannot write training rows to {folder or tempfile.gettempdir()}: {error.strerror}. "
                "Point spark.local.dir at a disk with room, or add workers."
            ) from error
        spilled = _Spilled(self.spilled_bytes, len(matrix))
        self.spilled_bytes += matrix.nbytes
        return spilled
