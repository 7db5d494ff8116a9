"""A pandas or cuDF DataFrame's columns as a model reads them."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from ..core.errors import DataError
from ..core.text.names import Names
from ..schema.column_types import kind_of
from ..schema.columns import Feature, as_text, check_kind, conversion_advice, from_pandas
from ..schema.cudf_frames import is_cudf_frame, is_in_memory, to_pandas
from ..schema.structs import with_fields
from .records import zone_of


def columns_of(data: pd.DataFrame, inputs: Sequence[tuple[Feature, str]]) -> list[pa.Array]:
    """Returns those columns in Arrow. ``inputs`` has each wanted column, and its purpose for an error to name."""
    if not is_in_memory(data):
        raise DataError(
            f"A pandas or cuDF DataFrame is needed here, but this is a {type(data).__module__}.{type(data).__name__}. "
            "For a Spark DataFrame, use transform."
        )
    names = Names([str(name) for name in data.columns])
    if lacking := [feature.name for feature, _ in inputs if feature.name not in names]:
        data = with_fields(data, lacking)
        names = Names([str(name) for name in data.columns])
    places = [names.find(feature.name, purpose) for feature, purpose in inputs]
    if is_cudf_frame(data):
        # Only what the model reads leaves the GPU.
        data, places = to_pandas(data.iloc[:, places]), list(range(len(places)))
    return [_column(data.iloc[:, place], feature) for place, (feature, _) in zip(places, inputs, strict=True)]


def _column(series: pd.Series, feature: Feature) -> pa.Array:
    if (column := from_pandas(series)) is None:
        if feature.kind != "text" and not (feature.categorical and feature.kind == "number"):
            raise DataError(
                f"Column {feature.name!r} holds mixed or unsupported values. {conversion_advice(series.dtype)}."
            )
        return as_text(series)
    if column.null_count == len(column):
        return pa.nulls(len(column))
    check_kind(feature, kind_of(column.type), str(column.type), "the data to score")
    return _seconds(column, feature) if feature.kind == "timestamp" else column


def _seconds(column: pa.Array, feature: Feature) -> pa.Array:
    """Returns whole seconds since 1970 in the local time of the feature's zone. A naive time is local already."""
    values = column.to_pandas()
    times = pd.to_datetime(values.astype(object) if pa.types.is_dictionary(column.type) else values)
    if times.dt.tz is not None:
        times = times.dt.tz_convert(zone_of(feature)).dt.tz_localize(None)
    return pa.array(times.dt.floor("s"), from_pandas=True).cast(pa.timestamp("s")).cast(pa.int64())
