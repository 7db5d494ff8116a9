"""Reads Spark's settings, ours among them, on compute that may refuse to show or to take any."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, overload

from .log import swallowed

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

PREFIX = "spark.xgb_magics."
# Our own settings, as %config has given them. They override the session's.
OVERRIDES: dict[str, str] = {}


@overload
def read_setting(spark: SparkSession, key: str) -> str | None: ...
@overload
def read_setting(spark: SparkSession, key: str, default: str) -> str: ...
def read_setting(spark: SparkSession, key: str, default: str | None = None) -> str | None:
    """A Spark setting, or ``default``. Databricks' serverless compute raises for most keys, even with a default."""
    value = OVERRIDES.get(key)
    if value is None:
        with swallowed(f"Reading the setting {key}"):
            value = spark.conf.get(key, None)
    return default if value is None else str(value)


@contextlib.contextmanager
def temporary_setting(spark: SparkSession, key: str, value: str) -> Iterator[None]:
    """Changes one of the session's settings, for a step that reads it at once."""
    before = spark.conf.get(key)
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.set(key, str(before))
