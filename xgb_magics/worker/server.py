"""A resident worker: it greets the driver, then obeys commands until it is told to exit."""

from __future__ import annotations

import contextlib
import io
import os
import queue
import socket
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import psutil
import xgboost
from threadpoolctl import threadpool_limits
from xgboost import collective
from xgboost.tracker import RabitTracker

from ..core import events
from ..core.channel import Channel, ChannelError, Endpoint
from ..core.columns import SETS, Schema
from ..core.errors import DataError, XGBMagicsError, xgboost_reason
from .boosting import boost
from .evaluation import evaluate
from .gpus import nccl_library, usable_gpus
from .matrix import Replay, build_matrices
from .shard import Shard
from .store import Store
from .task import Task
from .telemetry import Sampler, executor_id
from .transfer import Route

REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class WorkerSpec:
    endpoint: Endpoint
    schema: Schema


def serve(parcels: Iterable[bytes], spec: WorkerSpec, task: Task) -> list[int]:
    """The body of a training task. It returns its rank, and only when the driver lets it go."""
    with contextlib.ExitStack() as held:
        channel = held.enter_context(contextlib.closing(Channel.connect(spec.endpoint)))
        # XGBoost's chatter about ranks and empty shards would reach the user's cell in local mode.
        held.enter_context(contextlib.redirect_stdout(io.StringIO()))
        held.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="xgboost")
        channel.send(_greeting(task))
        Worker(channel, parcels, spec.schema, task, held).run()
    return [task.partition]


def _greeting(task: Task) -> events.Hello:
    gpus = usable_gpus()
    return events.Hello(
        rank=task.partition,
        host=socket.gethostname(),
        executor=executor_id(),
        pid=os.getpid(),
        xgboost=xgboost.__version__,
        task_cpus=task.cpus,
        gpu_addresses=list(task.gpu_addresses),
        gpu_uuids=list(gpus.uuids),
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        no_gpu_reason=gpus.reason,
    )


class Worker:
    """XGBoost's collective and OpenMP's limit belong to a thread, so every command runs on the caller's."""

    def __init__(
        self, channel: Channel, parcels: Iterable[bytes], schema: Schema, task: Task, held: contextlib.ExitStack
    ) -> None:
        self._channel = channel
        self._parcels = parcels
        self._schema = schema
        self._rank = task.partition
        self._held = held
        self._commands: queue.SimpleQueue[events.Message] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._shard = held.enter_context(contextlib.closing(Shard(schema)))
        self._store = held.enter_context(contextlib.closing(Store(len(schema.features))))
        self._route = Route()
        self._threads = 1
        self._classes = 0
        self._objective = ""
        self._matrices: dict[str, xgboost.DMatrix] = {}
        self._booster: xgboost.Booster | None = None

    def run(self) -> None:
        handlers: dict[type, Callable[[Any], events.Message]] = {
            events.Load: self._load,
            events.Survey: self._shard.survey,
            events.Split: self._split,
            events.Track: self._track,
            events.Build: self._build,
            events.Train: self._train,
            events.Evaluate: self._evaluate,
        }
        threading.Thread(target=self._listen, name="xgb-magics-commands", daemon=True).start()
        while not isinstance(command := self._commands.get(), events.Exit):
            try:
                self._channel.send(handlers[type(command)](command))
            except Exception as error:
                # Stay in the collective: were we to leave, our peers' socket errors would hide the cause.
                reason = xgboost_reason(error)
                if not isinstance(error, XGBMagicsError | xgboost.core.XGBoostError):
                    reason = f"{type(error).__name__}: {reason}"
                self._channel.send(events.Failed(reason, traceback.format_exc(), isinstance(error, DataError)))
        # Spark keeps this process for other tasks.
        self._matrices.clear()
        self._booster = None
        self._route.release()

    def _listen(self) -> None:
        while True:
            try:
                command = self._channel.receive()
            except ChannelError:
                # The driver is gone or has given up. Nothing else ends a call blocked in the collective.
                os._exit(1)
            if isinstance(command, events.Stop):
                self._stop.set()
                continue
            if isinstance(command, events.Train):
                self._stop.clear()
            self._commands.put(command)
            if isinstance(command, events.Exit):
                return

    def _load(self, command: events.Load) -> events.Loaded:
        self._channel.send(events.Phase("loading"))
        self._threads = command.threads
        # Spark exports OMP_NUM_THREADS=1 even under a wider profile, and XGBoost caps nthread by it.
        self._held.enter_context(threadpool_limits(command.threads, "openmp"))
        if command.sample:
            process, uuid = psutil.Process(), None if command.gpu is None else usable_gpus().uuids[command.gpu]
            sampler = Sampler(self._channel, f"worker {self._rank}", lambda: [process], command.threads, uuid)
            self._held.callback(sampler.close)
        self._route = Route.to(command.gpu)
        reported = 0.0
        for parcel in self._parcels:
            self._shard.add(parcel)
            if time.monotonic() - reported > REPORT_SECONDS:
                self._channel.send(events.Rows(len(self._shard)))
                reported = time.monotonic()
        self._channel.send(events.Rows(len(self._shard)))
        loaded = replace(self._shard.seal(), route=self._route.name)
        self._channel.send(events.Phase("waiting"))
        return loaded

    def _split(self, command: events.Split) -> events.Divided:
        self._classes = len(command.classes)
        return self._shard.split(command)

    def _track(self, command: events.Track) -> events.Tracking:
        # Here and not on the driver: a tracker cannot be interrupted, but it does die with this process.
        tracker = RabitTracker(command.workers, self._channel.local_address, sortby="task")
        tracker.start()
        self._held.callback(tracker.wait_for, 30)
        return events.Tracking(tracker.worker_args())

    def _build(self, command: events.Build) -> events.Built:
        self._channel.send(events.Phase("building"))
        self._route = self._route.limited_to(command.route)
        if command.tracker is not None:
            nccl = {"dmlc_nccl_path": path} if self._route.gpu is not None and (path := nccl_library()) else {}
            # Tasks are ranked by their names as text, hence the zeros.
            self._held.enter_context(
                collective.CommunicatorContext(**command.tracker, **nccl, dmlc_task_id=f"{self._rank:06d}")
            )
        sets = {
            name: Replay(
                self._shard.batches(SETS.index(name), command.categories),
                self._store,
                self._schema.features,
                self._route,
            )
            for name in command.sets
        }
        self._shard.close()
        self._matrices = build_matrices(sets, command.max_bin, self._threads)
        self._route.release()
        return events.Built(self._route.name)

    def _train(self, command: events.Train) -> events.Trained:
        self._channel.send(events.Phase("boosting"))
        self._objective = command.params["objective"]
        report = self._channel.send if self._rank == 0 else lambda _: None
        self._booster, stopped = boost(
            command, self._matrices, self._route.device, self._threads, report, self._stop.is_set
        )
        return events.Trained(stopped, bytes(self._booster.save_raw("ubj")) if self._rank == 0 else b"")

    def _evaluate(self, _: events.Evaluate) -> events.Evaluated:
        self._channel.send(events.Phase("evaluating"))
        assert self._booster is not None
        metrics, last = {}, list(self._matrices)[-1]
        diagnostics: dict[str, Any] = {}
        for name, matrix in self._matrices.items():
            metrics[name], diagnostics = evaluate(self._booster, matrix, self._objective, self._classes, name == last)
        return events.Evaluated(metrics, {"set": last, **diagnostics} if self._rank == 0 else {})
