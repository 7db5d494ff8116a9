"""Finds the application's other Spark jobs that wait for the slots that our workers hold."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..core.errors import shorten
from ..core.log import swallowed
from . import jvm

if TYPE_CHECKING:
    from pyspark import SparkContext

POLL_SECONDS = 0.5


class Queue:
    """The queue of a session that does not show its jobs, so none is ever seen waiting."""

    def waiting(self) -> str:
        return ""

    def is_clear(self) -> bool:
        return True


class JobQueue(Queue):
    """Polls Spark at most twice a second, however often it is asked. ``groups`` returns our own job groups."""

    def __init__(self, context: SparkContext, groups: Callable[[], Iterable[str]]) -> None:
        self._context = context
        self._groups = groups
        self._due = 0.0
        self._ours: set[int] = set()
        self._others: set[int] = set()
        self._queued: set[int] = set()
        self._waited: set[int] = set()
        self._waiting = ""

    def waiting(self) -> str:
        """The name of another job that has queued tasks, if some job had at the last poll too. Otherwise ""."""
        self._poll()
        return self._waiting

    def is_clear(self) -> bool:
        """Whether every job that was seen waiting has ended, and no other has taken its place."""
        self._poll()
        return not self._waited

    def _poll(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + POLL_SECONDS
        before, self._queued, self._waiting = self._queued, set(), ""
        waited, self._waited = self._waited, set()
        # A Spark that has stopped has no queue.
        with swallowed("Looking for waiting jobs"):
            tracker = self._context.statusTracker()
            active = set(tracker.getActiveJobsIds())
            if active - self._ours - self._others:
                self._ours = {job for group in list(self._groups()) for job in tracker.getJobIdsForGroup(group)}
            self._others = active - self._ours
            running = set(tracker.getActiveStageIds()) if self._others else set()
            for job in self._others:
                info = tracker.getJobInfo(job)
                stages = filter(None, map(tracker.getStageInfo, running & set(info.stageIds if info else ())))
                if any(stage.numTasks > stage.numActiveTasks + stage.numCompletedTasks for stage in stages):
                    self._queued.add(job)
            if before and self._queued:
                self._waiting = self._describe(min(self._queued))
            # A query often runs several jobs, so one that is queued right after another counts as waiting too.
            self._waited = set(filter(self._will_end, waited & active)) | (self._queued if waited or before else set())

    def _will_end(self, job: int) -> bool:
        """False for another run's workers, which may stay warm for long. They leave once our own job is queued."""
        return not re.fullmatch(r"xgb-magics-\w+-training", jvm.job_labels(self._context, job)[0])

    def _describe(self, job: int) -> str:
        what = jvm.job_labels(self._context, job)[1]
        # A DataFrame's job is named after a closure of Spark's own.
        return f"Spark job {job} ({shorten(what, 60)})" if what and "$anonfun" not in what else f"Spark job {job}"
