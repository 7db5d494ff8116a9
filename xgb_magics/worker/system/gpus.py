"""Which GPUs this process can use, and which of them a Spark address means."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.errors import ParameterError
from ...core.requirements import XGBOOST_FOR_CUDA_12

DEVICES = ("auto", "cpu", "cuda")
MOST_SCORERS = 4
_COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 20, 75, 76
_PROHIBITED, _EXCLUSIVE_PROCESS = 2, 3
# What cuInit says on a machine that has only the toolkit's stub of the driver, no device, or none that it may see.
_NO_DEVICE = (0, 34, 100, 101)


@dataclass(frozen=True)
class Gpus:
    """UUIDs in CUDA's order, so an index is a device ordinal; or why there are none."""

    uuids: tuple[str, ...] = ()
    reason: str | None = None
    # The newest CUDA that the driver runs, whether a GPU admits only one process, and the oldest GPU's generation.
    cuda: str = ""
    exclusive: bool = False
    capability: float = 0.0
    # There is a GPU, and the ``reason`` is a fault that can be mended.
    is_unusable: bool = False


@functools.cache
def usable_gpus() -> Gpus:
    """Asks the CUDA driver, which honours CUDA_VISIBLE_DEVICES and MIG. It creates no context."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Gpus(reason="no NVIDIA driver is installed")
    import xgboost

    return ask_driver(cuda, xgboost.build_info())


def ask_driver(cuda: Any, build: dict[str, Any]) -> Gpus:
    count, version = ctypes.c_int(), ctypes.c_int()
    status = cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.pointer(count))
    if status or not count.value:
        return Gpus(reason=f"CUDA sees no device, status {status}", is_unusable=status not in _NO_DEVICE)
    other_build = f'install "{XGBOOST_FOR_CUDA_12}"'
    if not build.get("USE_CUDA"):
        return _unusable(f"XGBoost is built without CUDA: {other_build} in its place")
    cuda.cuDriverGetVersion(ctypes.pointer(version))
    supported, needed = version.value // 1000, build["CUDA_VERSION"][0]
    if supported < needed:
        remedy = f"update the driver, or {other_build}" if supported >= 12 else "update the driver"
        return _unusable(f"XGBoost is built for CUDA {needed} and the NVIDIA driver supports {supported}: {remedy}")
    uuids, modes, capabilities = [], set(), []
    for ordinal in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        cuda.cuDeviceGet(ctypes.pointer(device), ordinal)
        major, minor, mode = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.pointer(mode), _COMPUTE_MODE, device)
        modes.add(mode.value)
        cuda.cuDeviceGetAttribute(ctypes.pointer(major), _CAPABILITY_MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.pointer(minor), _CAPABILITY_MINOR, device)
        capabilities.append(major.value + minor.value / 10)
        if needed >= 13 and (major.value, minor.value) < (7, 5):
            return _unusable(
                f"XGBoost is built for CUDA {needed}, which dropped GPUs of compute capability "
                f"{major.value}.{minor.value}: {other_build}"
            )
        # The second version tells MIG instances of one card apart.
        cuda.cuDeviceGetUuid_v2(raw, device)
        uuids.append(str(uuid.UUID(bytes=raw.raw)))
    if modes == {_PROHIBITED}:
        return _unusable("the GPU's compute mode is PROHIBITED: run sudo nvidia-smi -c DEFAULT")
    return Gpus(
        tuple(uuids), None, f"{supported}.{version.value % 1000 // 10}", _EXCLUSIVE_PROCESS in modes, min(capabilities)
    )


def _unusable(reason: str) -> Gpus:
    return Gpus(reason=reason, is_unusable=True)


def gpu_names() -> list[str]:
    """The models of the usable GPUs, such as ``NVIDIA A10G``."""
    names = []
    for ordinal in range(len(usable_gpus().uuids)):
        cuda, device, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(ctypes.pointer(device), ordinal)
        cuda.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode(errors="replace"))
    return names


def ordinal_of(address: str, uuids: Sequence[str], cuda_visible_devices: str | None) -> int | None:
    """Spark names a GPU by its index on the host or by UUID; CUDA numbers only those it may see."""
    listed = [entry.strip() for entry in (cuda_visible_devices or "").split(",")][: len(uuids)]
    if address in listed:
        return listed.index(address)
    bare = address.removeprefix("GPU-").removeprefix("MIG-")
    if bare in uuids:
        return uuids.index(bare)
    if len(uuids) == 1:
        # A container that was given one GPU sees it as 0, whatever the host calls it.
        return 0
    return int(address) if address.isdecimal() and int(address) < len(uuids) else None


@functools.cache
def claim_gpu(uuids: tuple[str, ...]) -> int | None:
    """The index of one that fewer than MOST_SCORERS processes have claimed, for as long as this process lives.

    Each process keeps a CUDA context of some hundred megabytes, and Spark runs one for every core.
    """
    import fcntl

    for seat, (ordinal, name) in itertools.product(range(MOST_SCORERS), enumerate(uuids)):
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_claimed:
            path = os.path.join(tempfile.gettempdir(), f"xgb-magics-{os.getuid()}-gpu-{name}-{seat}.lock")
            lock = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
            unless_claimed.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            unless_claimed.pop_all()
            return ordinal
    return None


def check_device(device: object) -> str:
    name = "cuda" if device == "gpu" else device
    if name not in DEVICES:
        raise ParameterError(
            f"The device must be one of {', '.join(DEVICES)}, but is {device!r}. Spark decides which GPU is used."
        )
    return str(name)
