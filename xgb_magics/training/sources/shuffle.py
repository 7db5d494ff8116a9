"""Spark's shuffle as the way from the ETL to the workers, where the hand-off's files cannot serve."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from ...cluster import jvm
from ...cluster.shipping import ship
from ...core.errors import no_rows
from ...core.settings import read_setting
from ...worker.ingest.etl import ToShuffle, deal_again
from .slots import slot_keys

if TYPE_CHECKING:
    from pyspark import RDD


class Shuffle:
    """It keeps the shuffled RDD, so workers come back without computing that again.

    With ``on_plugin``, the RAPIDS plugin runs the ETL's last step.
    """

    def __init__(self, spark: SparkSession, workers: int, on_plugin: bool) -> None:
        self._spark, self._context = spark, spark.sparkContext
        self.target = ToShuffle(slot_keys(workers), as_text=on_plugin)
        self._blocks: dict[int, RDD[bytes]] = {}

    @property
    def rdds(self) -> list[RDD[bytes]]:
        return list(self._blocks.values())

    def compute(self, etl: DataFrame, workers: int) -> None:
        if self.target.as_text:
            # Or the plugin would take each block to the GPU and back, in the training task, to drop its slot.
            etl = jvm.without_rapids(etl, only_later_steps=True)
        # The shuffle also cuts the user's lineage off from the barrier stage, which Spark refuses on many.
        rdd = jvm.raw_bytes(etl.repartition(workers, "slot").selectExpr("CAST(block AS binary)"))
        if rdd.getNumPartitions() != workers:
            # Spark drops a shuffle that it has found to be empty.
            raise no_rows()
        self._blocks[workers] = rdd
        # With adaptive execution, making the RDD has run the ETL. Without it, a job must ask for a partition.
        if read_setting(self._spark, "spark.sql.adaptive.enabled", "true").lower() != "true":
            self._context.runJob(rdd, lambda _: [], [0])

    def partitions(self, workers: int) -> RDD[bytes]:
        if workers not in self._blocks:
            dealt = next(iter(self._blocks.values())).mapPartitions(ship(deal_again, workers))
            self._blocks[workers] = dealt.partitionBy(workers, int).values()
        return self._blocks[workers]
