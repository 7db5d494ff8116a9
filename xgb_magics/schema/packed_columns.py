"""Plain numbers leave the JVM as one array, which Spark turns into Arrow far faster than many columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from .columns import Feature

PACKED = "numbers"
# Spark builds the array in one method. With more features, that grows too long for the JVM to compile.
MOST_FEATURES = 60


def packed_places(features: Sequence[Feature]) -> list[int]:
    """The indices of the features that the array holds."""
    if len(features) > MOST_FEATURES:
        return []
    return [place for place, feature in enumerate(features) if feature.kind == "number" and not feature.categorical]


def packed_sql(columns: Sequence[str], fit_float32: bool) -> str:
    """The SQL for the array. Unless all columns ``fit_float32``, it has doubles, so that Python can check rounding."""
    type_name = "float" if fit_float32 else "double"
    return f"array({', '.join(f'CAST({column} AS {type_name})' for column in columns)})"


def unpack_columns(columns: Sequence[pa.Array | pa.ChunkedArray], features: Sequence[Feature]) -> list[pa.Array]:
    """Takes the array followed by the other columns, and returns all columns in order. The array's nulls become NaN."""
    packed, *others = columns
    places = packed_places(features)
    chunks = packed.chunks if isinstance(packed, pa.ChunkedArray) else [packed]
    blocks = [chunk.flatten().to_numpy(zero_copy_only=False).reshape(-1, len(places)).T for chunk in chunks]
    matrix = np.concatenate(blocks, axis=1, out=np.empty((len(places), len(packed)), blocks[0].dtype))
    for place, values in zip(places, matrix, strict=True):
        others.insert(place, pa.array(values))
    return others
