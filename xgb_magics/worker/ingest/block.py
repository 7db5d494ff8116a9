"""Encoded rows on their way from the ETL to a worker."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from scipy.sparse import csr_matrix

from ...schema.columns import Array, Value
from ...schema.rounding import Evidence
from ...schema.vectors import MAX_WIDTH
from .ascii import from_ascii
from .on_disk import OnDisk, in_memory, read_into

LABEL = "label"
# The length of the JSON that follows. After that come the arrays, each at a multiple of _ALIGNMENT bytes.
_PREFIX = struct.Struct("<Q")
_ALIGNMENT = 8


@dataclass(frozen=True)
class EncodedBlock:
    """Encoded rows in canonical order. A categorical feature or a text label is an index into its dictionary.

    In a block from ``from_file``, the features and the other columns are ``OnDisk``.
    """

    features: Any  # A vector's column holds its length.
    rows: dict[str, Any]  # The column "hash", and the Schema's columns other than the features.
    dictionaries: dict[str, list[Value]]
    stats: dict[str, int]  # Counts of missing and invalid values and the like, for the driver to judge.
    vectors: dict[int, csr_matrix] = field(default_factory=dict)  # Each vector's entries, by feature index.
    rounding: Evidence = field(default_factory=dict)  # The values that float32 has merged.

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def parts(self) -> list[bytes | memoryview]:
        """The block's bytes in pieces, so that they can be written without a copy."""
        layout = [(array.dtype.str, array.shape) for array in self._arrays()]
        facts = [self.dictionaries, self.stats, self.rounding, list(self.rows), list(self.vectors), layout]
        header = json.dumps(facts).encode()
        parts: list[bytes | memoryview] = [_PREFIX.pack(len(header))]
        for content in (memoryview(header), *(np.ascontiguousarray(array).data for array in self._arrays())):
            parts += content, bytes(-content.nbytes % _ALIGNMENT)
        return parts

    def to_bytes(self) -> bytes:
        return b"".join(self.parts())

    @classmethod
    def from_bytes(cls, data: bytes | bytearray) -> EncodedBlock:
        """The block's arrays are views of ``data``."""
        data = from_ascii(data)
        header = data[_PREFIX.size : _PREFIX.size + _PREFIX.unpack_from(data)[0]]
        return cls._described_by(header, lambda at, shape, kind: np.ndarray(shape, kind, data, at))

    @classmethod
    def from_file(cls, file: IO[bytes], offset: int) -> EncodedBlock:
        """Reads only the header and any vectors. The file must stay open while the block is in use."""
        read_into(memoryview(prefix := bytearray(_PREFIX.size)), file, offset)
        read_into(memoryview(header := bytearray(*_PREFIX.unpack(prefix))), file, offset + _PREFIX.size)
        return cls._described_by(header, lambda at, shape, kind: OnDisk(file, offset + at, shape, kind))

    def codes(self, column: str) -> Array:
        """A view of the column that a key of ``dictionaries`` names."""
        codes: Array = self.rows[LABEL] if column == LABEL else self.features[:, int(column)]
        return codes

    def _arrays(self) -> list[Any]:
        entries = [part for each in self.vectors.values() for part in (each.data, each.indices, each.indptr)]
        return [self.features, *self.rows.values(), *entries]

    @classmethod
    def _described_by(
        cls, header: bytes | bytearray, array_at: Callable[[int, tuple[int, ...], np.dtype[Any]], Array | OnDisk]
    ) -> EncodedBlock:
        dictionaries, stats, rounding, names, indices, layout = json.loads(header)
        arrays, offset = [], _PREFIX.size + len(header)
        for kind, shape in layout:
            offset += -offset % _ALIGNMENT
            arrays.append(array_at(offset, tuple(shape), np.dtype(kind)))
            offset += arrays[-1].nbytes
        features, *others = arrays
        parts = map(in_memory, others[len(names) :])
        shape = (len(features), MAX_WIDTH)
        vectors = {index: csr_matrix((next(parts), next(parts), next(parts)), shape) for index in indices}
        return cls(features, dict(zip(names, others, strict=False)), dictionaries, stats, vectors, rounding)
