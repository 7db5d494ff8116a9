"""Reads a running Spark's settings and executors, and waits for those that are still joining."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pyspark.sql import SparkSession

from ..core.channel import HOST_SETTING, Endpoint
from ..core.errors import ClusterError, plural
from ..core.log import swallowed
from ..core.settings import read_setting
from ..core.text.units import duration
from ..worker.system.telemetry import WatchSpec, watch_executor
from . import jvm
from .bootstrap import Shipped
from .facts import BOOT_SECONDS, EXECUTOR_GPUS, Cluster, Patience, version_of
from .shipping import ship

if TYPE_CHECKING:
    from pyspark import SparkContext

FIRST_EXECUTOR_SECONDS = 120.0
# How long to wait after an executor has joined: if another is known to be missing, and if one merely may follow.
LACKING_EXECUTOR_SECONDS = 15.0
POSSIBLE_EXECUTOR_SECONDS = 3.0


def is_connect(spark: SparkSession) -> bool:
    return "connect" in type(spark).__module__


def context_of(spark: SparkSession, purpose: str = "This") -> SparkContext:
    """The running SparkContext. ``purpose`` is the subject of the error if there is none."""
    if is_connect(spark):
        raise ClusterError(
            f"{purpose} needs a SparkContext, which a Spark Connect session lacks. Use a classic session; "
            "on Databricks, a cluster in Dedicated access mode."
        )
    if jvm.is_stopped(spark.sparkContext):
        raise ClusterError("This DataFrame's Spark session was stopped. Make it again in a running session.")
    return spark.sparkContext


def driver_addresses(spark: SparkSession) -> tuple[str, str]:
    """The address at which executors reach the driver, and the one to listen on."""
    conf = spark.sparkContext.getConf()
    override = read_setting(spark, HOST_SETTING)
    host = override or conf.get("spark.driver.host") or "127.0.0.1"
    bind = None if override else conf.get("spark.driver.bindAddress")
    return host.strip("[]"), (bind or host).strip("[]")


def read_cluster(context: SparkContext) -> Cluster:
    """The cluster as it is now. It starts no job."""
    cluster = Cluster(str(context.master), version_of(context.version), dict(context.getConf().getAll()), ())
    return replace(cluster, executors=tuple(jvm.executors(context)))


def inspect_cluster(
    context: SparkContext, keep_waiting: Callable[[Cluster], None], check: Callable[[Cluster], None], patience: Patience
) -> Cluster:
    """The cluster, once a fresh application's executors have joined. ``check`` raises if they do not suffice."""
    cluster, began = read_cluster(context), time.monotonic()
    booting = (patience.seconds or BOOT_SECONDS) if cluster.boots_nodes else 0.0
    first = booting or FIRST_EXECUTOR_SECONDS
    # Under dynamic allocation only a job brings executors, and the probe is one.
    while not (cluster.is_local or cluster.is_dynamic) and _is_growing(cluster, check, booting, patience.workers):
        if not cluster.executors and time.monotonic() - began > first:
            raise ClusterError(
                f"Spark has had no executor for {duration(first)}. Check in the cluster manager that a worker has "
                f"{_executor_resources(cluster)} free for each, and that it can reach this machine."
            )
        keep_waiting(cluster)
        time.sleep(0.1)
        cluster = replace(cluster, executors=tuple(jvm.executors(context)))
    check(cluster)
    return cluster


def _executor_resources(cluster: Cluster) -> str:
    conf = cluster.conf
    gpus = f" and {conf[EXECUTOR_GPUS]} GPU" if EXECUTOR_GPUS in conf else ""
    cores = plural(int(conf.get("spark.executor.cores", 1)), "core")
    return f"{cores}, {conf.get('spark.executor.memory', '1g')} of memory{gpus}"


def _is_growing(cluster: Cluster, check: Callable[[Cluster], None], booting: float, workers: int | None) -> bool:
    """Whether to wait for more executors. ``booting`` is how long a new node may take, or 0 if none is booted."""
    if not cluster.executors:
        return True
    quiet = time.time() - max(executor.joined_at for executor in cluster.executors)
    if cluster.expected_executors is not None:
        has_room = workers is not None and workers <= sum(len(each.gpus) or 1 for each in cluster.executors)
        most = booting if booting and not has_room else LACKING_EXECUTOR_SECONDS
        return len(cluster.executors) < cluster.expected_executors and quiet < most
    try:
        check(cluster)
    except ClusterError:
        return quiet < LACKING_EXECUTOR_SECONDS
    return quiet < POSSIBLE_EXECUTOR_SECONDS


def watch_executors(context: SparkContext, cluster: Cluster, endpoint: Endpoint, on_gpu: bool) -> None:
    """Starts a resource sampler on each executor, for the ETL. It outlives its task only in a reused Python worker."""
    if cluster.conf.get("spark.python.worker.reuse", "true").lower() == "true":
        cores = max(executor.cores for executor in cluster.executors)
        with swallowed("Starting the executors' samplers"):
            on_each_executor(context, cluster, ship(watch_executor, WatchSpec(endpoint, cores, on_gpu)))


def on_each_executor(context: SparkContext, cluster: Cluster, function: Shipped) -> list[Any]:
    """Runs as many tasks as there are executors. An idle cluster puts one on each, but Spark does not promise it."""
    tasks = max(len(cluster.executors), 1)
    return context.parallelize(range(tasks), tasks).mapPartitions(function).collect()
