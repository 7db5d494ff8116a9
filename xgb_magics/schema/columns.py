"""Column types and their encoding: the one conversion that training and all scoring share."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..core.errors import DataError, plural
from .categories import Value as Value
from .categories import as_number
from .column_types import KINDS, Kind, kind_of
from .vectors import VECTOR

Array = NDArray[Any]
# Under "options", the reader's options that say what values mean. Under "columns", how each writes dates or numbers.
# Under "units", the columns that are written with a percent sign.
CsvConventions = dict[str, dict[str, str]]

# The sets that a row can belong to. A row's role is its index here.
SETS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
# The role of rows that --gap leaves out. Bad flags have been refused by then.
IN_GAP = 3
# The roles of rows whose --valid or --test flag is neither 0 nor 1.
BAD_FLAG = {VALID: 3, TEST: 4}

MAX_CATEGORIES = 1_000_000
MAX_CLASSES = 10_000
# With this many categories or more, a split on a set of them can fit noise.
MANY_CATEGORIES = 100


@dataclass(frozen=True)
class Feature:
    """One column that a model reads."""

    name: str
    kind: Kind
    categorical: bool = False
    categories: tuple[Value, ...] = ()  # A value's code is its index here.
    width: int = 1  # A vector's number of entries.
    entries: tuple[str, ...] = ()  # The names of a vector's entries, if it has any.
    zone: str = ""  # The time zone in which a timestamp is read.
    coded: tuple[tuple[int, tuple[Value, ...]], ...] = ()  # The index and categories of each categorical entry.
    calendar: tuple[Any, ...] = ()  # Under --calendar: the column's name, its kind, and the part, such as "hour".
    order: tuple[str, ...] = ()  # Under --ordered: a value is read as its index here.

    @property
    def source(self) -> Feature:
        """The column that the data must have for this feature."""
        return Feature(self.calendar[0], self.calendar[1], zone=self.zone) if self.calendar else self

    @property
    def is_looked_up(self) -> bool:
        """Whether a value is read as its index among the ``known_values``."""
        return self.categorical or bool(self.order)

    @property
    def known_values(self) -> tuple[Value, ...]:
        return self.order or self.categories


# "table" or "path", its name, and its version if it is a Delta table.
DataSource = tuple[str, str, int | None]


@dataclass(frozen=True)
class Schema:
    """Describes the columns that a run's query gives to the workers.

    They are named ``f0, f1, ...`` and ``label[, label1, ...]``, and where the run has them ``margin0, ...``,
    ``weight``, ``role``, ``group``, ``key`` and ``time``. Under --per, ``per0, ...`` and their hash ``per`` come last.
    Some features may come first, packed into one array.
    """

    features: tuple[Feature, ...]
    label: str
    label_type: Literal["text", "boolean", "integer", "float"]
    weight: str | None = None
    label_is_categorical: bool = False
    more_labels: tuple[str, ...] = ()
    margins: tuple[str, ...] = ()
    group: str | None = None
    types: tuple[str, ...] = ()  # The Spark types of the features and margins.
    label_spark_type: str = ""
    held_as_numbers: tuple[int, ...] = ()  # The indices of text features that held-out data has as numbers.
    left_out: tuple[str, ...] = ()  # The data's other columns.
    csv: CsvConventions | None = None  # How the data's CSV was read.
    sources: tuple[DataSource, ...] = ()
    time: Feature | None = None
    is_keyed: bool = False  # Whether --split-by is given.
    positive: Value | None = None  # The class that --positive names.
    derivation: str = ""
    per: tuple[Feature, ...] = ()
    named_categorical: tuple[str, ...] = ()  # The columns that the user has declared to be categories.
    has_exposure: bool = False  # Whether the one column of ``margins`` is that of --exposure.
    structs: tuple[str, ...] = ()  # The data's columns whose fields are columns too.

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.more_labels)

    @property
    def label_columns(self) -> list[str]:
        return [f"label{index or ''}" for index in range(len(self.labels))]

    @property
    def margin_columns(self) -> list[str]:
        return [f"margin{index}" for index in range(len(self.margins))]

    @property
    def row_values(self) -> int | None:
        """About how many values a row of the query has. None with vectors, whose length is not known yet."""
        return None if self.vectors else len(self.features) + len(self.labels) + len(self.margins)

    @property
    def vectors(self) -> list[int]:
        return [index for index, feature in enumerate(self.features) if feature.kind == "vector"]


@dataclass(frozen=True)
class KnownColumns:
    """The columns and CSV conventions of a model or of training data, which any other data must match."""

    columns: tuple[Feature, ...] = ()
    csv: CsvConventions | None = None
    weight: str | None = None  # The name of the column of weights.
    has_categories: bool = True  # False until the training rows have been read.

    def get(self, name: str) -> Feature | None:
        return self._by_name.get(name.casefold())

    @functools.cached_property
    def _by_name(self) -> dict[str, Feature]:
        return {column.name.casefold(): column for column in self.columns}


def from_pandas(series: Any) -> pa.Array | None:
    """A pandas column in Arrow, or None if it mixes types or is of one that no feature or condition can use."""
    try:
        series = series.sparse.to_dense() if hasattr(series, "sparse") else series
        if series.dtype == object and hasattr(next(iter(series.dropna()), None), "toArray"):
            return pa.array(series.map(_ml_vector, na_action="ignore"), VECTOR, from_pandas=True)
        array = _in_common_type(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError, AttributeError, TypeError, ValueError):
        return None
    return array if kind_of(array.type) else None


def _in_common_type(array: pa.Array) -> pa.Array:
    """Converts Arrow's views, half floats and rarer decimals, which Spark and most of Arrow's functions refuse."""
    if pa.types.is_dictionary(array.type) and "view" in str(array.type.value_type):
        chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
        return pa.chunked_array(_in_common_type(each.dictionary).take(each.indices) for each in chunks)
    if str(array.type) == "string_view":
        return pa.array(array.to_pylist(), pa.large_string())
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    if pa.types.is_decimal(array.type) and not pa.types.is_decimal128(array.type):
        return array.cast(pa.string()).cast(pa.float64())
    return pa.array(array.to_pylist(), pa.list_(array.type.value_type)) if "list_view<" in str(array.type) else array


def conversion_advice(dtype: Any) -> str:
    """The remedy for a pandas column that ``from_pandas`` cannot convert."""
    name = str(dtype)
    if name.startswith("period"):
        return "Make it a time with .dt.to_timestamp()"
    if name.startswith(("timedelta", "duration")):
        return "Make it a number with .dt.total_seconds()"
    return "Give it one plain type"


def _ml_vector(vector: Any) -> dict[str, Any]:
    sparse = {"size": vector.size, "indices": vector.indices} if hasattr(vector, "indices") else {}
    return {**sparse, "values": vector.values}


def as_text(series: Any) -> pa.Array:
    """Any pandas column as the ``str`` of each value, such as the intervals of ``pd.cut``."""
    # pandas cannot take all of Arrow's types apart.
    is_arrow = hasattr(series.dtype, "pyarrow_dtype")
    values = type(series)(pa.array(series).to_pylist(), dtype=object) if is_arrow else series.astype(object)
    return pa.array(values.map(str, na_action="ignore").astype(object), pa.string(), from_pandas=True)


def as_lists(values: Array) -> pa.Array:
    """A list for each row of a matrix."""
    offsets = np.arange(len(values) + 1, dtype=np.int32) * math.prod(values.shape[1:])
    return pa.ListArray.from_arrays(offsets, values.ravel())


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array of strings, booleans or numbers. Dates become days since 1970."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        return array.cast(pa.date32(), safe=False).cast(pa.int32())
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.float64())
    return array


def numbers(column: pa.Array | pa.ChunkedArray) -> Array:
    """A column as float64, with NaN for null."""
    array = _plain(column)
    if pa.types.is_decimal(array.type):
        # Decimals are converted through text: Arrow's direct cast is off in the last place, differently for each scale.
        array = array.cast(pa.string())
    values: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def feature_numbers(column: pa.Array | pa.ChunkedArray, missing: float | None) -> Array:
    """A numeric feature as XGBoost sees it: float32, with NaN for null and for ``missing``."""
    is_ready = column.type == pa.float32() and not column.null_count
    return as_float32(np.asarray(column) if is_ready else numbers(column), missing)


def as_float32(exact: Array, missing: float | None) -> Array:
    with np.errstate(over="ignore"):
        values: Array = exact.astype(np.float32)
    if missing is not None:
        values[values == np.float32(missing)] = np.nan
    return values


def factorize(column: pa.Array | pa.ChunkedArray) -> tuple[Array, list[Value]]:
    """Each row's index among the column's distinct values (-1 for null and NaN), and those values."""
    array = _plain(column)
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    encoded = array.dictionary_encode()
    values = encoded.dictionary.to_pylist()
    if pa.types.is_decimal(array.type):
        values = [int(value) if value == int(value) else float(value) for value in values]
    return encoded.indices.fill_null(-1).to_numpy(), values


def indices(codes: Array) -> Array:
    """Codes held as floats, as integers with -1 for NaN."""
    return np.where(np.isnan(codes), -1, codes).astype(np.int32)


def infinite_message(name: str, count: int) -> str:
    return (
        f"Column {name!r} has {plural(count, 'infinite value')} (or beyond 3.4e38, the range of float32). "
        "Replace them with null or a finite number."
    )


def width_message(feature: Feature, rows: int) -> str:
    return (
        f"Column {feature.name!r} should have {feature.width:,} entries in each row, and has another number in "
        f"{plural(rows, 'row')}. Pad those with nulls, or filter them out."
    )


def input_starts(features: Sequence[Feature]) -> list[int]:
    """The index of each feature's first input to the booster, and then the number of inputs."""
    return list(itertools.accumulate((feature.width for feature in features), initial=0))


