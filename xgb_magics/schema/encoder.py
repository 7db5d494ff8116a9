"""Encodes Arrow columns as the matrix that a trained model expects, and counts unseen categories."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse

from ..core.errors import DataError
from .categories import MOST_UNSEEN_VALUES, Codes, unseen_warning
from .columns import Array, Feature, Value, dictionaries_of, factorize, feature_numbers, infinite_message, width_message
from .derived import derived
from .exposure import base_margin
from .vectors import read_vectors, widen


@dataclass
class UnseenValues:
    """Counts, by feature index, how many of the ``rows`` have a value that is not a known category.

    ``totals`` counts all such rows, and ``values`` counts them for the commonest values only.
    """

    rows: int = 0
    values: dict[int, Counter[Value]] = field(default_factory=dict)
    totals: Counter[int] = field(default_factory=Counter)

    def add(self, place: int, found: Sequence[Sequence[Any]]) -> None:
        """``found`` holds pairs of a value and its number of rows."""
        self.totals[place] += sum(rows for _, rows in found)
        self._keep(place, dict(found))  # type: ignore[arg-type]

    def count(self, place: int, positions: Array, values: list[Value], codes: Array) -> None:
        """Adds the values whose code is NaN. The arguments are the results of ``factorize`` and ``Codes.table``."""
        if len(unknown := np.flatnonzero(np.isnan(codes[:-1]))):
            counts = np.bincount(positions + 1)[1:]
            self.add(place, [(values[at], int(counts[at])) for at in unknown])

    def merge(self, other: UnseenValues) -> None:
        self.rows += other.rows
        self.totals += other.totals
        for place, found in other.values.items():
            self._keep(place, found)

    def _keep(self, place: int, found: Mapping[Value, int]) -> None:
        counted = self.values.get(place, Counter())
        counted.update(found)
        self.values[place] = Counter(dict(counted.most_common(MOST_UNSEEN_VALUES)))

    def warnings(self, features: Sequence[Feature], where: str, ignored: Container[str] = ()) -> list[str]:
        found = (
            unseen_warning(features[at].name, features[at].known_values, unseen, self.rows, where, self.totals[at])
            for at, unseen in sorted(self.values.items())
            if features[at].name not in ignored
        )
        return list(filter(None, found))


class Encoder:
    def __init__(self, features: Sequence[Feature], missing: float | None) -> None:
        self._features = features
        self._missing = missing
        self._codes = [Codes(feature.name, feature.known_values) for feature in features]
        self.vector_places = [place for place, feature in enumerate(features) if feature.kind == "vector"]

    def encode(self, columns: Sequence[pa.Array | pa.ChunkedArray]) -> Any:
        matrix = np.empty((len(columns), len(columns[0])), dtype=np.float32)
        for index, (row, feature, column) in enumerate(zip(matrix, self._features, columns, strict=True)):
            if feature.is_looked_up:
                positions, values = factorize(derived(column, feature))
                row[:] = self._codes[index].table(values)[positions]
            elif feature.kind != "vector":
                row[:] = feature_numbers(derived(column, feature), None if feature.calendar else self._missing)
                _check_finite(feature, row)
        return self.with_vectors(np.ascontiguousarray(matrix.T), {at: columns[at] for at in self.vector_places})

    def with_margin(
        self, columns: Sequence[pa.Array], margins: Sequence[str], intercept: float | None
    ) -> tuple[Any, Array | None]:
        """XGBoost's input matrix, and the base margin, whose columns follow the features'."""
        offsets = (feature_numbers(column, None) for column in columns[len(self._features) :])
        return self.encode(columns[: len(self._features)]), base_margin(margins, offsets, intercept)

    def with_vectors(self, matrix: Array, columns: Mapping[int, pa.Array | pa.ChunkedArray]) -> Any:
        """Takes a matrix with a column for each feature, and replaces each vector's column by the vector's entries."""
        if not columns:
            return matrix
        vectors = {}
        for index, column in columns.items():
            feature, lengths = self._features[index], matrix[:, index]
            lengths[:], vectors[index] = read_vectors(column)
            if wrong := np.count_nonzero((lengths != feature.width) & ~np.isnan(lengths)):
                raise DataError(width_message(feature, int(wrong)))
            _check_finite(feature, vectors[index].data)
        widths = [feature.width for feature in self._features]
        return with_coded_entries(widen(matrix, vectors, widths, self._missing), self._features)

    def count_unseen(self, columns: Sequence[pa.Array | pa.ChunkedArray], unseen: UnseenValues) -> None:
        unseen.rows += len(columns[0])
        for index, (feature, column) in enumerate(zip(self._features, columns, strict=False)):
            if feature.is_looked_up:
                positions, values = factorize(derived(column, feature))
                unseen.count(index, positions, values, self._codes[index].table(values))


def _check_finite(feature: Feature, values: Array) -> None:
    if infinite := int(np.isinf(values).sum()):
        raise DataError(infinite_message(feature.name, infinite))


def with_coded_entries(matrix: Any, features: Sequence[Feature]) -> Any:
    """Changes each categorical entry of a vector, in XGBoost's input, from its value to its code."""
    if not any(feature.coded for feature in features):
        return matrix
    for place, categories in dictionaries_of(features)[len(features) :]:
        holder, cells = (matrix.data, matrix.indices == place) if issparse(matrix) else (matrix, np.s_[:, place])
        holder[cells] = _codes_of(holder[cells], categories)
    return matrix


def _codes_of(values: Array, categories: Sequence[Value]) -> Array:
    known = np.array([*categories, np.nan], np.float32)
    order = known.argsort()
    codes = order[known[order].searchsorted(values)]
    return np.where(known[codes] == values, codes, np.nan)
