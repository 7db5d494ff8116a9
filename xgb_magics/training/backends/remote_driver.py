"""A run for a client that the executors cannot reach: the first task does the driver's work beside its worker's."""

from __future__ import annotations

import json
import pickle
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from ...cluster.facts import Cluster
from ...core.channel import Endpoint
from ...core.columns import Schema
from ...model.model import Model
from ...monitor.state import RunState
from ...worker.ingest.chunks import parcels_of, result_row
from ...worker.server import WorkerSpec, serve
from ...worker.task import Task
from ..dataset.loading import Holdouts, load
from ..fit import Control, evaluate, fit
from ..params.validation import Settings
from ..recovery import init_model
from ..recovery.snapshot import Keeper, Progress
from ..workers import placement
from ..workers.deadlines import Deadlines
from ..workers.layout import Layout
from ..workers.pool import WorkerPool

# So that Spark hears the first task's error before it sees the others exit.
LINGER_SECONDS = 3.0


@dataclass(frozen=True)
class Remit:
    """``resumed`` are the settings to load with, and ``seconds`` how long the run has lasted."""

    cluster: Cluster
    layout: Layout
    schema: Schema
    holdouts: Holdouts
    settings: Settings
    resumed: Settings
    keeper: Keeper
    state: RunState
    deadlines: Deadlines = field(default_factory=Deadlines)
    secret: bytes = field(repr=False, default=b"")
    seconds: float = 0.0


@dataclass(frozen=True)
class Outcome:
    state: RunState
    model: Model
    progress: Progress | None


def train_apart(batches: Iterable[pa.RecordBatch], remit: Remit, task: Task) -> Iterator[pa.RecordBatch]:
    """The body of ``mapInArrow``. The first task's row is the pickled Outcome."""
    from pyspark import BarrierTaskContext

    barrier = BarrierTaskContext.get() if remit.layout.workers > 1 else None
    host = barrier.getTaskInfos()[0].address.rpartition(":")[0].strip("[]") if barrier else "127.0.0.1"
    pool = None
    if task.partition == 0:
        remit.state.began = time.monotonic() - remit.seconds
        pool = WorkerPool(host, host, remit.state.fold, lambda: None, remit.deadlines, remit.secret)
        pool.expect(remit.layout.workers)
    said = json.dumps(pool and [pool.endpoint.host, pool.endpoint.port])
    host, port = json.loads(barrier.allGather(said)[0] if barrier else said)
    start = init_model.bare_booster(remit.resumed.start)
    spec = WorkerSpec(Endpoint(host, port, remit.secret), remit.schema, remit.settings.functions, start, LINGER_SECONDS)
    if pool is None:
        serve(parcels_of(batches), spec, task)
        yield result_row(b"")
        return
    # The worker gets the other thread, as only this one can end the task while that is stuck in the collective.
    worker = threading.Thread(target=serve, args=(parcels_of(batches), spec, task), daemon=True)
    worker.start()
    outcome = _direct(pool, remit)
    pool.dismiss()
    worker.join()
    pool.close()
    yield result_row(pickle.dumps(outcome))


def _direct(pool: WorkerPool, remit: Remit) -> Outcome:
    state = remit.state
    loads = placement.seat(pool.greet(), remit.cluster, remit.layout, state)
    dataset = load(pool, loads, remit.schema, remit.holdouts, remit.resumed, state)
    model, _ = fit(pool, dataset, remit.settings, state, Control(), remit.keeper)
    evaluate(pool, state)
    return Outcome(state, model, remit.keeper.latest)