def booster_types(features: Sequence[Feature]) -> list[str]:
    """XGBoost's ``feature_types``, with a vector's entries as separate inputs."""
    types = ["c" if feature.categorical else "q" for feature in features for _ in range(feature.width)]
    for place, _ in dictionaries_of(features)[len(features) :]:
        types[place] = "c"
    return types


def dictionary_names(features: Sequence[Feature]) -> list[str]:
    """The name of each dictionary's feature or vector entry, in the order of ``dictionaries_of``."""
    entries = [place for place, _ in dictionaries_of(features)[len(features) :]]
    inputs = input_names(features) if entries else []
    return [feature.name for feature in features] + [inputs[place] for place in entries]


def dictionaries_of(features: Sequence[Feature]) -> list[tuple[int, tuple[Value, ...]]]:
    """Pairs of a booster input's index and its categories: for each feature, then each categorical vector entry."""
    starts = list(zip(input_starts(features), features, strict=False))
    entries = [(start + place, categories) for start, feature in starts for place, categories in feature.coded]
    return [(start, feature.categories) for start, feature in starts] + entries


def with_dictionaries(features: Sequence[Feature], categories: Sequence[Sequence[Value]]) -> tuple[Feature, ...]:
    """The features with those ``categories``, which are in the order of ``dictionaries_of``."""
    entries = map(tuple, categories[len(features) :])
    return tuple(
        replace(feature, categories=tuple(values), coded=tuple((place, next(entries)) for place, _ in feature.coded))
        for feature, values in zip(features, categories, strict=False)
    )


