"""What the user asks of a Spark session, checked before anything is started or fetched."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...core.errors import ParameterError, whole_number
from ...devices.gpus import check_device
from ..facts import TASK_GPUS, mebibytes, platform_of

MOST_EXECUTORS = 10_000
MOST_CORES = 4_096
# Spark's own floor is 450 MiB.
LEAST_HEAP_MIB = 512


@dataclass(frozen=True)
class Request:
    master: str | None = None
    device: str = "auto"
    rapids: str = "auto"
    executors: int | None = None
    executor_cores: int | None = None
    executor_memory: str | None = None
    conf: Mapping[str, str] = field(default_factory=dict)
    rapids_version: str | None = None
    rapids_jar: str | None = None
    repository: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", check_device(self.device))
        if self.rapids not in ("auto", "on", "off"):
            raise ParameterError(f"--rapids must be auto, on or off, but is {self.rapids!r}.")
        if self.rapids == "off" and (self.rapids_jar or self.rapids_version):
            raise ParameterError("--rapids off contradicts --rapids-jar and --rapids-version. Drop one or the other.")
        for master in (self.master, self.conf.get("spark.master")):
            if master is not None and platform_of(master) is None:
                raise ParameterError(
                    f"The master {master!r} is none that Spark knows. Use local[*], spark://HOST:7077, yarn or "
                    "k8s://https://HOST:PORT."
                )
        if self.executors is not None:
            whole_number(self.executors, "--executors", 1, MOST_EXECUTORS)
        if self.executor_cores is not None:
            whole_number(self.executor_cores, "--executor-cores", 1, MOST_CORES)
        count_in(self.conf, "spark.task.cpus")
        share = self.conf.get(TASK_GPUS, "1")
        if not re.fullmatch(r"\d*\.?\d+", share) or (float(share) > 0.5 and not float(share).is_integer()):
            raise ParameterError(f"{TASK_GPUS} must be a decimal of at most 0.5, or whole, but is {share!r}.")
        if self.executor_memory is not None:
            check_heap(self.executor_memory, "--executor-memory")

    @property
    def demands_plugin(self) -> bool:
        return self.rapids == "on" or bool(self.rapids_jar or self.rapids_version)

    @property
    def as_conf(self) -> dict[str, str]:
        """The user's --conf, and the flags that stand for a Spark setting."""
        flags = {
            "spark.master": self.master,
            "spark.executor.instances": self.executors,
            "spark.executor.cores": self.executor_cores,
            "spark.executor.memory": self.executor_memory,
        }
        return {key: str(value) for key, value in flags.items() if value is not None} | dict(self.conf)


def as_settings(conf: Mapping[str, object] | None) -> dict[str, str]:
    """Keys and values as Spark reads them."""
    if not isinstance(conf, Mapping | None):
        raise ParameterError(f"conf must be a dict of Spark settings, but is of type {type(conf).__name__}.")
    settings = {}
    for key, value in (conf or {}).items():
        if not re.fullmatch(r"spark\.[^\s=]+", str(key)):
            raise ParameterError(f"{key!r} is not a Spark setting, as those begin with 'spark.'. Check its spelling.")
        settings[key] = str(value).lower() if isinstance(value, bool) else str(value)
    return settings


def check_heap(size: object, name: str) -> int:
    """Returns the heap's size in MiB. ``name`` is the flag or setting to blame for a bad one."""
    heap = mebibytes(str(size))
    if heap is None or heap < LEAST_HEAP_MIB:
        raise ParameterError(f"{name} must be a size of {LEAST_HEAP_MIB}m or more, such as 16g, but is {size!r}.")
    return heap


def count_in(conf: Mapping[str, str], key: str) -> int | None:
    """A setting's value as a checked whole number, or None if it is not set."""
    if key not in conf:
        return None
    value = int(conf[key]) if conf[key].strip().isdecimal() else conf[key]
    return whole_number(value, key, 1, MOST_EXECUTORS * MOST_CORES if key == "spark.cores.max" else MOST_EXECUTORS)
