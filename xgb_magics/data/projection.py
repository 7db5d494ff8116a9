"""The query that turns the user's columns into those that a Schema describes."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..cluster.rapids.conf import sees_queries
from ..core.column_types import KINDS, Kind, is_converted
from ..core.columns import TRAIN, Schema
from ..core.packed_columns import PACKED, packed_places, packed_sql
from .conversions import converted


@dataclass(frozen=True)
class Positions:
    features: list[int]
    labels: list[int]
    weight: int | None
    keys: list[int]
    groups: list[int]
    margins: list[int]


def project(frame: DataFrame, positions: Positions, schema: Schema, role: str, keyed: bool, origin: int) -> DataFrame:
    """The user's names never enter the SQL: columns go by position.

    Groups from another ``origin`` are other groups, though their numbers may be the same.
    """
    types = [type_name for _, type_name in frame.dtypes]

    def value(index: int, kind: Kind) -> str:
        if is_converted(kind):
            return f"converted{index}"
        # Each cast is to a type that the other frames of a union widen to without loss.
        if types[index] in ("boolean", "void") or kind != "number":
            return f"CAST(c{index} AS {KINDS[kind].cast})"
        return f"c{index}"

    pairs = list(zip(positions.features, schema.features, strict=True))
    values = {place: value(index, feature.kind) for place, (index, feature) in enumerate(pairs)}
    # The RAPIDS plugin turns its columns into rows on the GPU, unless one of them is an array.
    numbers = (
        [] if sees_queries(frame.sparkSession) else [values.pop(place) for place in packed_places(schema.features)]
    )
    columns = [f"{packed_sql(numbers)} AS {PACKED}"] if numbers else []
    columns += [f"{sql} AS f{place}" for place, sql in values.items()]
    label_kind: Kind = "text" if schema.label_type == "text" else "number"
    columns += [
        f"{value(i, label_kind)} AS {name}" for i, name in zip(positions.labels, schema.label_columns, strict=True)
    ]
    columns += [
        f"{value(i, 'number')} AS {name}" for i, name in zip(positions.margins, schema.margin_columns, strict=True)
    ]
    if schema.weight is not None:
        columns.append(f"CAST({1 if positions.weight is None else f'c{positions.weight}'} AS double) AS weight")
    columns += _placing(positions, role, keyed, origin)
    frame = _by_position(frame)
    rich = {
        f"converted{index}": converted(F.col(f"c{index}"), types[index], feature)
        for index, feature in pairs
        if is_converted(feature.kind)
    }
    return (frame.withColumns(rich) if rich else frame).selectExpr(*columns)


def locate(frame: DataFrame, positions: Positions, role: Column) -> DataFrame:
    """For a frame that is rows of Parquet files: where each row lies in them, and the columns that place it."""
    count = len(frame.columns)
    marked = _by_position(frame.select("*", role, "_metadata.file_path", "_metadata.row_index"))
    placing = _placing(positions, f"c{count}", bool(positions.keys), TRAIN)
    return marked.selectExpr(f"c{count + 1} AS file", f"c{count + 2} AS `row`", *placing)


def _by_position(frame: DataFrame) -> DataFrame:
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def _placing(positions: Positions, role: str, keyed: bool, origin: int) -> list[str]:
    """The columns that decide a row's set and its neighbours."""

    def digest(indices: list[int], *more: str) -> str:
        # As text, so that a key falls on the same side whether it is stored as an int, a long or a string.
        return f"xxhash64({', '.join([*(f'CAST(c{index} AS string)' for index in indices), *more]) or 0})"

    columns = [f"CAST({role} AS tinyint) AS role"]
    if positions.groups:
        known = " AND ".join(f"c{index} IS NOT NULL" for index in positions.groups)
        columns.append(f"IF({known}, {digest(positions.groups, str(origin))}, NULL) AS `group`")
    if keyed:
        columns.append(f"{digest(positions.keys)} AS key")
    return columns
