"""The driver's half of a split by time: where the sets and the folds begin. Rows of one time stay together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.errors import DataError, plural
from ...core.protocol import SplitByTime, TimeCounts
from ...evaluation.histogram import Histogram, merged
from ...schema.columns import Array, Feature
from ...schema.times import Gap, as_time
from ...worker.matrix.time_split import MOST_TIMES


def choose(
    counts: Sequence[TimeCounts],
    classes: list[Any],
    valid: float,
    test: float,
    folds: int,
    gap: Gap | None,
    time: Feature,
) -> SplitByTime:
    """``valid`` and ``test`` are fractions of all rows. The training rows are cut into ``folds + 1`` periods."""
    parts = [
        Histogram(np.array(c.keys, np.int64), np.array(c.lowest), np.array([c.rows]), c.shift) for c in counts if c.keys
    ]
    if not parts:
        raise DataError("No row is left to train on. Check the data, and hold out less with --valid and --test.")
    whole = merged(parts, MOST_TIMES)
    times, rows = whole.lowest, whole.sums[0]
    given = [] if gap is None else [each.first_held for each in counts if math.isfinite(each.first_held)]
    if gap is not None and time.kind == "number":
        gap.check_counts_evenly(time.name, [*times.tolist(), *given])

    def end_before(start: float) -> float:
        end = start if gap is None or start == math.inf else gap.before(start, time.kind)
        if end <= times[0]:
            raise DataError(
                f"--gap {gap} leaves nothing to train on before {as_time(start, time.kind)}, as {time.name!r} begins "
                f"at {as_time(float(times[0]), time.kind)}. Shorten it, use fewer --folds, or hold out later rows."
            )
        return end

    shares = [share for share, asked in ((1 - test - valid, valid), (1 - test, test)) if asked]
    starts = _cuts(times, rows, shares, time.name)
    end = end_before(min([*starts, *given], default=math.inf))
    fold_starts = _cuts(
        times[times < end], rows[times < end], [k / (folds + 1) for k in range(1, folds + 1)], time.name
    )
    held = (starts[0] if valid else math.inf, starts[-1] if test else math.inf)
    return SplitByTime(classes, *held, end, [[end_before(start), start] for start in fold_starts])


def _cuts(times: Array, rows: Array, shares: Sequence[float], name: str) -> list[float]:
    """For each share, the time that has most nearly that share of the rows before it. Each period gets a time."""
    if len(times) <= len(shares):
        raise DataError(
            f"--time {name} has {plural(len(times), 'value')} to divide, and this split needs {len(shares) + 1} "
            "periods. Use fewer --folds, or a finer time."
        )
    before, places = (rows.cumsum() - rows) / rows.sum(), [0]
    for index, share in enumerate(shares):
        nearest = int(np.abs(before - share).argmin())
        places.append(min(max(nearest, places[-1] + 1), len(times) - len(shares) + index))
    return list(times[places[1:]].tolist())
