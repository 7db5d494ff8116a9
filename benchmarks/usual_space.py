"""What the usual search space gains from suiting the data: ``python benchmarks/usual_space.py [ADULT_CSV]``.

Each case is searched with that space, and with only its six ranges for all data. The score is of untouched test rows.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from typing import Any

import numpy as np
import pandas as pd

import xgb_magics
from xgb_magics import mortgage
from xgb_magics.tuning.space import check_space


def noisy_categories(rows: int = 20_000) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(rows, 5))).add_prefix("x")
    chance = 1 / (1 + np.exp(1 - x["x0"] - 0.5 * x["x1"] * x["x2"]))
    return x.assign(branch=[f"b{code}" for code in random.integers(0, 900, rows)], y=random.random(rows) < chance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", nargs="?", help="UCI's adult.data")
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", nargs="+", default=["mortgage", "categories", "adult"])
    options = parser.parse_args()
    spark, narrow = xgb_magics.spark_session(device="cpu", quiet=True), check_space({}, None, False)[0]
    with tempfile.TemporaryDirectory() as folder:

        def case(name: str) -> tuple[Any, str, dict[str, Any]]:
            if name == "mortgage":
                loans = mortgage.for_training(mortgage.read_features(spark, mortgage.generate(spark, folder, 300_000)))
                return loans.drop("month").cache(), mortgage.LABEL, {"split_by": "loan_id"}
            if name == "adult":
                return pd.read_csv(options.adult, header=None, skipinitialspace=True).add_prefix("c"), "c14", {}
            return noisy_categories(), "y", {}

        for name in (name for name in options.cases if name != "adult" or options.adult):
            data, label, more = case(name)
            more |= {"valid": 0.2, "test": 0.3, "trials": options.trials, "progress": False}
            for title, space in (("suited", {}), ("six ranges", {**narrow.fixed, **narrow.ranges})):
                searches = [xgb_magics.tune(data, label, space, seed=seed, **more) for seed in range(options.seeds)]
                means = {m: statistics.mean(s.metrics["test"][m] for s in searches) for m in ("auc", "logloss")}
                print(f"{name}, {title}: AUC {means['auc']:.4f}, logloss {means['logloss']:.5f}", flush=True)


if __name__ == "__main__":
    main()
