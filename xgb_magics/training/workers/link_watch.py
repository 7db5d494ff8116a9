"""Tells a broken link between workers from a slow round, by their heartbeats."""

from __future__ import annotations

import time

from ...core.protocol import Beat


class LinkWatch:
    """The workers are stuck if all wait idly inside XGBoost, or if a peer leaves the packets of one unanswered."""

    def __init__(self) -> None:
        self._beats: dict[int, Beat] = {}
        self._since: float | None = None

    def hear(self, rank: int, beat: Beat, workers: int) -> None:
        beats = self._beats = {**self._beats, rank: beat}
        all_wait = len(beats) == workers > 1 and all(each.waits for each in beats.values())
        is_stuck = all_wait or any(each.unanswered for each in beats.values())
        self._since = (self._since or time.monotonic()) if is_stuck else None

    def reset(self) -> None:
        """Call it when a worker has made progress."""
        self._beats, self._since = {}, None

    @property
    def seconds(self) -> float:
        """For how long the workers have been stuck."""
        return 0.0 if (since := self._since) is None else time.monotonic() - since

    @property
    def unanswered(self) -> tuple[int, str] | None:
        """A worker's rank, and the address that does not answer it."""
        return next(((rank, beat.unanswered) for rank, beat in sorted(self._beats.items()) if beat.unanswered), None)
