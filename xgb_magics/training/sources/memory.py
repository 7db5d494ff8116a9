"""Rows from an Arrow table in this process. This needs neither Spark nor Java."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa

from ...cluster.jobs import Jobs
from ...schema.columns import Schema
from ...worker.ingest.encode import PackSpec, pack
from ..events import Events
from ..plan import Plan
from ..workers.deadlines import Deadlines
from .base import RowSource


class MemorySource(RowSource):
    """``rows`` has the columns that ``schema`` describes."""

    def __init__(self, rows: pa.Table, schema: Schema) -> None:
        self._rows, self._schema = rows, schema
        self._blocks: list[list[bytes]] = []
        self.deadlines = Deadlines()
        self.begin()

    def begin(self) -> None:
        self.jobs = Jobs()

    def select(self) -> tuple[Schema, Sequence[str]]:
        return self._schema, ()

    def pack(self, plan: Plan, parts: int, missing: float | None, events: Events) -> None:
        self._blocks, self.is_packed = deal(self._rows, self._schema, parts, missing), True

    def partitions(self, workers: int) -> Sequence[Iterable[bytes]]:
        return self._blocks


def deal(rows: pa.Table, schema: Schema, workers: int, missing: float | None) -> list[list[bytes]]:
    """Each worker's blocks."""
    blocks: list[list[bytes]] = [[] for _ in range(workers)]
    for rank, block in pack(rows.to_batches(), PackSpec(schema, missing, workers)):
        blocks[rank].append(block.to_bytes())
    return blocks
