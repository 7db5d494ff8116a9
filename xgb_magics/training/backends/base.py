"""What a group of workers asks of whatever runs it: the user's ETL ending in blocks, and workers that receive them."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...cluster.facts import Cluster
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


class Backend(abc.ABC):
    """It has one dataset. ``jobs`` are those of the latest ``begin``. Run whatever may take long through them."""

    jobs: Jobs
    queue = Queue()
    deadlines: Deadlines
    is_packed = False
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
    def inspect(self, keep_waiting: Callable[[], None], check: Callable[[Cluster], None]) -> Cluster:
        """What is known without a job. ``check`` raises if that does not suffice."""

    @abc.abstractmethod
    def probe(self, cluster: Cluster, endpoint: Endpoint) -> Cluster:
        """Adds what the executors' Python can do."""

    @abc.abstractmethod
    def run(self, layout: Layout, spec: WorkerSpec, with_rows: bool = True) -> None:
        """Returns when the workers have exited. Those without rows need no ``pack``."""

    def pack(self, cluster: Cluster, workers: int, missing: float | None) -> None:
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
