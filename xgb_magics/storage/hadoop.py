"""The Hadoop file systems of the running Spark, which have the user's credentials."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

from pyarrow import fs

from ..cluster import jvm
from ..cluster.errors import reraised
from .filesystems import LOCAL, FileSystem

_STATUS = re.compile(r"path=(.*?); isDirectory=(\w+);(?: length=(\d+);)?.*? modification_time=(\d+)", re.DOTALL)


def resolve(spark: Any, name: str) -> tuple[FileSystem, str]:
    """The file system and the path that a name has for Spark."""
    system = HadoopFiles(spark, name)
    return (system, system.path) if system.local_path is None else (LOCAL, system.local_path)


def knows_scheme(spark: Any, name: str) -> bool:
    with contextlib.suppress(OSError), _as_os_error():
        systems = jvm.classes(spark).org.apache.hadoop.fs.FileSystem
        return bool(systems.getFileSystemClass(name.partition(":")[0], jvm.hadoop_conf(spark)))
    return False


class HadoopFiles(FileSystem):
    """The file system that holds ``name``.

    ``path`` is the full address of ``name``. ``local_path`` is its path for Python, if it is on this machine.
    """

    is_hadoop = True

    def __init__(self, spark: Any, name: str) -> None:
        self._spark, self._apache = spark, jvm.classes(spark).org.apache
        self._path = self._apache.hadoop.fs.Path
        # Hadoop takes all before a colon for a scheme, in runs/12:30 too.
        is_relative = ":" in name and not re.match(r"/|[a-zA-Z][\w+.-]*:/", name)
        with _as_os_error():
            path = self._path(f"./{name}" if is_relative else name)
            self._system = path.getFileSystem(jvm.hadoop_conf(spark))
            self.path = str(self._system.makeQualified(path).toString())
        self.local_path: str | None = None
        if self.path.startswith("file:"):
            # The JVM's working folder does not follow %cd.
            self.local_path = path.toUri().getPath() if name.startswith("file:") else os.path.abspath(name)

    def entry(self, path: str) -> fs.FileInfo | None:
        with _as_os_error():
            return _info_of(self._system.getFileStatus(at)) if self._system.exists(at := self._path(path)) else None

    def entries(self, folder: str) -> list[fs.FileInfo]:
        with _as_os_error():
            return sorted(self._infos(self._system.listStatus(self._path(folder))), key=lambda entry: entry.path)

    def matches(self, pattern: str) -> list[fs.FileInfo]:
        with _as_os_error():
            return self._infos(self._system.globStatus(self._path(pattern)))

    def read(self, path: str) -> bytes:
        """The whole file, through a local copy, as py4j is slow with bytes."""
        with _as_os_error(), tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, "copy")
            self._system.copyToLocalFile(False, self._path(path), self._path(copy.as_uri()), True)
            return copy.read_bytes()

    def read_from(self, path: str, start: int) -> bytes:
        with _as_os_error(), contextlib.closing(self._system.open(self._path(path))) as stream:
            stream.seek(start)
            return bytes(self._apache.commons.io.IOUtils.toByteArray(stream))

    def beginning(self, path: str, size: int, as_stored: bool = False) -> bytes:
        """Hadoop decompresses the stream, as it has codecs that pyarrow lacks, such as that of ``.deflate``."""
        system, at, io = self._system, self._path(path), self._apache.commons.io
        with _as_os_error():
            codec = self._apache.hadoop.io.compress.CompressionCodecFactory(system.getConf()).getCodec(at)
            stream = codec.createInputStream(system.open(at)) if codec and not as_stored else system.open(at)
            with contextlib.closing(stream):
                return bytes(io.IOUtils.toByteArray(io.input.BoundedInputStream(stream, size)))

    def write(self, path: str, content: bytes) -> None:
        with _as_os_error(), tempfile.TemporaryDirectory() as scratch:
            (copy := Path(scratch, "copy")).write_bytes(content)
            self._system.copyFromLocalFile(self._path(copy.as_uri()), self._path(path))

    def move(self, path: str, to: str) -> None:
        self.remove(to)
        with _as_os_error():
            if not self._system.rename(self._path(path), self._path(to)):
                raise OSError(errno.EIO, f"the file system refused the name {to.rpartition('/')[2]}")

    def remove(self, path: str) -> None:
        if self.entry(path):
            with _as_os_error():
                self._system.delete(self._path(path), True)

    def _infos(self, statuses: Any) -> list[fs.FileInfo]:
        """Reads a Java array as one text, since asking for each of many thousand files would take seconds."""
        rows = [] if statuses is None else _STATUS.findall(jvm.array_text(self._spark, statuses))
        # ViewFs wraps the status of a local file in one that prints no path.
        if any(path == "null" for path, *_ in rows):
            return list(map(_info_of, statuses))
        return [_info(path, is_folder == "true", int(size or 0), int(at)) for path, is_folder, size, at in rows]


def _info_of(status: Any) -> fs.FileInfo:
    return _info(status.getPath().toString(), status.isDirectory(), status.getLen(), status.getModificationTime())


def _info(path: str, is_folder: bool, size: int, milliseconds: int) -> fs.FileInfo:
    """A file that tells no time gets the present one, so that it never counts as unchanged."""
    kind = fs.FileType.Directory if is_folder else fs.FileType.File
    return fs.FileInfo(path, kind, size=size, mtime_ns=milliseconds * 10**6 or time.time_ns())


def _as_os_error() -> contextlib.AbstractContextManager[None]:
    return reraised(lambda reason: OSError(errno.EIO, reason))