def input_names(features: Sequence[Feature]) -> list[str]:
    """A distinct name for each of the booster's inputs: a column's, or for a vector's entry its own or ``v[3]``."""
    taken, names = {feature.name.casefold() for feature in features}, []
    for feature in features:
        if feature.kind != "vector":
            names.append(feature.name)
            continue
        for place in range(feature.width):
            name = feature.entries[place] if len(feature.entries) == feature.width else feature.name
            while name.casefold() in taken:
                name = f"{name}[{place}]"
            taken.add(name.casefold())
            names.append(name)
    return names


def as_vector(features: Sequence[Feature], name: str) -> Feature:
    """One vector feature that gives the booster the same inputs as ``features`` do."""
    if len(features) == 1 and features[0].kind == "vector":
        return replace(features[0], name=name)
    coded = tuple((place, values) for place, values in dictionaries_of(features) if values)
    return Feature(name, "vector", width=sum(feature.width for feature in features), coded=coded)


def max_bin_of(params: Mapping[str, Any]) -> int:
    return int(params.get("max_bin", 256))


def check_kind(feature: Feature, kind: Kind | None, type_name: str, where: str, exactly: bool = False) -> None:
    """Refuses a column that would otherwise be read as all missing, or as something else."""
    day_as_time = {feature.kind, kind} == {"date", "timestamp"}
    # Categories are matched by value, so a number may stand for a code of digits, and the other way round.
    same_codes = feature.categorical and {feature.kind, kind} == {"number", "text"}
    if same_codes and feature.categories:
        same_codes = any(as_number(value) is not None for value in feature.categories)
    if kind != feature.kind and type_name != "void" and (exactly or not (day_as_time or same_codes)):
        raise DataError(
            f"Column {feature.name!r} holds {KINDS[feature.kind].plural} in the training data, but is of type "
            f"{type_name} in {where}. Cast it to match."
        )
