"""The first worker's reports to the driver from the boosting loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

import xgboost

from ...core.log import swallowed
from ...core.metrics import mean_scores
from ...core.protocol import Message, Round, Snapshot

LEAST_SECONDS = 0.2
# A snapshot costs more as the model grows, so they become rarer and take at most this share of the time.
SHARE_OF_TIME = 0.005


class Reporter:
    """Sends every round's scores and, with ``snapshots``, now and then the booster."""

    def __init__(self, send: Callable[[Message], None], snapshots: bool) -> None:
        self._send = send
        self._snapshots = snapshots
        self._due = -math.inf
        self._latest: tuple[xgboost.Booster, int] | None = None

    def __call__(self, event: Round, booster: xgboost.Booster, is_last: bool) -> None:
        self._send(event)
        began = time.monotonic()
        self._latest = (booster, booster.num_boosted_rounds()) if self._snapshots and not is_last else None
        if self._snapshots and (is_last or began >= self._due):
            spent = time.thread_time()
            self._send(Snapshot(bytes(booster.save_raw("ubj"))))
            self._due = began + max((time.thread_time() - spent) / SHARE_OF_TIME, LEAST_SECONDS)

    def salvage(self) -> None:
        """Sends the booster as of the last reported round. Another thread calls it when the boosting is stuck."""
        if self._latest is not None:
            with swallowed("Copying the trees of a run that is stuck"):
                self._send(Snapshot(bytes(self._latest[0][: self._latest[1]].save_raw("ubj"))))


class MeanReporter:
    """For folds that train in turn: keeps the earlier folds' scores, and sends the mean of all during the last."""

    def __init__(self, send: Callable[[Message], None], folds: int) -> None:
        self._send = send
        self._folds = folds
        self._curves: list[dict[int, dict[str, float]]] = [{}]

    def __call__(self, event: Round, booster: xgboost.Booster, is_last: bool) -> None:
        self._curves[-1][event.number] = event.scores["valid"]
        if len(self._curves) == self._folds:
            # A fold that stopped early stays where it ended.
            latest = [curve.get(event.number) or curve[max(curve)] for curve in self._curves]
            self._send(replace(event, scores={"valid": mean_scores(latest)}))
        elif is_last:
            self._curves.append({})
