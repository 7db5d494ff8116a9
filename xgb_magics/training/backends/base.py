"""What a group of workers asks of whatever runs it: the user's ETL ending in blocks, and workers that receive them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from ...cluster.facts import Cluster, Patience
from ...cluster.jobs import Jobs
from ...cluster.queue import Queue
from ...core.channel import Endpoint
from ...core.columns import Schema
from ...monitor.state import RunState
from ...worker.server import WorkerSpec
from ..workers.deadlines import Deadlines
from ..workers.layout import Layout

if TYPE_CHECKING:
    from ...monitor.stages import StageWatcher
    from .remote_driver import RemoteJobSpec, RemoteResult


# It is called often, with the cluster so far if that is known, and raises to give up.
Waiting = Callable[[Cluster | None], None]


class Backend(abc.ABC):
    """It has one dataset. ``jobs`` are those of the latest ``begin``. Run whatever may take long through them."""

    jobs: Jobs
    queue = Queue()
    deadlines: Deadlines
    is_packed = False
    # Whether ``on_driver`` gives a backend.
    may_move = False
    # Whether idle workers can tell when they are in another job's way, or are in none's.
    may_keep = True
    # Where the workers run, if not on the executors, and whether that is for want of executors that can train.
    placing, is_forced = "", False
    _missing: float | None = None

    @abc.abstractmethod
    def begin(self) -> None:
        """Call it before each start of the workers."""

    @abc.abstractmethod
    def addresses(self) -> tuple[str, str]:
        """The one at which executors reach this process, and the one to listen on."""

    @abc.abstractmethod
    def select(self) -> tuple[Schema, tuple[str, ...]]:
        """Opens the data without computing it. Returns what its columns stand for, and notes for the user."""

    @abc.abstractmethod
    def inspect(self, keep_waiting: Waiting, check: Callable[[Cluster], None], patience: Patience) -> Cluster:
        """What is known without a job. ``check`` raises if that does not suffice."""

    @abc.abstractmethod
    def probe(self, cluster: Cluster, endpoint: Endpoint) -> Cluster:
        """Adds what the executors' Python can do."""

    @abc.abstractmethod
    def run(self, layout: Layout, spec: WorkerSpec, with_rows: bool = True) -> None:
        """Returns when the workers have exited. Those without rows need no ``pack``."""

    def start_workers(self, purpose: str, run: Callable[[], None]) -> Future[None]:
        return self.jobs.start(purpose, run)

    def on_driver(self, reason: str) -> Backend | None:
        """After ``select``: the same data for workers on this machine, if the user has left that choice to us."""
        return None

    def pack(self, cluster: Cluster, workers: int, missing: float | None, state: RunState) -> None:
        """This may run the ETL. By default that is left to each ``run``."""
        self._missing, self.is_packed = missing, True

    def run_remotely(self, job: RemoteJobSpec) -> RemoteResult:
        """The whole run inside the workers' stage, where ``probe`` has found that they cannot reach this process."""
        raise NotImplementedError

    def has_etl(self, workers: int) -> bool:
        """Whether rows are computed before that many workers start."""
        return False

    def executors(self) -> int | None:
        """How many there are now, if that can be known without a job."""
        return None

    def watch_stages(self, state: RunState) -> StageWatcher | None:
        return None

    def watch_etl(self, cluster: Cluster, layout: Layout, endpoint: Endpoint, state: RunState) -> None:
        return None

    def check_running(self) -> None:
        """Raises if the session has been stopped."""
        return

    def release(self) -> None:
        """Frees the ETL's output, when no worker will read it again."""
        return

    def end(self) -> None:
        """Call it once the workers' channels are closed."""
        return
