"""What small partitions cost: ``python benchmarks/partitions.py``. About 3 minutes.

It trains on 20,000 rows in 1,000 partitions, beside a plain shuffle of them and a run on the same rows in two.
"""

from __future__ import annotations

import statistics
import time

import xgb_magics

ROWS, PARTITIONS, REPEATS = 20_000, 1000, 3


def main() -> None:
    spark = xgb_magics.spark_session(device="cpu", quiet=True)
    columns = [*(f"rand({index}) AS x{index}" for index in range(27)), "id % 2 AS y"]
    many, few = (spark.range(0, ROWS, 1, count).selectExpr(*columns) for count in (PARTITIONS, 2))
    jobs = {
        "many partitions": lambda: xgb_magics.train(many, "y", {"num_boost_round": 10}, progress=False),
        "a plain shuffle": lambda: many.repartition(2, "y").write.format("noop").mode("overwrite").save(),
        "a small run": lambda: xgb_magics.train(few, "y", {"num_boost_round": 10}, progress=False),
    }
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(REPEATS + 1):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - began)
    # The first turn warms Spark up.
    medians = {name: statistics.median(own[1:]) for name, own in seconds.items()}
    ours, *floor = medians.values()
    print(", ".join(f"{name} {median:.1f} s" for name, median in medians.items()) + f": {ours / sum(floor):.2f}x")


if __name__ == "__main__":
    main()
