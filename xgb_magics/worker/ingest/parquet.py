"""Parquet files read with pyarrow, where Spark would turn their columns into rows and back."""

from __future__ import annotations

import contextlib
import errno
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote, urlparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...core.columns import Array
from ...core.errors import DataError, shorten
from ..task import Task
from .encode import CHUNK_BYTES, PackSpec, pack, pack_alone

# A file, and one of its row groups.
Split = tuple[str, int]
_NO_ROWS = pa.RecordBatch.from_arrays([], [])


@dataclass(frozen=True)
class Scan:
    """``columns`` gives, for each of a Schema's, its name in the files. ``size`` is their bytes."""

    splits: tuple[Split, ...]
    columns: Mapping[str, str]
    size: int
    is_filtered: bool = False


def local_path(address: str) -> str:
    return unquote(urlparse(address).path)


def pack_files(
    batches: Iterable[pa.RecordBatch], job: tuple[Scan, PackSpec, int], task: Task
) -> Iterator[pa.RecordBatch]:
    """The body of ``mapInArrow``, for one of that many tasks."""
    list(batches)  # Spark reuses a Python worker only if it has read its input.
    scan, spec, tasks = job
    return pack(_read(scan.splits[task.partition :: tasks], scan.columns), spec, task)


def read_blocks(rows: Iterable[object], job: tuple[Scan, PackSpec, int], _: Task) -> Iterator[bytes]:
    """All of the files, for the only worker, on that many threads."""
    list(rows)
    scan, spec, threads = job
    yield from pack_alone(_read(scan.splits, scan.columns), spec, threads)
    pa.default_memory_pool().release_unused()


def pack_picks(batches: Iterable[pa.RecordBatch], job: tuple[Scan, PackSpec], task: Task) -> Iterator[pa.RecordBatch]:
    """The body of ``mapInArrow`` where Spark picks the rows: each has a ``file``, a ``row``, and columns to keep."""
    scan, spec = job
    return pack(_fetch(batches, _Cursor(scan.columns)), spec, task)


def _fetch(batches: Iterable[pa.RecordBatch], cursor: _Cursor) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        files, rows, kept = batch["file"], batch["row"].to_numpy(), batch.select(batch.schema.names[2:])
        goes_on = pc.equal(files[1:], files[:-1]).to_numpy(zero_copy_only=False) & (np.diff(rows) > 0)
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(~goes_on) + 1).tolist(), len(rows)]):
            path = local_path(files[start].as_py())
            while start < stop:
                found = cursor.take(path, rows[start:stop])
                columns = found.columns + kept.slice(start, len(found)).columns
                yield pa.RecordBatch.from_arrays(columns, found.schema.names + kept.schema.names)
                start += len(found)


class _Cursor:
    """Follows Spark through its files, which it reads forwards. Row groups with no row picked are not read."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self._columns = columns
        self._path = ""
        # The rows that are still to be had from the open row group, starting with those of the batch.
        self._left = range(0)
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._batch = _NO_ROWS

    def take(self, path: str, rows: Array) -> pa.RecordBatch:
        """The first of those ascending rows, and as many more as are at hand."""
        first = int(rows[0])
        if path != self._path or first not in self._left:
            self._open(path, first)
        while first >= self._left.start + len(self._batch):
            self._left, self._batch = self._left[len(self._batch) :], next(self._batches)
        places = rows - self._left.start
        return self._batch.take(places[places < len(self._batch)])

    def _open(self, path: str, row: int) -> None:
        with _reading(path):
            footer = pq.read_metadata(path)
            starts = np.cumsum([0, *(footer.row_group(index).num_rows for index in range(footer.num_row_groups))])
            group = int(np.searchsorted(starts, row, "right")) - 1
            self._path, self._left = path, range(starts[group], starts[group + 1])
        self._batches, self._batch = _read([(path, group)], self._columns), _NO_ROWS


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
            raise  # The disk's or the network's, and so worth another try.
        raise DataError(
            f"{path!r} cannot be read: {shorten(str(error), 200)}. It must be whole, and there on every executor."
        ) from error


def _as_in_spark(column: pa.Array) -> pa.Array:
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int32())
    return column if pa.types.is_primitive(column.type) else column.cast(pa.string())
