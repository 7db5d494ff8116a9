"""Whether a DataFrame is no more than rows of Parquet files that the executors' Python can read by itself."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from ..worker.ingest.parquet import Scan, Split, local_path

SETTING = "spark.xgb_magics.readParquet"
# The driver reads each one's footer.
MOST_FILES = 2000
_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
# The types that mean the same to both readers.
_TYPES = {
    "tinyint": "int8", "smallint": "int16", "int": "int32", "bigint": "int64", "float": "float", "double": "double",
    "boolean": "bool", "string": "string",
}  # fmt: skip


def plain_scan(frame: DataFrame, columns: Mapping[str, str]) -> Scan | None:
    """``columns`` gives, for each of a Schema's, its name in ``frame``. In any doubt, Spark does the reading."""
    types = dict(frame.dtypes)
    wanted = {name: _TYPES.get(types[name]) for name in columns.values()}
    if None in wanted.values() or len(wanted) < len(columns) or any("." in name for name in wanted):
        return None
    with contextlib.suppress(Exception):
        conf = frame.sparkSession.conf
        by_name = conf.get("spark.sql.parquet.fieldId.read.enabled") == "false"
        if conf.get(SETTING, "true") == "true" and by_name:
            plan, is_filtered = _beneath_choices(frame)
            splits: list[Split] = []
            size = 0
            for path in _local_files(plan, set(wanted), is_filtered):
                footer = pq.read_metadata(path)
                found = {field.name: _plain(field.type) for field in footer.schema.to_arrow_schema()}
                if footer.num_rows and not wanted.items() <= found.items():
                    return None
                groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
                splits += [(path, index) for index, group in enumerate(groups) if group.num_rows]
                size += sum(group.total_byte_size for group in groups)
            return Scan(tuple(splits), columns, size, is_filtered) if splits else None
    return None


def keeps_order(frame: DataFrame) -> bool:
    """Whether its rows come as they lie in their files. A window or a subquery in a condition may shuffle them."""
    plan: Any = frame._jdf.queryExecution().optimizedPlan()
    while plan.nodeName() in ("Project", "Filter"):
        plan = plan.child()
    return bool(plan.nodeName() == "LogicalRelation")


def _plain(kind: pa.DataType) -> str:
    return str(kind.value_type if pa.types.is_dictionary(kind) else kind).removeprefix("large_")


def _beneath_choices(frame: DataFrame) -> tuple[Any, bool]:
    """The plan from which ``frame`` only chooses columns and rows, and whether it chooses rows."""
    # A new frame, because a frame remembers which caches there were when it was first planned.
    plan: Any = frame.alias("scanned")._jdf.queryExecution().withCachedData()
    is_filtered = False
    while (name := plan.nodeName()) in ("SubqueryAlias", "Filter") or (
        name == "Project" and plan.projectList().equals(plan.output())
    ):
        is_filtered |= name == "Filter"
        plan = plan.child()
    return plan, is_filtered


def _local_files(plan: Any, wanted: set[str], is_filtered: bool) -> list[str]:
    """Other file systems need Spark's credentials."""
    if plan.nodeName() != "LogicalRelation":
        return []
    relation = plan.relation()
    if relation.fileFormat().getClass().getName() != _PARQUET or wanted & set(relation.partitionSchema().fieldNames()):
        return []
    if "_metadata" in map(str.lower, relation.schema().fieldNames()):
        # It would hide Spark's own column of that name, which says where a row lies.
        return []
    if is_filtered and relation.location().getClass().getSimpleName() == "CatalogFileIndex":
        # Listing its files would take in the partitions that the filter spares Spark.
        return []
    files = relation.inputFiles()
    if not 0 < len(files) <= MOST_FILES or not all(file.startswith("file:") for file in files):
        return []
    return sorted(map(local_path, files))
