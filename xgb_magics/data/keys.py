"""Keys in Spark: a key is a name and not an amount, so equal values have one form and different ones stay apart."""

from __future__ import annotations

from collections.abc import Sequence


def key_sql(column: str, type_name: str) -> str:
    """A key's exact form. Adding zero makes -0.0 the same key as 0.0, and NaN is null, as it is in pandas."""
    return f"nanvl({column} + CAST(0 AS float), NULL)" if type_name in ("float", "double") else column


def hash_sql(keys: Sequence[str], *more: str) -> str:
    """Hashes keys as text, so that one has the same hash whether it is stored as an int, a long or a string."""
    return f"xxhash64({', '.join([*(f'CAST({key} AS string)' for key in keys), *more]) or 0})"


def known_hash_sql(keys: Sequence[str], *more: str) -> str:
    """That hash, or null where one of the keys is null."""
    return f"IF({' AND '.join(f'{key} IS NOT NULL' for key in keys)}, {hash_sql(keys, *more)}, NULL)"
