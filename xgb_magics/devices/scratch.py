"""The executor's local disk, and the folders on it for CuPy's kernels and XGBoost's external-memory cache."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import stat
import tempfile
import uuid
from pathlib import Path

import psutil

from ..core.databricks import databricks_runtime
from ..core.errors import ClusterError

# On Databricks, this disk is far larger than the one that holds a node's /tmp.
_DATABRICKS_DISK = "/local_disk0/tmp"
_NAME = re.compile(r"xgb-magics-cache-(\d+)-\w+")


def local_disk() -> str:
    usual = _DATABRICKS_DISK if os.access(_DATABRICKS_DISK, os.W_OK) else tempfile.gettempdir()
    return os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or usual


def private_folder(name: str) -> str:
    """A folder that only this user's processes share, or a new one if another user has taken its name."""
    folder = Path(local_disk(), f"xgb-magics-{name}-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    is_ours = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o022
    return str(folder) if is_ours else tempfile.mkdtemp(prefix=f"{folder.name}-", dir=local_disk())


def unwritable(reason: str | None) -> ClusterError:
    """The error for a full or unwritable local disk. Its remedy is the cluster manager's, which overrides Spark's."""
    remedy = "Set SPARK_LOCAL_DIRS to a disk with room: in spark-env.sh for a Spark worker, which must then restart"
    if databricks_runtime():
        remedy = "Choose a node type with a larger local disk"
    elif "CONTAINER_ID" in os.environ:
        remedy = "Point YARN's yarn.nodemanager.local-dirs at a disk with room"
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        remedy = "Mount a larger volume whose name starts with spark-local-dir-"
    return ClusterError(
        f"Cannot write training rows to {local_disk()} on {socket.gethostname()}: {reason}. {remedy}. Or add workers."
    )


class Scratch:
    """A temporary folder named after its process, so that a later one can remove what a killed worker has left."""

    def __init__(self) -> None:
        try:
            for folder in Path(local_disk()).iterdir():
                if (match := _NAME.fullmatch(folder.name)) and not _is_alive(int(match[1])):
                    shutil.rmtree(folder, ignore_errors=True)
            self._folder = tempfile.mkdtemp(prefix=f"xgb-magics-cache-{os.getpid()}-", dir=local_disk())
        except OSError as error:
            raise unwritable(error.strerror) from error

    def prefix(self) -> str:
        return os.path.join(self._folder, uuid.uuid4().hex[:8])

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class MemoryScratch:
    """As ``Scratch``, with files that stay in memory. This user's other processes can open their paths."""

    def __init__(self) -> None:
        if not hasattr(os, "memfd_create"):
            raise ClusterError("Spark encrypts its disks, and only on Linux can the driver keep rows off its own.")
        self._descriptors: list[int] = []

    def prefix(self) -> str:
        self._descriptors.append(os.memfd_create("xgb-magics"))
        return f"/proc/{os.getpid()}/fd/{self._descriptors[-1]}"

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
