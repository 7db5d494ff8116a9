"""The memory of this machine, or of the container that this process is in."""

from __future__ import annotations

from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def _container() -> tuple[int, int] | None:
    """The bytes that cannot be reclaimed, and the limit, where there is one."""
    try:
        limit = int((_CGROUP / "memory.max").read_text())
        counters = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return int(counters["anon"]), limit
    except (OSError, ValueError, KeyError):
        return None


def memory_bytes() -> int:
    total, container = psutil.virtual_memory().total, _container()
    return min(total, container[1]) if container else total


def memory_pressure() -> float:
    """The share that is in use, from 0 to 1, of whichever is nearer to full."""
    host, container = psutil.virtual_memory(), _container()
    return max(1 - host.available / host.total, container[0] / container[1] if container else 0)
