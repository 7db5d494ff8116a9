"""Workers as the tasks of a ``mapInArrow`` stage, under Spark Connect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from ...cluster import connect
from ...cluster.errors import as_raised_in_task, probing
from ...cluster.facts import Cluster, Patience
from ...cluster.jobs import Jobs
from ...cluster.probing import probe_cluster
from ...cluster.shipping import returned, ship
from ...core.channel import Endpoint
from ...core.errors import no_rows
from ...worker.server import WorkerSpec, serve_chunks
from ..plan import Layout
from .base import Launcher, OnWait


class ConnectLauncher(Launcher):
    """With ``checks_barrier``, a session that refuses barrier stages counts as unfit, so that the driver trains."""

    queue = None

    def __init__(self, spark: SparkSession, checks_barrier: bool) -> None:
        self._spark, self._checks_barrier = spark, checks_barrier

    def addresses(self) -> tuple[str, str]:
        host = connect.client_address(self._spark)
        return host, host

    def inspect(self, jobs: Jobs, waiting: OnWait, check: Callable[[Cluster], None], patience: Patience) -> Cluster:
        return jobs.run("check", lambda: connect.read_cluster(self._spark), lambda: waiting(None))

    def probe(self, cluster: Cluster, endpoint: Endpoint | None) -> Cluster:
        cluster = probe_cluster(self._spark, cluster, endpoint)
        if self._checks_barrier and not cluster.is_dynamic:
            with probing():
                connect.check_barrier(self._spark)
        return cluster

    def run(self, partitions: DataFrame | None, layout: Layout, spec: WorkerSpec) -> None:
        chunks = self._spark.range(0, layout.workers, 1, layout.workers) if partitions is None else partitions
        _collect(chunks, layout, ship(serve_chunks, spec))


def call_in_stage(chunks: DataFrame, layout: Layout, function: Callable[..., Any], spec: Any) -> Any:
    """Runs the function in place of the workers, and returns the one result that a task has pickled."""
    with as_raised_in_task():
        return returned(max(_collect(chunks, layout, ship(function, spec)), key=len))


def _collect(chunks: DataFrame, layout: Layout, worker: Any) -> list[bytes]:
    rows = chunks.mapInArrow(worker, "result binary", barrier=layout.barrier).collect()
    if not rows:
        # Spark drops a shuffle that it has found to be empty.
        raise no_rows()
    return [bytes(row.result) for row in rows]
