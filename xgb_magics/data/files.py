"""Paths, through Hadoop's file systems, so that they mean what they mean to Spark."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from ..cluster import jvm
from ..cluster.detect import is_connect
from ..cluster.errors import explained
from ..core.errors import DataError, NotFound, ParameterError

FORMATS = ("parquet", "csv", "orc", "delta", "libsvm")
_ENDINGS = {"parquet": "parquet", "pq": "parquet", "orc": "orc", "csv": "csv", "tsv": "csv", "txt": "csv"}
_ENDINGS |= {"libsvm": "libsvm", "svm": "libsvm"}


def format_by_name(name: str) -> str | None:
    match = re.search(r"\.(\w+?)(\.(gz|bz2))?/?$", name.lower())
    return _ENDINGS.get(match[1]) if match else None


def _path(spark: SparkSession, name: str) -> Any:
    return jvm.classes(spark).org.apache.hadoop.fs.Path(name)


def _resolve(spark: SparkSession, name: str) -> tuple[Any, Any]:
    if is_connect(spark):
        raise DataError(
            f"Spark Connect does not let us look into {name!r}. Read or write it with spark.read or DataFrame.write, "
            "and work with the DataFrame."
        )
    # Hadoop takes all before a colon for a scheme, in runs/12:30 too.
    is_relative = ":" in name and not re.match(r"/|~|[a-zA-Z][\w+.-]*:/", name)
    path = _path(spark, f"./{name}" if is_relative else os.path.expanduser(name))
    system = path.getFileSystem(jvm.hadoop_conf(spark))
    if system.getUri().getScheme() == "file" and not name.startswith("file:"):
        # The JVM keeps the working folder it started in; a notebook's %cd moves only Python's.
        path = _path(spark, os.path.abspath(os.path.expanduser(name)))
    return system, path


def qualified(spark: SparkSession, name: str) -> str:
    """The address that a path has for Spark's own readers and writers."""
    path = _path(spark, name)
    return str(path.getFileSystem(jvm.hadoop_conf(spark)).makeQualified(path).toString())


def as_pattern(address: str) -> str:
    """Spark reads every path as a pattern, also that of a file called "loans [2024].csv"."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", address)


def beginnings(spark: SparkSession, name: str, size: int) -> Iterator[tuple[str, bytes]]:
    """The address and first bytes, decompressed, of each file that Spark would read at or under a path or pattern."""
    system, root = _resolve(spark, name)
    apache = jvm.classes(spark).org.apache
    codecs = apache.hadoop.io.compress.CompressionCodecFactory(system.getConf())
    io = apache.commons.io
    for path, _ in _walk(system, root, name):
        codec = codecs.getCodec(path)
        with contextlib.closing(codec.createInputStream(system.open(path)) if codec else system.open(path)) as stream:
            yield path.toString(), bytes(io.IOUtils.toByteArray(io.input.BoundedInputStream(stream, size)))


def sizes(spark: SparkSession, name: str) -> dict[str, int]:
    """The bytes of those same files, by address."""
    return {path.toString(): size for path, size in _walk(*_resolve(spark, name), name)}


def _walk(system: Any, root: Any, name: str) -> Iterator[tuple[Any, int]]:
    pending = [system.getFileStatus(root)] if system.exists(root) else list(system.globStatus(root) or ())
    if not pending:
        raise NotFound(f"There is no file or folder {name!r}. Check the spelling.")
    while pending:
        status = pending.pop()
        path = status.getPath()
        if status.isDirectory():
            pending += [
                child for child in system.listStatus(path) if not child.getPath().getName().startswith(("_", "."))
            ]
        elif size := status.getLen():
            yield path, size


def locate(spark: SparkSession, name: str, file_format: str | None) -> tuple[str, str]:
    """The path to hand to Spark's reader, and the format of what is there."""
    if file_format is not None and file_format not in FORMATS:
        raise ParameterError(f"--format must be one of {', '.join(FORMATS)}, but is {file_format!r}.")
    if is_connect(spark):
        return name, _format_as_named(name, file_format)
    system, path = _resolve(spark, name)
    if system.exists(path):
        matches, pattern = [system.getFileStatus(path)], as_pattern(path.toString())
    else:
        matches, pattern = system.globStatus(path), path.toString()
    if not matches:
        raise NotFound(f"There is no DataFrame, table or path named {name!r}. Check the spelling.")
    if ":" in matches[0].getPath().getName() and not matches[0].isDirectory() and system.getScheme() == "file":
        raise DataError(f"Hadoop cannot open a local file with a colon in its own name, as {name!r} has. Rename it.")
    found = file_format or _format_of(spark, system, matches[0])
    if found is None:
        raise DataError(f"The format of {name!r} does not show in its file names. Add --format {'|'.join(FORMATS)}.")
    return pattern, found


