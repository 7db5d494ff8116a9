"""Our own time in a run, over the least that Spark needs to hand the rows to Python: ``python benchmarks/own_time.py``.

Our own time is a run of one round, less its phases of building and boosting. The floor is a ``mapInArrow`` that gets
the same values as one array, and discards them. Beside it is one that also writes them to a file, as the hand-off must.
Spark reads the rows for all three, and they take turns. About 2 minutes.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from timing import timed
from workloads import Workload, write

import xgb_magics

XGBOOSTS_PHASES = ("building", "boosting")


def discard(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield pa.RecordBatch.from_pydict({"rows": [sum(map(len, batches))]})


def write_down(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with tempfile.NamedTemporaryFile(dir=os.environ["SPARK_LOCAL_DIRS"].split(",")[0], delete=False) as file:
        yield pa.RecordBatch.from_pydict({"rows": [sum(file.write(each[0].flatten().to_numpy()) for each in batches)]})


def floor(rows: DataFrame, take: Any = discard) -> None:
    values = ", ".join(f"CAST({name} AS float)" for name in rows.columns)
    rows.selectExpr(f"array({values})").mapInArrow(take, "rows long").collect()


def phases(rows: DataFrame) -> dict[str, float]:
    """The seconds of each phase of a run, and of what lies between them."""
    began = time.perf_counter()
    run = xgb_magics.train(rows, "y", {"max_depth": 8, "num_boost_round": 1}, progress=False)
    seconds, spans = time.perf_counter() - began, run.timings.groupby("phase")["seconds"].sum()
    known = {name: float(spans[name]) for name in ("ETL", "loading", *XGBOOSTS_PHASES, "evaluating")}
    return known | {"other": seconds - sum(known.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    spark = xgb_magics.spark_session(device="cpu", quiet=True, conf={"spark.xgb_magics.readParquet": "false"})
    with tempfile.TemporaryDirectory() as folder:
        write(Workload(options.rows, 27, 1), folder)
        rows = spark.read.parquet(f"{folder}/train")
        # The first turn warms Spark up.
        _, *turns = [
            (timed(lambda: floor(rows)), timed(lambda: floor(rows, write_down)), phases(rows))
            for _ in range(options.repeats + 1)
        ]
    *floors, runs = zip(*turns, strict=True)
    least, written = map(statistics.median, floors)
    own = statistics.median(sum(run.values()) - sum(map(run.get, XGBOOSTS_PHASES)) for run in runs)
    print(f"Our own time is {own:.2f} s: {own / least:.2f}x the floor of {least:.2f} s, and", end=" ")
    print(f"{own / written:.2f}x the {written:.2f} s with writing.")
    print(", ".join(f"{name} {statistics.median(run[name] for run in runs):.2f}" for name in runs[0]))


if __name__ == "__main__":
    main()
