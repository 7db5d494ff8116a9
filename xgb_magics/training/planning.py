"""The plan step: waits for the executors, probes them, and lays the workers out on them."""

from __future__ import annotations

import time

from ..cluster.facts import Cluster, Patience
from ..core.channel import HOST_SETTING
from ..core.errors import ExecutorsUnfit, plural
from ..core.log import log
from ..devices.gpus import usable_gpus
from ..schema.columns import Schema
from .dataset.memory import check_gpu_bins
from .dataset.task import check_roles
from .events import Planned
from .launch import Launch
from .params import init_model
from .params.constraints import check_names
from .params.dry_run import dry_run
from .params.validation import Settings
from .plan import Plan, check_capacity, first_notes, plan_again, plan_layout


def check_columns(schema: Schema, settings: Settings) -> None:
    """Refuses parameters that do not fit the columns, before any job."""
    check_roles(schema, settings.booster)
    if settings.init_model:
        init_model.check_schema(schema, settings.init_model)
    if not schema.vectors:
        check_names(settings.booster, schema.features, schema.left_out)
        dry_run(settings.booster, schema.features)


def make_plan(launch: Launch, schema: Schema, settings: Settings, earlier: Plan | None, needs_reach: bool) -> Plan:
    """``earlier`` is the run's last plan. With ``needs_reach``, executors that cannot connect to us are unfit."""
    events, cluster = launch.context.events, look_at_cluster(launch, settings, earlier)
    if needs_reach and not cluster.reaches_us:
        raise ExecutorsUnfit(
            f"The executors cannot connect to this Spark Connect client at {launch.pool.endpoint.host}, which a search "
            f"on them needs. Set {HOST_SETTING} to an address that they can reach."
        )
    if earlier is None:
        has_gpu = bool(launch.backend.fallback and not cluster.visible_gpus and usable_gpus().uuids)
        events.note(*first_notes(cluster, settings.workers, settings.device, has_gpu))
    target, devices = earlier.target_workers if earlier else 0, (settings.device, settings.wants_gpu)
    if not cluster.reaches_us and cluster.is_dynamic:
        # With no barrier, and no driver to ask, workers could not find each other.
        target = 1
        events.note("One worker trains, as Spark's dynamic allocation allows no more without a live view.")
    if target:
        layout = plan_again(cluster, settings.workers, target, *devices)
    else:
        layout = plan_layout(cluster, settings.workers, *devices)
    log.debug("On %s, the plan is %s.", cluster.executors, layout)
    if earlier and layout.workers < (before := earlier.layout.workers):
        events.note(f"The cluster has shrunk, so {plural(layout.workers, 'worker')} of {before} went on.")
    launch.backend.source.restrictions.check(cluster, layout.workers, settings.side_by_side, settings.external_memory)
    if layout.device == "cpu":
        dry_run(settings.booster, on_cpu=True)
    else:
        # Before the ETL, only an earlier model's categories are known.
        check_gpu_bins(cluster, settings.earlier_features or schema.features, settings.booster)
    announce(plan := Plan(schema, cluster, layout, target or layout.workers), launch)
    return plan


def announce(plan: Plan, launch: Launch) -> None:
    events, cluster, layout = launch.context.events, plan.cluster, plan.layout
    events.emit(Planned(layout.workers, layout.device, cluster.conf, cluster.python_memory, layout.reasons))
    if (because := launch.backend.on_driver_because) is not None:
        say = events.note if because else events.reason
        say(f"Trains on the driver, and Spark runs only the ETL. {because}".strip())


def look_at_cluster(launch: Launch, settings: Settings, earlier: Plan | None, tries_port: bool = True) -> Cluster:
    events, source, launcher = launch.context.events, launch.backend.source, launch.backend.launcher
    deadline = time.monotonic() + source.deadlines.replacement
    while earlier and launch.backend.has_fewer_executors(earlier.cluster) and time.monotonic() < deadline:
        events.step("Waiting for an executor to replace a lost one")
        launch.check()
        time.sleep(0.1)

    def waiting(seen: Cluster | None) -> None:
        if seen is not None and seen.shortfall:
            events.step(f"{seen.shortfall}. With --workers, a run starts on fewer")
        launch.check()

    demand = None if earlier and earlier.target_workers else settings.workers
    # After a loss, the replacement's deadline has already passed.
    patience = Patience(source.deadlines.start, 0 if earlier else settings.workers)
    events.step("Waiting for executors")
    seen = launcher.inspect(
        source.jobs, waiting, lambda found: check_capacity(found, demand, settings.device), patience
    )
    events.step("Checking the executors")
    return launch.run_job("check", lambda: launcher.probe(seen, launch.pool.endpoint if tries_port else None))
