"""Whatever the user names as data, as a Spark DataFrame."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from ..cluster.errors import explained
from ..core.cudf_frames import is_cudf_frame, to_pandas
from ..core.errors import DataError
from ..core.text.names import Names
from . import csv_files, files, pandas_frames


@dataclass(frozen=True)
class Source:
    """``doubts`` says, by column, why its text is probably not meant as categories."""

    frame: DataFrame
    categorical: tuple[str, ...] = ()
    doubts: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""

    def names(self, where: str) -> Names:
        return Names(self.frame.columns, where, self.hint)

    def trust(self, column: str, remedy: str) -> None:
        if column in self.doubts:
            raise DataError(f"Column {column!r} {self.doubts[column]}. {remedy}")


def is_spark_frame(data: object) -> bool:
    # By name, because in Spark 3.5 a Connect DataFrame is no subclass of the classic one.
    return any(
        base.__name__ == "DataFrame" and base.__module__.startswith("pyspark.sql") for base in type(data).__mro__
    )


def is_in_memory(data: object) -> bool:
    return isinstance(data, pd.DataFrame) or is_cudf_frame(data)


def is_frame(data: object) -> bool:
    return is_spark_frame(data) or is_in_memory(data)


def check_is_data(data: object, what: str = "The data") -> None:
    if not (is_frame(data) or isinstance(data, str | os.PathLike)):
        remedy = "Call its to_spark() first." if hasattr(data, "to_spark") else "Pass one of those."
        raise DataError(
            f"{what} must be a Spark, pandas or cuDF DataFrame, a table name or a path, but is of type "
            f"{type(data).__name__}. {remedy}"
        )


def is_table(spark: SparkSession, name: str) -> bool:
    if not re.fullmatch(r"(\w+|`[^`$]+`)(\.(\w+|`[^`$]+`)){0,2}", name):
        return False
    with explained(f"The table {name!r} cannot be looked up"):
        return files.format_by_name(name) is None and spark.catalog.tableExists(name)


def open_source(
    spark: SparkSession,
    data: object,
    file_format: str | None = None,
    keep_text: Callable[[str], bool] = lambda _: False,
    options: Mapping[str, str] | None = None,
) -> Source:
    """``keep_text`` names the columns of a CSV that stay text whatever they look like. ``options`` are Spark's."""
    if is_spark_frame(data):
        return Source(data)  # type: ignore[arg-type]
    if is_in_memory(data):
        return Source(*pandas_frames.to_spark(spark, to_pandas(data) if is_cudf_frame(data) else data))
    assert isinstance(data, str | os.PathLike)
    name, options = os.fspath(data), options or {}
    with explained(f"{name!r} cannot be read"):
        if isinstance(data, str) and is_table(spark, name):
            return Source(spark.read.options(**options).table(name))
        path, found_format = files.locate(spark, name, file_format)
        if found_format != "csv":
            return Source(spark.read.options(**options).format(found_format).load(path))
        frame, doubts, hint = csv_files.read(spark, path, keep_text, options)
        return Source(frame, doubts=doubts, hint=hint)
