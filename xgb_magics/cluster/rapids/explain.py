"""Asks the plugin what it would do with a query. It needs the jar on the driver, and no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from .. import jvm
from .conf import ENABLED
from .off_gpu import wholly_on_cpu


def is_loaded(spark: SparkSession) -> bool:
    from py4j.java_gateway import JavaPackage

    return not isinstance(_entry_point(spark), JavaPackage)


def load(spark: SparkSession, jar: Path) -> None:
    """On the driver alone, and not as a plugin: the session's queries run as before."""
    jvm.add_driver_jar(spark, str(jar))


def report_on(frame: DataFrame) -> str:
    """Runs no job."""
    # The report is made from a CPU plan.
    copy = jvm.java_frame(wholly_on_cpu(frame))
    copy.queryExecution().executedPlan()
    copy.sparkSession().conf().set(ENABLED, "true")
    return str(_entry_point(frame.sparkSession).explainPotentialGpuPlan(copy, "ALL"))


def _entry_point(spark: SparkSession) -> Any:
    return jvm.classes(spark).com.nvidia.spark.rapids.ExplainPlan
