"""The hand-off: ETL tasks leave their blocks in files, and each worker on that machine reads its own ranges of them."""

from __future__ import annotations

import json
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession

from ...cluster import detect
from ...cluster.facts import Cluster
from ...cluster.shipping import ship
from ...core.errors import no_rows
from ...worker.ingest.etl import ToFiles, deal_files_again
from ...worker.ingest.files import Block, by_rank
from ..workers.listener import Listener
from ..workers.restrictions import Restrictions

if TYPE_CHECKING:
    from pyspark import RDD


def why_shuffle(cluster: Cluster, restrictions: Restrictions, has_lost_files: bool) -> str:
    """Why files cannot take the rows to the workers, so that Spark's shuffle must. It is empty if they can."""
    obstacles = {
        "Spark encrypts its disks": restrictions.encrypts_disks,
        "executors may come and go": cluster.is_dynamic,
        "the executors share no disk": cluster.has_several_hosts or cluster.has_several_disks,
        "a worker could not read the ETL's files": has_lost_files,
    }
    return next((reason for reason, holds in obstacles.items() if holds), "")


class HandOff:
    """Owns the files. A process on each executor is connected to our port, and removes them when that closes."""

    def __init__(self, spark: SparkSession, ports: Sequence[int]) -> None:
        self._context = spark.sparkContext
        self._listener = Listener(*detect.driver_addresses(spark), lambda channel: channel.receive(), ports)
        self.target = ToFiles(f"xgb-magics-rows-{uuid.uuid4().hex}", self._listener.endpoint)
        self.rdds: list[RDD[Any]] = []
        self._ranges: dict[int, Sequence[Sequence[Block]]] = {}

    def compute(self, etl: DataFrame, workers: int) -> None:
        """Runs the ETL. Spark returns one attempt's ranges for each task, so a retry doubles no row."""
        self.rdds.append(etl.rdd)
        if not (ranges := [each for (text,) in self.rdds[0].collect() for each in json.loads(text)]):
            raise no_rows()
        self._ranges[workers] = by_rank(ranges, workers)

    def partitions(self, workers: int) -> RDD[Block]:
        if workers not in self._ranges:
            blocks = [block for own in next(iter(self._ranges.values())) for block in own]
            dealt = self._context.parallelize(blocks).mapPartitions(ship(deal_files_again, (workers, self.target)))
            self._ranges[workers] = by_rank(dealt.collect(), workers)
        return self._context.parallelize(self._ranges[workers], workers).flatMap(iter)

    def close(self) -> None:
        self._listener.close()
