"""``Sample``: a few rows of XGBoost's input, for profiles and SHAP values."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse, vstack

from .columns import Array

_MOST_CELLS = 2**22
PROFILE_ROWS = 50_000


def profile_rows(row_size: int) -> int:
    """How many rows a profile is made from, if each has that many values."""
    return min(max(_MOST_CELLS // row_size, 1000), PROFILE_ROWS)


@dataclass(frozen=True)
class Sample:
    """A dense or sparse ``matrix``, and other ``columns`` with a value for each of its rows."""

    matrix: Any
    columns: dict[str, Array]

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def take(self, chosen: Array) -> Sample:
        return Sample(self.matrix[chosen], {name: values[chosen] for name, values in self.columns.items()})

    def lowest_draws(self, count: int) -> Sample:
        """The ``count`` rows with the lowest ``draw``, sorted by it. Such samples can be joined and cut again."""
        draws = self.columns["draw"]
        chosen = np.argpartition(draws, count)[:count] if len(draws) > count else np.arange(len(draws))
        return self.take(chosen[draws[chosen].argsort()])

    def values_of(self, places: Sequence[int]) -> Array:
        """An array with a row of values for each of those inputs, with NaN for missing."""
        if not issparse(self.matrix):
            return np.ascontiguousarray(self.matrix[:, places].T)
        stored = self.matrix[:, places].tocoo()
        values = np.full(stored.shape[::-1], np.nan, np.float32)
        values[stored.col, stored.row] = stored.data
        return values

    def with_values(self, place: int, values: Array) -> Sample:
        """The same rows with one input's values replaced. NaN stands for missing."""
        if not issparse(self.matrix):
            (matrix := self.matrix.copy())[:, place] = values
            return Sample(matrix, self.columns)
        stored, rows = self.matrix.tocoo(), np.flatnonzero(~np.isnan(values))
        kept = stored.col != place
        cells = (np.append(stored.row[kept], rows), np.append(stored.col[kept], np.full(len(rows), place)))
        return Sample(csr_matrix((np.append(stored.data[kept], values[rows]), cells), stored.shape), self.columns)

    def to_bytes(self) -> bytes:
        matrix = self.matrix
        parts = [matrix.data, matrix.indices, matrix.indptr, matrix.shape] if issparse(matrix) else [matrix]
        columns: dict[str, Any] = self.columns
        np.savez(content := io.BytesIO(), *parts, **columns)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Sample:
        columns = dict(np.load(io.BytesIO(content)))
        parts = [columns.pop(name) for name in sorted(columns) if name.startswith("arr_")]
        return cls(parts[0] if len(parts) == 1 else csr_matrix(tuple(parts[:3]), tuple(parts[3])), columns)


def joined(parts: Sequence[Sample]) -> Sample:
    matrices = [part.matrix for part in parts]
    matrix = vstack(matrices, format="csr") if issparse(matrices[0]) else np.concatenate(matrices)
    return Sample(matrix, {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns})
