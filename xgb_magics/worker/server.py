"""A resident worker: it greets the driver, then obeys commands until it is told to exit."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import os
import queue
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import xgboost
from xgboost import collective
from xgboost.tracker import RabitTracker

from ..core import protocol
from ..core.channel import Channel, ChannelError, Endpoint
from ..core.errors import DataError
from ..core.functions import Functions
from ..devices.contexts import hide_gpus, off_gpu
from ..devices.gpu_meter import free_bytes
from ..devices.gpus import usable_gpus
from ..devices.reuse import end_process_after_task
from ..devices.transfer import Route
from ..evaluation.profile import Profile
from ..evaluation.repeats import repeats_of
from ..inference.scorer import Scorer, ScoringSpec
from ..schema.columns import TRAIN, Schema
from ..schema.samples import Sample
from .boosting.dry_run import boost_on_device
from .boosting.fitter import Fitter
from .exchange import Exchange
from .failures import failure_of
from .heartbeat import beating
from .ingest.chunks import blocks_of, result_row
from .ingest.files import Block
from .links import Ports, chooses_worker_port, reach
from .matrix.builder import MatrixCache
from .matrix.continuation import MARGINS_ARE_SLOW
from .matrix.sets import add_sets
from .matrix.shard import BATCH_BYTES, Shard, features_of
from .peers import Peers
from .summarising import profile_of
from .system import nccl
from .system.memory import machine_room, own_room, release_freed_memory, room_of_worker
from .system.telemetry import Sampler, executor_id
from .task import Task
from .threads import thread_pools

REPORT_SECONDS = 0.25
# The shares of free memory for the threads' batches (about three a thread), and for the rows of a worker on a GPU.
THREADS_SHARE, ROWS_SHARE = 1 / 4, 1 / 3


@dataclass(frozen=True)
class WorkerSpec:
    """``start`` is a booster to continue from. A worker exits ``linger`` seconds after it has lost the driver."""

    endpoint: Endpoint
    schema: Schema
    functions: Functions = field(default_factory=Functions)
    start: bytes = field(repr=False, default=b"")
    linger: float = 0.0
    # Under --per, a value near the labels, from which all groups measure their variance.
    centre: float | None = None


def serve(blocks: Iterable[Block], spec: WorkerSpec, task: Task) -> list[int]:
    """The body of a training task. It returns the worker's rank, once the driver has sent Exit."""
    with contextlib.ExitStack() as held:
        channel = held.enter_context(contextlib.closing(Channel.connect(spec.endpoint)))
        held.enter_context(quietly())
        channel.send(greeting(task))
        exchange = Exchange(spec.endpoint)
        held.enter_context(beating(channel, exchange.silent_peer))
        Worker(channel, blocks, spec, task, held, exchange).run()
    return [task.partition]


def serve_chunks(batches: Iterable[pa.RecordBatch], spec: WorkerSpec, task: Task) -> Iterator[pa.RecordBatch]:
    serve(blocks_of(batches), spec, task)
    yield result_row(b"")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides XGBoost's output about ranks and empty shards, which would reach the user's cell in local mode."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="xgboost")
        warnings.filterwarnings("ignore", ".*Empty dataset at worker")
        yield


