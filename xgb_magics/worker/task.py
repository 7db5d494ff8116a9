"""What a function that runs on an executor knows about its Spark task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    partition: int
    cpus: int = 1
    gpu_addresses: tuple[str, ...] = ()
