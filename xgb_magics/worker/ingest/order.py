"""The canonical order of rows, which follows from their content alone: by hash, within groups or keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ...schema.columns import Array


def leading_column(names: Collection[str]) -> str:
    """The column that rows are ordered by first. Its values are spread evenly over 64 bits."""
    return "group" if "group" in names else "key" if "key" in names else "hash"


def canonical_order(rows: Mapping[str, Array]) -> Array:
    """A key's rows are alike, and XGBoost is far faster if they are adjacent. Equal rows keep their order."""
    order, leading = stable_order(rows["hash"]), leading_column(rows)
    return order if leading == "hash" else order.take(stable_order(rows[leading].take(order)))


def stable_order(hashes: Array) -> Array:
    """A stable argsort. NumPy sorts plain numbers far faster, so each hash's last bits make way for its index."""
    if not len(hashes):
        return np.empty(0, np.intp)
    low, index_bits = hashes.min(), (len(hashes) - 1).bit_length()
    index_mask = np.uint64(2**index_bits - 1)
    packed = hashes - low
    packed <<= np.uint64(64 - max(int(packed.max()).bit_length(), 1))
    packed &= ~index_mask
    packed |= np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    packed &= index_mask
    order: Array = packed.view(np.intp)
    # Hashes that differ only in those last bits are still in the order of their indices.
    ordered = hashes.take(order)
    return order.take(ordered.argsort(kind="stable")) if (ordered[1:] < ordered[:-1]).any() else order
