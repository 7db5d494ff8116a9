"""The executor's side of the probe, which runs before the ETL so that a broken setup fails in seconds."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import platform
import socket
from collections.abc import Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ..core.channel import Channel, Endpoint
from ..core.errors import ClusterError
from ..core.log import swallowed
from ..core.requirements import executor_packages
from ..devices.gpu_meter import count_contexts
from ..devices.gpus import most_scorers, usable_gpus
from .task import Task

GPU_PACKAGES = ("cupy-cuda12x", "cupy-cuda13x", "nvidia-nccl-cu12", "nvidia-nccl-cu13", "nvidia-ml-py")


def probe(rows: Iterable[Any], endpoint: Endpoint | None, _: Task) -> list[dict[str, Any]]:
    """Describes this executor. The module imports no other package at load, so that it can report missing ones."""
    list(rows)  # Spark reuses a Python worker only if it has read its input.
    versions, needed = {}, [*executor_packages(), "xgboost"]
    for name in needed:
        try:
            versions[name] = importlib.import_module(name).__version__
        except ImportError as error:
            problem = f"The executors' Python cannot import {name} ({error}). Install {', '.join(needed)} there."
            return [{"problem": problem}]
    if endpoint is not None and (problem := _out_of_reach(endpoint)):
        return [{"problem": problem}]
    from .system.memory import memory_bytes
    from .system.telemetry import executor_id

    gpus = usable_gpus()
    return [
        {
            "host": socket.gethostname(),
            "executor": executor_id(),
            "python": platform.python_version(),
            "xgboost": versions["xgboost"],
            "gpus": gpus.count,
            "no_gpu_reason": gpus.reason,
            "cuda": gpus.cuda,
            "exclusive": gpus.exclusive,
            "is_unusable": gpus.is_unusable,
            "memory": memory_bytes(),
            "disk": _file_system(),
            "gpu_names": list(gpus.names),
            "is_mig": gpus.is_mig,
            "shared_memory": gpus.shared_memory,
            "contexts": {uuid: count_contexts(uuid) for uuid in gpus.uuids},
            "scorers": max(map(most_scorers, gpus.uuids), default=0),
            "packages": versions | (_gpu_packages() if gpus.uuids or gpus.is_unusable else {}),
        }
    ]


def _file_system() -> str:
    """Names this user's view of the files. Containers may share a host's name, and never its mount namespace."""
    view = [socket.gethostname(), os.getuid(), os.stat("/").st_dev, os.stat("/").st_ino]
    with swallowed("Reading the mount namespace", OSError):
        view += Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/mnt")
    return repr(view)


def _gpu_packages() -> dict[str, str]:
    found = {}
    for name in GPU_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _out_of_reach(endpoint: Endpoint) -> str:
    """Why the driver cannot be reached. Empty if it can."""
    try:
        Channel.connect(endpoint).close()
    except ClusterError as error:
        return str(error)
    return ""


def probe_slot(batches: Iterable[Any], endpoint: Endpoint | None, task: Task) -> Iterator[Any]:
    """The probe as the body of ``mapInArrow``, for Spark Connect, which has no other way to describe its executors."""
    import pyarrow as pa

    (answer,) = probe(batches, None, task)
    if "problem" not in answer:
        from .system.telemetry import executor_option

        cores = int(executor_option("--cores") or 0) or None
        answer |= {"cores": cores, "gpu_addresses": task.gpu_addresses}
        answer["reaches_us"] = endpoint is None or not _out_of_reach(endpoint)
    yield pa.RecordBatch.from_pydict({"answer": [json.dumps(answer)]})


def sees_files(rows: Iterable[Any], files: Mapping[str, tuple[int, int]], _: Task) -> list[bool]:
    """Whether this machine has each of the files, with the given size and modification time."""
    list(rows)
    found = {path: os.stat(path) for path in files if os.path.exists(path)}
    return [files == {path: (status.st_size, int(status.st_mtime)) for path, status in found.items()}]
