"""The real worker pool with plain processes for workers: no Spark, no Java, no IPython."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass
from multiprocessing import forkserver
from types import SimpleNamespace

from xgb_magics.core.protocol import Load
from xgb_magics.data import in_memory
from xgb_magics.monitor.state import RunState, WorkerState
from xgb_magics.training.backends import local_processes
from xgb_magics.training.dataset.loading import Holdouts, load
from xgb_magics.training.fit import Control, evaluate, fit
from xgb_magics.training.params.task import check_roles
from xgb_magics.training.params.validation import check_params, with_safeguards
from xgb_magics.training.recovery.init_model import bare_booster
from xgb_magics.training.workers.pool import WorkerPool
from xgb_magics.worker.server import WorkerSpec, serve
from xgb_magics.worker.task import Task

from .tables import FEATURES

HOST = "127.0.0.1"
# Workers fork from a server that has imported XGBoost and never run it, so each starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["xgb_magics.training.fit", "xgb_magics.worker.server", "pytest"])


def start_fork_server():
    forkserver.ensure_running()


@dataclass
class Result:
    model: object
    state: RunState
    stopped: bool
    dataset: object


def arrow_input(table, label, features=FEATURES, **columns):
    return in_memory.arrow_input(table, label, features, **columns)


def deal(arrow, schema, workers, missing=None, partitions=3):
    """Each worker's blocks, from that many ETL tasks."""
    size = max(-(-len(arrow) // partitions), 1)
    tasks = [local_processes.deal(arrow.slice(at, size), schema, workers, missing) for at in range(0, len(arrow), size)]
    return [[block for task in tasks for block in task[rank]] for rank in range(workers)]


def work(prepare, blocks, spec, rank):
    if prepare:
        prepare(rank)
    serve(blocks, spec, Task(rank))


def forking(prepare=None):
    """A quicker way for the local backend to start its workers. ``prepare(rank)`` runs in each first."""

    def start(blocks, spec, task):
        process = PROCESSES.Process(target=work, args=(prepare, blocks, spec, task.partition), daemon=True)
        process.start()
        lock = threading.Lock()

        def poll():
            # Two threads that read the fork server's pipe at once would lose the status.
            with lock:
                return process.exitcode

        return SimpleNamespace(poll=poll, kill=process.kill)

    return start


@contextlib.contextmanager
def started(blocks, schema, on_event, keep_waiting, prepare=None, host=HOST, settings=None, deadlines=None):
    """A pool whose workers have all said hello. On the way out, checks that every process ends."""
    pool = WorkerPool(host, host, on_event, keep_waiting, deadlines)
    pool.expect(len(blocks))
    spec = WorkerSpec(
        pool.endpoint, schema, *((settings.functions, bare_booster(settings.init_model)) if settings else ())
    )
    processes = [
        PROCESSES.Process(target=work, args=(prepare, own, spec, rank), daemon=True) for rank, own in enumerate(blocks)
    ]
    try:
        for process in processes:
            process.start()
        pool.greet()
        yield pool
    finally:
        dismissed = pool.dismiss()
        deadline = time.monotonic() + 20
        if not dismissed:
            pool.close()
            # Spark kills a frozen worker. Here it is let go on, to find its channel closed.
            for process in filter(lambda each: each.is_alive(), processes):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGCONT)
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
        pool.close()
        codes = [process.exitcode for process in processes]
        for process in processes:
            process.kill()
        assert None not in codes, "a worker outlived its pool"
        assert not dismissed or set(codes) == {0}


def train_on_processes(
    table, label, params=None, *, workers=2, gpus=None, threads=1, valid=0.0, test=0.0, seed=None, partitions=3,
    on_event=None, prepare=None, host=HOST, start=None, external=None, **columns
):  # fmt: skip
    """``on_event(rank, event, state, control)`` sees each event; ``prepare(rank)`` runs in each worker first."""
    roles = set(columns.get("role", ()))
    names = tuple(name for name, held in (("valid", valid or 1 in roles), ("test", test or 2 in roles)) if held)
    settings = check_params(
        {"num_boost_round": 10, **(params or {})}, seed=seed, has_valid="valid" in names, start=start
    )
    settings, workers = with_safeguards(settings, external), settings.workers or workers
    arrow, schema = arrow_input(table, label, **columns)
    check_roles(schema, settings.booster)
    state = RunState(schema.label, settings.rounds, workers=[WorkerState(rank) for rank in range(workers)])
    state.device, control = "cuda" if gpus else "cpu", Control()

    def fold(rank, event):
        state.apply(rank, event)
        if on_event:
            on_event(rank, event, state, control)

    blocks = deal(arrow, schema, workers, settings.missing, partitions)
    with started(blocks, schema, fold, control.keep_waiting, prepare, host, settings) as pool:
        loads = [Load(threads, gpu) for gpu in gpus or [None] * workers]
        dataset = load(pool, loads, schema, Holdouts(names, valid, test), settings, state)
        model, stopped = fit(pool, dataset, settings, state, control)
        evaluate(pool, state)
    state.end("stopped" if stopped else "finished")
    return Result(model, state, stopped, dataset)


class ProcessGroup:
    """What a run or a search asks of ``WorkerGroup``, on plain processes. ``job`` stands for a Spark job that is waiting."""

    has_successor, idle_seconds, deadlines = False, 900, None
    on_event = staticmethod(lambda event, state: None)

    def __init__(self, table, label, holdouts, workers, gpus=None, prepare=None, **columns):
        self.table, self.loads, self.job, self.pool, self.queue = table, 0, "", None, self
        self._open = lambda: arrow_input(self.table, label, **columns)
        self._holdouts, self._workers, self._gpus, self._prepare = holdouts, workers, gpus, prepare
        self._held = contextlib.ExitStack()

    @property
    def is_warm(self):
        return self.pool is not None and self.pool.is_whole

    def waiting(self):
        return self.job

    def is_clear(self):
        return not self.job

    def serve(self, context):
        self._state, self.keep_waiting, self._approve = context.state, context.keep_waiting, context.approve

    def apply(self, rank, event):
        self._state.apply(rank, event)
        self.on_event(event, self._state)

    def open(self, settings, sharing=None):
        (arrow, schema), state = self._open(), self._state
        self._approve(schema)
        self.loads += 1
        state.workers = [WorkerState(rank) for rank in range(self._workers)]
        state.device, state.layout = "cuda" if self._gpus else "cpu", f"{self._workers} workers"
        blocks = deal(arrow, schema, self._workers, settings.missing)
        self.pool = self._held.enter_context(
            started(blocks, schema, self.fold, self.keep_waiting, self._prepare, HOST, settings, self.deadlines)
        )
        loads = [Load(1, gpu) for gpu in self._gpus or [None] * self._workers]
        return load(self.pool, loads, schema, self._holdouts, settings, state, sharing)

    def close(self):
        self.pool = None
        self._held.close()
