"""The running Spark session, or a quiet local one sized to this machine."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, cast

from pyspark.sql import SparkSession

from ..core.errors import ClusterError
from ..core.log import swallowed
from ..worker.system import memory
from . import jvm
from .detect import is_connect
from .host import Host, installed_spark, is_client_only, spark_home
from .setup import launch
from .setup.java import ensure_java
from .setup.plan import plan_resources
from .setup.request import Request

# Set by spark-submit, or by someone who has told Spark where to run.
_CONFIGURED_BY = ("PYSPARK_GATEWAY_PORT", "PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_REMOTE", "MASTER")


def running_session() -> SparkSession | None:
    active = SparkSession.getActiveSession()
    if active is None and not is_client_only() and jvm.has_context():
        return SparkSession.builder.getOrCreate()
    if active is None and (builder := getattr(sys.modules.get("databricks.connect"), "DatabricksSession", None)):
        return cast(SparkSession, builder.builder.getOrCreate())
    return active


def is_provided() -> bool:
    """Whether spark-submit or Spark Connect has settled where Spark runs, though no session may exist yet."""
    return bool({"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & set(os.environ))


def get_session(say: Callable[[str], None]) -> SparkSession:
    if (running := running_session()) is not None:
        return running
    if not is_provided() and (is_client_only() or not jvm.is_launched()):
        ensure_java(installed_spark()[0], say)
    with interrupts_raise():
        # In this order: a YARN container has no Spark home, and looking for one ends the process.
        if set(_CONFIGURED_BY) & set(os.environ) or (spark_home() / "conf" / "spark-defaults.conf").exists():
            return SparkSession.builder.getOrCreate()
        host = Host(*installed_spark(), memory.cores(), memory.memory_bytes() // 2**20)
        return launch.start(plan_resources(Request(device="cpu"), host).conf, say)


def interrupts_raise() -> contextlib.AbstractContextManager[None]:
    return on_interrupt(signal.default_int_handler)


@contextlib.contextmanager
def on_interrupt(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Sets the SIGINT handler for a while. PySpark's own would cancel every job, the user's included."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler if previous is None else previous)


def check_running(spark: SparkSession) -> None:
    is_running = False
    # The JVM may have gone, or PySpark may be halfway through letting go of it.
    with swallowed("Asking whether Spark runs"):
        is_running = not (cast(Any, spark).is_stopped if is_connect(spark) else jvm.is_stopped(spark.sparkContext))
    if not is_running:
        raise ClusterError("This Spark session was stopped. Start another, and make the DataFrames again in it.")
