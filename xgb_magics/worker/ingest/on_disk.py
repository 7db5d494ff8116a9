"""``OnDisk``: an array that lies in an open file, and is read in parts by any thread."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ...core.errors import RowsGone
from ...schema.columns import Array


@dataclass(frozen=True)
class OnDisk:
    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def copy_rows(target: Array, source: Array | OnDisk, start: int = 0) -> Array:
    """Fills the C-ordered ``target`` with the source's rows from ``start`` on, and returns it."""
    if isinstance(source, OnDisk):
        offset = source.offset + start * math.prod(source.shape[1:]) * source.dtype.itemsize
        read_into(target.reshape(-1).view(np.uint8).data, source.file, offset)
    else:
        target[:] = source[start : start + len(target)]
    return target


def in_memory(source: Array | OnDisk) -> Array:
    return copy_rows(np.empty(source.shape, source.dtype), source) if isinstance(source, OnDisk) else source


def read_into(buffer: memoryview, file: IO[bytes], offset: int) -> None:
    while buffer:
        if not (count := os.preadv(file.fileno(), [buffer], offset)):
            raise RowsGone("A file of its rows has been cut short.")
        buffer, offset = buffer[count:], offset + count
