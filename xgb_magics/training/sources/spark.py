"""The base class of the sources for classic Spark and Spark Connect, which turns the user's request into a query."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession

from ...cluster.detect import is_connect
from ...cluster.host import version_mismatch
from ...cluster.session import check_running
from ...core.settings import read_setting
from ...data.request import DataRequest
from ...data.selection import Selection, select
from ...schema.columns import Schema
from ...schema.cudf_frames import is_in_memory
from ..workers.deadlines import Deadlines
from ..workers.restrictions import Restrictions
from .base import RowSource


class SparkSource(RowSource):
    _selection: Selection

    def __init__(self, spark: SparkSession, request: DataRequest) -> None:
        self._spark = spark
        self.check_running()
        self.request = request
        self.deadlines = Deadlines.read(functools.partial(read_setting, spark))
        self.restrictions = Restrictions.read(lambda key: read_setting(spark, key, ""))

    def select(self) -> tuple[Schema, Sequence[str]]:
        self._selection = select(self._spark, self.request)
        mismatch = "" if is_connect(self._spark) else version_mismatch(self._spark.version)
        return self._selection.schema, ((mismatch,) if mismatch else ()) + self._selection.notes

    @property
    def schema(self) -> Schema:
        return self._selection.schema

    @property
    def frame(self) -> DataFrame:
        """After ``select``: the columns that the schema describes."""
        return self._selection.frame

    def check_running(self) -> None:
        check_running(self._spark)

    def has_etl(self) -> bool:
        return not is_in_memory(self.request.data)
