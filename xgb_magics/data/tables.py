"""Tables in Spark's catalog, and the versions of Delta tables."""

from __future__ import annotations

import re
from typing import Any

from pyspark.sql import SparkSession

from ..core.text.names import quoted

_VERSION = re.compile(r"(.+)@(?:[vV](\d+)|(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d{3}))")


def split_version(name: str) -> tuple[str, dict[str, str]]:
    """``loans@v3`` and ``loans@20260131000000000`` as a name and the reader's option for that version or time."""
    if (found := _VERSION.fullmatch(name)) is None:
        return name, {}
    if found[2]:
        return found[1], {"versionAsOf": found[2]}
    return found[1], {"timestampAsOf": "{}-{}-{} {}:{}:{}.{}".format(*found.groups()[2:])}


def name_parts(name: str) -> list[str]:
    """The catalog, database and table in a name, as far as it has them, and without backquotes."""
    parts = re.findall(r"`((?:[^`]|``)*)`|([^.`]+)", name)
    return [plain.strip() or inside.replace("``", "`") for inside, plain in parts]


def in_sql(spark: SparkSession, name: str) -> str:
    """A table's full name, parsed by Spark and quoted, to put in a statement. Delta's parser takes no parameters."""
    table = spark.catalog.getTable(name)
    return ".".join(map(quoted, filter(None, [table.catalog, *(table.namespace or ()), table.name])))


def describe(spark: SparkSession, name: str) -> dict[str, str]:
    """A table's details, such as its ``Provider`` and ``Location``. A view has neither."""
    rows = [tuple(row)[:2] for row in spark.sql(f"DESCRIBE EXTENDED {in_sql(spark, name)}").collect()]
    # The columns come first, and one may be called Provider.
    start = next((at for at, (key, _) in enumerate(rows) if key == "# Detailed Table Information"), len(rows))
    return dict(rows[start:])


def is_delta(facts: dict[str, str]) -> bool:
    return facts.get("Provider", "").lower() == "delta"


def latest_commit(spark: SparkSession, table: str = "", path: str = "") -> tuple[int, Any]:
    """The version of a Delta table, and its time, which differs in a table that was dropped and made again."""
    target = in_sql(spark, table) if table else f"delta.{quoted(split_version(path)[0])}"
    (row,) = spark.sql(f"DESCRIBE HISTORY {target} LIMIT 1").collect()
    return int(row["version"]), row["timestamp"]
