"""The types that a column may have, in Spark and in Arrow, and the kind of feature that each is read as."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
from pyarrow import types

from .vectors import VECTOR

Kind = Literal["number", "date", "timestamp", "text", "vector"]
INTEGERS = {"tinyint": "int8", "smallint": "int16", "int": "int32", "bigint": "int64"}
VECTOR_STRUCT = "struct<size:int,indices:array<int>,values:array<double>>"


@dataclass(frozen=True)
class ColumnKind:
    """The types in Spark and in Arrow that are read as one kind of feature."""

    plural: str
    in_spark: Mapping[str, str | None]  # Each with its name in Parquet's schema, if pyarrow and Spark read it alike.
    in_arrow: tuple[Callable[[pa.DataType], bool], ...]
    cast: str | None  # The type that Spark casts to, or None if data/matching.py converts it.


KINDS: dict[Kind, ColumnKind] = {
    "number": ColumnKind(
        "numbers",
        {**INTEGERS, "float": "float", "double": "double", "boolean": "bool", "decimal": None, "void": None},
        (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null),
        "int",
    ),
    "text": ColumnKind(
        "text", {"string": "string", "char": None, "varchar": None}, (types.is_string, types.is_large_string), "string"
    ),
    "date": ColumnKind("dates", {"date": None}, (types.is_date,), "date"),
    "timestamp": ColumnKind("timestamps", {"timestamp": None, "timestamp_ntz": None}, (types.is_timestamp,), None),
    "vector": ColumnKind("vectors", {"vector": None, VECTOR_STRUCT: None}, (VECTOR.equals,), None),
}


def spark_kind(type_name: str) -> Kind | None:
    """``type_name`` is as in ``DataFrame.dtypes``: ``decimal(10,2)``, ``string collate UTF8_LCASE``."""
    if type_name.startswith("array<"):
        return "vector" if spark_kind(type_name[6:-1]) == "number" else None
    bare = type_name.split("(")[0].split(" ")[0]
    return next((name for name, kind in KINDS.items() if bare in kind.in_spark), None)


def kind_of(arrow_type: pa.DataType) -> Kind | None:
    """How a type is read, or None for a type that cannot be a feature."""
    if types.is_dictionary(arrow_type):
        return kind_of(arrow_type.value_type)
    if types.is_list(arrow_type) or types.is_large_list(arrow_type) or types.is_fixed_size_list(arrow_type):
        return "vector" if kind_of(arrow_type.value_type) == "number" else None
    return next((name for name, kind in KINDS.items() if any(test(arrow_type) for test in kind.in_arrow)), None)


def parquet_type(type_name: str) -> str | None:
    """A Spark type's name in a Parquet schema, or None if only Spark may read it."""
    return next((kind.in_spark[type_name] for kind in KINDS.values() if type_name in kind.in_spark), None)


def is_converted(kind: Kind) -> bool:
    """Whether Spark needs ``data/matching.py``, and not a plain cast, for this kind."""
    return KINDS[kind].cast is None
