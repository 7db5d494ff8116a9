"""What the two kinds of Spark session share: the user's request, and the query that is made of it."""

from __future__ import annotations

from pyspark.sql import SparkSession

from ...cluster.session import check_running
from ...core.columns import Schema
from ...data.request import DataRequest
from ...data.selection import Selection, select
from ...data.sources import is_in_memory
from ..workers.deadlines import Deadlines
from .base import Backend


class SparkBackend(Backend):
    _selection: Selection

    def __init__(self, spark: SparkSession, request: DataRequest) -> None:
        self._spark = spark
        self.check_running()
        self._request = request
        self.deadlines = Deadlines.read(spark.conf.get)

    def select(self) -> tuple[Schema, tuple[str, ...]]:
        self._selection = select(self._spark, self._request)
        return self._selection.schema, self._selection.notes

    def check_running(self) -> None:
        check_running(self._spark)

    def has_etl(self, workers: int) -> bool:
        return not is_in_memory(self._request.data)
