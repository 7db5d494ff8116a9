"""Follows the Spark stages of one job group."""

from __future__ import annotations

import contextlib
import threading

from pyspark import SparkContext

from .state import RunState, StageState

POLL_SECONDS = 0.5


class StageWatcher:
    def __init__(self, context: SparkContext, group: str, state: RunState) -> None:
        self._context = context
        self._group = group
        self._state = state
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="xgb-magics-stages", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join(5)

    def _watch(self) -> None:
        while not self._done.wait(POLL_SECONDS):
            # Monitoring never fails a run.
            with contextlib.suppress(Exception):
                self._poll()

    def _poll(self) -> None:
        tracker = self._context.statusTracker()
        active = set(tracker.getActiveStageIds())
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(self._group)))
        stages = filter(None, map(tracker.getStageInfo, sorted({id for job in jobs for id in job.stageIds})))
        self._state.stages = [
            StageState(s.stageId, s.numTasks, s.numCompletedTasks, s.stageId in active) for s in stages
        ]
