"""A pandas DataFrame as the columns that Spark's query would deliver, for workers that run without Spark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from ..schema.column_types import kind_of
from ..schema.columns import Array, Feature, Schema, Value, from_pandas

_LABEL_TYPES: Mapping[str, Literal["boolean", "integer", "float"]] = {"b": "boolean", "i": "integer", "f": "float"}


def arrow_input(
    table: pd.DataFrame,
    label: str | Sequence[str],
    features: Sequence[str],
    *,
    categorical: Sequence[str] = (),
    weight: str | None = None,
    role: Array | None = None,
    key: str | None = None,
    group: str | None = None,
    margins: Sequence[str] = (),
    time: str | None = None,
    positive: Value | None = None,
) -> tuple[pa.Table, Schema]:
    """Only for our own test data, so nothing is checked. ``key`` and ``group`` name columns of 64-bit integers."""
    columns, described = {}, []
    for index, name in enumerate(features):
        column = columns[f"f{index}"] = from_pandas(table[name])
        assert column is not None
        kind = kind_of(column.type)
        assert kind is not None
        described.append(Feature(name, kind, kind == "text" or name in categorical))
    first, *others = [label] if isinstance(label, str) else label
    label_type = _LABEL_TYPES.get(table[first].dtype.kind) or "text"
    types = [
        {"i": "bigint", "b": "boolean", "O": "string"}.get(table[name].dtype.kind, "double")
        for name in (*features, *margins)
    ]
    schema = Schema(
        tuple(described), first, label_type, weight, False, tuple(others), tuple(margins), group, tuple(types)
    )
    names = [*schema.label_columns, *schema.margin_columns, "weight", "key", "group"]
    sources = zip(names, [*schema.labels, *margins, weight, key, group], strict=True)
    columns |= {name: pa.array(table[column], from_pandas=True) for name, column in sources if column}
    columns["role"] = pa.array(np.zeros(len(table), np.int8) if role is None else np.asarray(role, np.int8))
    if time is not None:
        values = pa.array(table[time], from_pandas=True)
        kind = kind_of(values.type) or "number"
        columns["time"] = values if kind == "number" else values.cast(pa.timestamp("s")).cast(pa.int64())
        schema = replace(schema, time=Feature(time, kind))
    return pa.table(columns), replace(schema, is_keyed=key is not None, positive=positive)
