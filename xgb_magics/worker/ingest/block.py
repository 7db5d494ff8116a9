"""Encoded rows on their way from the ETL to a worker."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_matrix

from ...schema.columns import Array, Value
from ...schema.rounding import Evidence
from ...schema.vectors import MAX_WIDTH
from .ascii import from_ascii

LABEL = "label"
# The length of the JSON that follows. After that come the arrays, each at a multiple of _ALIGNMENT bytes.
_PREFIX = struct.Struct("<Q")
_ALIGNMENT = 8


@dataclass(frozen=True)
class EncodedBlock:
    """Encoded rows, in no particular order. A categorical feature or a text label is an index into its dictionary."""

    features: Array  # A vector's column holds its length.
    rows: dict[str, Array]  # The column "hash", and the Schema's columns other than the features.
    dictionaries: dict[str, list[Value]]
    stats: dict[str, int]  # Counts of missing and invalid values and the like, for the driver to judge.
    vectors: dict[int, csr_matrix] = field(default_factory=dict)  # Each vector's entries, by feature index.
    rounding: Evidence = field(default_factory=dict)  # The values that float32 has merged.

    def to_bytes(self) -> bytes:
        arrays = [self.features, *self.rows.values()]
        arrays += [part for each in self.vectors.values() for part in (each.data, each.indices, each.indptr)]
        layout = [(array.dtype.str, array.shape) for array in arrays]
        facts = [self.dictionaries, self.stats, self.rounding, list(self.rows), list(self.vectors), layout]
        header = json.dumps(facts).encode()
        parts: list[bytes | memoryview] = [_PREFIX.pack(len(header))]
        for content in (memoryview(header), *(np.ascontiguousarray(array).data for array in arrays)):
            parts += content, bytes(-content.nbytes % _ALIGNMENT)
        return b"".join(parts)

    @classmethod
    def from_bytes(cls, data: bytes) -> EncodedBlock:
        """The block's arrays are read-only views of ``data``."""
        data = from_ascii(data)
        offset = _PREFIX.size + _PREFIX.unpack_from(data)[0]
        dictionaries, stats, rounding, names, indices, layout = json.loads(data[_PREFIX.size : offset])
        arrays: list[Array] = []
        for kind, shape in layout:
            offset += -offset % _ALIGNMENT
            arrays.append(np.ndarray(shape, kind, data, offset))
            offset += arrays[-1].nbytes
        features, *others = arrays
        parts = iter(others[len(names) :])
        shape = (len(features), MAX_WIDTH)
        vectors = {index: csr_matrix((next(parts), next(parts), next(parts)), shape) for index in indices}
        return cls(features, dict(zip(names, others, strict=False)), dictionaries, stats, vectors, rounding)

    def codes(self, column: str) -> Array:
        """A view of the column that a key of ``dictionaries`` names."""
        return self.rows[LABEL] if column == LABEL else self.features[:, int(column)]
