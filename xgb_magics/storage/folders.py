"""Folders that hold a few whole files: on this machine, or wherever the running Spark or pyarrow reaches."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from pyarrow import fs

from ..core.databricks import is_lost_with_cluster, mounted_path
from ..core.errors import ModelError, shorten
from ..core.log import swallowed
from . import locks
from .filesystems import LOCAL, FileSystem, is_folder, is_hidden


def draft_of(file: str) -> str:
    return f".{file}.new"


def why(error: OSError) -> str:
    return shorten(error.strerror or str(error), 200).rstrip(".")


class Folder:
    """A folder on any file system. ``name`` is how messages show it. Its methods raise OSError."""

    def __init__(self, system: FileSystem, path: str, name: str) -> None:
        self._system, self._folder, self.name = system, path.rstrip("/"), name
        self._lock_key = os.path.realpath(path) if system is LOCAL else name.rstrip("/")

    def has(self, file: str) -> bool:
        return self._system.entry(self._path(file)) is not None

    def is_file(self, file: str) -> bool:
        return (entry := self._system.entry(self._path(file))) is not None and not is_folder(entry)

    def read(self, file: str) -> bytes:
        return self._system.read(self._path(file))

    def beginning(self, file: str, size: int) -> bytes:
        return self._system.beginning(self._path(file), size, as_stored=True)

    def parts(self, folder: str) -> list[str]:
        """The paths of what Spark would read in a subfolder, in order."""
        found = self._system.entries(self._path(folder))
        return [f"{folder}/{entry.base_name}" for entry in found if not is_hidden(entry)]

    def check_writable(self) -> None:
        """Raises unless files can be written here, and leaves no new folder behind."""
        if self._system is not LOCAL:
            existed = self._system.entry(self._folder)
            self._system.write(probe := self._path(draft_of(uuid.uuid4().hex)), b"")
            self._system.remove(probe)
            with swallowed("Removing the folder that the probe made", OSError):
                if self._system.is_hadoop and not (existed or self._system.entries(self._folder)):
                    self._system.remove(self._folder)
            return
        nearest = next(place for place in (Path(self._folder), *Path(self._folder).parents) if place.exists())
        if not nearest.is_dir():
            raise OSError(errno.ENOTDIR, f"{str(nearest)!r} is a file, where a folder is needed")
        if not os.access(nearest, os.W_OK):
            raise OSError(errno.EACCES, f"{str(nearest)!r} is not writable")

    @contextlib.contextmanager
    def locked(self, create: bool = False) -> Iterator[None]:
        """Waits for any other save or load here. ``create`` is for a caller who is about to write."""
        with locks.among_threads("saving", self._lock_key, wait=True), contextlib.ExitStack() as held:
            if self._system is LOCAL:
                if create:
                    os.makedirs(self._folder, exist_ok=True)
                held.enter_context(locks.among_processes(self._folder, True))
            yield

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder for one run's checkpoints. Raises ``Taken`` if another run has it."""
        with locks.among_threads("checkpoints", self._lock_key, wait=False), contextlib.ExitStack() as held:
            if self._system is LOCAL:
                is_new, file = not os.path.exists(self._folder), self._path(".checkpoint.lock")
                os.makedirs(self._folder, exist_ok=True)
                held.enter_context(locks.among_processes(file, False, os.O_RDWR | os.O_CREAT))
                held.callback(self._remove_lock, file, is_new)
            yield

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Writes temporary files, then renames them. So at every moment one set is there in full."""
        try:
            for file, content in contents.items():
                self._system.write(draft := self._path(draft_of(file)), content)
                if self._system is LOCAL and self.has(file):
                    with swallowed("Keeping a file's permissions", OSError):
                        shutil.copymode(self._path(file), draft)
        except BaseException:
            for file in contents:
                with swallowed("Removing a draft", OSError):
                    self.remove(draft_of(file))
            raise
        self.publish(*contents)

    def publish(self, *files: str) -> None:
        for file in files:
            self._system.move(self._path(draft_of(file)), self._path(file))

    def remove(self, file: str) -> None:
        self._system.remove(self._path(file))

    def _remove_lock(self, file: str, and_folder: bool) -> None:
        with swallowed("Removing a checkpoint folder's lock, and the folder if it stayed empty", OSError):
            os.remove(file)
            if and_folder:
                os.rmdir(self._folder)

    def _path(self, file: str) -> str:
        return f"{self._folder}/{file}"


def is_remote(path: str | os.PathLike[str]) -> bool:
    return bool(re.match(r"\w[\w+.-]+:/", os.fspath(path)))


def lasting_folder_at(path: str | os.PathLike[str]) -> Folder:
    """Opens the folder of a model, a checkpoint or a study, and refuses one that would be lost with the cluster."""
    if is_lost_with_cluster(name := os.fspath(path)):
        raise ModelError(
            f"{name!r} is on the driver's own disk, which goes with the cluster. Use a folder in /Volumes, or write "
            f"file:{name} to use that disk anyway."
        )
    return folder_at(path)


def folder_at(path: str | os.PathLike[str]) -> Folder:
    """Opens a folder. An address goes to the running Spark, with the user's credentials, if Spark knows its scheme."""
    name = os.fspath(path)
    if (mounted := mounted_path(name)) is not None:
        return Folder(LOCAL, mounted, mounted)
    if name.startswith("/Volumes/") and not os.path.isdir("/Volumes"):
        raise ModelError(f"{name!r} is in a volume, and this machine has none mounted. Use another folder, or MLflow.")
    if not is_remote(name):
        return Folder(LOCAL, str((local := Path(path).expanduser()).absolute()), str(local))
    # An address may hold a key, and messages must not.
    shown = re.sub(r"(?<=://)[^/@]*:[^@]*@|\?.*", "", name)
    try:
        return Folder(*_remote(name), shown)
    except (OSError, ValueError, NotImplementedError) as error:
        reason = shorten(str(error).replace(name, shown), 200).rstrip(".")
        raise ModelError(
            f"Neither a running Spark nor pyarrow reaches {shown!r}: {reason}. Start a Spark that does with "
            "%xgb_spark, or use a local or mounted folder, such as one in /Volumes."
        ) from None


def _remote(address: str) -> tuple[FileSystem, str]:
    if "pyspark" in sys.modules:
        from ..cluster.detect import is_connect
        from ..cluster.session import running_session
        from .hadoop import knows_scheme, resolve

        if (spark := running_session()) is not None and not is_connect(spark) and knows_scheme(spark, address):
            return resolve(spark, address)
    system, path = fs.FileSystem.from_uri(re.sub(r"^s3[an]:", "s3:", address))
    return LOCAL if system.type_name == "local" else FileSystem(system), path
