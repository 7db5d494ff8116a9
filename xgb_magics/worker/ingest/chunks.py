"""Blocks as small rows, for Spark Connect: it hands rows to Python 10,000 at a time, and fails past 2 GB."""

from __future__ import annotations

import secrets
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa

from ..server import WorkerSpec, serve
from ..task import Task
from .encode import PackSpec, pack

CHUNK_BYTES = 4096
# The block's name, the chunk's place in it, and the number of its chunks.
_HEADER = struct.Struct("!16sII")


def pack_chunks(batches: Iterable[pa.RecordBatch], spec: PackSpec, task: Task) -> Iterator[pa.RecordBatch]:
    for batch in pack(batches, spec, task):
        for slot, block in zip(batch["slot"].to_pylist(), batch["block"].to_pylist(), strict=True):
            chunks = chunks_of(block)
            yield pa.RecordBatch.from_arrays(
                [pa.array([slot] * len(chunks), pa.int32()), pa.array(chunks, pa.binary())], ["slot", "chunk"]
            )


def chunks_of(block: bytes) -> list[bytes]:
    name, starts = secrets.token_bytes(16), range(0, len(block), CHUNK_BYTES)
    return [_HEADER.pack(name, at, len(starts)) + block[start : start + CHUNK_BYTES] for at, start in enumerate(starts)]


def blocks_of(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    """Pieces may come in any order."""
    unfinished: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for batch in batches:
        for chunk in batch["chunk"].to_pylist():
            name, place, count = _HEADER.unpack_from(chunk)
            unfinished[name][place] = chunk[_HEADER.size :]
            if len(unfinished[name]) == count:
                yield b"".join(content for _, content in sorted(unfinished.pop(name).items()))


def serve_chunks(batches: Iterable[pa.RecordBatch], spec: WorkerSpec, task: Task) -> Iterator[pa.RecordBatch]:
    serve(blocks_of(batches), spec, task)
    yield result_row(b"")


def result_row(result: bytes) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.array([result], pa.binary())], ["result"])
