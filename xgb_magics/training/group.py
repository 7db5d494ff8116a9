"""The steps that bring a dataset onto workers: select, plan, pack and load. Runs and searches share them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..core.errors import ClusterError, ExecutorsUnfit, RowsGone, WorkerLost
from ..schema.columns import Schema
from ..worker.server import WorkerSpec
from .dataset.loading import Dataset, Loader, Sharing
from .dataset.splitting import Holdouts
from .events import JobsBegan, JobsEnded
from .launch import Backend, Launch, RunContext
from .params import init_model
from .params.validation import Settings
from .plan import Layout, Plan
from .planning import announce, check_columns, make_plan
from .workers.collective import check_ports
from .workers.exchange import assign_files
from .workers.gpu_dry_run import command_for, dry_run_on_gpus
from .workers.placement import Placement
from .workers.pool import TooFew, WorkerPool

# Where the ETL may bring more executors, its output is cut into up to this many parts, to be dealt again in parallel.
DYNAMIC_PARTS = 16
# The clusters and kinds of parameters that need no more dry runs before an ETL.
_passed_on_gpus: set[str] = set()


class WorkerGroup:
    """Workers that can be let go, and brought back without computing their data again.

    Use it from one thread at a time. Each step takes the result of the one before. After an error, call ``close``.
    """

    def __init__(self, backend: Backend, holdouts: Holdouts, monitor: bool, context: RunContext) -> None:
        self.backend = backend
        self.holdouts = holdouts
        self._monitor = monitor
        self._context = context
        self._launch: Launch | None = None
        self._schema: Schema | None = None
        self.notes: Sequence[str] = ()
        self._latest_plan: Plan | None = None
        self._has_loaded = False

    @property
    def launch(self) -> Launch:
        """The current launch, which exists from ``select`` until ``close``."""
        assert self._launch is not None
        return self._launch

    @property
    def pool(self) -> WorkerPool | None:
        return None if self._launch is None else self._launch.pool

    @property
    def is_warm(self) -> bool:
        return self._launch is not None and self._launch.is_warm

    def hand_over(self, context: RunContext) -> None:
        """Hands the workers over to another run."""
        self._context.events.emit(JobsEnded(True))
        self._context = context
        if self._launch is not None:
            self._launch.context = context

    def select(self) -> Schema:
        """Lets any earlier workers go, and opens the data."""
        self.close()
        source, events = self.backend.source, self._context.events
        source.check_running()
        source.begin()
        if self._monitor and source.spark_context is not None:
            events.emit(JobsBegan(source.spark_context, source.jobs.groups))
        self._launch = Launch(self.backend, self._context)
        if self._schema is None:
            events.step("Reading the data")
            self._schema, self.notes = self._launch.run_job("reading", source.select)
        return self._schema

    def plan(self, schema: Schema, settings: Settings, needs_reach: bool = False) -> Plan:
        """Lays the workers out on the executors or, if those are unfit, on the driver."""
        check_columns(schema, settings)
        self._context.events.note(*self.notes)
        try:
            plan = make_plan(self.launch, schema, settings, self._latest_plan, needs_reach)
        except ExecutorsUnfit as unfit:
            self._move_to_driver(unfit)
            plan = make_plan(self.launch, schema, settings, None, needs_reach)
        self._latest_plan = plan
        return plan

    def pack(self, plan: Plan, settings: Settings) -> Plan:
        """Runs the ETL, unless its output is still there. If executors have come or gone, it plans again."""
        source, events, cluster, parts = self.backend.source, self._context.events, plan.cluster, plan.layout.workers
        if not source.is_packed:
            if cluster.reaches_us and source.has_etl():
                self._try_workers(plan, settings)
            if may_grow := cluster.is_dynamic and settings.workers is None:
                parts = max(parts, min(cluster.most_executors, DYNAMIC_PARTS))
            if self._monitor:
                source.watch_etl(plan, self.launch.pool.endpoint, events)
            events.step("Computing the data")
            self.launch.run_job("ETL", lambda: source.pack(plan, parts, settings.missing, events))
            if self.backend.launcher.executors() not in (None, len(cluster.executors)):
                earlier = replace(plan, target_workers=0) if may_grow else plan
                plan = self._latest_plan = make_plan(self.launch, plan.schema, settings, earlier, False)
        events.note(*plan.layout.notes)
        return plan

    def load(self, plan: Plan, settings: Settings, sharing: Sharing | None = None) -> Dataset:
        """Starts and places the workers, which load their rows and build their matrices."""
        source, events, pool = self.backend.source, self._context.events, self.launch.pool
        events.step("Bringing the workers back" if self._has_loaded else "Computing the data")
        spec = WorkerSpec(pool.endpoint, plan.schema, settings.functions, init_model.bare_booster(settings.init_model))
        try:
            placement = self._start(plan, plan.layout, settings, spec, has_rows=True)
            self._has_loaded = True
            if ranges := source.ranges(pool.size):
                assign_files(pool, ranges)
            return Loader(pool, placement, plan.schema, self.holdouts, settings, events).load(sharing)
        except RowsGone as gone:
            self.close()
            if not source.change_to_shuffle():
                raise
            events.note(f"{gone} So the data was computed again, and took Spark's shuffle.")
        return self.open(settings, sharing)

    def open(
        self, settings: Settings, sharing: Sharing | None, on_planned: Callable[[], None] = lambda: None
    ) -> Dataset:
        """Runs all four steps, as a search does."""
        plan = self.plan(self.select(), settings, needs_reach=True)
        on_planned()
        return self.load(self.pack(plan, settings), settings, sharing)

    def close(self) -> None:
        launch, self._launch = self._launch, None
        if launch is not None:
            launch.close()
        self._context.events.emit(JobsEnded(launch is not None and launch.has_started))

    def release(self) -> None:
        """Closes the workers for good, and frees the ETL's output."""
        self.close()
        self.backend.source.release()

    @contextlib.contextmanager
    def blaming_stopped_spark(self) -> Iterator[None]:
        """If Spark has stopped, reports that instead of the original error."""
        try:
            yield
        except Exception:
            self.backend.source.check_running()
            raise

    def _move_to_driver(self, unfit: ExecutorsUnfit) -> None:
        self.backend.source.check_running()
        if self._latest_plan is not None:
            raise unfit
        if self.backend.fallback is None:
            remedy = " Or use --train-on driver." if self.backend.on_driver_because is None else ""
            raise ClusterError(f"{unfit}{remedy}") from unfit
        self.launch.close()
        self.backend = self.backend.fallback(str(unfit))
        self._launch = Launch(self.backend, self._context)

    def _try_workers(self, plan: Plan, settings: Settings) -> None:
        """Tries the GPUs and the ports before the ETL, on workers without rows, so that a fault shows early."""
        cluster, command = plan.cluster, command_for(plan.schema, settings.booster)
        # Where executors come and go, only one is sure to be there now.
        layout = replace(plan.layout, workers=1) if cluster.is_dynamic else plan.layout
        # No number decides whether a GPU takes the parameters, and the driver has judged their ranges.
        kinds = {name: value for name, value in command.params.items() if not isinstance(value, int | float)}
        where = (cluster.conf.get("spark.app.id"), cluster.executors, layout.workers, settings.side_by_side == "on")
        key = repr((where, command.types, kinds))
        tries_gpus = layout.device == "cuda" and key not in _passed_on_gpus
        if not (tries_gpus or (layout.workers > 1 and cluster.has_several_hosts and settings.side_by_side == "off")):
            return
        self._context.events.step("Checking the GPUs" if tries_gpus else "Checking the ports")
        pool = self.launch.pool
        placement = self._start(plan, layout, settings, WorkerSpec(pool.endpoint, plan.schema), has_rows=False)
        if tries_gpus:
            dry_run_on_gpus(pool, placement, command, settings.side_by_side)
            _passed_on_gpus.add(key)
        else:
            check_ports(pool)
        self.launch.close()
        self._launch = Launch(self.backend, self._context)
        announce(plan, self._launch)

    def _start(self, plan: Plan, layout: Layout, settings: Settings, spec: WorkerSpec, has_rows: bool) -> Placement:
        try:
            return self.launch.start(plan.cluster, layout, spec, self._monitor, has_rows)
        except TooFew as error:
            if settings.workers is not None and not self._has_loaded:
                raise
            self._latest_plan = replace(plan, target_workers=error.arrived)
            raise WorkerLost(error.fact) from error
