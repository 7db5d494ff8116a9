"""Collects the facts for the audit of a running Spark, and applies the settings that can still change."""

from __future__ import annotations

import platform
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import xgboost
from pyspark.sql import SparkSession

from ...core.databricks import databricks_runtime
from ...core.errors import ClusterError
from ...core.settings import OVERRIDES, PREFIX, read_setting
from ...core.text.redaction import hidden
from .. import detect, jvm
from ..answers import Answer
from ..errors import reraised, spark_reason
from ..facts import Cluster, Patience, mebibytes
from ..host import version_mismatch
from ..jobs import ContextJobs
from ..probing import ask_executors
from ..rapids.conf import ENABLED, in_use, session_has_plugin
from .audit import BUSY, REBASE_MODES, Survey
from .plan import YOURS, Setting
from .request import Request

PROBE_SECONDS = 60.0
DELAY_SECONDS = 15.0
_ARROW = "spark.sql.execution.arrow.pyspark.enabled"
_READ_LIVE = (ENABLED, *REBASE_MODES)


def runtime_changes(spark: SparkSession, request: Request) -> dict[str, Setting]:
    """The requested settings that a running Spark can take and does not have yet."""
    wanted = {}
    if read_setting(spark, _ARROW) is None:
        wanted[_ARROW] = Setting("true", "Faster conversion to and from pandas.")
    if request.rapids != "auto" and session_has_plugin(spark):
        wanted[ENABLED] = Setting(str(request.rapids == "on").lower(), f"--rapids {request.rapids}")
    wanted |= asked_changes({key: value for key, value in request.conf.items() if _is_live(spark, key)})
    return {key: setting for key, setting in wanted.items() if read_setting(spark, key) != setting.value}


def asked_changes(conf: Mapping[str, str]) -> dict[str, Setting]:
    return {key: Setting(value, YOURS) for key, value in conf.items()}


def apply(spark: SparkSession, changes: Mapping[str, Setting]) -> None:
    """Sets them on the session. One of ours that Spark refuses, as serverless compute does, is kept in OVERRIDES."""
    for key, setting in changes.items():
        try:
            spark.conf.set(key, setting.value)
            OVERRIDES.pop(key, None)
        except Exception as error:  # noqa: BLE001
            if not key.startswith(PREFIX):
                shown = hidden(key, setting.value)
                reason = spark_reason(error).replace(setting.value, shown)
                # Spark's own error may quote the value.
                raise ClusterError(f"Spark refuses {key}={shown}: {reason} Correct it.") from None
            OVERRIDES[key] = setting.value


def _is_live(spark: SparkSession, key: str) -> bool:
    """Whether a running session can take the setting."""
    # Spark calls a key that it does not know unmodifiable, though these are read for each query or run.
    ours = re.match(r"spark\.(xgb_magics|(rapids|cudf)\.sql)\.", key) and not re.search(r"\.(mode$|python\.)", key)
    return bool(ours) or spark.conf.isModifiable(key)


def survey(spark: SparkSession, request: Request, on_delay: Callable[[], None]) -> Survey:
    """Waits for the executors and probes them anew. ``on_delay`` is called once if they are slow to join."""
    context, due = detect.context_of(spark), time.monotonic() + DELAY_SECONDS

    def keep_waiting(_: Cluster) -> None:
        nonlocal due
        if jvm.is_stopped(context):
            raise ClusterError("Spark stopped before an executor had joined. See the cluster manager's log.")
        if time.monotonic() > due:
            due = float("inf")
            on_delay()

    first = int(seconds) if (seconds := read_setting(spark, f"{PREFIX}startSeconds", "")).isdecimal() else None
    detect.inspect_cluster(context, keep_waiting, lambda _: None, Patience(first, 0))
    answers = _probe(spark)
    live = {key: value for key in _READ_LIVE if (value := read_setting(spark, key)) is not None}
    cluster = detect.read_cluster(context)
    cluster = replace(cluster, conf={**cluster.conf, **live}, visible_gpus=min(answer.gpus for answer in answers))
    unmet = {
        key: value
        for key, value in request.as_conf.items()
        if not _is_live(spark, key) and not _holds(cluster, key, value)
    }
    return Survey(
        cluster,
        answers,
        python=platform.python_version(),
        xgboost=xgboost.__version__,
        scala=jvm.scala_version(spark),
        runtime=databricks_runtime(),
        plugin=jvm.rapids_version(spark) if in_use(cluster.conf) else None,
        request=request,
        unmet=unmet,
        spark_mismatch=version_mismatch(spark.version),
    )


def _holds(cluster: Cluster, key: str, value: str) -> bool:
    """Whether the running cluster already has what the requested setting asks for."""
    held = cluster.conf.get(key)
    if key == "spark.executor.instances" and value == str(len(cluster.executors)):
        return True
    if key == "spark.executor.cores" and {str(executor.cores) for executor in cluster.executors} == {value}:
        return True
    if key == "spark.executor.memory":
        held = cluster.conf.get("spark.driver.memory" if cluster.is_local else key, "1g")
        return mebibytes(held) == mebibytes(value)
    # We and Spark add to lists and options, and turn paths into addresses.
    return held == value or (
        bool(re.search(r"jars|files|plugins|Path|Options|registrator|packages", key))
        and all(part in (held or "") for part in value.split(","))
    )


def _probe(spark: SparkSession) -> tuple[Answer, ...]:
    """The executors' answers. A failure or a timeout becomes an answer with a ``problem``."""
    jobs = ContextJobs(spark.sparkContext, "xgb_magics: check the executors")
    deadline = time.monotonic() + PROBE_SECONDS

    def keep_waiting() -> None:
        if time.monotonic() > deadline:
            raise ClusterError(BUSY)

    try:
        with reraised(ClusterError):
            return tuple(jobs.run("check", lambda: ask_executors(spark), keep_waiting))
    except ClusterError as error:
        return (Answer(str(error)),)
    finally:
        jobs.cancel()
