"""Finds and writes the files at a path, which means what it means to Spark."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from ..cluster.detect import is_connect
from ..cluster.errors import explained
from ..cluster.interruptible import interruptibly
from ..core.databricks import mounted_path
from ..core.errors import DataError, NotFound, ParameterError
from ..core.log import swallowed
from .downloads import download
from .filesystems import as_pattern
from .hadoop import HadoopFiles
from .listings import FileListing, ReaderListing, listing_of
from .shared_disks import local_path, not_shared, target_on_driver

FORMATS = ("parquet", "csv", "orc", "delta", "libsvm")
_ENDINGS = {"parquet": "parquet", "pq": "parquet", "orc": "orc", "csv": "csv", "tsv": "csv", "txt": "csv"}
_ENDINGS |= {"libsvm": "libsvm", "svm": "libsvm"}


def format_by_name(name: str) -> str | None:
    match = re.search(r"\.(\w+?)(\.(gz|bz2))?/?$", name.lower())
    return _ENDINGS.get(match[1]) if match else None


def qualified(spark: SparkSession, name: str) -> str:
    """The address that a path has for Spark's own readers and writers, as our models take it."""
    return name if is_connect(spark) or mounted_path(name) else HadoopFiles(spark, name).path


def locate(spark: SparkSession, name: str, file_format: str | None) -> tuple[str, str]:
    """The path to hand to Spark's reader, and the format of what is there."""
    if file_format is not None and file_format not in FORMATS:
        raise ParameterError(f"--format must be one of {', '.join(FORMATS)}, but is {file_format!r}.")
    listing = listing_of(spark, name)
    if isinstance(listing, ReaderListing) and file_format is not None:
        return name, file_format
    if not listing.has_matches():
        raise NotFound(f"There is no DataFrame, table or path named {name!r}. Check the spelling.")
    if file_format == "delta" or (file_format is None and listing.is_delta()):
        return listing.address, "delta"
    by_files = (format_by_name(address) for address, _ in listing.walk())
    if (found := file_format or next(filter(None, by_files), None) or format_by_name(name)) is None:
        raise DataError(f"The format of {name!r} does not show in its file names. Add --format {'|'.join(FORMATS)}.")
    return listing.pattern, found


def exists(spark: SparkSession, name: str) -> bool:
    with explained(f"{name!r} cannot be looked up"):
        return listing_of(spark, name).exists


def check_new(spark: SparkSession, name: str, file_format: str | None = None) -> str:
    """Raises unless ``write`` can make that path, and returns its format."""
    if exists(spark, name):
        raise DataError(f"{name!r} already exists. Remove it, or write to another path.")
    if (file_format := file_format or format_by_name(name) or "parquet") == "libsvm":
        raise ParameterError(f"{name!r} would be libsvm, which has no room for scores. Write Parquet or CSV.")
    return file_format


@contextlib.contextmanager
def taken_back_on_failure(spark: SparkSession, name: str) -> Iterator[None]:
    """Removes what ``write`` has just made if the next step fails. Under Spark Connect that is not possible."""
    try:
        yield
    except BaseException:
        with swallowed(f"Removing {name!r}"):
            if isinstance(listing := listing_of(spark, name), FileListing):
                listing.remove()
        raise


def write(frame: DataFrame, name: str, file_format: str | None = None) -> None:
    """Writes all or nothing: one file for CSV, and Spark's usual folder for Parquet (the default) and ORC."""
    file_format = check_new(frame.sparkSession, name, file_format)
    spark, options, endings = frame.sparkSession, {}, PurePosixPath(name.lower()).suffixes[-2:]
    if file_format == "csv":
        options = {"sep": "\t" if ".tsv" in endings else ",", "escape": '"', "header": "true"}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
    listing, on_driver = listing_of(spark, name), target_on_driver(spark, name)
    if on_driver and file_format not in ("csv", "parquet", "orc"):
        raise not_shared(name, "what they wrote would be lost")

    # Through Spark Connect, the executors cannot be asked beforehand.
    may_be_private = local_path(spark, listing) is not None or (
        isinstance(listing, ReaderListing) and not re.match(r"(?!file:)\w[\w+.-]+:/|/Volumes/", name)
    )

    def write_to(draft: str) -> None:
        codec = {"gz": "gzip", "bz2": "bzip2"}.get(ending := name.lower().rpartition(".")[2], "none")
        if on_driver:
            of_format = file_format if codec == "none" else ending
            download(frame, Path(draft.removeprefix("file:")), file_format, options, of_format)
        elif file_format == "csv":
            frame.coalesce(1).write.options(compression=codec, **options).csv(draft)
            if may_be_private and is_connect(spark) and not any(listing_of(spark, draft).walk()):
                raise not_shared(name, "none of its rows arrived")
        elif not may_be_private:
            frame.write.format(file_format).save(draft)
        else:
            # An executor that joined after the others were asked may have written to a disk of its own.
            frame.observe(written := Observation(), F.count("*").alias("rows")).write.format(file_format).save(draft)
            found = spark.read.schema(frame.schema).format(file_format).load(as_pattern(draft)).count()
            if found != written.get["rows"]:
                raise not_shared(name, f"only {found:,} of its {written.get['rows']:,} rows arrived")

    with explained(f"{name!r} was not written"), listing.drafting(single_file=file_format == "csv") as draft:
        interruptibly(spark, "writing", lambda: write_to(draft))
