"""Rows from a session that has a SparkContext: the ETL packs them into blocks, and a shuffle deals those."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from ...cluster import detect, jvm
from ...cluster.bootstrap import Shipped
from ...cluster.jobs import ContextJobs
from ...cluster.rapids.conf import runs_queries, sees_queries
from ...cluster.rapids.report import Cause, causes_of, read_report
from ...cluster.shipping import ship
from ...core.channel import Endpoint
from ...core.errors import no_rows
from ...data.request import DataRequest
from ...worker.ingest.encode import PackSpec, deal_again, pack
from ...worker.ingest.parquet import pack_files, read_blocks
from ..events import EtlPlanned, Events
from ..plan import Plan
from .slots import slot_keys
from .spark import SparkSource

if TYPE_CHECKING:
    from pyspark import RDD

TASK_BYTES = 256 * 2**20


class ClassicSource(SparkSource):
    """It keeps the ETL's shuffled output, so workers come back without computing that again."""

    def __init__(self, spark: SparkSession, request: DataRequest, description: str) -> None:
        self.spark_context = self._context = detect.context_of(spark)
        super().__init__(spark, request)
        self._description = description
        self._blocks: dict[int, RDD[bytes]] = {}
        self._first_shuffle = jvm.next_shuffle_id(self._context)
        self.begin()

    def begin(self) -> None:
        self.jobs = ContextJobs(self._context, self._description)

    def has_etl(self, workers: int) -> bool:
        return super().has_etl(workers) and not self._worker_reads_files(workers)

    def watch_etl(self, plan: Plan, parts: int, endpoint: Endpoint, events: Events) -> None:
        cluster, layout, reads_files = plan.cluster, plan.layout, self._selection.scan is not None
        events.emit(EtlPlanned(reads_files))
        # Not waited for: they run while Spark plans the ETL.
        if not self._worker_reads_files(parts):
            watch = functools.partial(detect.watch_executors, self._context, cluster, endpoint, layout.device == "cuda")
            self.jobs.start("monitor", watch)
        if not (runs_queries(cluster.conf) and sees_queries(self._spark)):
            return
        if reads_files:
            events.reason("pyarrow reads the Parquet files, so the RAPIDS plugin has no part in this run.")
        else:
            events.reason("The ETL's last step, where Python packs the rows, takes them from the GPU as columns.")
            self.jobs.start("monitor", lambda: events.emit(EtlPlanned(False, self.fallbacks())))

    def fallbacks(self) -> list[Cause]:
        """Why operators of the ETL would leave the GPU."""
        spec = self._spec(1, None)
        return causes_of(read_report(jvm.rapids_report(_packed(self._selection.frame, ship(pack, spec), spec))))

    def pack(self, plan: Plan, parts: int, missing: float | None, events: Events) -> None:
        spec, scan = self._spec(parts, missing), self._selection.scan
        cores = [executor.cores for executor in plan.cluster.executors]
        if scan is None:
            source, packer = self._selection.frame, ship(pack, spec)
        elif parts > 1:
            tasks = min(len(scan.splits), max(sum(cores), scan.size // TASK_BYTES))
            source, packer = self._spark.range(0, tasks, 1, tasks), ship(pack_files, (scan, spec, tasks))
        else:
            # Spark runs this in the worker's own process, with no shuffle between.
            own = self._context.parallelize([0], 1).mapPartitions(ship(read_blocks, (scan, spec, min(cores))))
            self._blocks, self.is_packed = {1: own}, True
            return
        blocks = _packed(source, packer, spec)
        if sees_queries(self._spark):
            # Or the plugin would take each block to the GPU and back, in the training task, to drop its slot.
            blocks = jvm.without_rapids(blocks, only_later_steps=scan is None)
        # The shuffle also cuts the user's lineage off from the barrier stage, which Spark refuses on many.
        # With adaptive execution, making the RDD runs the ETL. Without it, the training job does.
        rdd = jvm.raw_bytes(blocks.repartition(parts, "slot").selectExpr("CAST(block AS binary)"))
        if rdd.getNumPartitions() != parts:
            # Spark drops a shuffle that it has found to be empty.
            raise no_rows()
        self._blocks, self.is_packed = {parts: rdd}, True

    def release(self) -> None:
        blocks, self._blocks, self.is_packed = self._blocks, {}, False
        if self._first_shuffle is not None and self.jobs.are_done and not jvm.is_stopped(self._context):
            for rdd in blocks.values():
                jvm.remove_shuffles(rdd, self._first_shuffle)

    def partitions(self, workers: int) -> RDD[bytes]:
        if workers not in self._blocks:
            dealt = next(iter(self._blocks.values())).mapPartitions(ship(deal_again, workers))
            self._blocks[workers] = dealt.partitionBy(workers, int).values()
        return self._blocks[workers]

    def _spec(self, workers: int, missing: float | None) -> PackSpec:
        on_plugin = self._selection.scan is None and sees_queries(self._spark)
        return PackSpec(self._selection.schema, missing, slot_keys(workers), as_text=on_plugin)

    def _worker_reads_files(self, workers: int) -> bool:
        return self._selection.scan is not None and workers == 1


def _packed(source: DataFrame, packer: Shipped, spec: PackSpec) -> DataFrame:
    return source.mapInArrow(packer, f"slot int, block {spec.block_type}")
