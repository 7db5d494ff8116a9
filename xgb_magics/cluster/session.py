"""The running Spark session, or a quiet local one sized to this machine."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pyspark
from packaging.version import Version
from pyspark import SparkConf, SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from ..core.errors import ClusterError
from ..worker import machine
from .java import ensure_java

# Set by spark-submit, or by someone who has told Spark where to run.
_CONFIGURED_BY = ("PYSPARK_GATEWAY_PORT", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_REMOTE", "MASTER")


def running_session() -> SparkSession | None:
    active = SparkSession.getActiveSession()
    if active is None and SparkContext._active_spark_context is not None:
        return SparkSession.builder.getOrCreate()
    return active


def get_session(say: Callable[[str], None]) -> SparkSession:
    if (running := running_session()) is not None:
        return running
    if not {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & set(os.environ) and SparkContext._gateway is None:
        ensure_java(Version(pyspark.__version__), say)
    defaults = Path(_find_spark_home(), "conf", "spark-defaults.conf")
    with interrupts_raise():
        if set(_CONFIGURED_BY) & set(os.environ) or defaults.exists():
            return SparkSession.builder.getOrCreate()
        return _start_local(say)


@contextlib.contextmanager
def interrupts_raise() -> Iterator[None]:
    """Keeps out PySpark's handler of Ctrl-C, which cancels every job, the user's own included."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler if previous is None else previous)


def local_settings(memory_bytes: int) -> dict[str, str]:
    return {
        "spark.master": "local[*]",
        "spark.app.name": "xgb_magics",
        # Training happens in Python processes, outside the JVM, and needs the rest.
        "spark.driver.memory": f"{max(memory_bytes // 4 // 2**20, 1024)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.execution.arrow.pyspark.enabled": "true",
    }


def _start_local(say: Callable[[str], None]) -> SparkSession:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    conf = SparkConf().setAll(list(local_settings(machine.memory_bytes()).items()))
    gateway = SparkContext._gateway
    if gateway is None:
        with tempfile.NamedTemporaryFile(prefix="xgb-magics-spark-", suffix=".log", delete=False) as log:
            say(f"Starting a local Spark {pyspark.__version__}. Its log is {log.name}")
            try:
                # A kernel shows whatever the JVM prints in the cell, so the JVM gets a file of its own.
                gateway = launch_gateway(conf, {"stdout": log, "stderr": log})
            except RuntimeError as error:
                raise ClusterError(f"Spark's JVM did not start. The reason is in {log.name}.") from error
    SparkContext(conf=conf, gateway=gateway)
    return SparkSession.builder.getOrCreate()
