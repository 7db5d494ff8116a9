"""Reads Parquet files with pyarrow, which avoids Spark's conversion of their columns to rows and back."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.errors import DataError, shorten
from .encode import CHUNK_BYTES

# A file, and one of its row groups.
Split = tuple[str, int]


@dataclass(frozen=True)
class Scan:
    """What to read. ``columns`` maps the Schema's names to those in the files, and ``size`` is in bytes."""

    splits: tuple[Split, ...]
    columns: Mapping[str, str]
    size: int
    tasks: int = 1


def read_share(scan: Scan, task: int) -> Iterator[pa.RecordBatch]:
    """The rows of one of the scan's tasks."""
    columns = scan.columns
    names, rows = list(columns.values()), max(CHUNK_BYTES // (4 * len(columns) + 24), 1)
    options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}
    for path, group in scan.splits[task :: scan.tasks]:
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
