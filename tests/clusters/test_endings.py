"""What a finished run leaves in Spark, and what becomes of a run whose Spark is stopped."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from xgb_magics import ClusterError

from support.clusters import eventually, start_cluster
from support.kernels import fresh_environment
from support.quick import at_round, quick

pytestmark = pytest.mark.slow
READ_CSV = """
import sys
from pyspark.sql import SparkSession
from xgb_magics.data.sources import open_source
spark = SparkSession.builder.master("local[1]").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
print([open_source(spark, path).frame.first()[0] for path in sys.argv[1:]])
"""

TRAIN_FOR_EVER = """
import sys, xgb_magics
rows = xgb_magics.spark_session(quiet=True).range(5000).selectExpr("id % 97 AS x", "id % 2 AS y")
xgb_magics.train(rows, "y", {"num_boost_round": 10**6}, train_on=sys.argv[1], progress=False)
"""


@pytest.fixture
def spark(tmp_path):
    session = start_cluster(tmp_path, conf={"spark.local.dir": tmp_path / "local"})
    yield session
    session.stop()


def test_shuffle_files_are_freed_and_a_stop_keeps_the_trees(spark, monkeypatch, tmp_path):
    def shuffles():
        return len(list(tmp_path.rglob("shuffle_*.data")))

    data = spark.range(0, 5000, 1, 4).selectExpr("id % 97 AS x", "id % 2 AS y").repartition(3)
    seen = []
    at_round(monkeypatch, 1, lambda _: seen.append(shuffles()))
    model = quick(data, "y").model
    assert seen[0] == 4
    eventually(lambda: shuffles() == 0, 10)

    stopper = threading.Thread(target=spark.stop)
    at_round(monkeypatch, 5, lambda _: stopper.start())
    with pytest.raises(ClusterError, match=r"Spark session was stopped.* A model of \d+ rounds? is kept") as caught:
        quick(data, "y", {"num_boost_round": 100_000})
    stopper.join()
    assert caught.value.run.model.rounds >= 1
    for use in (model.transform, lambda frame: quick(frame, "y")):
        with pytest.raises(ClusterError, match="Spark session was stopped"):
            use(data)


@pytest.mark.full
def test_spark_logs_no_false_complaint_about_a_header(tmp_path):
    texts = ["a,b\n1,2\n", ",a,A\n0,1,2\n", "Title\na , b\n1 , 2\n"]
    paths = [Path(tmp_path, f"{index}.csv") for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    done = subprocess.run([sys.executable, "-c", READ_CSV, *paths], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 1, 1]", done.stderr
    assert "does not conform" not in done.stderr


@pytest.mark.parametrize("train_on", ["executors", "driver"])
def test_the_rows_go_though_the_driver_and_its_jvm_are_killed(tmp_path, train_on):
    environment = fresh_environment(SPARK_LOCAL_DIRS=str(tmp_path), SPARK_LOCAL_IP="127.0.0.1")
    driver = subprocess.Popen([sys.executable, "-c", TRAIN_FOR_EVER, train_on], env=environment, start_new_session=True)
    try:
        eventually(lambda: [path for path in tmp_path.rglob("xgb-magics-*/*") if path.stat().st_size])
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
    eventually(lambda: not list(tmp_path.rglob("xgb-magics-*")), 10)
