"""A race on one Spark with a GPU and the RAPIDS plugin: ``python benchmarks/gpu.py``. It needs CuPy.

Spark reads dense Parquet files for every contender. Each is warmed on a little data, and they take turns. The floor is
the least that a run through Python can take: Spark hands the rows to a function that discards them, and plain XGBoost
trains on rows that are already on the GPU. XGBoost4J-Spark-GPU runs too if XGBOOST4J_SPARK_JAR is the path of
``ml.dmlc:xgboost4j-spark-gpu`` for this Spark's Scala.

The second race trains on synthetic mortgages, with strings and a split by loan, and sets the run beside its own
boosting. ``--device cpu --rows 200000`` tries it all without a GPU.
"""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import xgboost
from contenders import DEPTH, JAR_VARIABLE, PARAMS
from own_time import floor, hand_over
from pyspark.sql import DataFrame, SparkSession
from timing import in_turns, timed
from workloads import Workload, write

import xgb_magics
from xgb_magics import mortgage
from xgb_magics.devices.transfer import Route

OURS, HANDING_OVER, PLAIN = "xgb_magics", "handing the rows to Python", "plain XGBoost"


def ours(rows: DataFrame, label: str, rounds: int, device: str, **options: Any) -> dict[str, float]:
    """Prints and returns the seconds of each phase."""
    params = {"max_depth": DEPTH, "num_boost_round": rounds}
    run = xgb_magics.train(rows, label, params, device=device, progress=False, **options)
    phases = run.timings.groupby("phase", sort=False)["seconds"].sum().drop("training").to_dict()
    print("    " + ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in phases.items()), flush=True)
    return phases


def on_jvm(rows: DataFrame, rounds: int, device: str) -> None:
    """With its features as columns, which keeps them on the GPU."""
    spark, names = rows.sparkSession, rows.drop("y").columns
    columns = spark.sparkContext._gateway.new_array(spark._jvm.java.lang.String, len(names))
    columns[:] = names
    estimator = spark._jvm.ml.dmlc.xgboost4j.scala.spark.XGBoostClassifier().setFeaturesCol(columns).setLabelCol("y")
    estimator.setObjective(PARAMS["objective"]).setMaxDepth(DEPTH).setNumRound(rounds).setNumWorkers(1)
    estimator.setDevice(device).setRabitTrackerHostIp("127.0.0.1").fit(rows._jdf)


def contenders(spark: SparkSession, folder: str, rounds: int, device: str) -> dict[str, Any]:
    rows, table = spark.read.parquet(folder), pq.read_table(folder)
    if (route := Route.to(0 if device == "cuda" else None)).problem:
        raise SystemExit(f"A fair floor needs CuPy, but {route.problem}.")
    x, y = route.send(np.column_stack(table.drop_columns("y").columns)), route.send(table["y"].to_numpy())
    # The plugin is as fast with columns. Without it, Spark is far faster with one array.
    jobs = {
        OURS: lambda: ours(rows, "y", rounds, device),
        HANDING_OVER: lambda: hand_over(rows) if device == "cuda" else floor(rows),
        PLAIN: lambda: xgboost.train(PARAMS | {"device": route.device}, xgboost.QuantileDMatrix(x, y), rounds),
    }
    return jobs | ({"XGBoost4J-Spark": lambda: on_jvm(rows, rounds, device)} if JAR_VARIABLE in os.environ else {})


def race_dense(spark: SparkSession, folder: str, options: argparse.Namespace) -> None:
    write(workload := Workload(options.rows, 27, options.rounds), folder)
    print(workload, flush=True)
    in_turns(contenders(spark, f"{folder}/test", 2, options.device), 1)
    seconds = in_turns(contenders(spark, f"{folder}/train", options.rounds, options.device), options.repeats)
    seconds["the floor, which is those two together"] = seconds[HANDING_OVER] + seconds[PLAIN]
    for name, own in seconds.items():
        print(f"  {name}: {own:.1f} s, {own / seconds[OURS]:.2f}x our time", flush=True)


def race_loans(spark: SparkSession, folder: str, options: argparse.Namespace) -> None:
    raw = mortgage.generate(spark, f"{folder}/raw", options.rows * 2 // 3)
    mortgage.for_training(mortgage.read_features(spark, raw)).write.parquet(f"{folder}/loans")
    loans, phases = spark.read.parquet(f"{folder}/loans"), {}
    print(f"{loans.count():,} mortgage months", flush=True)
    train = functools.partial(ours, label=mortgage.LABEL, exclude="month", split_by="loan_id", valid=0.2)
    train(loans.limit(100_000), rounds=2, device=options.device)
    seconds = timed(lambda: phases.update(train(loans, rounds=options.rounds, device=options.device)))
    print(f"  {OURS}: {seconds:.1f} s, {seconds / phases['boosting']:.1f}x its boosting")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--rapids-jar", help="the plugin's jar, if it cannot be fetched")
    options = parser.parse_args()
    conf = {"spark.xgb_magics.readParquet": "false"}
    conf |= {"spark.driver.extraClassPath": os.environ[JAR_VARIABLE]} if JAR_VARIABLE in os.environ else {}
    spark = xgb_magics.spark_session(device=options.device, rapids_jar=options.rapids_jar, conf=conf, quiet=True)
    for race in (race_dense, race_loans):
        with tempfile.TemporaryDirectory() as folder:
            race(spark, folder, options)


if __name__ == "__main__":
    main()
