"""Each row's strongest features, with their values as the user wrote them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..schema.columns import Array, Feature, indices, input_names, input_starts
from ..schema.derived import derived
from ..schema.samples import Sample

MOST_REASONS = 100
FIELDS = {"feature": "string", "value": "string", "contribution": "double"}


def strongest(
    contributions: Array,
    count: int,
    toward: int,
    features: tuple[Feature, ...],
    columns: Sequence[pa.Array],
    matrix: Any,
) -> pa.ListArray:
    """For each row, its ``count`` largest contributions in absolute value, the largest first.

    If ``toward`` is 1 or -1, only contributions of that sign count, so a row may have fewer.
    """
    count, rows = min(count, contributions.shape[1]), len(contributions)
    sizes = toward * contributions if toward else np.abs(contributions)
    chosen = np.sort(np.argpartition(-sizes, count - 1, axis=1)[:, :count], axis=1)
    chosen = np.take_along_axis(chosen, np.argsort(-np.take_along_axis(sizes, chosen, 1), 1, kind="stable"), 1)
    places, starts = chosen.ravel(), input_starts(features)
    order, texts = places.argsort(kind="stable"), [pa.array([], pa.string())]
    for cells in np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if rows else ():
        place = int(places[cells[0]])
        feature = features[index := int(np.searchsorted(starts, place, "right")) - 1]
        if feature.kind == "vector":
            entries = Sample(matrix[cells // count][:, [place]], {}).values_of([0])[0]
            texts.append(_entries_as_text(entries, dict(feature.coded).get(place - starts[index])))
        else:
            texts.append(_as_text(derived(columns[index].take(cells // count), feature), feature))
    fields = [
        _names(features).take(places),
        pa.concat_arrays(texts).take(order.argsort()),
        pa.array(np.take_along_axis(contributions, chosen, 1).ravel()),
    ]
    is_kept = np.take_along_axis(sizes, chosen, 1) > 0 if toward else np.ones(chosen.shape, bool)
    offsets = np.append(0, is_kept.sum(axis=1).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, list(FIELDS)).filter(is_kept.ravel()))


@functools.lru_cache(maxsize=1)
def _names(features: tuple[Feature, ...]) -> pa.Array:
    return pa.array(input_names(features), pa.string())


def _as_text(values: pa.Array, feature: Feature) -> pa.Array:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if pa.types.is_floating(values.type):
        values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)
    if feature.kind == "timestamp":
        values = values.cast(pa.int64()).cast(pa.timestamp("s"))
    elif feature.kind == "date":
        values = values.cast(pa.date32(), safe=False)
    return values.cast(pa.string())


def _entries_as_text(entries: Array, categories: Sequence[Any] | None) -> pa.Array:
    if categories is not None:
        entries = np.array([*categories, np.nan], np.float32)[indices(entries)]
    return pa.array(entries, from_pandas=True).cast(pa.string())
