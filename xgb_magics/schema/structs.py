"""A struct's fields as columns, named as ``cust.age``, in Spark, in pandas and in records. A real column wins."""

from __future__ import annotations

import decimal
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.text.names import Names, column_sql, quoted
from .column_types import spark_kind


def spark_fields(frame: Any) -> dict[int, dict[str, str]]:
    """For each struct among a Spark DataFrame's columns, by its position: the name and the SQL of each field."""

    def is_struct(kind: Any) -> bool:
        return kind.typeName() == "struct" and spark_kind(kind.simpleString()) is None

    def leaves(kind: Any, *path: str) -> Iterator[tuple[str, str]]:
        if not is_struct(kind):
            yield ".".join(path), ".".join(map(quoted, path))
            return
        for field in kind.fields:
            yield from leaves(field.dataType, *path, field.name)

    columns = frame.schema.fields
    real = Names([column.name for column in columns])
    return {
        place: {name: sql for name, sql in leaves(column.dataType, column.name) if name not in real}
        for place, column in enumerate(columns)
        if is_struct(column.dataType)
    }


def with_fields(data: Any, wanted: Iterable[str] = ()) -> Any:
    """The DataFrame with its structs' fields as further columns. Spark reads only those that a query uses.

    In pandas, a column of nothing but nulls has no fields to show, and so gets those that are ``wanted``.
    """
    if hasattr(data, "sparkSession"):
        fields = {name: sql for of_struct in spark_fields(data).values() for name, sql in of_struct.items()}
        return selected(data, list(fields.items()), keeps_all=True) if fields else data
    if not type(data).__module__.startswith("pandas"):
        return data
    found = {name: series for fields in pandas_fields(data, wanted).values() for name, series in fields.items()}
    return data.assign(**found) if found else data


def pandas_fields(data: Any, wanted: Iterable[str] = ()) -> dict[int, dict[str, Any]]:
    """As ``spark_fields``, with a Series for each field. A struct is a column of dicts, of Rows, or of Arrow's type."""
    import pandas as pd

    real = Names(list(map(str, data.columns)))
    absent = [name for name in wanted if name not in real]

    def leaves(name: str, series: Any) -> dict[str, Any]:
        inside = [each for each in absent if each.casefold().startswith(f"{name.casefold()}.")]
        if not (inside or series.dtype == object or str(series.dtype).startswith("struct")):
            return {name: series}
        first = next((value for value in series if not is_null(value)), None)
        if first is None and inside:
            return dict.fromkeys(inside, pd.Series(None, series.index, dtype=object))
        if _as_mapping(first) is None:
            return {name: series}
        # As objects, so that a null beside long integers does not round them.
        fields = pd.DataFrame([_as_mapping(value) or {} for value in series], series.index, dtype=object)
        return {key: leaf for field in fields for key, leaf in leaves(f"{name}.{field}", fields[field]).items()}

    found = {place: (str(name), leaves(str(name), series)) for place, (name, series) in enumerate(data.items())}
    return {
        place: {leaf: series for leaf, series in fields.items() if leaf not in real}
        for place, (name, fields) in found.items()
        if name not in fields
    }


def flat_record(record: Mapping[Any, Any], wanted: Iterable[str]) -> dict[Any, Any]:
    """The record with its structs' fields as further keys. A null struct gives None for its ``wanted`` fields."""

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if (fields := _as_mapping(value)) is not None:
            for key, inner in fields.items():
                yield f"{name}.{key}", inner
                yield from leaves(f"{name}.{key}", inner)
        elif is_null(value):
            yield from ((each, None) for each in wanted if each.casefold().startswith(f"{name.casefold()}."))

    return {name: leaf for key, value in record.items() for name, leaf in leaves(str(key), value)} | dict(record)


def _as_mapping(value: Any) -> Mapping[Any, Any] | None:
    return value if isinstance(value, Mapping) else value.asDict() if hasattr(value, "asDict") else None


def is_null(value: Any) -> bool:
    is_nan = isinstance(value, float | np.floating | decimal.Decimal) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def selected(frame: Any, columns: Sequence[tuple[str, str]], keeps_all: bool = False) -> Any:
    """Selects from a Spark frame by pairs of a new name and a quoted path, after its own columns if ``keeps_all``."""
    chosen = frame.selectExpr(*(["*"] if keeps_all else []), *(column_sql(path) for _, path in columns))
    return chosen.toDF(*(frame.columns if keeps_all else ()), *(name for name, _ in columns))
