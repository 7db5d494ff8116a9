"""Encodes dicts as XGBoost's input without pandas, as a service that scores one record at a time needs."""

from __future__ import annotations

import datetime
import decimal
import math
import re
import zoneinfo
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.errors import DataError
from ..core.text.names import Names
from ..schema.categories import Codes
from ..schema.column_types import Kind
from ..schema.columns import Array, Feature, as_float32, check_kind, infinite_message
from ..schema.derived import calendar_part
from ..schema.encoder import Encoder, UnseenValues
from ..schema.exposure import base_margin
from ..schema.structs import flat_record, is_null

Record = Mapping[Any, Any]
Records = Record | Sequence[Record]
_EPOCH = datetime.datetime(1970, 1, 1)
_KINDS: dict[Kind, Any] = {
    "text": str,
    "number": Real | decimal.Decimal | np.bool_,
    "timestamp": datetime.datetime,
    "date": datetime.date,
    "vector": list | tuple | np.ndarray,
}


def is_records(data: object) -> bool:
    return isinstance(data, Mapping | list | tuple)


class RecordEncoder:
    """``inputs`` are as in ``Predictor.inputs``: the columns of the ``features``, and then of the base margin."""

    def __init__(
        self,
        inputs: Sequence[tuple[Feature, str]],
        features: Sequence[Feature],
        missing: float | None,
        intercept: float | None = None,
    ) -> None:
        self._inputs, self._count, self._missing = inputs, len(features), missing
        self._intercept = intercept
        self._columns = [column for column, _ in inputs]
        self._features = [*features, *self._columns[len(features) :]]
        self._names = [column.name for column in self._columns]
        self._codes = {
            at: Codes(each.name, each.known_values) for at, each in enumerate(self._features) if each.is_looked_up
        }
        self._are_numeric = [column.kind == "number" and not column.categorical for column in self._columns]
        self._encoder = Encoder(features, missing)

    def encode(self, data: Records, unseen: UnseenValues) -> tuple[Any, Array | None]:
        """Returns XGBoost's input matrix and the base margin, and counts unknown categories in ``unseen``."""
        rows, unknown = self.values([data] if isinstance(data, Mapping) else data), Counter[tuple[int, Any]]()
        exact = [
            [
                value if is_numeric and type(value) in (float, int) else self._number(place, value, unknown)
                for place, (value, is_numeric) in enumerate(zip(row, self._are_numeric, strict=True))
            ]
            for row in rows
        ]
        numbers = as_float32(np.array(exact, np.float64).reshape(len(rows), len(self._names)), None)
        unseen.rows += len(rows)
        for (place, value), count in unknown.items():
            unseen.add(place, [(value, count)])
        self._check(numbers)
        matrix = np.ascontiguousarray(numbers[:, : self._count])
        if self._missing is not None:
            can_be_missing = [
                not (feature.is_looked_up or feature.calendar) for feature in self._features[: self._count]
            ]
            matrix[(matrix == np.float32(self._missing)) & can_be_missing] = np.nan
        vectors = {at: _vectors([row[at] for row in rows]) for at in self._encoder.vector_places}
        margin = base_margin(self._names[self._count :], numbers.T[self._count :], self._intercept)
        return self._encoder.with_vectors(matrix, vectors), margin

    def values(self, records: Sequence[Record]) -> list[list[Any]]:
        """Returns each record's inputs. A record is read by itself, so it must have every one."""
        if odd := [record for record in records if not isinstance(record, Mapping)]:
            raise DataError(f"A record is a dict of values by column, but one is a {type(odd[0]).__name__}.")
        try:
            return [[record[name] for name in self._names] for record in records]
        except KeyError:
            records = [flat_record(record, self._names) for record in records]
            found = {keys: self._find(keys) for keys in dict.fromkeys(map(tuple, records))}
        return [[record[key] for key in found[tuple(record)]] for record in records]

    def _find(self, keys: Sequence[Any]) -> list[Any]:
        names = Names(list(map(str, keys)))
        return [keys[names.find(feature.name, purpose)] for feature, purpose in self._inputs]

    def plain_values(self, records: Sequence[Record]) -> list[list[Any]]:
        """Each record's inputs as a frame's columns would have them, with None for a missing one."""
        return [list(map(_plain, row, self._columns)) for row in self.values(records)]

    def _number(self, place: int, value: Any, unknown: Counter[tuple[int, Any]]) -> float:
        feature = self._features[place]
        is_ready = type(value) is str and feature.kind == "text"
        if not is_ready and (value := _plain(value, self._columns[place])) is None:
            return math.nan
        if feature.calendar:
            value = int(calendar_part(np.array(value, float), feature))
        if place not in self._codes:
            return float(value)
        if math.isnan(code := self._codes[place].of(value)):
            unknown[place, value] += 1
        return code

    def _check(self, numbers: Array) -> None:
        if np.isinf(features := numbers[:, : self._count]).any():
            place = int(np.isinf(features).any(axis=0).argmax())
            raise DataError(infinite_message(self._names[place], int(np.isinf(features[:, place]).sum())))


