"""Workers that a run with --keep has left behind, until the next run takes them or they have to give way."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.text.units import duration
from ...monitor.state import RunState
from ..dataset.loading import Dataset
from .group import WorkerGroup

if TYPE_CHECKING:
    from ...data.source_fingerprint import SourceFingerprint

MIND_SECONDS = 0.1


@dataclass
class Kept:
    """``key`` holds the settings that shaped the workers' rows, and the lists what loading had to say."""

    worker_group: WorkerGroup
    stamp: SourceFingerprint
    key: tuple[object, ...]
    dataset: Dataset
    state: RunState
    notes: list[str]
    reasons: list[str]
    released_for: str = ""


_lock = threading.Lock()
_kept: list[Kept] = []


def reason_to_leave(worker_group: WorkerGroup, idle_since: float) -> str:
    """Why idle workers should go now. Empty if they may stay."""
    if not worker_group.is_warm:
        return "a worker was lost"
    if worker_group.has_successor:
        return "another run needed the cluster"
    if job := worker_group.queue.waiting():
        return f"{job} was waiting"
    if time.monotonic() - idle_since > worker_group.idle_seconds:
        return f"they were idle for {duration(worker_group.idle_seconds)}"
    return ""


def park(kept: Kept) -> None:
    """There is room for one: two sets of idle workers would only be in each other's way."""
    kept.worker_group.serve(None)
    with _lock:
        for other in _kept:
            other.worker_group.close()
        _kept[:] = [kept]
    threading.Thread(target=_mind, args=(kept,), name="xgb-magics-warm", daemon=True).start()


def take() -> Kept | None:
    """The caller must use its worker group, or close it."""
    with _lock:
        return _kept.pop() if _kept else None


def release() -> None:
    if (kept := take()) is not None:
        kept.worker_group.close()


def _mind(kept: Kept) -> None:
    since = time.monotonic()
    while True:
        time.sleep(MIND_SECONDS)
        with _lock:
            if not any(kept is each for each in _kept):
                return
            if reason := reason_to_leave(kept.worker_group, since):
                kept.released_for = reason
                kept.worker_group.close()
                return
