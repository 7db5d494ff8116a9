"""Keeps a query, or the rest of one, from the plugin. A copy of the session does it, and disturbs no other query."""

from __future__ import annotations

from pyspark.sql import DataFrame

from .. import jvm
from .conf import ENABLED


def wholly_on_cpu(frame: DataFrame) -> DataFrame:
    """The same query, and whatever is built on it."""
    return jvm.in_session_copy(frame, ENABLED, "false")


def on_cpu_after(frame: DataFrame) -> DataFrame:
    """The same rows. The plugin computes them, and gets nothing that is built on them. This may start jobs."""
    return jvm.in_session_copy(frame, ENABLED, "false", only_later_steps=True)
