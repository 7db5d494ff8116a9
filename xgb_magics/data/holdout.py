"""The forms of --valid and --test: a fraction, other data, a flag column or a condition."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from ..cluster.errors import explained
from ..core.errors import DataError, suggestion
from ..core.text.names import quoted
from ..schema.column_types import spark_kind
from ..schema.columns import BAD_FLAG, SETS
from ..storage import files
from .request import fraction_of
from .sources import Source, check_is_data, is_query, is_table


@dataclass(frozen=True)
class HeldOutRows:
    """One of --valid and --test. Exactly one of ``fraction``, ``data`` and ``marks`` is set.

    ``marks`` is the role for a held-out row, and null for any other. ``flag`` is the position of a flag column.
    """

    fraction: float = 0.0
    data: object = None
    marks: Column | None = None
    flag: int | None = None


def looks_like_data(spark: SparkSession, text: str) -> bool:
    """Whether the text is a path, a table or a query, and so not a condition."""
    looks_like_path = "/" in text and not re.search(r"[<>']|\s=|=\s", text)
    return looks_like_path or files.format_by_name(text) is not None or is_query(text) or is_table(spark, text)


def interpret(value: object, role: int, source: Source) -> HeldOutRows:
    flag = f"--{SETS[role]}"
    if fraction := fraction_of(value, SETS[role]):
        return HeldOutRows(fraction=fraction)
    if isinstance(value, Column):
        return _condition(value, flag, role, source)
    check_is_data(value, f"{flag}, unless it is a fraction, a flag column or a condition,")
    if not isinstance(value, str):
        return HeldOutRows(data=value)
    names = source.names("the data")
    if value in names:
        return _flag_column(names.find(value, flag), flag, role, source)
    if looks_like_data(source.frame.sparkSession, value):
        return HeldOutRows(data=value)
    if re.fullmatch(r"[\w.-]+", value):
        if files.exists(source.frame.sparkSession, value):
            return HeldOutRows(data=value)
        raise DataError(f"{flag} {value} names no column, DataFrame, table or path.{suggestion(value, names.columns)}")
    with explained(f"{flag} {value!r} is not a condition that Spark can evaluate"):
        return _condition(F.expr(value), f"{flag} {value!r}", role, source)


def _condition(condition: Column, what: str, role: int, source: Source) -> HeldOutRows:
    with explained(f"{what} is not a condition that Spark can evaluate"):
        types = [type_name for _, type_name in source.frame.select(condition).dtypes]
    if types != ["boolean"]:
        raise DataError(f"{what} gives {types[0]}, not true or false. Compare it with something.")
    return HeldOutRows(marks=F.when(condition, role))


def _flag_column(index: int, flag: str, role: int, source: Source) -> HeldOutRows:
    name, type_name = source.frame.dtypes[index]
    if spark_kind(type_name) != "number":
        raise DataError(
            f"{flag} column {name!r} is of type {type_name}, but a flag is boolean or 0/1. "
            f"Give a condition instead, such as {flag} \"{name} = '{SETS[role]}'\"."
        )
    value = F.col(quoted(name)).cast("double")
    marks = F.when(value == 1, role).when((value != 0) & ~F.isnan(value), BAD_FLAG[role])
    return HeldOutRows(marks=marks, flag=index)
