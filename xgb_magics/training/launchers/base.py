"""The interface of a launcher: it tells what the cluster holds, and runs a worker on each partition of a source."""

from __future__ import annotations

import abc
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ...cluster.facts import Cluster, Patience
from ...cluster.jobs import Jobs
from ...cluster.queue import Queue
from ...core.channel import Endpoint
from ...worker.server import WorkerSpec
from ..plan import Layout

# It is called often, with the cluster so far if that is known, and raises to give up.
OnWait = Callable[[Cluster | None], None]


class Launcher(abc.ABC):
    """``queue`` tells which Spark jobs wait for the workers' slots. It is None where that cannot be known."""

    queue: Queue | None = Queue()

    @abc.abstractmethod
    def addresses(self) -> tuple[str, str]:
        """Returns the address at which workers reach this process, and the address to listen on."""

    @abc.abstractmethod
    def inspect(self, jobs: Jobs, waiting: OnWait, check: Callable[[Cluster], None], patience: Patience) -> Cluster:
        """Describes the cluster without running a task. ``check`` raises if the cluster is too small."""

    @abc.abstractmethod
    def probe(self, cluster: Cluster, endpoint: Endpoint | None) -> Cluster:
        """Asks the executors for their packages, their GPUs and their route to the driver."""

    @abc.abstractmethod
    def run(self, partitions: Any, layout: Layout, spec: WorkerSpec) -> None:
        """Returns when the workers have exited. Where ``partitions`` is None, they get no rows."""

    def start(self, jobs: Jobs, purpose: str, run: Callable[[], None]) -> Future[None]:
        return jobs.start(purpose, run)

    def executors(self) -> int | None:
        """Counts the executors, if that is possible without a job."""
        return None

    def end(self) -> None:
        """Cleans up, once the workers' channels are closed."""
        return
