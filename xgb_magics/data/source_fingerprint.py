"""Whether data is still what it was, found without running a Spark job."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession

from ..cluster import jvm
from ..cluster.detect import is_connect
from ..cluster.errors import reraised
from ..core.cudf_frames import is_cudf_frame, to_pandas
from ..core.errors import ClusterError, Unverifiable
from . import files
from .holdout import looks_like_data
from .request import DataRequest, fraction_of
from .sources import is_query, is_spark_frame, is_table, run_query

# Their rows are in the plan, which is compared as a whole.
_SELF_CONTAINED = ("Range", "LocalRelation", "OneRowRelation", "CTERelationRef", "EmptyRelation")
_FROZEN_RDDS = ("ParallelCollectionRDD", "ReliableCheckpointRDD", "LocalCheckpointRDD")


@dataclass(frozen=True)
class SourceFingerprint:
    facts: tuple[object, ...]
    frames: tuple[DataFrame, ...] = field(compare=False)

    def matches(self, other: SourceFingerprint) -> bool:
        return self == other and all(a.sameSemantics(b) for a, b in zip(self.frames, other.frames, strict=True))


def fingerprint_of(spark: SparkSession, request: DataRequest) -> SourceFingerprint:
    """Take it before the data is read, so that a change in between counts as one."""
    if is_connect(spark):
        raise Unverifiable("Spark Connect does not show its plan")
    frames: list[DataFrame] = []
    try:
        with reraised(lambda reason: Unverifiable(f"its version cannot be read: {reason}")):
            sources = [jvm.session_id(spark), _source(spark, request.data, frames)]
            sources += [_held_out(spark, value, frames) for value in (request.valid, request.test)]
    except ClusterError as error:
        raise Unverifiable("this Spark does not show its plan") from error
    except OSError as error:
        raise Unverifiable(f"its files cannot be listed: {error}") from error
    return SourceFingerprint(tuple(sources), tuple(frames))


def _held_out(spark: SparkSession, value: Any, frames: list[DataFrame]) -> object:
    if value is None or fraction_of(value, "valid"):
        return None
    if isinstance(value, Column) or (
        isinstance(value, str) and not re.fullmatch(r"[\w.-]+", value) and not looks_like_data(spark, value)
    ):
        if re.search(
            r"(?i)\b(current_(date|time|timestamp)\b|now ?\(|curdate|localtimestamp|unix_timestamp ?\(\)|select\s)",
            str(value),
        ):
            raise Unverifiable(f"the condition {str(value)!r} depends on the time or on another table")
        return str(value)
    return _source(spark, value, frames)


def _source(spark: SparkSession, value: Any, frames: list[DataFrame]) -> object:
    value = to_pandas(value) if is_cudf_frame(value) else value
    if isinstance(value, pd.DataFrame):
        try:
            rows = pd.util.hash_pandas_object(value, index=False).to_numpy()
        except TypeError as error:
            raise Unverifiable("it has a column of lists or other objects") from error
        return hashlib.sha256(rows).hexdigest(), [(str(name), repr(kind)) for name, kind in value.dtypes.items()]
    if isinstance(value, str) and is_table(spark, value):
        value = spark.table(value)
    elif is_query(value):
        value = run_query(spark, value)
    if is_spark_frame(value):
        frames.append(value)
        # A new frame, because a frame remembers which caches there were when it was first planned.
        plan = jvm.plan_of(value.alias("fingerprinted"), "withCachedData")
        return value.dtypes, [
            token for part in (plan, *jvm.scala_items(plan.subqueriesAll())) for token in _leaves(spark, part)
        ]
    return os.fspath(value), files.fingerprint(spark, os.fspath(value))


def _leaves(spark: SparkSession, plan: Any) -> Iterator[object]:
    if jvm.depends_on_time(spark, plan):
        raise Unverifiable("its query depends on the current time")
    for leaf in jvm.scala_items(plan.collectLeaves()):
        kind = leaf.nodeName()
        if kind == "InMemoryRelation":
            yield jvm.classes(spark).System.identityHashCode(leaf.cacheBuilder())
        elif kind == "LogicalRDD" and _is_frozen(leaf.rdd()):
            yield leaf.rdd().id()
        elif kind == "LogicalRelation" and leaf.relation().getClass().getSimpleName() == "HadoopFsRelation":
            yield _files(spark, leaf.relation().location())
        elif kind not in _SELF_CONTAINED:
            name = leaf.relation().getClass().getSimpleName() if kind == "LogicalRelation" else kind
            raise Unverifiable(f"it reads a source with neither files nor a version ({name})")


def _files(spark: SparkSession, index: Any) -> object:
    if index.getClass().getSimpleName() == "TahoeLogFileIndex":
        snapshot = index.getSnapshot()
        return snapshot.metadata().id(), snapshot.version()
    # Both what the frame listed when it was made, and what is there now.
    if index.getClass().getSimpleName() == "CatalogFileIndex":
        index = jvm.all_partitions(spark, index)
    listed = hashlib.sha256(files.array_text(spark, index.inputFiles()).encode()).hexdigest(), index.sizeInBytes()
    return listed, [files.fingerprint(spark, root.toString()) for root in jvm.scala_items(index.rootPaths())]


def _is_frozen(rdd: Any) -> bool:
    parents = [dependency.rdd() for dependency in jvm.scala_items(rdd.dependencies())]
    return all(map(_is_frozen, parents)) if parents else rdd.getClass().getSimpleName() in _FROZEN_RDDS
