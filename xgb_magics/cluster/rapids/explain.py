"""Asks the plugin what it would do with a query. It needs the jar on the driver, and no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from py4j.java_gateway import JavaPackage
from pyspark.sql import DataFrame, SparkSession

from .conf import ENABLED
from .off_gpu import wholly_on_cpu


def is_loaded(spark: SparkSession) -> bool:
    return not isinstance(_entry_point(spark), JavaPackage)


def load(spark: SparkSession, jar: Path) -> None:
    """On the driver alone, and not as a plugin: the session's queries run as before."""
    jvm: Any = spark._jvm
    loader = jvm.org.apache.spark.util.Utils.getContextOrSparkClassLoader()
    loader.addURL(jvm.java.io.File(str(jar)).toURI().toURL())


def report_on(frame: DataFrame) -> str:
    """Runs no job."""
    # The report is made from a CPU plan.
    copy = wholly_on_cpu(frame)._jdf
    copy.queryExecution().executedPlan()
    copy.sparkSession().conf().set(ENABLED, "true")
    return str(_entry_point(frame.sparkSession).explainPotentialGpuPlan(copy, "ALL"))


def _entry_point(spark: SparkSession) -> Any:
    jvm: Any = spark._jvm
    return jvm.com.nvidia.spark.rapids.ExplainPlan
