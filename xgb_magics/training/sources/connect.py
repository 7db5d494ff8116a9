"""Rows from a Spark Connect session, which has DataFrames and nothing below them."""

from __future__ import annotations

from pyspark.sql import DataFrame, SparkSession

from ...cluster import connect
from ...cluster.rapids.conf import sees_queries
from ...cluster.shipping import ship
from ...data.request import DataRequest
from ...worker.ingest.chunks import pack_chunks
from ...worker.ingest.encode import PackSpec
from .slots import slot_keys
from .spark import SparkSource


class ConnectSource(SparkSource):
    """No shuffle outlives its query here, so each start of the workers computes the data."""

    def __init__(self, spark: SparkSession, request: DataRequest) -> None:
        super().__init__(spark, request)
        self.begin()

    def begin(self) -> None:
        self.jobs = connect.TaggedJobs(self._spark)

    def partitions(self, workers: int) -> DataFrame:
        """The chunks keep their slot column: to drop it, the RAPIDS plugin would take each to the GPU and back."""
        spec = PackSpec(self._selection.schema, self._missing, slot_keys(workers), sees_queries(self._spark))
        chunks = self._selection.frame.mapInArrow(ship(pack_chunks, spec), f"slot int, chunk {spec.block_type}")
        # The workers' step takes a binary column, which keeps it from the plugin, and so keeps it a barrier stage.
        return chunks.selectExpr("slot", "CAST(chunk AS binary) AS chunk").repartition(workers, "slot")
