"""Encoded rows on their way from the ETL to a worker."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix

from ...core.columns import Array, Value
from ...core.vectors import MAX_WIDTH
from ..matrix.split import firsts

LABEL = "label"


@dataclass(frozen=True)
class EncodedBlock:
    """Rows in their canonical order.

    ``rows`` holds ``hash``, and the Schema's columns other than the features. A categorical feature or a text label
    is an index into its entry of ``dictionaries``. A vector's entries are in ``vectors``, and its column of
    ``features`` holds its length. ``stats`` counts oddities, for the driver to judge.
    """

    features: Array
    rows: dict[str, Array]
    dictionaries: dict[str, list[Value]]
    stats: dict[str, int]
    vectors: dict[int, csr_matrix] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        matrix = pa.FixedSizeListArray.from_arrays(self.features.reshape(-1), self.features.shape[1])
        columns = {"features": matrix, **self.rows}
        for index, entries in self.vectors.items():
            columns[f"places{index}"] = pa.LargeListArray.from_arrays(entries.indptr, entries.indices)
            columns[f"values{index}"] = pa.LargeListArray.from_arrays(entries.indptr, entries.data)
        notes = json.dumps([self.dictionaries, self.stats, list(self.rows), list(self.vectors)])
        batch = pa.RecordBatch.from_pydict(columns, metadata={"notes": notes})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data: bytes = sink.getvalue().to_pybytes()
        return data

    @classmethod
    def from_bytes(cls, data: bytes) -> EncodedBlock:
        batch = pa.ipc.open_stream(data).read_next_batch()
        dictionaries, stats, names, indices = json.loads(batch.schema.metadata[b"notes"])
        # Copies: they are recoded in place, and must not keep the whole message alive.
        features = batch["features"].values.to_numpy().reshape(len(batch), -1).copy()
        rows = {name: batch[name].to_numpy().copy() for name in names}
        vectors = {}
        for index in indices:
            values, places = batch[f"values{index}"], batch[f"places{index}"]
            parts = tuple(part.to_numpy() for part in (values.values, places.values, places.offsets))
            vectors[index] = csr_matrix(parts, shape=(len(batch), MAX_WIDTH), copy=True)
        return cls(features, rows, dictionaries, stats, vectors)

    def codes(self, column: str) -> Array:
        """A writable view of the column that a key of ``dictionaries`` names."""
        return self.rows[LABEL] if column == LABEL else self.features[:, int(column)]


def canonical_order(rows: Mapping[str, Array], in_runs: bool = False) -> Array:
    """By hash, within groups or keys. A key's rows are alike, and XGBoost is far faster when they lie together."""
    if "key" not in rows:
        return np.argsort(rows["hash"], kind="stable" if in_runs else None)
    keys = rows.get("group", rows["key"])
    # Rows mostly come with their keys in order or in stretches, which a stable sort is quick on. What then remains is
    # to order each key's rows, and a plain sort of the key's rank over the hash's leading bits nearly does that.
    order = np.argsort(keys, kind="stable")
    hashes, ranks = rows["hash"][order], np.cumsum(firsts(keys[order]), dtype=np.uint64)
    bits = int(ranks.max(initial=1)).bit_length()
    nearly = np.argsort(ranks << np.uint64(64 - bits) | hashes >> np.uint64(bits), kind="stable")
    hashes = hashes[nearly]
    if np.any((hashes[1:] < hashes[:-1]) & (ranks[1:] == ranks[:-1])):
        return np.lexsort((rows["hash"], keys))
    return order[nearly]
