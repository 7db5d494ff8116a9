"""Samples CPU, memory and GPU use: of a whole executor during the ETL, and of each worker afterwards."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import Any

import psutil

from ...core.channel import Channel, Endpoint
from ...core.log import swallowed
from ...core.protocol import UsageSample
from ...devices.gpu_meter import GpuReading, open_meter
from ...devices.gpus import ordinal_of, usable_gpus
from ..task import Task
from .memory import memory_pressure

SAMPLE_SECONDS = 0.5


@dataclass
class Sampler:
    """Sends a UsageSample now and then, from a thread, until it is closed or its channel is."""

    channel: Channel
    source: str
    processes: Callable[[], list[psutil.Process]]
    cores: int
    gpu_uuid: str | None
    on_end: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="xgb-magics-sampler", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        # Monitoring never fails a run: the driver sees a gap.
        with swallowed("Sampling utilisation"), contextlib.ExitStack() as held:
            held.callback(self.on_end)
            meter = held.enter_context(contextlib.closing(open_meter(self.gpu_uuid))) if self.gpu_uuid else None
            (before, _), then = self._usage(), time.monotonic()
            while not self._closed.wait(max(SAMPLE_SECONDS, meter.seconds if meter else 0)):
                gpu = meter.read() if meter else GpuReading()
                (spent, memory), now = self._usage(), time.monotonic()
                cpu = sum(seconds - before.get(pid, 0) for pid, seconds in spent.items()) / (now - then) / self.cores
                self.channel.send(UsageSample(self.source, now - then, cpu, memory, memory_pressure(), *astuple(gpu)))
                before, then = spent, now

    def _usage(self) -> tuple[dict[int, float], int]:
        """The CPU seconds of each process, so that one which exits does not lower the sum; and the resident bytes."""
        spent, memory = {}, 0
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                spent[process.pid] = times.user + times.system
                memory += process.memory_info().rss
        return spent, memory


def executor_id() -> str:
    return executor_option("--executor-id") or socket.gethostname()


def executor_option(name: str) -> str | None:
    """An option of the parent JVM's command line, the only place where Python can learn about its executor."""
    arguments: list[str] = []
    with contextlib.suppress(psutil.Error):
        arguments = jvm.cmdline() if (jvm := _jvm()) else []
    return arguments[arguments.index(name) + 1] if name in arguments[:-1] else None


def _jvm() -> psutil.Process | None:
    return next((parent for parent in psutil.Process().parents() if parent.name() == "java"), None)


@dataclass(frozen=True)
class WatchSpec:
    endpoint: Endpoint
    cores: int
    on_gpu: bool


def watch_executor(rows: Iterable[Any], spec: WatchSpec, task: Task) -> list[int]:
    """The body of a task that returns at once, and leaves a sampler in Spark's reused Python worker.

    It holds no task slot, and ends when the driver closes its channel.
    """
    list(rows)  # Spark reuses a Python worker only if it has read its input.
    with swallowed("Starting the executor's sampler"):
        if jvm := _jvm():
            uuids = usable_gpus().uuids if spec.on_gpu else ()
            gpu = ordinal_of((*task.gpu_addresses, "0")[0], uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
            channel = Channel.connect(spec.endpoint)
            Sampler(
                channel,
                f"executor {executor_id()}",
                lambda: [jvm, *jvm.children(recursive=True)],
                spec.cores,
                None if gpu is None else uuids[gpu],
                channel.close,
            )
    return []