def greeting(task: Task) -> protocol.Hello:
    gpus = usable_gpus()
    return protocol.Hello(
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


@off_gpu
def _profile(spec: ScoringSpec, samples: list[Sample], threads: int, is_keyed: bool) -> Profile:
    return profile_of(Scorer(spec, None, threads), samples[0], next(iter(samples[1:]), None), is_keyed)


class Worker:
    """Obeys the driver's commands, all on one thread, since XGBoost's collective and OpenMP's limit are per thread.

    Under --per there is no ``channel``: the driver's code is in the same process, and calls ``obey`` itself.
    """

    def __init__(
        self,
        channel: Channel | None,
        blocks: Iterable[Block],
        spec: WorkerSpec,
        task: Task,
        held: contextlib.ExitStack,
        exchange: Exchange | None = None,
    ) -> None:
        self._link = channel
        self._send: Callable[[protocol.Message], None] = channel.send if channel else lambda _: None
        self._blocks = blocks
        self._spec = spec
        self._rank = task.partition
        self._held = held
        self._commands: queue.SimpleQueue[protocol.Message] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._shard = Shard(spec.schema)
        held.callback(lambda: self._shard.close())
        self._cache = held.enter_context(contextlib.closing(MatrixCache(spec.schema.features)))
        self._joined = contextlib.ExitStack()
        self._peers = Peers(self._send, task.partition)
        self._exchange = held.enter_context(contextlib.closing(exchange or Exchange(spec.endpoint)))
        self._ports = held.enter_context(contextlib.closing(Ports()))
        self.fitter = Fitter(self._cache, self._peers, self._send, self._stop.is_set, spec.functions, spec.centre)
        self._route = Route()
        # For the profile: a sample of the training rows, and one of the first held-out set.
        self._samples: list[Sample] = []

    @property
    def _channel(self) -> Channel:
        assert self._link is not None
        return self._link

    def obey(self, command: protocol.Message) -> protocol.Message:
        handlers: dict[type, Callable[[Any], protocol.Message]] = {
            protocol.DryRun: self._dry_run,
            protocol.FindFiles: self._exchange.find,
            protocol.Offer: lambda command: self._exchange.offer(command, self._shard.blocks()),
            protocol.Serve: lambda command: self._exchange.serve(command, self._channel.local_address),
            protocol.Assign: self._exchange.assign,
            protocol.Load: self._load,
            protocol.Share: self._share,
            protocol.SampleDraws: lambda command: self._shard.sample_draws(command),
            protocol.CountTimes: lambda _: self._shard.count_times(),
            protocol.Split: self._split,
            protocol.SplitByTime: self._split,
            protocol.SumForIntercept: lambda command: self._shard.sum_for_intercept(command),
            protocol.Listen: lambda command: self._ports.listen(command, self._channel.local_address, not self._rank),
            protocol.Reach: reach,
            protocol.Track: self._track,
            protocol.Join: self._join,
            protocol.Build: self._build,
            protocol.Train: self.fitter.train,
            protocol.Narrow: self.fitter.narrow,
            protocol.TrainStep: self.fitter.train_step,
            protocol.TrainFold: self.fitter.train_fold,
            protocol.RunTrial: self.fitter.run_trial,
            protocol.MakeProfile: self._make_profile,
            protocol.Evaluate: self.fitter.evaluate,
        }
        return handlers[type(command)](command)

    def run(self) -> None:
        threading.Thread(target=self._listen, name="xgb-magics-commands", daemon=True).start()
        while not isinstance(command := self._commands.get(), protocol.Exit):
            try:
                self._send(self.obey(command))
            except Exception as error:  # noqa: BLE001
                # Stay in the collective: were we to leave, our peers' socket errors would hide the cause.
                self._send(failure_of(error))
        # On a CPU, Spark keeps this process for other tasks.
        self._cache.close()
        self._shard.close()
        self.fitter.close()
        self._samples = []
        self._route.release()
        release_freed_memory()

    def _listen(self) -> None:
        while True:
            try:
                command = self._channel.receive()
            except ChannelError:
                # The driver is gone or has given up. Nothing else ends a call blocked in the collective.
                time.sleep(self._spec.linger)
                os._exit(1)
            match command:
                case protocol.Stop():
                    self._stop.set()
                case protocol.Gathered():
                    self._peers.arrivals.put(command)
                case protocol.Salvage():
                    # On a thread of its own, as this one must stay free to end the process.
                    threading.Thread(target=self.fitter.reporter.salvage, daemon=True).start()
                case _:
                    if isinstance(command, protocol.Train):
                        self._stop.clear()
                    self._commands.put(command)
                    if isinstance(command, protocol.Exit):
                        return

    def _open_device(self, gpu: int | None) -> None:
        if gpu is None:
            hide_gpus()
        elif self._route.gpu != gpu:
            end_process_after_task()
            self._route = Route.to(gpu)

    def _dry_run(self, command: protocol.DryRun) -> protocol.DryRunDone:
        self._open_device(command.gpu)
        boost_on_device(command, self._route.limited_to(command.route))
        return protocol.DryRunDone(self._route.name)

    def _load(self, command: protocol.Load) -> protocol.Loaded:
        self._send(protocol.Phase("loading"))
        self._cache.threads, self._cache.is_small = command.threads, command.is_small
        # Spark exports OMP_NUM_THREADS=1 even under a wider profile, and XGBoost caps nthread by it.
        self._held.enter_context(thread_pools().limit(limits=command.threads, user_api="openmp"))
        process, uuid = psutil.Process(), None if command.gpu is None else usable_gpus().uuids[command.gpu]
        if command.sample:
            sampler = Sampler(self._channel, f"worker {self._rank}", lambda: [process], command.threads, uuid)
            self._held.callback(sampler.close)
        self._open_device(command.gpu)
        room = room_of_worker(command.neighbours, command.container)
        self._cache.readers = max(min(command.threads, int(THREADS_SHARE * room / (3 * BATCH_BYTES))), 1)
        # A GPU worker can keep rows in the host's memory. A CPU worker needs that for its matrix.
        memory_bytes = None if command.gpu is None else ROWS_SHARE * room
        if command.avoids_disk:
            memory_bytes = math.inf
            self._cache.avoid_disk()
        self._shard = Shard(self._spec.schema, self._cache.readers, memory_bytes)
        blocks = itertools.chain(self._blocks, self._exchange.blocks(self._cache.readers))
        loaded = self._shard.load(self._arriving(blocks, room if command.avoids_disk else math.inf))
        self._send(protocol.Rows(loaded.rows))
        self._cache.release_freed_memory()
        loaded = replace(
            loaded,
            route=self._route.name,
            route_problem=self._route.problem,
            resident=process.memory_info().rss,
            machine_room=machine_room(),
            own_room=own_room(),
            gpu_room=None if uuid is None else free_bytes(uuid),
        )
        self._send(protocol.Phase("waiting"))
        return loaded if uuid is None else self._shard.with_gpu_sizes(loaded)

    def _arriving(self, blocks: Iterable[Block], most_bytes: float = math.inf) -> Iterator[Block]:
        reported, held = 0.0, 0
        for block in blocks:
            if isinstance(block, bytes) and (held := held + len(block)) > most_bytes:
                raise DataError(
                    "Spark encrypts its disks, so a worker must keep its rows in memory, and they do not fit. Add "
                    "workers, or raise spark.executor.memoryOverhead."
                )
            yield block
            if time.monotonic() - reported > REPORT_SECONDS:
                self._send(protocol.Rows(len(self._shard)))
                reported = time.monotonic()

    def _split(self, command: protocol.Split | protocol.SplitByTime) -> protocol.Divided:
        # All workers have their rows by now, and XGBoost may need the port.
        self._exchange.close()
        divided = (
            self._shard.split(command) if isinstance(command, protocol.Split) else self._shard.split_by_time(command)
        )
        self.fitter.classes, self.fitter.class_rows = len(command.classes), divided.counts[TRAIN]
        return divided

    def _track(self, command: protocol.Track) -> protocol.Tracking:
        self._ports.close()
        # The tracker cannot be interrupted, and so runs here, where it ends with the process, and not on the driver.
        tracker = RabitTracker(command.workers, self._channel.local_address, self._ports.tracker, sortby="task")
        tracker.start()
        self._held.callback(tracker.wait_for, 30)
        return protocol.Tracking(tracker.worker_args())

    def _join(self, command: protocol.Join) -> protocol.Joined:
        on_gpu = self._route.gpu is not None
        interface = nccl.choose_interface(self._channel.local_address) if on_gpu else ""
        options: dict[str, Any] = {"dmlc_nccl_path": path} if on_gpu and (path := nccl.library()) else {}
        options |= {"dmlc_worker_port": self._ports.own} if chooses_worker_port() else {}
        self._ports.close()
        self._joined = self._held.enter_context(contextlib.ExitStack())
        # Tasks are ranked by their names as text, hence the zeros.
        self._joined.enter_context(
            collective.CommunicatorContext(**command.tracker, **options, dmlc_task_id=f"{self._rank:06d}")
        )
        self._peers.size = collective.get_world_size()
        return protocol.Joined(interface)

    def _share(self, _: protocol.Share) -> protocol.Loaded:
        self._send(protocol.Phase("loading"))
        self._shard.close()
        self._shard = Shard(self._spec.schema, self._cache.readers, self._cache.memory_bytes)
        loaded = self._shard.load(self._arriving(self._exchange.blocks(self._cache.readers)))
        self._send(protocol.Rows(loaded.rows))
        self._peers.size = 1
        # The worker leaves the collective only on success, for the reason given in ``run``.
        self._joined.close()
        return loaded

    def _build(self, command: protocol.Build) -> protocol.Built:
        self._send(protocol.Phase("building"))
        self._route = self._route.limited_to(command.route)
        features = features_of(self._spec.schema, command)
        self._cache.configure(command, features, self._spec.start, self._route)
        if command.spills:
            self._shard.store.spill()
        takers = add_sets(self._shard, self._cache, command, self.fitter.class_rows)
        self._cache.release_freed_memory()
        self._cache.matrices(command.max_bin, range(command.folds))
        self._samples = [sample for taker in takers for sample in taker.gather(self._peers)]
        self._cache.release_freed_memory()
        has_margins = self._cache.is_corrected or bool(self._spec.schema.margins)
        kept = (
            len(batch.info["label"]) if batch.factor is None else np.count_nonzero(batch.factor)
            for batch in self._cache.sets["train"]
        )
        return protocol.Built(self._route.name, has_margins and MARGINS_ARE_SLOW, int(sum(kept)))

    def _make_profile(self, command: protocol.MakeProfile) -> protocol.Profiled:
        inputs, task = self._cache.inputs, (command.objective, tuple(command.classes), "cpu")
        samples = [
            taken if inputs is None else replace(taken, matrix=taken.matrix[:, inputs]) for taken in self._samples
        ]
        sample, *held_out = samples
        spec = ScoringSpec(command.blob, tuple(self._cache.features), None, *task, outputs=command.outputs)
        # Outside the collective: in it, loading a booster is a call that all workers must make.
        with ThreadPoolExecutor(1) as alone:
            profile = alone.submit(_profile, spec, samples, self._cache.threads, self._spec.schema.is_keyed).result()
        few = sample.take(np.random.default_rng(0).permutation(len(sample))[: command.rows])
        repeats = (repeats_of(place, sample, next(iter(held_out), None)) for place in command.suspects)
        return protocol.Profiled(profile, [asdict(each) for each in repeats if each], few.to_bytes())
