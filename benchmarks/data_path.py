"""What a worker itself spends on its rows, on the route to a GPU: ``python benchmarks/data_path.py``. About 2 minutes.

It times the worker's own code from the ETL's files of 27 features to the final metrics: loading, a split with 20% for
validation, the upload, four passes over the batches of both sets, and the metrics of both. The time of XGBoost and of
the device is left out: nothing takes the rows, and the predictions are made beforehand. It needs no Spark and no GPU,
but about 12 GB of memory.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from xgb_magics.core import protocol
from xgb_magics.devices.transfer import CUPY, Route
from xgb_magics.schema.columns import Feature, Schema
from xgb_magics.training.dataset import stratify
from xgb_magics.worker.boosting.final_metrics import Judge
from xgb_magics.worker.ingest.block import EncodedBlock
from xgb_magics.worker.ingest.encode import CHUNK_BYTES
from xgb_magics.worker.ingest.files import FileRange, append_blocks, by_rank
from xgb_magics.worker.matrix.builder import BatchIter, MatrixCache
from xgb_magics.worker.matrix.sets import add_sets
from xgb_magics.worker.matrix.shard import Shard

WIDTH, PASSES, VALID = 27, 4, 0.2
SCHEMA = Schema(tuple(Feature(f"x{index}", "number") for index in range(WIDTH)), "y", "integer")
BUILD = protocol.Build([[]] * WIDTH, ["train", "valid"], 256, CUPY, 0, [1] * WIDTH, None, False, sample_strides=[])
# The rows that an ETL task deals out at once.
CHUNK_ROWS = CHUNK_BYTES // (4 * (WIDTH + 2) + 24)


@dataclass(frozen=True)
class Case:
    """The blocks are as small as those of a run on that many ``workers``. Rows that do not ``fit`` go in each pass."""

    rows: int
    workers: int = 1
    threads: int = 2
    fit: bool = True

    def __str__(self) -> str:
        where = "that fit the GPU" if self.fit else "in batches from the host"
        return f"{self.rows / 1e6:g}M rows {where}, blocks as for {self.workers} workers, {self.threads} threads"


class Nowhere:
    """A matrix on a device that takes no time."""

    def __getitem__(self, _: Any) -> Nowhere:
        return self

    def __setitem__(self, *_: Any) -> None:
        pass


class IdleDevice(Route):
    def empty(self, rows: int, width: int) -> Nowhere:
        return Nowhere()

    @contextlib.contextmanager
    def staging(self, rows: int, width: int) -> Iterator[Any]:
        yield np.empty((rows, width), np.float32), lambda _: Nowhere()


def blocks_of(rows: int, workers: int, path: str) -> list[FileRange]:
    random, size = np.random.default_rng(0), CHUNK_ROWS // workers
    features = random.standard_normal((size, WIDTH), np.float32)

    def block(count: int) -> tuple[int, EncodedBlock]:
        hashes, label = random.integers(0, 2**64, count, np.uint64), random.integers(0, 2, count).astype(np.float64)
        stats = {"label:0:0": int(count - label.sum())}
        return 0, EncodedBlock(features[:count], {"label": label, "hash": np.sort(hashes)}, {}, stats)

    return by_rank(append_blocks(path, (block(min(size, rows - start)) for start in range(0, rows, size))), 1)[0]


def scored(rows: int) -> tuple[Any, Any]:
    """What ``evaluate`` asks of a booster and its matrix, ready at once."""
    random = np.random.default_rng(0)
    margin = random.standard_normal(rows, np.float32)
    chance = 1 / (1 + np.exp(-margin))
    label = (random.random(rows, np.float32) < chance).astype(np.float32)
    booster = SimpleNamespace(
        eval_set=lambda _: "[0] set-logloss:0.6",
        predict=lambda _, output_margin=False: margin if output_margin else chance,
    )
    matrix = SimpleNamespace(
        get_label=lambda: label, get_weight=lambda: label[:0], get_uint_info=lambda _: (), num_row=lambda: rows
    )
    return booster, matrix


def measure(case: Case, blocks: list[FileRange], sets: list[tuple[Any, Any]]) -> dict[str, Any]:
    """For each step, seconds a million rows: of all CPUs, of the main thread, and on the clock."""
    spent = {}

    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        clocks = (time.process_time, time.thread_time, time.perf_counter)
        began = np.array([clock() for clock in clocks])
        yield
        spent[name] = (np.array([clock() for clock in clocks]) - began) / case.rows * 1e6

    shard, cache = Shard(SCHEMA, case.threads, 2**40), MatrixCache(SCHEMA.features)
    cache.readers = case.threads
    cache.configure(build := replace(BUILD, keeps_uploads=case.fit), SCHEMA.features, b"", IdleDevice())
    with contextlib.closing(shard), contextlib.closing(cache):
        with step("load"):
            classes = shard.load(blocks).labels
        with step("split"):
            size = stratify.sample_size(len(classes))
            draws = shard.sample_draws(protocol.SampleDraws(classes, 0, size)).draws
            shard.split(protocol.Split(classes, 0, VALID, 0, stratify.choose_pins(draws, size, VALID, 0)))
        with step("batches and upload"):
            add_sets(shard, cache, build, [])
        with step("passes"):
            for batches in cache.sets.values():
                replay = BatchIter(cache, batches)
                for _ in range(PASSES):
                    replay.reset()
                    while replay.next(lambda **_: None):
                        pass
        with step("metrics"):
            for booster, matrix in sets:
                last = matrix is sets[-1][1]
                Judge({"objective": "binary:logistic"}, 2, threads=case.threads).judge(booster, matrix, last)
    return spent


def run(cases: list[Case], repeats: int) -> dict[Case, Any]:
    """Cases with the same blocks, in turns. The first turn is left out: it is the first to touch the memory."""
    rows = cases[0].rows
    sets = [scored(int(rows * share)) for share in (1 - VALID, VALID)]
    with tempfile.NamedTemporaryFile() as file:
        blocks = blocks_of(rows, cases[0].workers, file.name)
        turns = [{case: measure(case, blocks, sets) for case in cases} for _ in range(repeats + 1)][1:]
    totals = {}
    for case in cases:
        cpu, main, clock = totals[case] = np.median([sum(turn[case].values()) for turn in turns], axis=0)
        steps = {name: statistics.median(turn[case][name][0] for turn in turns) for name in turns[0][case]}
        print(f"{case}: {cpu:.3f} CPU s a million rows, {main:.3f} on the main thread, {clock:.3f} on the clock")
        print("    " + ", ".join(f"{name} {seconds:.3f}" for name, seconds in steps.items()), flush=True)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rows, repeats = options.rows, options.repeats
    small, usual, alone = Case(rows // 10), Case(rows), Case(rows, threads=1)
    too_large, crowded = Case(rows, fit=False), Case(rows, workers=64)
    found = run([small], repeats) | run([usual, alone, too_large], repeats) | run([crowded], repeats)
    print(f"Two threads are {found[alone][2] / found[usual][2]:.2f}x as fast as one.")
    print(f"A row costs {found[usual][0] / found[small][0]:.2f}x among ten times as many.")
    print(f"It costs {found[crowded][0] / found[usual][0]:.2f}x in the blocks of 64 workers.")


if __name__ == "__main__":
    main()
