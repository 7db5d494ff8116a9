"""Reads one GPU's load through NVML, or through nvidia-smi where the binding is not installed.

The GPU is named by the UUID that CUDA gave it. NVML's own indices ignore CUDA_VISIBLE_DEVICES and MIG.
"""

from __future__ import annotations

import contextlib
import importlib
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core.log import log, swallowed


@dataclass(frozen=True)
class GpuReading:
    """``busy`` is from 0 to 1, and memory is in bytes. What the card does not report is None.

    The fields are in the order of the last four of ``protocol.UsageSample``.
    """

    busy: float | None = None
    used: float | None = None
    total: float | None = None
    problem: str | None = None


def open_meter(uuid: str) -> NvmlMeter | SmiMeter:
    try:
        return NvmlMeter(importlib.import_module("pynvml"), uuid)
    except Exception:  # noqa: BLE001
        log.debug("pynvml is absent or too old, so nvidia-smi is asked.", exc_info=True)
        return SmiMeter(uuid)


def free_bytes(uuid: str) -> int | None:
    with swallowed("Reading the GPU's free memory"), contextlib.closing(open_meter(uuid)) as meter:
        reading = meter.read()
        if reading.total and reading.used is not None:
            return int(reading.total - reading.used)
    return None


def count_contexts(uuid: str) -> int | None:
    """How many processes hold a context on that GPU. None where that cannot be read."""
    with swallowed("Counting the GPU's processes"), contextlib.closing(open_meter(uuid)) as meter:
        return meter.processes()
    return None


def driver_release() -> int:
    """The major version of the host's NVIDIA driver, such as 535, or 0 if it cannot be read."""
    with swallowed("Asking nvidia-smi for the driver's release"):
        return int(_ask_smi("--query-gpu=driver_version").partition(".")[0])
    return 0


def _ask_smi(*query: str) -> str:
    command = ["nvidia-smi", *query, "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout


class NvmlMeter:
    seconds = 0.0

    def __init__(self, nvml: Any, uuid: str) -> None:
        self._nvml = nvml
        self._problem: str | None = None
        self._started = self._ask(lambda: nvml.nvmlInit() or True)
        self._handle = None
        self._is_mig = False
        if self._started:
            self._handle = self._ask(lambda: nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
            if self._handle is None:
                self._handle = self._ask(lambda: nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}"))
                self._is_mig = self._handle is not None

    def read(self) -> GpuReading:
        if self._handle is None:
            return GpuReading(problem=self._problem)
        self._problem = "NVML reports no compute load for a MIG instance" if self._is_mig else None
        nvml, handle = self._nvml, self._handle
        busy = None if self._is_mig else self._ask(lambda: nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
        memory = self._ask(lambda: nvml.nvmlDeviceGetMemoryInfo(handle))
        used, total = (None, None) if memory is None else (memory.used, memory.total)
        return GpuReading(busy, used, total, self._problem)

    def processes(self) -> int:
        return len(self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle))

    def close(self) -> None:
        if self._started:
            self._ask(self._nvml.nvmlShutdown)

    def _ask(self, question: Callable[[], Any]) -> Any:
        try:
            return question()
        except self._nvml.NVMLError as error:
            self._problem = f"NVML says: {error}"
            return None


class SmiMeter:
    # The least time between readings, since each starts a process.
    seconds = 2.0

    def __init__(self, uuid: str) -> None:
        self._uuid = uuid

    def read(self) -> GpuReading:
        remedy = "install nvidia-ml-py on the executors"
        if shutil.which("nvidia-smi") is None:
            return GpuReading(problem=f"neither NVML nor nvidia-smi was found: {remedy}")
        try:
            line = _ask_smi(f"--id=GPU-{self._uuid}", "--query-gpu=utilization.gpu,memory.used,memory.total")
            busy, used, total = (
                float(field) * unit if field.strip().isdecimal() else None
                for field, unit in zip(line.split(","), (0.01, 2**20, 2**20), strict=True)
            )
        except (OSError, ValueError, subprocess.SubprocessError):
            return GpuReading(problem=f"nvidia-smi cannot read this GPU, as with a MIG instance: {remedy}")
        problem = "nvidia-smi reports no compute load for this GPU" if busy is None else None
        return GpuReading(busy, used, total, problem)

    def processes(self) -> int:
        return len(_ask_smi(f"--id=GPU-{self._uuid}", "--query-compute-apps=pid").splitlines())

    def close(self) -> None:
        pass
