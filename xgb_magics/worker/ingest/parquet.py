"""Reads Parquet files with pyarrow, which avoids Spark's conversion of their columns to rows and back."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import DataError, shorten
from ..task import Task
from .encode import CHUNK_BYTES, PackSpec, pack, pack_alone

# A file, and one of its row groups.
Split = tuple[str, int]


@dataclass(frozen=True)
class Scan:
    """What to read. ``columns`` maps the Schema's names to those in the files, and ``size`` is in bytes."""

    splits: tuple[Split, ...]
    columns: Mapping[str, str]
    size: int


def pack_files(
    batches: Iterable[pa.RecordBatch], job: tuple[Scan, PackSpec, int], task: Task
) -> Iterator[pa.RecordBatch]:
    """The body of ``mapInArrow``, which reads this task's share of the files. ``job`` ends with the number of tasks."""
    list(batches)  # Spark reuses a Python worker only if it has read its input.
    scan, spec, tasks = job
    return pack(_read(scan.splits[task.partition :: tasks], scan.columns), spec, task)


def read_blocks(rows: Iterable[object], job: tuple[Scan, PackSpec, int], _: Task) -> Iterator[bytes]:
    """Reads all of the files for a run's only worker. ``job`` ends with the number of threads."""
    list(rows)
    scan, spec, threads = job
    yield from pack_alone(_read(scan.splits, scan.columns), spec, threads)
    pa.default_memory_pool().release_unused()


def _read(splits: Sequence[Split], columns: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
    names, rows = list(columns.values()), max(CHUNK_BYTES // (4 * len(columns) + 24), 1)
    options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}
    for path, group in splits:
        with _reading(path), pq.ParquetFile(path, **options) as file:
            for batch in file.iter_batches(rows, [group], names, use_threads=False):
                yield pa.RecordBatch.from_arrays([_as_in_spark(batch[name]) for name in names], list(columns))


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, LookupError, pa.ArrowException) as error:
        if getattr(error, "errno", None) not in (None, errno.ENOENT, errno.EACCES):
            raise  # An error of the disk or the network is worth a retry.
        raise DataError(
            f"{path!r} cannot be read: {shorten(str(error), 200)}. It must be whole, and there on every executor."
        ) from error


def _as_in_spark(column: pa.Array) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int32())
    return column if pa.types.is_primitive(column.type) else column.cast(pa.string())
