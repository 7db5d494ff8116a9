"""A pool of large buffers, whose memory is used again once they are freed.

Outside the main thread, glibc hands such memory back at once, and the kernel clears it anew for the next batch. That
takes as long as filling it.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque

import numpy as np

from ...schema.columns import Array

# Sizes are rounded up to a multiple of this, so that arrays of nearly one size share their buffers.
_STEP = 2**20
_MOST_UNFIT = 2
_free: deque[Array] = deque()
_lock = threading.Lock()


def empty_matrix(rows: int, *shape: int) -> Array:
    """As ``np.empty``, of float32."""
    count = rows * math.prod(shape)
    if 4 * count < _STEP:
        return np.empty((rows, *shape), np.float32)
    buffer = _buffer(4 * count + -4 * count % _STEP)
    # Every view of this array refers to it, and not to the buffer, since a memoryview is between them.
    flat = np.frombuffer(buffer.data, np.float32, count)
    weakref.finalize(flat, _free.append, buffer)
    return flat.reshape(rows, *shape)


def release() -> None:
    with _lock:
        _free.clear()


def _buffer(size: int) -> Array:
    with _lock:
        for _ in range(len(_free)):
            if size <= len(buffer := _free.popleft()) <= 1.25 * size:
                return buffer
            _free.append(buffer)
        # Each new buffer evicts an old one, so that sizes no longer asked for do not pile up.
        if len(_free) > _MOST_UNFIT:
            _free.popleft()
    return np.empty(size, np.uint8)