def _format_as_named(name: str, file_format: str | None) -> str:
    """Spark Connect has no file system to ask, and shows no Delta log."""
    found = file_format or format_by_name(name)
    if found is None:
        raise NotFound(f"There is no DataFrame or table named {name!r}. For a path under Spark Connect, add --format.")
    return found


def _format_of(spark: SparkSession, system: Any, status: Any) -> str | None:
    path = status.getPath()
    if not status.isDirectory():
        return format_by_name(path.getName())
    if system.exists(_path(spark, f"{path.toString()}/_delta_log")):
        return "delta"
    children = system.listStatusIterator(path)
    while children.hasNext():
        child = children.next()
        if not child.getPath().getName().startswith(("_", ".")) and (found := _format_of(spark, system, child)):
            return found
    return format_by_name(path.getName())


def exists(spark: SparkSession, name: str) -> bool:
    with explained(f"{name!r} cannot be looked up"):
        system, path = _resolve(spark, name)
        return bool(system.exists(path))


def array_text(spark: SparkSession, array: Any) -> str:
    """A Java array in one call: one through py4j for each of many thousand files would take seconds."""
    return str(jvm.classes(spark).org.apache.commons.lang3.ArrayUtils.toString(array))


def fingerprint(spark: SparkSession, name: str) -> str:
    """A digest of the names, sizes and times of all files at or under a path or a pattern."""
    system, path = _resolve(spark, name)
    if system.getUri().getScheme() == "file" and system.exists(path):
        # Without its native library, Hadoop starts a process for each local file that it describes.
        root = path.toUri().getPath()
        walked = sorted(os.path.join(at, file) for at, _, names in os.walk(root, followlinks=True) for file in names)
        facts = [(file, stat.st_size, stat.st_mtime_ns) for file in walked or [root] for stat in [os.stat(file)]]
        return hashlib.sha256(repr(facts).encode()).hexdigest()
    found = system.listStatus(path) if system.exists(path) else system.globStatus(path)
    digest, listings = hashlib.sha256(), [] if found is None else [found]
    while listings:
        text = array_text(spark, listings.pop())
        for entry in sorted(re.findall(r"path=(.*?); isDirectory=(\w+);(.*?); access_time=", text, re.DOTALL)):
            if entry[1] == "true":
                listings.append(system.listStatus(_path(spark, entry[0])))
            else:
                digest.update(repr(entry).encode())
        if text != "{}" and "modification_time=" not in text:
            digest.update(uuid.uuid4().bytes)  # A file system that tells no times never counts as unchanged.
    return digest.hexdigest()


def write(frame: DataFrame, name: str, file_format: str | None = None) -> None:
    """One file for CSV; for Parquet (the default) and ORC, Spark's usual folder. All or nothing."""
    if exists(frame.sparkSession, name):
        raise DataError(f"{name!r} already exists. Remove it, or write to another path.")
    if (file_format := file_format or format_by_name(name) or "parquet") == "libsvm":
        raise ParameterError(f"{name!r} would be libsvm, which has no room for scores. Write Parquet or CSV.")
    system, path = _resolve(frame.sparkSession, name)
    draft = _path(frame.sparkSession, f"{path.toString()}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with explained(f"{name!r} was not written"):
            if file_format == "csv":
                options = {"sep": "\t" if ".tsv" in name.lower() else ",", "escape": '"', "header": "true"}
                options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
                codec = {"gz": "gzip", "bz2": "bzip2"}.get(name.rpartition(".")[2], "none")
                frame.coalesce(1).write.options(compression=codec, **options).csv(draft.toString())
                parts = (status.getPath() for status in system.listStatus(draft))
                written = next(part for part in parts if part.getName().startswith("part-"))
            else:
                frame.write.format(file_format).save(draft.toString())
                written = draft
            # Hadoop's local file system would leave a checksum file that outlives any later edit.
            mover = system.getRaw() if system.getUri().getScheme() == "file" else system
            if not mover.rename(written, path):
                raise DataError(f"{name!r} was not written: the file system refused. Check its permissions.")
    finally:
        system.delete(draft, True)
