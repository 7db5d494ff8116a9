"""Detects a DataFrame that only reads Parquet files, which pyarrow on the executors can then read directly."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import unquote, urlparse

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from ..cluster import jvm
from ..core.log import swallowed
from ..core.settings import read_setting
from ..schema.column_types import parquet_type
from ..worker.ingest.parquet import Scan, Split

SETTING = "spark.xgb_magics.readParquet"
# The driver reads each one's footer.
MOST_FILES = 2000
_BY_IDS = "spark.sql.parquet.fieldId.read.enabled"


def plain_scan(frame: DataFrame, columns: Mapping[str, str]) -> Scan | None:
    """None if Spark must do the reading. ``columns`` maps each column of the Schema to its name in ``frame``."""
    with swallowed("Leaving the rows to pyarrow in place of Spark's reader"):
        return _scan(frame, columns)
    return None


def _scan(frame: DataFrame, columns: Mapping[str, str]) -> Scan | None:
    """A LookupError says why Spark does the reading, for the log."""
    types, spark = dict(frame.dtypes), frame.sparkSession
    wanted = {name: parquet_type(types[name]) for name in columns.values()}
    if None in wanted.values() or len(wanted) < len(columns) or any("." in name for name in wanted):
        raise LookupError(f"A column is used twice, has a dot in its name, or needs Spark's conversion: {wanted}.")
    if read_setting(spark, SETTING, "true") != "true" or read_setting(spark, _BY_IDS, "false") != "false":
        raise LookupError(f"{SETTING} is off, or columns are read by their ids.")
    files = jvm.parquet_files(frame, set(wanted))
    if len(files) > MOST_FILES or not all(file.startswith("file:") for file in files):
        raise LookupError(f"There are {len(files):,} files, or they need Spark's credentials.")
    splits: list[Split] = []
    size = 0
    for path in sorted(unquote(urlparse(file).path) for file in files):
        footer = pq.read_metadata(path)
        found = {field.name: _plain(field.type) for field in footer.schema.to_arrow_schema()}
        if footer.num_rows and not wanted.items() <= found.items():
            raise LookupError(f"{path} has other columns or types than the table.")
        groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
        splits += [(path, index) for index, group in enumerate(groups) if group.num_rows]
        size += sum(group.total_byte_size for group in groups)
    return Scan(tuple(splits), columns, size) if splits else None


def _plain(kind: pa.DataType) -> str:
    return str(kind.value_type if pa.types.is_dictionary(kind) else kind).removeprefix("large_")
