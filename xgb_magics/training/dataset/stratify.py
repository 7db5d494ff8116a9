"""Stratifies a split by fraction: assigns the rows or keys of rare classes to sets exactly.

A unit is a row, or a --split-by key. Each has a seeded draw, and normally the draw decides its set.
A class with few units is divided exactly instead, and every class gets a unit in every set that it can.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...schema.columns import SETS, TEST, TRAIN, VALID


def sample_size(classes: int) -> int:
    """How many of each class's lowest draws a worker reports. A class with fewer units is known whole."""
    return max(min(200_000 // max(classes, 1), 1000), 20)


def choose_pins(samples: Sequence[Sequence[int]], size: int, valid: float, test: float) -> list[list[int]]:
    """The draws pinned to each set. ``samples`` holds each class's lowest draws, sorted, at most ``size``."""
    shares = {role: share for role, share in ((VALID, valid), (TEST, test)) if share}
    rarest_first = sorted(filter(None, samples), key=len)
    pins: dict[int, int] = {}
    # A key can hold several classes. A training row is reserved for each class first.
    for draws in rarest_first:
        if not any(draw in pins for draw in draws):
            pins[draws[-1]] = TRAIN
    for draws in rarest_first:
        whole = len(draws) < size
        free = [draw for draw in reversed(draws) if draw not in pins]
        wanted = {role: max(round(share * len(draws)), 1) if whole else 1 for role, share in shares.items()}
        # One unit for each set first, so that a large share cannot starve a small one.
        for quota in (dict.fromkeys(wanted, 1), wanted):
            for role, count in quota.items():
                lacking = count - sum(pins.get(draw) == role for draw in draws)
                for _ in range(min(lacking, len(free))):
                    pins[free.pop()] = role
        if whole:
            pins.update(dict.fromkeys(free, TRAIN))
    return [[draw for draw, pinned in pins.items() if pinned == role] for role in range(len(SETS))]


def deal_folds(samples: Sequence[Sequence[int]], held_out: Collection[int], folds: int) -> list[list[int]]:
    """Returns the draws pinned to each fold. A class's units are dealt in turn, so a rare class reaches most folds."""
    pins: dict[int, int] = {}
    for draws in sorted(samples, key=len):
        for draw in draws:
            if draw not in held_out:
                pins.setdefault(draw, len(pins) % folds)
    return [[draw for draw, pinned in pins.items() if pinned == fold] for fold in range(folds)]
