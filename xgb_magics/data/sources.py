"""Opens a DataFrame, a table, a SQL query or a path as a Spark DataFrame."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from ..cluster.errors import explained
from ..cluster.interruptible import interruptibly
from ..cluster.session import check_running
from ..core.errors import DataError, ParameterError, listing, no_rows, shorten
from ..core.text.names import Names
from ..schema.column_types import kind_of
from ..schema.column_use import ColumnUse
from ..schema.columns import CsvConventions, DataSource, as_text, conversion_advice, from_pandas
from ..schema.cudf_frames import is_cudf_frame, is_in_memory, to_pandas
from ..schema.structs import pandas_fields
from ..storage import files
from ..storage.listings import listing_of
from ..storage.shared_disks import files_on_driver
from ..storage.uploads import check_uploadable, frame_of, upload_columns
from . import columnar
from .csv import reader as csv_files
from .lineage import derivation_of, sources_of
from .tables import describe, is_delta, split_version

# "select rows.csv" is a file.
_QUERY = re.compile(r"(\s*--[^\n]*\n)*\s*(select\s.*\bfrom\s|with\s.*\bas\s*\()", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Source:
    """Opened data, and what was learnt while opening it.

    ``categorical`` are pandas' columns of dtype ``category``. ``doubts`` says, by column, why its text is probably not
    meant as categories. ``hint``, ``assumed`` and ``csv`` are those of ``CsvRows``. ``origin`` is the address of files
    that the frame's plan does not show. ``index`` are the columns that hold pandas' index. The ``unreadable`` ones are
    null in the frame, and have a doubt. The last fields are those of ``virtual_columns.py``.
    """

    frame: DataFrame
    categorical: tuple[str, ...] = ()
    doubts: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""
    assumed: Mapping[str, str] = field(default_factory=dict)
    csv: CsvConventions | None = None
    origin: str | None = None
    is_users_query: bool = False
    index: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    as_opened: DataFrame | None = None
    structs: tuple[str, ...] = ()
    hidden: int = 0  # How many of the last columns no flag can name.
    calendar: Mapping[str, tuple[str, str, str]] = field(default_factory=dict)

    def assumptions(self, columns: Iterable[str], where: str) -> list[str]:
        """Notes for the user on how the file, and those columns of it, were taken to be written."""
        by_way: dict[str, list[str]] = {}
        for name in filter(self.assumed.__contains__, columns):
            by_way.setdefault(self.assumed[name], []).append(name)
        notes = [f"{self.assumed[''].rstrip('.')}, in {where}."] if "" in self.assumed else []
        return notes + [f"Read {listing(names)} as written with {way}, in {where}." for way, names in by_way.items()]

    def lineage(self) -> tuple[tuple[DataSource, ...], str]:
        """The tables and paths that it reads, and whether the user has filtered or derived the rows from them."""
        frame = self.as_opened or self.frame
        sources = sources_of(frame) if self.origin is None else (("path", self.origin, None),)
        return sources, derivation_of(frame) if sources and self.is_users_query else ""

    def names(self, where: str) -> Names:
        return Names(self.frame.columns[: -self.hidden or None], where, self.hint)

    def trust(self, column: str, remedy: str) -> None:
        """Refuses a column that has a doubt."""
        if column in self.doubts:
            raise DataError(f"Column {column!r} {self.doubts[column]}. {remedy}")


def is_spark_frame(data: object) -> bool:
    # By name, because in Spark 3.5 a Connect DataFrame is no subclass of the classic one.
    return any(
        base.__name__ == "DataFrame" and base.__module__.startswith("pyspark.sql") for base in type(data).__mro__
    )


def is_frame(data: object) -> bool:
    return is_spark_frame(data) or is_in_memory(data)


def check_is_data(data: object, what: str = "The data") -> None:
    if not (is_frame(data) or isinstance(data, str | os.PathLike)):
        remedy = "Call its to_spark() first." if hasattr(data, "to_spark") else "Pass one of those."
        raise DataError(
            f"{what} must be a Spark, pandas or cuDF DataFrame, a table name, a query or a path, but is of type "
            f"{type(data).__name__}. {remedy}"
        )


def is_table(spark: SparkSession, name: str) -> bool:
    """Whether the catalog has such a table. The name may end in a version, such as ``@v3``."""
    name = split_version(name)[0]
    if not re.fullmatch(r"(\w+|`[^`$]+`)(\.(\w+|`[^`$]+`)){0,2}", name):
        return False
    with explained(f"The table {name!r} cannot be looked up"):
        return files.format_by_name(name) is None and spark.catalog.tableExists(name)


def read_table(spark: SparkSession, name: str, options: Mapping[str, str] | None = None) -> DataFrame:
    table, version = split_version(name)
    if version and not is_delta(describe(spark, table)):
        raise DataError(f"{table!r} is not a Delta table, so it has no versions. Name it without the @.")
    return _reader(spark, version, options or {}).table(table)


def _reader(spark: SparkSession, version: Mapping[str, str], options: Mapping[str, str]) -> DataFrameReader:
    if version and (twice := [name for name in options if name.lower() in ("versionasof", "timestampasof")]):
        raise ParameterError(f"Both the @ in the name and --read-option {twice[0]} choose a version. Keep one.")
    return spark.read.options(**version, **options)


def is_query(text: object) -> bool:
    return isinstance(text, str) and bool(_QUERY.match(text))


def looks_like_data(spark: SparkSession, text: str) -> bool:
    """Whether the text is a path, a table or a query, and so not a condition."""
    looks_like_path = "/" in text and not re.search(r"[<>']|\s=|=\s", text)
    return looks_like_path or files.format_by_name(text) is not None or is_query(text) or is_table(spark, text)


def run_query(spark: SparkSession, text: str) -> DataFrame:
    # As a subquery, since Spark would carry out a statement such as WITH ... INSERT at once.
    with explained(f"The query {shorten(text, 80)!r} cannot be run"):
        return spark.sql(f"SELECT * FROM (\n{text.strip().rstrip(';')}\n)")


def open_source(
    spark: SparkSession,
    data: Any,
    file_format: str | None = None,
    use: ColumnUse | None = None,
    options: Mapping[str, str] | None = None,
) -> Source:
    """``options`` are those of Spark's reader."""
    if is_spark_frame(data):
        check_running(data.sparkSession)
        return Source(data, is_users_query=True)
    if is_in_memory(data):
        return _open_pandas(spark, to_pandas(data) if is_cudf_frame(data) else data, use or ColumnUse())
    if is_query(data):
        return Source(run_query(spark, data), is_users_query=True)
    # Finding a CSV's types, or the schema of many files, takes jobs.
    return interruptibly(
        spark, "reading", lambda: _open_named(spark, data, file_format, use or ColumnUse(), options or {})
    )


