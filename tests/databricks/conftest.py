import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.clusters import connect_server, script
from support.daemons import free_port
from support.jvm import QUICK_JVM

ROOT = Path(__file__).parents[2]
DELTA = "io.delta:delta-spark_4.2_2.13:4.4.1"


@pytest.fixture(scope="session")
def lakehouse(tmp_path_factory):
    """A local Spark with Delta Lake and a Connect server. Its tasks have no XGBoost until ``stub`` is removed."""
    from pyspark.sql import SparkSession

    folder, port = tmp_path_factory.mktemp("lakehouse"), free_port()
    (stub := folder / "lacking" / "xgboost.py").parent.mkdir()
    stub.write_text("raise ModuleNotFoundError(\"No module named 'xgboost'\")")
    python = script(folder / "python", f'PYTHONPATH="{stub.parent}:$PYTHONPATH" exec {sys.executable} "$@"')
    os.environ.update(PYSPARK_PYTHON=python, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.master": "local[2]",
        "spark.jars.packages": DELTA,
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.driver.maxResultSize": "16m",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": folder / "warehouse",
        "spark.ui.enabled": "false",
        **connect_server(port),
    }
    spark = SparkSession.builder.config(map={key: str(value) for key, value in settings.items()}).getOrCreate()
    spark.port, spark.stub = port, stub
    yield spark
    spark.stop()


@pytest.fixture(scope="session")
def client_python(tmp_path_factory):
    """Runtime 19's libraries, with only Spark's client, and our one line to install."""
    folder, uv = tmp_path_factory.mktemp("client"), shutil.which("uv") or "uv"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", folder, "--constraint", "constraints/databricks-19.txt"]
    subprocess.run([*install, "pyspark-client==4.2.0", "ipykernel", "mlflow-skinny"], check=True, cwd=ROOT)
    subprocess.run([*install, "--refresh-package", "xgb-magics-skinny", "./skinny"], check=True, cwd=ROOT)
    return folder / "bin" / "python"
