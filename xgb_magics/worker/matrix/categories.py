"""A worker's categories and text labels, from its first block until the driver sends the merged dictionaries."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from ...core.errors import DataError
from ...schema.categories import MOST_UNSEEN_VALUES, Codes
from ...schema.columns import MAX_CATEGORIES, Array, Schema, Value, indices
from ..ingest.block import LABEL

# As many values are recoded at once as fit in a core's cache.
_VALUES_AT_ONCE = 2**18

# By a key of a block's ``dictionaries``, a table from one code to another. Its last entry is NaN, for null.
Tables = dict[str, Array]
# Some rows' feature matrix, and the entries of each vector feature by its index.
Gathered = tuple[Array, Mapping[int, csr_matrix]]


def too_many_categories(name: str) -> DataError:
    return DataError(
        f"Column {name!r} has more than {MAX_CATEGORIES:,} distinct values, too many for categories. "
        "If it is an identifier, leave it out with --exclude."
    )


class ArrivalCodes:
    """Numbers each column's values in the order in which they arrive."""

    def __init__(self, schema: Schema) -> None:
        self.categorical = [index for index, feature in enumerate(schema.features) if feature.categorical]
        self._names = {str(index): schema.features[index].name for index in self.categorical}
        self._names |= {LABEL: schema.label} if schema.label_type == "text" else {}
        self._held_as_numbers = schema.held_as_numbers
        self._seen: dict[str, dict[Value, int]] = {column: {} for column in self._names}

    def admit(self, dictionaries: Mapping[str, Sequence[Value]]) -> Tables:
        """Numbers a block's new values, and returns the tables from the block's codes to this worker's."""
        tables = {}
        for column, values in dictionaries.items():
            seen = self._seen[column]
            tables[column] = np.array([*(seen.setdefault(value, len(seen)) for value in values), np.nan], np.float32)
            if len(seen) > MAX_CATEGORIES:
                raise too_many_categories(self._names[column])
        return tables

    def values(self, column: int | str) -> list[Value]:
        return list(self._seen[str(column)])

    def dictionaries(self) -> dict[str, list[Value]]:
        return {column: list(seen) for column, seen in self._seen.items()}

    def table_to(self, column: int | str, values: Sequence[Value]) -> Array:
        """The table from this worker's codes to indices into ``values``."""
        return Codes(self._names[str(column)], values).table(self.values(column), column in self._held_as_numbers)


class Recoder:
    """Applies code tables to all categorical columns at once, since each pass over a matrix reads all of it."""

    def __init__(self, tables: Tables) -> None:
        own = {int(column): table for column, table in tables.items() if column != LABEL}
        self._columns = list(own)
        # The code -1 leads to the NaN before each table: the previous table's last entry, or this first one.
        self._joined = np.concatenate([np.full(1, np.nan, np.float32), *own.values()])
        self._starts = np.cumsum([1, *map(len, own.values())])[:-1]

    def apply(self, features: Array) -> None:
        if not self._columns:
            return
        step = max(_VALUES_AT_ONCE // features.shape[1], 1)
        for start in range(0, len(features), step):
            part = features[start : start + step]
            places = np.fmax(part.take(self._columns, axis=1), -1).astype(np.intp)
            part[:, self._columns] = self._joined.take(places + self._starts)


class CategoryCensus:
    """Finds which categories the training rows have, and which values only the held-out rows have.

    A value met only in held-out rows is no category, so that it counts as missing, as in scoring. ``visit`` calls a
    function on each batch of the training rows (True) or of the held-out rows (False), on any thread.
    """

    def __init__(
        self, schema: Schema, codes: ArrivalCodes, visit: Callable[[Callable[[Gathered], Any], bool], Iterator[Any]]
    ) -> None:
        self._visit = visit
        self._width = len(schema.features)
        self._values = {index: codes.values(index) for index in codes.categorical}
        # Whether training rows use each code. The extra last entry is for null.
        self._used = {index: np.zeros(len(own) + 1, bool) for index, own in self._values.items()}
        self._entries = [(index, place) for index, f in enumerate(schema.features) for place, _ in f.coded]

    def in_training(self) -> list[list[Value]]:
        """The training rows' categories: for each feature, and then for each categorical entry of a vector."""
        of_entries: list[set[float]] = [set() for _ in self._entries]
        for found in self._visit(self._mark, True) if self._used or self._entries else ():
            for known, more in zip(of_entries, found, strict=True):
                known.update(more)
            if not (self._entries or self._incomplete()):
                break
        own = (itertools.compress(self._values.get(i, ()), self._used.get(i, ())) for i in range(self._width))
        entries: list[list[Value]] = [[int(v) if v.is_integer() else v for v in known] for known in of_entries]
        return [list(values) for values in own] + entries

    def only_held_out(self) -> list[list[Any]]:
        """The commonest held-out values, as [feature index, value, rows]. Call it after ``in_training``."""
        if not (places := self._incomplete()):
            return []

        def count(rows: Gathered) -> list[Array]:
            return [np.bincount(indices(rows[0][:, i]) + 1, minlength=len(self._used[i]))[1:] for i in places]

        totals = [np.zeros(len(self._values[place]), np.int64) for place in places]
        for counts in self._visit(count, False):
            totals = list(map(np.add, totals, counts))
        found = []
        for place, rows in zip(places, totals, strict=True):
            rows[self._used[place][:-1]] = 0
            commonest = np.argsort(-rows)[: min(np.count_nonzero(rows), MOST_UNSEEN_VALUES)]
            found += [[place, self._values[place][code], int(rows[code])] for code in commonest]
        return found

    def _incomplete(self) -> list[int]:
        return [index for index, marks in self._used.items() if not marks[:-1].all()]

    def _mark(self, rows: Gathered) -> list[list[float]]:
        """Marks the codes that the rows use, and returns their values of each categorical entry."""
        features, vectors = rows
        for index, marks in self._used.items():
            marks[indices(features[:, index])] = True
        found = []
        for index, place in self._entries:
            values = vectors[index].data[vectors[index].indices == place]
            has_zero = len(values) < np.count_nonzero(features[:, index] > 0)
            found.append(np.unique(values[~np.isnan(values)]).tolist() + [0.0] * bool(has_zero))
        return found
