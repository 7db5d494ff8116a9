"""Workers that hold one dataset. They can be let go and brought back without computing it again."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar

from ...cluster.answers import check_xgboost
from ...cluster.errors import loss_in
from ...cluster.facts import Cluster
from ...core import protocol
from ...core.channel import HOST_SETTING
from ...core.columns import Schema
from ...core.errors import ClusterError, TrainingError, WorkerLost, plural
from ...core.text.units import duration
from ...monitor.state import RunState, WorkerState
from ...worker.server import WorkerSpec
from ..backends.base import Backend
from ..backends.remote_driver import RemoteJobSpec, RemoteResult
from ..dataset.loading import Dataset, Holdouts, Sharing, load
from ..params.dry_run import dry_run
from ..params.task import check_roles
from ..params.validation import Settings
from ..recovery import init_model
from ..recovery.snapshot import SnapshotStore
from . import placement
from .deadlines import setting
from .gpu_dry_run import command_for, dry_run_on_gpus
from .layout import Layout, check_capacity, plan_again, plan_layout
from .pool import TooFew, WorkerPool

if TYPE_CHECKING:
    from ...monitor.stages import StageWatcher

EXIT_SECONDS = 10.0
LOOK_SECONDS = 2.0
# Where the ETL may bring more executors, its output is cut into up to this many parts, to be dealt again in parallel.
DYNAMIC_PARTS = 16
# The only Spark settings that a run keeps: the rest may hold credentials, and reports get shared.
_ADVISED_ON = ("spark.master", "spark.plugins", "spark.rapids.memory.gpu.pool", "spark.rapids.sql.mode")


class OutOfReach(ClusterError):
    """The executors cannot connect to this Spark Connect client."""


@dataclass(frozen=True)
class RunContext:
    """Whoever the workers serve now. ``keep_waiting`` is called often. It and ``approve`` raise to give up."""

    state: RunState
    keep_waiting: Callable[[], None]
    checked: threading.Event = field(default_factory=threading.Event)
    approve: Callable[[Schema], None] = lambda _: None


class WorkerGroup:
    """Used from one thread at a time. ``pool`` is None while the workers are away."""

    _openings = itertools.count(1)
    _latest_opening = 0
    # The clusters and kinds of parameters that need no more dry runs before an ETL.
    _passed_on_gpus: ClassVar[set[str]] = set()

    def __init__(self, backend: Backend, holdouts: Holdouts, monitor: bool) -> None:
        self._backend = backend
        self._holdouts = holdouts
        self._monitor = monitor
        self._deadlines = backend.deadlines
        self._stage: Future[None] | None = None
        self._watcher: StageWatcher | None = None
        self._selection: tuple[Schema, tuple[str, ...]] | None = None
        self._plan: tuple[Cluster, Layout] | None = None
        # The workers to come back with, where there is room.
        self._strength = 0
        self._context: RunContext | None = None
        self._opening = 0
        self._looked = self._fed = 0.0
        self.pool: WorkerPool | None = None
        self.queue = self._backend.queue
        self.idle_seconds = self._deadlines.idle

    @property
    def has_successor(self) -> bool:
        """In local mode a later run waits for no slot, but it does need the memory and the GPU."""
        return self._opening != WorkerGroup._latest_opening

    @property
    def is_warm(self) -> bool:
        return self.pool is not None and self._stage is not None and not self._stage.done() and self.pool.is_whole

    def serve(self, context: RunContext | None) -> None:
        self._context = context
        self._stop_watching()

    def open(self, settings: Settings, sharing: Sharing | None = None) -> Dataset:
        """After an error, call ``close``; or after OutOfReach, ``train_remotely``."""
        assert self._context is not None
        state, backend = self._context.state, self._backend
        backend.begin()
        self._opening = WorkerGroup._latest_opening = next(WorkerGroup._openings)
        self._looked = self._fed = time.monotonic()
        self._watcher = backend.watch_stages(state) if self._monitor else None
        pool = self._listen()
        if self._selection is None:
            state.step = "Reading the data"
            self._selection = backend.jobs.run("reading", backend.select, self.keep_waiting)
        schema, notes = self._selection
        self._context.approve(schema)
        check_roles(schema, settings.booster)
        if settings.init_model:
            init_model.check_schema(schema, settings.init_model)
        if not schema.vectors:
            dry_run(settings.booster, schema.features)
        state.notes.extend(notes)
        cluster, layout = self._lay_out(pool, settings, state)
        self._context.checked.set()
        if not backend.is_packed:
            if layout.device == "cuda" and cluster.reaches_us and backend.has_etl(layout.workers):
                pool = self._dry_run_on_gpus(pool, schema, cluster, layout, settings, state)
            cluster, layout = self._pack(pool, cluster, layout, settings, state)
        state.notes.extend(layout.notes)
        if not cluster.reaches_us:
            raise OutOfReach(
                f"The executors cannot connect to this Spark Connect client at {pool.endpoint.host}, which a search "
                f"needs. Set {HOST_SETTING} to an address that they can reach, or run the notebook on the cluster."
            )
        state.step = "Bringing the workers back" if state.fingerprint is not None else "Computing the data"
        spec = WorkerSpec(pool.endpoint, schema, settings.functions, init_model.bare_booster(settings.init_model))
        hellos = self._launch(pool, layout, settings, state, "training", lambda: backend.run(layout, spec))
        loads = [replace(load, sample=self._monitor) for load in placement.seat(hellos, cluster, layout, state)]
        return load(pool, loads, schema, self._holdouts, settings, state, sharing)

    def train_remotely(self, settings: Settings, resumed: Settings, snapshots: SnapshotStore) -> RemoteResult:
        """The whole run inside the workers' stage. ``resumed`` are the settings that ``open`` was given."""
        backend = self._backend
        assert self._context is not None
        assert self._plan is not None
        assert self._selection is not None
        state, alone = self._context.state, replace(snapshots, on_snapshot=None)
        job = RemoteJobSpec(*self._plan, self._selection[0], self._holdouts, settings, resumed, alone, state)
        state.step = "Training, with no live view"
        return backend.jobs.run("training", lambda: backend.run_remotely(job), self.keep_waiting)

    def close(self) -> None:
        self._dismiss()
        self._stop_watching()
        self._stage = None

    def _listen(self) -> WorkerPool:
        self.pool = WorkerPool(*self._backend.addresses(), self._apply, self.keep_waiting, self._deadlines)
        return self.pool

    def _dismiss(self) -> None:
        pool, self.pool = self.pool, None
        if pool is not None:
            if pool.dismiss():
                self._backend.jobs.finish(EXIT_SECONDS)
            # Before the channels close: Spark would take the workers' exits for failures, and start them again.
            with contextlib.suppress(Exception):
                self._backend.jobs.cancel()
            pool.close()
            self._backend.end()

    def keep_waiting(self) -> None:
        if self._context is not None:
            self._context.keep_waiting()
            if self.pool is not None and self.pool.is_whole:
                self._context.state.holding_up, self._context.state.quiet = self.queue.waiting(), self.pool.quiet()
                self._fed = time.monotonic()
            # A pool that has lost a worker is about to name it, which Spark cannot.
            elif time.monotonic() - self._looked > LOOK_SECONDS and not (self.pool and self.pool.has_lost):
                self._look_at_spark()
        if self._stage is not None and self._stage.done():
            if (error := self._stage.exception()) is not None:
                raise loss_in(error) or error
            raise TrainingError("The training stage ended before its workers were done. See the executors' logs.")

    def _look_at_spark(self) -> None:
        """Spark itself would wait for ever: for a free slot, or for an executor that has gone."""
        self._looked = time.monotonic()
        if not self._backend.jobs.are_starved():
            self._fed = self._looked
        elif self._looked - self._fed > self._deadlines.start:
            raise ClusterError(
                f"Spark has had no room for this run's tasks for {duration(self._deadlines.start)}. End the jobs that "
                f"hold its executors, check that it can get any, or raise {setting('start')}."
            )
        if self._stage is not None and self._plan and not self._plan[0].is_dynamic and self._has_shrunk(self._plan[0]):
            raise WorkerLost("An executor was lost before the workers had all started.")

    def _has_shrunk(self, before: Cluster) -> bool:
        now = self._backend.executors()
        return now is not None and now < len(before.executors)

    def _stop_watching(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher is not None:
            watcher.close(wait=self._stage is not None)

    def _apply(self, rank: int, event: protocol.Message) -> None:
        if (context := self._context) is not None:
            context.state.apply(rank, event)

    def _lay_out(self, pool: WorkerPool, settings: Settings, state: RunState) -> tuple[Cluster, Layout]:
        backend, demand = self._backend, None if self._strength else settings.workers
        if self._plan is not None and not self._plan[0].is_dynamic:
            deadline = time.monotonic() + self._deadlines.replacement
            while self._has_shrunk(self._plan[0]) and time.monotonic() < deadline:
                state.step = "Waiting for an executor to replace a lost one"
                self.keep_waiting()
                time.sleep(0.1)
        state.step = "Waiting for executors"
        seen = backend.inspect(self.keep_waiting, lambda found: check_capacity(found, demand, settings.device))
        state.step = "Checking the executors"
        cluster = backend.jobs.run("check", lambda: backend.probe(seen, pool.endpoint), self.keep_waiting)
        wishes = (settings.device, settings.wants_gpu)
        if not cluster.reaches_us and cluster.is_dynamic:
            # With no barrier, and no driver to ask, workers could not find each other.
            self._strength = 1
            state.notes.append("One worker trains, as Spark's dynamic allocation allows no more without a live view.")
        if self._strength:
            layout = plan_again(cluster, settings.workers, self._strength, *wishes)
        else:
            layout = plan_layout(cluster, settings.workers, *wishes)
        if self._plan is not None and layout.workers < self._plan[1].workers:
            state.notes.append(
                f"The cluster has shrunk, so {plural(layout.workers, 'worker')} of {self._plan[1].workers} went on."
            )
        if layout.device == "cpu":
            dry_run(settings.booster, on_cpu=True)
        self._plan, self._strength = (cluster, layout), self._strength or layout.workers
        state.reasons = list(layout.reasons)
        state.workers = [WorkerState(rank) for rank in range(layout.workers)]
        state.device, state.python_memory, state.layout = layout.device, cluster.python_memory, ""
        state.conf = {key: cluster.conf[key] for key in _ADVISED_ON if key in cluster.conf}
        return cluster, layout

    def _pack(
        self, pool: WorkerPool, cluster: Cluster, layout: Layout, settings: Settings, state: RunState
    ) -> tuple[Cluster, Layout]:
        """The plan for the cluster that the ETL leaves behind."""
        backend, parts = self._backend, layout.workers
        if may_grow := cluster.is_dynamic and settings.workers is None:
            parts = max(parts, min(cluster.most_executors, DYNAMIC_PARTS))
        if self._monitor:
            backend.watch_etl(cluster, parts, pool.endpoint, state)
        state.step = "Computing the data"
        backend.jobs.run("ETL", lambda: backend.pack(cluster, parts, settings.missing), self.keep_waiting)
        if backend.executors() in (None, len(cluster.executors)):
            return cluster, layout
        self._strength = 0 if may_grow else self._strength
        return self._lay_out(pool, settings, state)

    def _dry_run_on_gpus(
        self, pool: WorkerPool, schema: Schema, cluster: Cluster, layout: Layout, settings: Settings, state: RunState
    ) -> WorkerPool:
        """Before the ETL, on workers without rows. Returns the pool for those with rows, which will do it again."""
        # Where executors come and go, only one is sure to be there now.
        layout = replace(layout, workers=1) if cluster.is_dynamic else layout
        command = command_for(schema, settings.booster)
        # No number decides whether a GPU takes the parameters, and the driver has judged their ranges.
        kinds = {name: value for name, value in command.params.items() if not isinstance(value, int | float)}
        where = (cluster.conf.get("spark.app.id"), cluster.executors, layout.workers, settings.side_by_side == "on")
        key = repr((where, command.types, kinds))
        if key in WorkerGroup._passed_on_gpus:
            return pool
        state.step, spec = "Checking the GPUs", WorkerSpec(pool.endpoint, schema)
        hellos = self._launch(pool, layout, settings, state, "check", lambda: self._backend.run(layout, spec, False))
        gpus = [load.gpu for load in placement.place(hellos, cluster, layout)]
        dry_run_on_gpus(pool, gpus, command, settings.side_by_side)
        WorkerGroup._passed_on_gpus.add(key)
        self._dismiss()
        self._stage, state.workers = None, [WorkerState(worker.rank) for worker in state.workers]
        return self._listen()

    def _launch(
        self,
        pool: WorkerPool,
        layout: Layout,
        settings: Settings,
        state: RunState,
        purpose: str,
        run: Callable[[], None],
    ) -> list[protocol.Hello]:
        pool.expect(layout.workers)
        self._stage = self._backend.jobs.start(purpose, run)
        try:
            hellos = pool.greet()
        except TooFew as error:
            if settings.workers is not None and state.fingerprint is None:
                raise
            self._strength = error.arrived
            raise WorkerLost(error.fact) from error
        for hello in hellos:
            check_xgboost(hello.xgboost)
        return hellos