def _open_named(
    spark: SparkSession, data: Any, file_format: str | None, use: ColumnUse, options: Mapping[str, str]
) -> Source:
    name = os.fspath(data)
    with explained(f"{name!r} cannot be read"):
        if isinstance(data, str) and is_table(spark, name):
            return Source(_analysed(read_table(spark, name, options)))
        base, version = split_version(name)
        if version and not files.exists(spark, name):
            path, found_format = files.locate(spark, base, file_format)
            if found_format == "delta":
                return Source(_analysed(_reader(spark, version, options).format("delta").load(path)))
        path, found_format = files.locate(spark, name, file_format)
        origin = None
        if on_driver := files_on_driver(spark, name):
            check_uploadable(name, on_driver, found_format, options)
            origin = listing_of(spark, name).address
        if found_format == "csv":
            rows = csv_files.read(spark, path, use, options, on_driver)
            return Source(rows.frame, (), rows.doubts, rows.hint, rows.assumed, rows.conventions, origin)
        if found_format in ("parquet", "orc"):
            return _open_columnar(spark, name, found_format, use, options, on_driver)
        if found_format == "libsvm" and (known := use.known.get("features")):
            # Or its vectors would end at the last entry that this file has.
            options = {"numFeatures": str(known.width), **options}
        return Source(_analysed(spark.read.options(**options).format(found_format).load(path)))


def _open_columnar(
    spark: SparkSession, name: str, file_format: str, use: ColumnUse, options: Mapping[str, str], on_driver: list[str]
) -> Source:
    if on_driver:
        rows = columnar.ColumnarRows(upload_columns(spark, name, on_driver, file_format, use))
    else:
        rows = columnar.read(spark, name, file_format, use, options)
    index = columnar.index_of(spark, name, rows.frame.columns) if file_format == "parquet" else ()
    origin = listing_of(spark, name).address if on_driver or rows.is_joined else None
    return Source(rows.frame, doubts=rows.doubts, origin=origin, index=index, unreadable=tuple(rows.doubts))


def _analysed(frame: DataFrame) -> DataFrame:
    """Makes Spark Connect analyse the frame now. It reports an error only when it is asked for the columns."""
    _ = frame.columns
    return frame


def _open_pandas(spark: SparkSession, data: pd.DataFrame, use: ColumnUse) -> Source:
    """Goes by way of Arrow, so that NaN, None and NA all become null."""
    if data.empty:
        raise no_rows()
    fields, arrays, doubts = pandas_fields(data, (column.name for column in use.known.columns)), [], {}
    columns = [
        each for at, (name, series) in enumerate(data.items()) for each in fields.get(at, {name: series}).items()
    ]
    for name, series in columns:
        array = _arrow_column(series)
        if array is None:
            # Not an error yet: the column may be one that the run leaves out.
            array = as_text(series)
            if not isinstance(series.dtype, pd.CategoricalDtype):
                doubts[str(name)] = (
                    f"holds mixed or unsupported values (dtype {series.dtype}). {conversion_advice(series.dtype)}"
                )
        arrays.append(array)
    table = pa.Table.from_arrays(arrays, [f"c{index}" for index in range(len(arrays))])
    with explained("The pandas DataFrame cannot be handed to Spark"):
        frame = frame_of(spark, table).toDF(*(str(name) for name, _ in columns))
    categorical = tuple(str(name) for name, dtype in data.dtypes.items() if isinstance(dtype, pd.CategoricalDtype))
    return Source(frame, categorical, doubts, structs=tuple(str(data.columns[at]) for at in fields))


def _arrow_column(series: pd.Series) -> pa.Array | None:
    """The column in a type that every Spark takes, or None."""
    if (array := from_pandas(series)) is None:
        return None
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_timestamp(array.type):
        return array.cast(pa.timestamp("us", array.type.tz), safe=False)
    if kind_of(array.type) == "vector" and not pa.types.is_struct(array.type):
        return array.cast(pa.list_(pa.float64()), safe=False)
    if pa.types.is_null(array.type):
        return array.cast(pa.float64())
    if pa.types.is_unsigned_integer(array.type):
        return array.cast(pa.int64() if (pc.max(array).as_py() or 0) < 2**63 else pa.decimal128(20))
    return array.cast(pa.string()) if kind_of(array.type) == "text" else array
