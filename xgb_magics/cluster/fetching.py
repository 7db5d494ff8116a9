"""Streams a DataFrame of any size to the driver as Arrow batches. It runs no Python on the executors.

Spark refuses a job whose results pass ``spark.driver.maxResultSize``, and holds them in its driver's heap on the way.
So the rows are cached on the executors' disks, which computes them once, and fetched in slices well below both limits.
"""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, DataType, StringType, StructType

from ..core.errors import DataError
from ..core.log import swallowed
from ..core.settings import read_setting
from . import jvm
from .errors import is_spark_error
from .facts import setting_bytes

MOST_SLICE_BYTES = 2**30
# Smaller, because a slice is held in memory to be sorted.
ORDERED_SLICE_BYTES = 2**26
# A slice is made of whole stretches of consecutive rows. Rows with vectors are wider, so their stretches are shorter.
STRETCH_ROWS, VECTOR_STRETCH_ROWS = 4096, 256
_PLACE, _DIGEST = "_place", "_digest"
# The limit in Spark's refusal. Databricks writes it without the brackets, or in its own words.
_LIMIT = re.compile(r"(?:maxResultSize|local result size limit) \(?([\d.]+) ?([KMGT])i?B")
_WIDTHS = {"boolean": 1, "tinyint": 1, "smallint": 2, "int": 4, "float": 4, "date": 4}


class TooLargeAtOnce(Exception):
    """Spark refused a job's results, and its error showed the limit. Call ``measure`` and fetch again."""


@dataclass(frozen=True)
class Extent:
    """The measured rows. ``size`` is in bytes of Arrow, ``digest`` sums their hashes, and ``slices`` are filters."""

    rows: int
    size: int
    digest: int
    slices: tuple[Column, ...]


class DriverFetch(contextlib.AbstractContextManager["DriverFetch"]):
    """Caches a frame and fetches it. Where Spark refuses to cache, ``measure`` and each slice compute the rows anew."""

    def __init__(self, frame: DataFrame, has_vectors: bool) -> None:
        self._spark, self._schema = frame.sparkSession, frame.schema
        self._stretch = VECTOR_STRETCH_ROWS if has_vectors else STRETCH_ROWS
        # Spark has no hash of a map.
        hashed = ", ".join(["0", *(f"`{name}`" for name, kind in frame.dtypes if "map<" not in kind)])
        self._rows = frame.selectExpr("*", f"hash({hashed}) AS {_DIGEST}", f"monotonically_increasing_id() AS {_PLACE}")
        self.is_cached = False
        self._refused_past, self._most_bytes = "", MOST_SLICE_BYTES
        self.extent: Extent | None = None
        with swallowed("Caching the rows for the driver"):
            self._rows.persist(StorageLevel.DISK_ONLY)
            self.is_cached = True

    def __exit__(self, *_: object) -> None:
        if self.is_cached:
            with swallowed("Dropping the cached rows"):
                self._rows.unpersist()

    def measure(self) -> Extent:
        if self.extent is not None:
            return self.extent
        width = " + ".join(["4", *(_bytes(f"`{field.name}`", field.dataType) for field in self._schema.fields)])
        stretch = f"{_PLACE} DIV {self._stretch}" if self.is_cached else "0"
        stretches = self._rows.selectExpr(f"{stretch} AS stretch", f"{width} AS size", _DIGEST).groupBy("stretch")
        found = sorted(map(tuple, stretches.agg(F.count("*"), F.sum("size"), F.sum(_DIGEST)).collect()))
        rows, size, digest = (sum(each[place] for each in found) for place in (1, 2, 3))
        if self.is_cached:
            # Spark passes over the cached batches that lie outside such a range.
            ranges = _ranges([(each[0], each[2]) for each in found], self._slice_bytes())
            slices = [
                F.col(_PLACE).between(low * self._stretch, (high + 1) * self._stretch - 1) for low, high in ranges
            ]
        else:
            count = math.ceil(size / self._slice_bytes())
            slices = [F.pmod(_DIGEST, F.lit(count)) == index for index in range(count)]
        self.extent = Extent(rows, size, digest, tuple(slices))
        return self.extent

    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows in any order: in slices after ``measure``, else from one job. Raises TooLargeAtOnce at most once."""
        extent, rows, digest = self.extent, 0, 0
        try:
            for part in (self._rows,) if extent is None else map(self._rows.where, extent.slices):
                for batch in jvm.arrow_batches(part.drop(_PLACE)):
                    rows, digest = rows + len(batch), digest + (pc.sum(batch[_DIGEST]).as_py() or 0)
                    yield batch.select(self._schema.names)
        except Exception as error:
            if self._refused_past or not (is_spark_error(error) and (limit := _LIMIT.search(str(error)))):
                raise
            self._refused_past, self.extent = f"{int(float(limit[1]))}{limit[2]}", None
            raise TooLargeAtOnce from error
        if extent is not None and (rows, digest) != (extent.rows, extent.digest):
            raise DataError(
                "The data changed while it was fetched for the driver, so some rows may be lacking or doubled. "
                "Write it to a table, and train on one version of that."
            )

    def slices_in_order(self) -> Iterator[pa.Table]:
        """All rows in the frame's order. It needs a session that has a SparkContext."""
        self._most_bytes = ORDERED_SLICE_BYTES
        extent, rows = self.measure(), 0
        for condition in extent.slices:
            table = pa.Table.from_batches(list(jvm.arrow_batches(self._rows.where(condition))))
            rows += len(table)
            yield table.sort_by(_PLACE).select(self._schema.names)
        if rows != extent.rows:
            raise DataError("The rows changed while they were fetched for the driver. Write them to a shared folder.")

    def _slice_bytes(self) -> int:
        def size(key: str, default: str) -> int:
            return setting_bytes(key, read_setting(self._spark, key, default))

        key = "spark.driver.maxResultSize"
        result = setting_bytes(key, self._refused_past) if self._refused_past else size(key, "1g")
        # Serverless compute hides its settings, and its heap is far above Spark's default.
        usual_heap = "" if read_setting(self._spark, "spark.master") is None else "1g"
        # A result is copied a few times on its way, and one task may have all of a slice.
        limits = (result // 2, size("spark.driver.memory", usual_heap) // 8, size("spark.executor.memory", "") // 8)
        return min([self._most_bytes, *filter(None, limits)])


def _ranges(sizes: Iterable[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """Groups sorted (stretch, bytes) pairs into slices of up to ``most`` bytes: each one's first and last stretch."""
    ranges: list[tuple[int, int]] = []
    held = 0
    for stretch, size in sizes:
        if ranges and held + size <= most:
            ranges[-1], held = (ranges[-1][0], stretch), held + size
        else:
            ranges.append((stretch, stretch))
            held = size
    return ranges


def _bytes(column: str, kind: DataType) -> str:
    """The SQL for the bytes of a value in Arrow."""
    kind = kind.sqlType() if hasattr(kind, "sqlType") else kind
    if isinstance(kind, StructType):
        return " + ".join(_bytes(f"{column}.`{field.name}`", field.dataType) for field in kind.fields)
    if isinstance(kind, ArrayType):
        if (each := _bytes(entry := f"entry{len(column)}", kind.elementType)).isdecimal():
            return f"4 + {each}L * greatest(size({column}), 0)"
        return f"4 + coalesce(aggregate({column}, 0L, (total, {entry}) -> total + {each}), 0)"
    if isinstance(kind, StringType | BinaryType):
        return f"4 + coalesce(octet_length({column}), 0)"
    return str(_WIDTHS.get(kind.simpleString(), 8))
