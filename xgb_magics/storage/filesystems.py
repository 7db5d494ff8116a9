"""The operations that data, models, checkpoints and studies need of a ``pyarrow.fs`` file system."""

from __future__ import annotations

import contextlib
import errno
import glob
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from ..core.log import log


def as_pattern(address: str) -> str:
    """Spark reads every path as a pattern, also that of a file called "loans [2024].csv"."""
    return re.sub(r"([\\\[\]{}*?])", r"\\\1", address)


def in_python(pattern: str) -> list[str]:
    """Python's glob patterns for one of Hadoop's, which has escapes, and choices such as ``{2023,2024}``."""
    if choices := re.search(r"(?<!\\)\{([^{}]*)\}", pattern):
        before, after = pattern[: choices.start()], pattern[choices.end() :]
        return [each for choice in choices[1].split(",") for each in in_python(before + choice + after)]
    return [re.sub(r"\\(.)|\[\^", lambda found: glob.escape(found[1]) if found[1] else "[!", pattern)]


def is_folder(entry: fs.FileInfo) -> bool:
    return bool(entry.type == fs.FileType.Directory)


def is_hidden(entry: fs.FileInfo) -> bool:
    """Whether Spark's readers pass over it. A name with ``=`` may be a partition's, such as ``_day=2024-01-01``."""
    name: str = entry.base_name
    return (name.startswith("_") and "=" not in name) or name.startswith(".") or name.endswith("._COPYING_")


def folder_values(paths: Iterable[str]) -> dict[str, set[str]]:
    """The values other than null that folders such as ``year=2024`` give each column, in the paths of those files."""
    found: dict[str, set[str]] = {}
    for name, equals, value in (folder.partition("=") for path in paths for folder in path.split("/")[:-1]):
        if equals:
            found.setdefault(unquote(name), set()).update({unquote(value)} - {"__HIVE_DEFAULT_PARTITION__"})
    return found


class FileSystem:
    """Its methods raise OSError."""

    is_hadoop = False

    def __init__(self, system: fs.FileSystem) -> None:
        self._system = system

    def entry(self, path: str) -> fs.FileInfo | None:
        with _as_os_error():
            found = self._system.get_file_info(path)
        return None if found.type == fs.FileType.NotFound else found

    def entries(self, folder: str) -> list[fs.FileInfo]:
        """In the order of their names, and without broken links."""
        with _as_os_error():
            found = self._system.get_file_info(fs.FileSelector(folder))
        return sorted((entry for entry in found if entry.type != fs.FileType.NotFound), key=lambda entry: entry.path)

    def matches(self, pattern: str) -> list[fs.FileInfo]:
        """For Hadoop's or local files. The pattern is in Hadoop's syntax."""
        paths = (path for each in in_python(pattern) for path in sorted(glob.glob(each)))
        return list(filter(None, map(self.entry, paths)))

    def read(self, path: str) -> bytes:
        with _as_os_error(), self._system.open_input_file(path) as file:
            return bytes(file.read())

    def read_from(self, path: str, start: int) -> bytes:
        with _as_os_error(), self._system.open_input_file(path) as file:
            return bytes(file.read_at(file.size() - start, start))

    def beginning(self, path: str, size: int, as_stored: bool = False) -> bytes:
        """The first bytes, which are decompressed unless they are wanted ``as_stored``."""
        with _as_os_error(), self._system.open_input_stream(path, None if as_stored else "detect") as stream:
            return bytes(stream.read(size))

    def write(self, path: str, content: bytes) -> None:
        with _as_os_error():
            if self._system.type_name in ("local", "hdfs"):
                self._system.create_dir(path.rpartition("/")[0] or "/")
            with self._system.open_output_stream(path, compression=None) as stream:
                stream.write(content)

    def move(self, path: str, to: str) -> None:
        """It replaces a file that is there."""
        if self._system.type_name == "hdfs":
            self.remove(to)
        with _as_os_error():
            try:
                self._system.move(path, to)
            except NotImplementedError:
                log.debug("%s is copied, as Azure moves nothing without a hierarchical namespace.", path, exc_info=True)
                self.write(to, self.read(path))
                self.remove(path)

    def remove(self, path: str) -> None:
        """A file, or a folder with all that it holds. It need not be there."""
        with _as_os_error():
            if entry := self.entry(path):
                self._system.delete_dir(path) if is_folder(entry) else self._system.delete_file(path)


LOCAL = FileSystem(fs.LocalFileSystem())


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise OSError(errno.EIO, str(error)) from error
