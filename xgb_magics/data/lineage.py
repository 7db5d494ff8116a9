"""The tables and paths that a DataFrame reads, with the versions of Delta tables, for a model to record."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from pyspark.sql import DataFrame

from ..cluster import connect_plans, jvm
from ..cluster.detect import is_connect
from ..core.log import swallowed
from ..core.text.redaction import hidden_in_text
from ..schema.columns import DataSource
from . import tables

MOST_SOURCES = 20
# The steps of a query, by their names in Catalyst and in Spark Connect.
_KEEPS_ROWS = re.compile(r"(?i)project|drop|read|view|sort|subquery_?alias|repartition\w*|\w*hint|\w*relation\w*")
_FILTERS = re.compile(r"(?i)filter|sample|\w*limit|offset|deduplicate|distinct|drop_na")


def sources_of(frame: DataFrame) -> tuple[DataSource, ...]:
    """The sources that the frame's plan shows. A failure is only logged, since no run depends on them."""
    found: list[DataSource] = []
    with swallowed("Listing the data's sources"):
        reads = _through_connect(frame) if is_connect(frame.sparkSession) else jvm.file_sources(frame)
        for kind, name, version in itertools.islice(reads, MOST_SOURCES):
            found.append((kind, hidden_in_text(name), version))
    return tuple(dict.fromkeys(found))


def derivation_of(frame: DataFrame) -> str:
    """``filtered``, ``derived``, or "" for a query that only chooses columns. An unknown step counts as derived."""
    with swallowed("Reading the steps of the data's query"):
        steps = connect_plans.steps(frame) if is_connect(frame.sparkSession) else _steps(frame)
        others = {step for step in steps if not _KEEPS_ROWS.fullmatch(step)}
        return "" if not others else "filtered" if all(map(_FILTERS.fullmatch, others)) else "derived"
    return "derived"


def _steps(frame: DataFrame) -> Iterator[str]:
    for line in jvm.plan_text(frame, "analyzed").splitlines():
        if step := re.match(r"[ :+|-]*(\w+)", line):
            yield "Computed" if step[1] == "Project" and " AS " in line else step[1]


def _through_connect(frame: DataFrame) -> Iterator[DataSource]:
    spark = frame.sparkSession
    for read in connect_plans.reads(frame):
        for name in [read.table] if read.table else read.paths:
            name, asked = tables.split_version(name) if read.format == "delta" else (name, {})
            options = {key.lower(): value for key, value in asked.items()} | dict(read.options)
            version = int(options["versionasof"]) if "versionasof" in options else None
            is_delta = tables.is_delta(tables.describe(spark, name)) if read.table else read.format == "delta"
            if is_delta and not {"versionasof", "timestampasof"} & set(options):
                version = tables.latest_commit(spark, read.table, name)[0]
            yield "table" if read.table else "path", name, version
