"""Chooses each worker's threads and GPU, once Spark has placed the tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...cluster.facts import Cluster, Executor
from ...core.errors import ClusterError, plural
from ...core.log import log
from ...core.protocol import Hello, Load
from ...devices.gpus import ordinal_of
from ..events import Events, Placed
from ..plan import Layout

_SPREAD = "Start Spark with spark.shuffle.reduceLocality.enabled=false"


@dataclass(frozen=True)
class Placement:
    """Where each worker runs, by rank, and what it was given there."""

    cluster: Cluster
    hellos: tuple[Hello, ...]
    loads: tuple[Load, ...]

    @property
    def on_gpu(self) -> bool:
        return self.loads[0].gpu is not None

    @property
    def description(self) -> str:
        loads = self.loads
        low, high = min(load.threads for load in loads), max(load.threads for load in loads)
        threads = plural(high, "thread") if low == high else f"{low} to {high} threads"
        device = "on the CPU" if not self.on_gpu else "with a GPU each" if len(loads) > 1 else "on a GPU"
        return f"{plural(len(loads), 'worker')} × {threads} {device}"

    def announce(self, events: Events) -> None:
        log.debug("Placed %s, on the executors %s.", self.description, [hello.executor for hello in self.hellos])
        events.emit(Placed(self.loads, self.description))
        events.note(*crowding(self.hellos, self.cluster))


def place(hellos: Sequence[Hello], cluster: Cluster, layout: Layout, sample: bool = True) -> Placement:
    known = {executor.id: executor for executor in cluster.executors}
    # An executor that joined after we looked is like the others.
    homes = [known.get(hello.executor, cluster.executors[0]) for hello in hellos]
    sharing = Counter(hello.executor for hello in hellos)
    threads = [
        hello.task_cpus if layout.profile else max(home.cores // sharing[hello.executor], hello.task_cpus)
        for hello, home in zip(hellos, homes, strict=True)
    ]
    gpus = _assign_gpus(hellos, homes) if layout.device == "cuda" else [None] * len(hellos)
    on_host, container = Counter(hello.host for hello in hellos), cluster.python_memory
    loads = (
        Load(count, gpu, sample, on_host[hello.host] - 1, container and container // sharing[hello.executor])
        for hello, count, gpu in zip(hellos, threads, gpus, strict=True)
    )
    return Placement(cluster, tuple(hellos), tuple(loads))


def crowding(hellos: Sequence[Hello], cluster: Cluster) -> list[str]:
    """Returns a note if Spark has put workers together and left executors idle."""
    used = len({hello.executor for hello in hellos})
    if used >= min(len(hellos), len(cluster.executors)):
        return []
    placed = f"{len(hellos)} workers on {plural(used, 'executor')}"
    return [f"Spark put {placed}, near the ETL's output. {_SPREAD} to spread them."]


def _assign_gpus(hellos: Sequence[Hello], homes: Sequence[Executor]) -> list[int | None]:
    """Prefers the GPU that Spark assigned. With fractional GPUs, Spark can assign one GPU to two tasks."""
    chosen: list[int | None] = [None] * len(hellos)
    taken: set[str] = set()
    for own_only in (True, False):
        for index, (hello, home) in enumerate(zip(hellos, homes, strict=True)):
            free = [o for o in _candidates(hello, home, own_only) if hello.gpu_uuids[o] not in taken]
            if chosen[index] is None and free:
                chosen[index] = free[0]
                taken.add(hello.gpu_uuids[free[0]])
    for hello, gpu in zip(hellos, chosen, strict=True):
        if gpu is None:
            cause = hello.no_gpu_reason or "other workers hold all that its executor has"
            raise ClusterError(
                f"Worker {hello.rank} on {hello.host} has no GPU of its own: {cause}. "
                f"{_SPREAD} and spark.task.resource.gpu.amount=1, or use fewer --workers."
            )
    return chosen


def _candidates(hello: Hello, home: Executor, own_only: bool) -> list[int]:
    if not own_only and not home.gpus:
        return list(range(len(hello.gpu_uuids)))
    addresses = hello.gpu_addresses if own_only else home.gpus if home.id == hello.executor else ()
    ordinals = (ordinal_of(address, hello.gpu_uuids, hello.cuda_visible_devices) for address in addresses)
    return [ordinal for ordinal in ordinals if ordinal is not None]
