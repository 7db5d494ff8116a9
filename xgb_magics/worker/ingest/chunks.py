"""Cuts blocks into small rows for Spark Connect, which hands Python 10,000 rows at a time and fails past 2 GB."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa

CHUNK_BYTES = 4096
# A chunk begins with the block's name, its own place in the block and the number of chunks, in hexadecimal digits.
_NAME, _PLACE, _COUNT = slice(0, 32), slice(32, 40), slice(40, 48)


def chunks_of(block: bytes) -> list[bytes]:
    name, starts = secrets.token_hex(16).encode(), range(0, len(block), CHUNK_BYTES)
    return [
        b"%s%08x%08x%s" % (name, at, len(starts), block[start : start + CHUNK_BYTES]) for at, start in enumerate(starts)
    ]


def blocks_of(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    """Reassembles blocks from their chunks, which may come in any order."""
    unfinished: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for batch in batches:
        for chunk in batch["chunk"].cast(pa.binary()).to_pylist():
            name, place, count = chunk[_NAME], int(chunk[_PLACE], 16), int(chunk[_COUNT], 16)
            unfinished[name][place] = chunk[_COUNT.stop :]
            if len(unfinished[name]) == count:
                yield b"".join(content for _, content in sorted(unfinished.pop(name).items()))


def result_row(result: bytes) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.array([result], pa.binary())], ["result"])
