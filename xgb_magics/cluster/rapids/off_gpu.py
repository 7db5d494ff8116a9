"""Keeps a query, or the rest of one, from the plugin. A copy of the session does it, and disturbs no other query."""

from __future__ import annotations

import functools
from typing import Any

from pyspark.sql import DataFrame

from .conf import ENABLED


def wholly_on_cpu(frame: DataFrame) -> DataFrame:
    """The same query, and whatever is built on it."""
    jvm: Any = frame.sparkSession._jvm
    dataset = functools.reduce(getattr, frame._jdf.getClass().getName().split("."), jvm)
    copy = dataset.ofRows(_without_plugin(frame), frame._jdf.queryExecution().analyzed())
    return type(frame)(copy, frame.sparkSession)


def on_cpu_after(frame: DataFrame) -> DataFrame:
    """The same rows. The plugin computes them, and gets nothing that is built on them. This may start jobs."""
    rows = _without_plugin(frame).createDataFrame(frame._jdf.rdd(), frame._jdf.schema())
    return type(frame)(rows, frame.sparkSession)


def _without_plugin(frame: DataFrame) -> Any:
    session = frame.sparkSession._jsparkSession.cloneSession()
    session.conf().set(ENABLED, "false")
    return session
