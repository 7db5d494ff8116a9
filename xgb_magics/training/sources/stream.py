"""Rows that Spark streams to the driver, which packs them into files. The executors need no Python and no network."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

import pyarrow as pa

from ...cluster.fetching import DriverFetch, Extent, TooLargeAtOnce
from ...core.errors import ClusterError, XGBMagicsError, plural
from ...core.text.units import size
from ...devices.scratch import MemoryScratch, Scratch, local_disk
from ...schema.columns import Schema
from ...schema.cudf_frames import is_in_memory
from ...worker.ingest.block import EncodedBlock
from ...worker.ingest.encode import PackSpec, pack
from ...worker.ingest.files import Block, append_blocks, by_rank
from ...worker.system.memory import cores, machine_room
from ..events import Events
from ..plan import Plan
from .base import RowSource
from .spark import SparkSource

# Workers may store their rows once more: held-out rows, vectors, and the rows of small blocks.
COPIES = 2
# Beside its features, a row has a hash, a label and perhaps a weight and keys.
ROW_BYTES = 24


class StreamSource(RowSource):
    """``source`` opens the data, and runs its query."""

    def __init__(self, source: SparkSource) -> None:
        self._source = source
        self._scratch: Scratch | MemoryScratch | None = None
        self._ranges: Sequence[Iterable[Block]] = []
        self.jobs, self.deadlines, self.spark_context = source.jobs, source.deadlines, source.spark_context
        # The workers are on this machine, so no firewall is in their way.
        self.restrictions = replace(source.restrictions, ports=range(0))

    def begin(self) -> None:
        self._source.begin()
        self.jobs = self._source.jobs

    def select(self) -> tuple[Schema, Sequence[str]]:
        return self._source.select()

    def check_running(self) -> None:
        if not self.is_packed:
            self._source.check_running()

    def has_etl(self) -> bool:
        return not is_in_memory(self._source.request.data)

    def pack(self, plan: Plan, parts: int, missing: float | None, events: Events) -> None:
        spec = PackSpec(self._source.schema, missing, parts)
        self.release()
        scratch = self._scratch = MemoryScratch() if self.restrictions.encrypts_disks else Scratch()
        path = scratch.prefix()
        with DriverFetch(self._source.frame, bool(spec.schema.vectors)) as fetch:
            try:
                self._write(path, self._blocks(fetch, spec, events, is_measured=fetch.is_cached), parts)
            except TooLargeAtOnce:
                self._write(path, self._blocks(fetch, spec, events, is_measured=True), parts)
                if not fetch.is_cached:
                    events.note(
                        f"The data was computed {len(fetch.measure().slices) + 2} times, as Spark neither caches it "
                        "nor hands so much over at once. If that is slow, write it to a table first."
                    )
        self.is_packed = True

    def release(self) -> None:
        scratch, self._scratch, self.is_packed = self._scratch, None, False
        if scratch is not None:
            scratch.close()

    def partitions(self, workers: int) -> Sequence[Iterable[Block]]:
        if workers != len(self._ranges):
            raise ClusterError(
                f"The rows were dealt to {plural(len(self._ranges), 'worker')}, not {workers}. Run again."
            )
        return self._ranges

    def _write(self, path: str, blocks: Iterable[tuple[int, EncodedBlock]], workers: int) -> None:
        jobs = self.jobs
        try:
            self._ranges = by_rank(append_blocks(path, blocks), workers)
        except (CancelledError, XGBMagicsError, OSError):
            jobs.abandon("ETL")
            raise

    def _blocks(
        self, fetch: DriverFetch, spec: PackSpec, events: Events, is_measured: bool
    ) -> Iterator[tuple[int, EncodedBlock]]:
        in_memory = self.restrictions.encrypts_disks
        room, written = (machine_room() if in_memory else shutil.disk_usage(local_disk()).free) // COPIES, 0
        if is_measured and _disk_bytes(fetch.measure(), spec.schema) > room:
            raise _no_room(fetch.measure(), spec.schema, room, in_memory)
        for rank, block in pack(self._counted(fetch, events), spec, cores()):
            if (written := written + block.nbytes) > room:
                raise _no_room(fetch.measure(), spec.schema, room, in_memory)
            yield rank, block

    def _counted(self, fetch: DriverFetch, events: Events) -> Iterator[pa.RecordBatch]:
        jobs, rows, total = self.jobs, 0, f" of {fetch.extent.rows:,}" if fetch.extent else ""
        for batch in fetch.batches():
            if jobs.are_cancelled:
                raise CancelledError
            rows += len(batch)
            events.step(f"Fetching the data: {rows:,}{total} rows")
            yield batch


def _disk_bytes(extent: Extent, schema: Schema) -> int:
    return extent.size if schema.vectors else extent.rows * (4 * len(schema.features) + ROW_BYTES)


def _no_room(extent: Extent, schema: Schema, room: int, in_memory: bool) -> ClusterError:
    what, where, remedy = "disk", local_disk(), "set SPARK_LOCAL_DIRS to a larger disk"
    if in_memory:
        what, where, remedy = "memory, as Spark encrypts its disks,", "this machine", "take a larger driver"
    return ClusterError(
        f"Training on the driver needs about {size(COPIES * max(_disk_bytes(extent, schema), room))} of {what} for "
        f"these {plural(extent.rows, 'row')}, and {where} has {size(COPIES * room)} free. Use fewer rows or columns, "
        f"{remedy}, or train on executors."
    )