def _plain(value: Any, feature: Feature) -> Any:
    if is_null(value := _unwrapped(value)):
        return None
    kind = next((name for name, types in _KINDS.items() if isinstance(value, types)), None)
    check_kind(feature, kind, type(value).__name__, "the data to score")
    return _as_encoded(value, feature)


def _unwrapped(value: Any) -> Any:
    """Converts NumPy's times to Python's, and a vector of Spark ML to an array."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{type(value).__name__}[us]").item()
    return value.toArray() if hasattr(value, "toArray") else value


def _as_encoded(value: Any, feature: Feature) -> Any:
    """Converts a value as a frame's column is converted.

    A date becomes days since 1970, and a timestamp whole seconds in the local time of the feature's zone. A vector
    becomes its length, which holds its place until ``Encoder.with_vectors`` puts its entries in.
    """
    if feature.kind == "vector":
        return len(value)
    if feature.kind == "date":
        return value.toordinal() - _EPOCH.toordinal()
    if feature.kind == "timestamp":
        time = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
        return (_in_local_time(time, feature) - _EPOCH) // datetime.timedelta(seconds=1)
    if isinstance(value, decimal.Decimal):
        return int(value) if value == value.to_integral() and value.is_finite() else float(value)
    return value.item() if isinstance(value, np.generic) else value


def for_frame(value: Any, feature: Feature) -> Any:
    """A record's value in the one type that its column has, so that other records cannot change how it is read."""
    if is_null(value := _unwrapped(value)):
        return None
    if feature.kind in ("timestamp", "date") and type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    if feature.kind == "number" and not feature.categorical and isinstance(value, _KINDS["number"]):
        return float(value)
    return _in_local_time(value, feature)


def _in_local_time(value: Any, feature: Feature) -> Any:
    """A timestamp that has a zone, as the clocks of the feature's zone showed it. Any other value is unchanged."""
    has_zone = feature.kind == "timestamp" and getattr(value, "tzinfo", None) is not None
    return value.astimezone(zone_of(feature)).replace(tzinfo=None) if has_zone else value


def with_results(data: Any, results: Mapping[str, Any]) -> Any:
    """Each record with its outputs as plain values, in the form that the records came in."""
    columns = {
        name: found.to_pylist() if isinstance(found, pa.Array) else found.tolist() for name, found in results.items()
    }
    records = [data] if isinstance(data, Mapping) else data
    scored = [{**record, **{name: values[at] for name, values in columns.items()}} for at, record in enumerate(records)]
    return scored[0] if isinstance(data, Mapping) else scored


def zone_of(feature: Feature) -> datetime.tzinfo | None:
    try:
        if offset := re.fullmatch(r"(?:GMT|UTC)?([-+]\d\d:?\d\d)", feature.zone):
            return datetime.datetime.strptime(offset[1], "%z").tzinfo
        return zoneinfo.ZoneInfo(feature.zone)
    except (KeyError, ValueError) as error:
        raise DataError(
            f"Column {feature.name!r} is read in the time zone {feature.zone!r}, which Python does not know. "
            "Give its times in that zone with no tzinfo, as tz_localize(None) does in pandas."
        ) from error


def _vectors(values: Sequence[Any]) -> pa.Array:
    try:
        arrays = [None if is_null(value) else np.array(_unwrapped(value), np.float64) for value in values]
        return pa.array(arrays, pa.list_(pa.float64()))
    except (ValueError, TypeError) as error:
        raise DataError(f"A vector must be a list of numbers: {error}") from error
