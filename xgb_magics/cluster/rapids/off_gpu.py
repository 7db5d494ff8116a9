"""Keeps a query, or its later steps, off the RAPIDS plugin, without disturbing the session's other queries."""

from __future__ import annotations

from pyspark.sql import DataFrame

from .. import jvm


def wholly_on_cpu(frame: DataFrame) -> DataFrame:
    """The same query, which runs on CPUs, as does any query that is built on it."""
    return jvm.without_rapids(frame)


def on_cpu_after(frame: DataFrame) -> DataFrame:
    """The same rows. The plugin computes them, but later steps run on CPUs. This may start jobs."""
    return jvm.without_rapids(frame, only_later_steps=True)
