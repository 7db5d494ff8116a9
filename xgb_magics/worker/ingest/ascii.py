"""Encodes bytes as ASCII, since the RAPIDS plugin leaves a Python step on the CPU if it returns a binary column.

The plugin also takes arrays of integers and base64 text, but the JVM converts those a value at a time, which costs more
than staying on the GPU saves. Here the top bits of seven bytes go into an eighth. Spark casts such text to binary at no
cost, and the reader restores it.
"""

from __future__ import annotations

import pickle

import numpy as np
import pyarrow as pa

_MARK = b"7-bit..."
_TOP_BITS = np.uint64(0x8080808080808080)


def to_ascii(content: bytes) -> bytes:
    """Encodes the content. ``from_ascii`` gives it back with up to 55 zero bytes appended."""
    words = np.frombuffer(content + bytes(-len(content) % 56), np.uint64).reshape(7, -1)
    top = np.zeros(words.shape[1], np.uint64)
    for place, row in enumerate(words, 1):
        top |= (row & _TOP_BITS) >> np.uint64(place)
    return b"".join([_MARK, (words & ~_TOP_BITS).data, top.data])


def from_ascii(text: bytes | bytearray) -> bytes | bytearray:
    """Decodes the result of ``to_ascii``, and returns any other bytes unchanged."""
    if not text.startswith(_MARK):
        return text
    *words, top = np.frombuffer(text, np.uint64, offset=len(_MARK)).reshape(8, -1)
    return b"".join((row | (top << np.uint64(place)) & _TOP_BITS).data for place, row in enumerate(words, 1))


def byte_column(values: list[bytes], is_ascii: bool) -> pa.Array:
    column = pa.array(values, pa.binary())
    return column.view(pa.string()) if is_ascii else column


def pickled_row(result: object) -> pa.RecordBatch:
    """A task's result as a single row, pickled in the text column ``result``."""
    return pa.RecordBatch.from_arrays([byte_column([to_ascii(pickle.dumps(result))], True)], ["result"])
