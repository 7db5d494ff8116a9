"""The worker pool on a GPU, beside plain XGBoost fed the same host data by CuPy: ``python benchmarks/gpu.py``.

It needs neither Spark nor IPython. The pool starts from the blocks that the ETL would deliver, and its process's start
is left out, while its dry run and its final metrics are left in. So that it pays no more for opening the GPU than
plain XGBoost does, each has boosted a few rows before its clock starts.

The search is 24 trials on the loaded worker, beside loading for each. ``--device cpu`` tries it all out.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import xgboost
from workloads import FILE_ROWS, draw

from xgb_magics.core import protocol
from xgb_magics.devices.transfer import CUPY, Route
from xgb_magics.monitor.monitor import Monitor
from xgb_magics.monitor.state import RunState, WorkerState
from xgb_magics.schema.columns import Feature, Schema
from xgb_magics.training.control import Control
from xgb_magics.training.dataset.loading import Dataset, Loader
from xgb_magics.training.dataset.splitting import Holdouts
from xgb_magics.training.events import Events
from xgb_magics.training.fit import fit
from xgb_magics.training.launchers.processes import this_machine
from xgb_magics.training.params.validation import check_params
from xgb_magics.training.recovery.snapshot import SnapshotStore
from xgb_magics.training.workers.placement import Placement
from xgb_magics.training.workers.pool import WorkerPool
from xgb_magics.worker.ingest.encode import PackSpec, pack_alone
from xgb_magics.worker.server import WorkerSpec, serve
from xgb_magics.worker.task import Task

SCHEMA = Schema(tuple(Feature(f"x{index}", "number") for index in range(27)), "y", "integer")
THREADS = psutil.cpu_count()
TRIALS = 24
FLOOR_BATCH_ROWS = 5_000_000


def prepare(rows: int, folder: str) -> tuple[Any, Any]:
    """The rows as host arrays. They are also left in ``folder``, as blocks."""
    x, y = np.empty((rows, 27), np.float32), np.empty(rows, np.float32)

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, FILE_ROWS):
            columns, margin = draw(min(FILE_ROWS, rows - start), 27, start)
            own = slice(start, start + len(margin))
            x[own], y[own] = columns.T, margin > 0
            yield pa.RecordBatch.from_pydict({f"f{i}": column for i, column in enumerate(columns)} | {"label": y[own]})

    for number, block in enumerate(pack_alone(batches(), PackSpec(SCHEMA, None, (0,)), THREADS)):
        Path(folder, str(number)).write_bytes(block)
    return x, y


def work(folder: str, spec: WorkerSpec) -> None:
    serve((path.read_bytes() for path in Path(folder).iterdir()), spec, Task(0))


@contextlib.contextmanager
def loaded(folder: str, gpu: int | None, holdouts: Holdouts) -> Iterator[tuple[WorkerPool, Dataset, Monitor, float]]:
    """The last value is the monitor's time at which the worker was ready."""
    monitor = Monitor(RunState("y", 1, workers=[WorkerState(0)], device="cpu" if gpu is None else "cuda"))
    events = monitor.events
    with contextlib.closing(WorkerPool("127.0.0.1", "127.0.0.1", events.from_worker, lambda: None)) as pool:
        pool.expect(1)
        spec = WorkerSpec(pool.endpoint, SCHEMA)
        process = multiprocessing.get_context("spawn").Process(target=work, args=(folder, spec), daemon=True)
        process.start()
        placement = Placement(this_machine(1), tuple(pool.greet()), (protocol.Load(THREADS, gpu),))
        pool.ask(protocol.DryRun(gpu, CUPY, {}, ["q"]), protocol.DryRunDone)
        began = events.seconds
        yield pool, Loader(pool, placement, SCHEMA, holdouts, check_params({}), events).load(), monitor, began
        pool.dismiss()
        process.join()


def ours(folder: str, gpu: int | None, rounds: int) -> tuple[float, float]:
    """The seconds, and the GPU's load while boosting."""
    with loaded(folder, gpu, Holdouts()) as (pool, dataset, monitor, began):
        fit(
            pool,
            dataset,
            check_params({"max_depth": 8, "num_boost_round": rounds}),
            SnapshotStore(),
            Events(),
            Control(),
        )
        state = monitor.state
        seconds, usage = state.seconds - began, state.usage.get("worker 0")
    busy = usage and usage.mean("gpu", start=state.rounds[0].at, end=state.rounds[-1].at)
    return seconds, float("nan") if busy is None else busy


class Batches(xgboost.DataIter):
    """Large batches, as one would feed XGBoost by hand. All rows at once might not fit the GPU."""

    def __init__(self, x: Any, y: Any, route: Route) -> None:
        super().__init__()
        self._x, self._y, self._route, self._start = x, y, route, 0

    def reset(self) -> None:
        self._start = 0

    def next(self, input_data: Callable[..., Any]) -> bool:
        own, self._start = slice(self._start, self._start + FLOOR_BATCH_ROWS), self._start + FLOOR_BATCH_ROWS
        if len(self._x[own]):
            input_data(data=self._route.send(self._x[own]), label=self._y[own])
        return bool(len(self._x[own]))


def plain(x: Any, y: Any, route: Route, rounds: int) -> float:
    began = time.perf_counter()
    params = {"objective": "binary:logistic", "max_depth": 8, "device": route.device}
    xgboost.train(params, xgboost.QuantileDMatrix(Batches(x, y, route)), rounds)
    seconds = time.perf_counter() - began
    route.release()
    return seconds


def search(folder: str, gpu: int | None, rounds: int, depths: list[int]) -> float:
    with loaded(folder, gpu, Holdouts(("valid",), 0.2)) as (pool, dataset, monitor, began):
        for depth in depths:
            pool.ask(
                protocol.RunTrial(dataset.native({"max_depth": depth}), rounds, None, None, "logloss", 0),
                protocol.TrialResult,
            )
        return monitor.state.seconds - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    gpu, rounds = 0 if options.device == "cuda" else None, options.rounds
    if (route := Route.to(gpu)).problem:
        raise SystemExit(f"A fair floor needs CuPy, but {route.problem}.")
    with tempfile.TemporaryDirectory() as folder:
        x, y = prepare(options.rows, folder)
        plain(x[:10_000], y[:10_000], route, 1)
        turns = [(ours(folder, gpu, rounds), plain(x, y, route, rounds)) for _ in range(options.repeats)]
        mine, busy = (statistics.median(own[index] for own, _ in turns) for index in (0, 1))
        floor = statistics.median(seconds for _, seconds in turns)
        print(
            f"The pool: {mine:.1f} s, {mine / floor:.2f}x plain XGBoost's {floor:.1f} s. GPU load {busy:.0%}",
            flush=True,
        )
        depths = [3 + trial % 8 for trial in range(options.trials)]
        once, each = search(folder, gpu, rounds, depths), sum(search(folder, gpu, rounds, [d]) for d in depths)
        print(f"{len(depths)} trials: {once:.0f} s, and {each:.0f} s when each loads. {each / once:.1f}x")


if __name__ == "__main__":
    main()
