"""The utilisation of one worker or executor over time, in bounded memory and with its gaps kept."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ..core.protocol import UsageSample
from ..schema.columns import Array

COLUMNS = ("start", "end", "cpu", "memory", "pressure", "gpu", "gpu_memory", "gpu_total")
MOST_SAMPLES = 600
# Each sample says how long it covers, so only the channel's jitter lies between neighbours.
GAP_SECONDS = 1.0
_AVERAGED = [COLUMNS.index("cpu"), COLUMNS.index("gpu")]


@dataclass(frozen=True, eq=False)
class Usage:
    """``table`` has a row for each sample, with NaN for what was not measured."""

    table: Array = field(default_factory=lambda: np.empty((0, len(COLUMNS))))

    def with_sample(self, sample: UsageSample, now: float) -> Usage:
        measured = [getattr(sample, name) for name in COLUMNS[2:]]
        table = np.vstack([self.table, np.array([max(now - sample.seconds, 0), now, *measured], dtype=float)])
        return Usage(coarsen(table, 2 * now / MOST_SAMPLES) if len(table) > MOST_SAMPLES else table)

    def mean(self, name: str, start: float = 0.0, end: float = np.inf) -> float | None:
        rows = self._between(name, start, end)
        return float(np.average(rows[:, COLUMNS.index(name)], weights=rows[:, 1] - rows[:, 0])) if len(rows) else None

    def covered(self, name: str, end: float) -> float:
        """For how many seconds before ``end`` it was measured."""
        rows = self._between(name, 0.0, end)
        return float((rows[:, 1] - rows[:, 0]).sum())

    def peak(self, name: str) -> float | None:
        rows = self._between(name, 0.0, np.inf)
        return float(rows[:, COLUMNS.index(name)].max()) if len(rows) else None

    def _between(self, name: str, start: float, end: float) -> Array:
        """The samples that measured it, and whose middle lies in that time."""
        table = self.table
        middle = table[:, :2].mean(axis=1)
        rows: Array = table[(middle >= start) & (middle <= end) & ~np.isnan(table[:, COLUMNS.index(name)])]
        return rows


def coarsen(table: Array, seconds: float) -> Array:
    """Samples merged into steps of about that length: loads by their mean, and memory by its peak.

    A gap shorter than a step is absorbed, which bounds the result. A longer one stays.
    """
    if len(table) < 2:
        return table
    steps = (table[:, 0] + table[:, 1]) // (2 * seconds)
    firsts = np.flatnonzero(np.append(True, np.diff(steps) > 0))
    merged: Array = np.fmax.reduceat(table, firsts)
    merged[:, 0] = table[firsts, 0]
    loads = table[:, _AVERAGED]
    lengths = (table[:, 1:2] - table[:, :1]) * ~np.isnan(loads)
    with np.errstate(invalid="ignore"):
        merged[:, _AVERAGED] = np.add.reduceat(np.nan_to_num(loads) * lengths, firsts) / np.add.reduceat(
            lengths, firsts
        )
    return merged


def line(table: Array, name: str) -> tuple[Array, Array]:
    """Times and values of a line that spans each stretch of samples, with NaN at every gap."""
    values = table[:, COLUMNS.index(name)]
    missing = np.isnan(values)
    breaks = (table[1:, 0] - table[:-1, 1] > GAP_SECONDS) | missing[1:] | missing[:-1]
    opens, closes = np.append(True, breaks)[: len(table)], np.append(breaks, True)[: len(table)]
    times = np.column_stack([table[:, 0], table[:, :2].mean(axis=1), table[:, 1], table[:, 1]])
    points = np.column_stack([values, values, values, np.full(len(table), np.nan)])
    wanted = np.column_stack([opens, np.ones(len(table), dtype=bool), closes, closes]) & ~missing[:, None]
    return times[wanted], points[wanted]
