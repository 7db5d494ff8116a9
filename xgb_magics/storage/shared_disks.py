"""Finds out whether the executors see a local path, before Spark is asked to read or write there."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import SparkSession

from ..cluster import detect
from ..cluster.errors import reraised
from ..cluster.interruptible import interruptibly
from ..cluster.shipping import ship
from ..core.databricks import mounted_path
from ..core.errors import ClusterError, DataError
from ..core.log import swallowed
from ..worker.probe import sees_files
from .filesystems import as_pattern
from .listings import FileListing, Listing, listing_of

MOST_COMPARED = 20
SHARED_FOLDER = "Use a folder that every machine has mounted, or an address such as hdfs:// or s3a://."


def is_one_machine(spark: SparkSession) -> bool:
    """Whether the executors are known to have the driver's disks, as in local mode and on a ``local-cluster``."""
    return not detect.is_connect(spark) and str(spark.sparkContext.master).startswith("local")


def local_path(spark: SparkSession, listing: Listing) -> str | None:
    """Returns the listing's path on the driver, if it is a local one that other machines may not share."""
    if not isinstance(listing, FileListing) or listing.local_path is None:
        return None
    if detect.is_connect(spark) or mounted_path(listing.local_path):
        return None
    return None if is_one_machine(spark) else listing.local_path


def files_on_driver(spark: SparkSession, name: str) -> list[str]:
    """The files at a path or a pattern, if only the driver has them. Copies that differ from its own do not count."""
    if local_path(spark, listing := listing_of(spark, name)) is None or not isinstance(listing, FileListing):
        return []
    some = [file.path for file in itertools.islice(listing.files(), MOST_COMPARED)]
    return [] if _executors_see(spark, some) else [file.path for file in listing.files() if file.size]


def target_on_driver(spark: SparkSession, name: str) -> str | None:
    """The path to write to, if only the driver has its folder. Each executor would write to its own disk."""
    if (path := local_path(spark, listing_of(spark, name))) is None:
        return None
    folder = next(place for place in (Path(path), *Path(path).parents) if place.is_dir())
    if not os.access(folder, os.W_OK):
        return None
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".xgb-magics-") as marker:
        return None if _executors_see(spark, [marker.name]) else path


def not_shared(name: str, what: str) -> DataError:
    return DataError(
        f"{name!r} is on the driver's own disk, which the executors do not see, so {what}. {SHARED_FOLDER}"
    )


def _executors_see(spark: SparkSession, paths: Sequence[str]) -> bool:
    facts = {path: (found.st_size, int(found.st_mtime)) for path in paths for found in [os.stat(path)]}
    # A task for each core, so that every executor of an idle cluster answers.
    tasks = max(spark.sparkContext.defaultParallelism, 1)
    asking = spark.sparkContext.parallelize(range(tasks), tasks).mapPartitions(ship(sees_files, facts))
    with swallowed(f"Asking the executors' Python for {paths[:1]}", ClusterError), reraised(ClusterError):
        return all(interruptibly(spark, "check", asking.collect))
    with swallowed(f"Reading {paths[:1]} on the executors", ClusterError), reraised(ClusterError):
        # A marker is hidden from Spark's readers, and what is written is counted afterwards anyway.
        for path in [path for path in paths if not os.path.basename(path).startswith(".")][:1]:
            interruptibly(spark, "check", spark.read.text(as_pattern(f"file:{path}")).limit(1).collect)
        return True
    return False
