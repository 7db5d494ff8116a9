"""A worker's half of a split by fraction: each unit's seeded draw, and the set that it leads to."""

from __future__ import annotations

import numpy as np

from ...core.columns import TEST, TRAIN, VALID, Array
from ...core.protocol import DRAW_RANGE, Split
from ..ingest.hashing import scramble


def key_draws(keys: Array, seed: int) -> Array:
    draws: Array = scramble(scramble(keys, seed)) % np.uint64(DRAW_RANGE)
    return draws


def row_draws(sorted_hashes: Array, seed: int) -> Array:
    """Copies of a row draw separately: data with few distinct rows would otherwise lose whole patterns."""
    positions = np.arange(len(sorted_hashes), dtype=np.uint64)
    first_copy = np.maximum.accumulate(np.where(firsts(sorted_hashes), positions, np.uint64(0)))
    return key_draws(sorted_hashes + (positions - first_copy), seed)


def distinct(values: Array) -> Array:
    # Several times faster than np.unique, which hashes integers from NumPy 2.3 on.
    ordered = np.sort(values)
    result: Array = ordered[firsts(ordered)]
    return result


def lowest_draws(draws: Array, strata: Array, count: int, size: int) -> list[list[int]]:
    bounds = np.cumsum(np.bincount(strata, minlength=count))[:-1]
    groups = np.split(draws[np.argsort(strata, kind="stable")], bounds)
    return [distinct(group)[:size].tolist() for group in groups]


def assign(draws: Array, split: Split) -> Array:
    roles = np.full(len(draws), TRAIN, dtype=np.int8)
    roles[draws < np.uint64(split.valid * DRAW_RANGE)] = VALID
    roles[draws >= np.uint64((1 - split.test) * DRAW_RANGE)] = TEST
    return _pinned(roles, draws, split.pins)


def assign_folds(draws: Array, split: Split) -> Array:
    return _pinned((draws % np.uint64(len(split.folds))).astype(np.int8), draws, split.folds)


def _pinned(places: Array, draws: Array, pins: list[list[int]]) -> Array:
    for place, own in enumerate(pins):
        if own:
            pinned = np.sort(np.array(own, dtype=np.uint64))
            places[pinned.take(np.searchsorted(pinned, draws), mode="clip") == draws] = place
    return places


def firsts(ordered: Array) -> Array:
    """Marks the first of each run of equal values."""
    marks = np.ones(len(ordered), dtype=bool)
    marks[1:] = ordered[1:] != ordered[:-1]
    return marks
