"""Follows a run's Spark stages: through the REST API, else with the little that statusTracker knows."""

from __future__ import annotations

import functools
import json
import threading
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..cluster import jvm
from ..core.log import log, swallowed
from ..training.events import Facts
from .state import RunState, StageState

if TYPE_CHECKING:
    from pyspark import SparkContext

POLL_SECONDS = 1.0
# Once the workers have their rows, only the training stage is left and it has nothing new to say.
QUIET_POLL_SECONDS = 5.0
REQUEST_SECONDS = 10.0
# Spark sets its REST API up on the first request. That takes an idle driver 2 s, and a busy one far longer.
FIRST_REQUEST_SECONDS = 60.0
WAKE_SECONDS = 15.0
CLOSE_SECONDS = 3.0
BUS_MILLISECONDS = 1000
MOST_FAILURES = 3

# The addresses of sessions in which a run has ended. Only the first waits for the API, which may never answer.
_awaited: set[str] = set()


class StagesSeen(Facts):
    stages: Sequence[StageState]


class StageWatcher:
    """``groups`` gives the job group of each purpose. It reads the run's ``state``, and ``emit``s what it sees."""

    def __init__(
        self,
        context: SparkContext,
        groups: Mapping[str, str],
        state: Callable[[], RunState],
        emit: Callable[[StagesSeen], None],
    ) -> None:
        self._context = context
        self._tracker = jvm.status_tracker(context)
        self._url = context.uiWebUrl and f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}"
        self._groups = groups
        self._state, self._emit = state, emit
        self._stages: dict[int, StageState] = {stage.id: stage for stage in state().stages}
        self._settled_stages = {stage.id for stage in state().stages if stage.end is not None}
        self._settled_jobs: set[int] = set()
        self._profiles: dict[int, dict[str, float]] = {}
        self._cached: set[int] = set()
        self._failures = 0
        self._done = threading.Event()
        self._waking = threading.Thread(target=self._wake, name="xgb-magics-rest", daemon=True)
        self._waking.start()
        self._thread = threading.Thread(target=self._watch, name="xgb-magics-stages", daemon=True)
        self._thread.start()

    def close(self, wait: bool) -> None:
        """With ``wait``, the last figures are in the state when this returns."""
        try:
            if wait and (url := self._url) and url not in _awaited:
                _awaited.add(url)
                self._waking.join(WAKE_SECONDS)
        finally:
            self._done.set()
        self._thread.join(CLOSE_SECONDS if wait else 0)

    def _wake(self) -> None:
        for _ in range(MOST_FAILURES if self._url else 0):
            with swallowed("Waking Spark's REST API"):
                self._read_profiles(FIRST_REQUEST_SECONDS)
                return
            if self._done.wait(POLL_SECONDS):
                break
        # A host may keep the UI behind a proxy or a login.
        self._url = None

    def _watch(self) -> None:
        last = False
        while not last:
            last = self._done.wait(QUIET_POLL_SECONDS if self._state().rows else POLL_SECONDS)
            if last:
                jvm.wait_for_events(self._context, BUS_MILLISECONDS)
            with swallowed("Following Spark's stages"):
                self._poll()

    def _poll(self) -> None:
        for purpose, group in list(self._groups.items()):
            if purpose == "monitor":
                continue
            for job_id in set(self._tracker.getJobIdsForGroup(group)) - self._settled_jobs:
                if (job := self._tracker.getJobInfo(job_id)) is None:
                    continue
                ended = job.status().toString() != "RUNNING"
                ids = sorted(job.stageIds())
                for stage_id in set(ids) - self._settled_stages:
                    # Where Spark does not run the ETL ahead, its stages are part of the training job.
                    self._follow(stage_id, "ETL" if purpose == "training" and stage_id != ids[-1] else purpose)
                if ended and self._stages.keys() & ids <= self._settled_stages:
                    self._settled_jobs.add(job_id)
        self._emit(StagesSeen(sorted(self._stages.values(), key=lambda stage: (stage.start, stage.id))))

    def _follow(self, stage_id: int, purpose: str) -> None:
        info = self._tracker.getStageInfo(stage_id)
        if info is None or info.submissionTime() <= 0:
            return
        stage = StageState(
            stage_id,
            purpose,
            info.numTasks(),
            info.numCompletedTasks(),
            self._since_start(info.submissionTime() / 1000),
        )
        if stage_id not in self._tracker.getActiveStageIds():
            stage = replace(stage, end=self._state().seconds)
        if known := self._stages.get(stage_id):
            stage = replace(known, done=stage.done, end=known.end or stage.end)
        is_complete = not self._url
        if self._url and not self._waking.is_alive():
            try:
                stage, is_complete, self._failures = self._detailed(stage), True, 0
            except (OSError, ValueError, LookupError, TypeError):
                # An API that has answered before may only be busy.
                log.debug("Spark's REST API did not describe stage %s.", stage_id, exc_info=True)
                self._failures += 1
                if self._failures >= MOST_FAILURES:
                    self._url = None
        self._stages[stage_id] = stage
        if is_complete and stage.end is not None:
            self._settled_stages.add(stage_id)

    def _detailed(self, stage: StageState) -> StageState:
        data = self._get(f"stages/{stage.id}?details=false", REQUEST_SECONDS)[0]
        profile = data["resourceProfileId"]
        if profile not in self._profiles:
            self._read_profiles(REQUEST_SECONDS)
        resources, ended = self._profiles.get(profile, {}), data.get("completionTime")
        # The training stage's records are our blocks, and those of a cache are batches of rows.
        counts_rows = stage.purpose != "training" and not self._reads_cache(data)
        return replace(
            stage,
            done=data["numCompleteTasks"],
            end=ended and self._since_start(_epoch(ended)),
            cores=resources.get("cpus"),
            gpus=resources.get("gpu"),
            rows=data["inputRecords"] + data["shuffleReadRecords"] if counts_rows else None,
            shuffle_read=data["shuffleReadBytes"],
            shuffle_write=data["shuffleWriteBytes"],
            spill=data["diskBytesSpilled"],
        )

    def _reads_cache(self, data: Mapping[str, Any]) -> bool:
        if data["inputRecords"] and self._cached.isdisjoint(data["rddIds"]):
            self._cached.update(rdd["id"] for rdd in self._get("storage/rdd", REQUEST_SECONDS))
        return not self._cached.isdisjoint(data["rddIds"])

    def _read_profiles(self, seconds: float) -> None:
        self._profiles = {
            entry["id"]: {name: request["amount"] for name, request in entry["taskResources"].items()}
            for entry in self._get("environment", seconds)["resourceProfiles"]
        }

    def _get(self, path: str, seconds: float) -> Any:
        with _opener().open(f"{self._url}/{path}", timeout=seconds) as reply:
            return json.load(reply)

    def _since_start(self, epoch: float) -> float:
        return max(epoch - self._state().began_at, 0.0)


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    """With no proxy, as the UI is on this machine. Made once, as making one loads every TLS root certificate."""
    return urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _epoch(stamp: str) -> float:
    return datetime.fromisoformat(stamp.replace("GMT", "+00:00")).timestamp()
