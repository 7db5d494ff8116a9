"""Fannie Mae's raw files, in either layout, as one DataFrame."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster import connect_plans, jvm
from ..cluster.detect import is_connect
from ..cluster.errors import explained
from ..cluster.rapids.conf import runs_queries
from ..core.errors import DataError, NotFound, listing
from ..storage.filesystems import as_pattern
from ..storage.listings import Listing, listing_of
from ..storage.shared_disks import files_on_driver, not_shared
from .columns import CATEGORIES, FEATURES
from .etl import features
from .layouts import ACQUISITION, CURRENT, PERFORMANCE, FileLayout, Shape, recognise

PEEK_BYTES = 16_384
# By default, Spark's tasks read up to this much each.
TASK_BYTES = 128 * 2**20
# Line by line, Spark's CSV parser ends every row with an exception, which is slow. With multiLine it does not, but
# then no file is split. Quoting is off, or a stray quote would swallow the rows after it.
_AS_STREAMS = {"multiLine": "true", "columnPruning": "true", "quote": ""}
_SYNTHETIC = re.compile(r"/synthetic-\d+-rows-seed-\d+/")


def read(spark: SparkSession, path: str | os.PathLike[str]) -> DataFrame:
    """A row for each loan and month: ``loan_id``, ``month`` and the 27 fields that become features.

    Args:
        spark: the session.
        path: a file, a folder or a pattern. It may hold files in today's layout, the older ``Acquisition`` and
            ``Performance`` files, or both. The start of each file is checked at once.

    Example:
        >>> raw = mortgage.read(spark, "loans/2019Q*.csv")
    """
    name, groups = os.fspath(path), defaultdict[Shape, list[str]](list)
    with explained(f"{name!r} cannot be read"):
        if files_on_driver(spark, name):
            raise not_shared(name, "they cannot read the loans")
        if not (files := listing_of(spark, name)).has_matches():
            raise NotFound(f"There is no file or folder {name!r}. Check the spelling.")
        for address, start in files.beginnings(PEEK_BYTES):
            if shape := recognise(address.removeprefix("file:"), start, len(start) < PEEK_BYTES):
                groups[shape].append(as_pattern(address))
        _check_together(name, groups)
        current = _rows(spark, CURRENT, groups, _need_no_splitting(spark, files))
        acquired, monthly = (_rows(spark, layout, groups) for layout in (ACQUISITION, PERFORMANCE))
    if (acquired is None) != (monthly is None):
        has, lacks = ("Performance", "Acquisition") if acquired is None else ("Acquisition", "Performance")
        raise DataError(f"{name!r} has {has} files of the older layout, and no {lacks} file. Give a folder with both.")
    parts = [current, monthly.join(acquired, "loan_id") if monthly and acquired else None]
    found = [part.select("loan_id", "month", *FEATURES) for part in parts if part is not None]
    if not found:
        raise DataError(f"{name!r} has no file with rows. Give Fannie Mae's files, unzipped.")
    return found[0] if len(found) == 1 else found[0].union(found[1])


def read_features(spark: SparkSession, path: str | os.PathLike[str]) -> DataFrame:
    """The rows of ``features(read(spark, path))``.

    Args:
        spark: the session.
        path: a file, a folder or a pattern.

    Example:
        >>> loans = mortgage.read_features(spark, path)
    """
    return features(read(spark, path))


def is_synthetic(loans: DataFrame) -> bool:
    """Whether a frame comes from the files that ``generate`` wrote.

    Args:
        loans: any frame.

    Example:
        >>> mortgage.is_synthetic(loans)
    """
    if listed := loans.inputFiles():
        return any(map(_SYNTHETIC.search, listed))
    # A cached frame lists no input files, so ask the plan as it was written.
    if is_connect(loans.sparkSession):
        return any(_SYNTHETIC.search(path) for read in connect_plans.reads(loans) for path in read.paths)
    return bool(_SYNTHETIC.search(jvm.input_files_text(loans)))


def _trimmed(category: str) -> str:
    # Some programs quote only a name that has a comma, and the first may be far into the file.
    return f"""trim(BOTH ' "' FROM {category})""" if category == "seller_name" else f"trim({category})"


def _month(layout: FileLayout) -> str:
    # A spreadsheet drops the zero of 082009.
    period = "lpad(period, 6, '0')" if layout is CURRENT else "period"
    return f"to_date({period}, '{layout.period}')"


def _check_together(name: str, groups: dict[Shape, list[str]]) -> None:
    """Refuses files that are each sound, but would lose or double rows when read together."""
    paths = [path for some in groups.values() for path in some]
    if len({found[0] if (found := _SYNTHETIC.search(path)) else "" for path in paths}) > 1:
        raise DataError(f"{name!r} holds synthetic files beside other loans. Give a folder with only the one kind.")
    if twice := next((path for path in paths if path.endswith(".gz") and path[:-3] in paths), None):
        raise DataError(f"{name!r} holds {twice.rpartition('/')[2]!r} both zipped and unzipped. Remove one.")

    def quarters(layout: FileLayout) -> set[str]:
        names = (path.rpartition("/")[2] for shape, some in groups.items() if shape.layout is layout for path in some)
        return {quarter for file in names for quarter in re.findall(r"\d{4}Q\d", file)}

    if quarters(ACQUISITION) and (lacking := sorted(quarters(PERFORMANCE) - quarters(ACQUISITION))):
        raise DataError(f"{name!r} has no Acquisition file for {listing(lacking)}, whose loans would be lost. Add it.")
    if both := sorted(quarters(PERFORMANCE) & quarters(CURRENT)):
        raise DataError(f"{name!r} has {listing(both)} in both layouts, so its loans would count twice. Keep one.")


def _need_no_splitting(spark: SparkSession, files: Listing) -> bool:
    """Whether a task for each file keeps the cores busy. A GPU has a parser of its own."""
    if is_connect(spark):
        return False
    context, sizes = spark.sparkContext, dict(files.walk())
    most = max(TASK_BYTES, sum(sizes.values()) / (4 * context.defaultParallelism))
    fits = all(size <= most or address.endswith(".gz") for address, size in sizes.items())
    return fits and not runs_queries(dict(context.getConf().getAll()))


def _rows(
    spark: SparkSession, layout: FileLayout, groups: dict[Shape, list[str]], may_stream: bool = False
) -> DataFrame | None:
    """The rows of all files in that layout, or None if there are none.

    Only today's layout ``may_stream``. A stream can leave a byte-order mark in the first field and a CR in the last,
    and that layout uses neither field.
    """

    def field(name: str, width: int) -> str:
        if layout.positions[name] > width:
            return f"CAST(NULL AS {layout.type_of(name)}) AS {name}"
        return f"{_trimmed(name)} AS {name}" if name in CATEGORIES else name

    frames = [
        spark.read.options(**(_AS_STREAMS if may_stream and not shape.has_quotes else {}))
        .csv(paths, layout.schema(shape.width), sep="|", header=shape.has_header)
        .selectExpr(*(field(name, shape.width) for name in layout.positions))
        for shape, paths in groups.items()
        if shape.layout is layout
    ]
    if not frames:
        return None
    rows = functools.reduce(lambda one, other: one.union(other), frames)
    if not layout.period:
        return rows
    # A row of totals has no month.
    return rows.where(F.col("period").isNotNull()).withColumn("month", F.expr(_month(layout)))
