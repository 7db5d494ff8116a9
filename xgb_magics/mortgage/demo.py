"""The example from end to end, for ``xgb-magics demo``."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from pyspark.sql import functions as F

from ..api.session import spark_session
from ..api.train import train
from ..cluster.errors import explained
from ..core.text.units import duration, number
from ..model.storage import check_target
from ..storage.outputs import PAGE
from ..views.output import say
from .columns import LABEL
from .etl import for_training
from .generator import generate
from .reader import is_synthetic, read_features

PARAMS = {
    "max_depth": 5,
    "eta": 0.1,
    "min_child_weight": 30,
    "num_boost_round": 300,
    "early_stopping_rounds": 20,
    "eval_metric": "logloss",
}


def run_demo(output: Path, data: str | None, rows: int, device: str) -> bool:
    """Returns whether it ran to its end. It leaves ``report.html`` and ``model`` in ``output``."""
    check_target(output / "model")
    PAGE.check(output / "report.html")
    timings: dict[str, float] = {}

    @contextlib.contextmanager
    def step(name: str) -> Iterator[None]:
        say(f"{name} ...")
        began = time.monotonic()
        yield
        timings[name] = time.monotonic() - began

    with step("Starting Spark"):
        # The plugin's jar would be a download of 1 GB.
        spark = spark_session(device=device, rapids="off", quiet=True)
    if data is None:
        with step(f"Generating {rows:,} rows of synthetic loans"):
            data = generate(spark, output, rows)
    with step("Running the ETL"), explained("The ETL failed"):
        labelled = read_features(spark, data)
        kind = "synthetic loans" if is_synthetic(labelled) else "your loans"
        loans = for_training(labelled.cache())
    with step("Training"):
        options = {"exclude": "month", "split_by": "loan_id", "valid": 0.15, "test": 0.15}
        run = train(loans, LABEL, PARAMS, **options, device=device, name=kind)  # type: ignore[arg-type]
    # A forced stop leaves no scores.
    if run.model is None or "test" not in run.metrics:
        return False
    with step("Scoring all rows"), explained("Scoring failed"):
        rows_scored = run.model.transform(loans).select(F.count("prediction")).collect()[0][0]
    run.model.save(output / "model")
    run.to_html(output / "report.html")
    labelled.unpersist()

    test, width = run.metrics["test"], max(map(len, timings))
    good, bad = map(sum, run._state.diagnostics["confusion"]["counts"])
    print(f"\n{rows_scored:,} rows of {kind}:")
    for name, seconds in timings.items():
        print(f"{name:{width}}  {duration(seconds):>8}")
    print(f"\nWill a loan be over 3 months behind within a year? On {kind} that the model has never seen:")
    print(f"  AUC {number(test['auc'])}, AUCPR {number(test['aucpr'])}")
    print(f"  The base rate, which is the AUCPR of guessing, is {number(bad / (good + bad))}.")
    print(f"\nThe report is {output / 'report.html'}, and the model is in {output / 'model'}")
    return run.status == "finished"
