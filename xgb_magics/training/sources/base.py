"""The interface of a source: it opens the user's data, and packs its rows into blocks for each worker."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...cluster.jobs import Jobs
from ...core.channel import Endpoint
from ...schema.columns import Schema
from ...worker.ingest.files import FileRange
from ..events import Events
from ..plan import Plan
from ..workers.deadlines import Deadlines
from ..workers.restrictions import Restrictions

if TYPE_CHECKING:
    from pyspark import SparkContext


class RowSource(abc.ABC):
    """Anything slow runs through its ``jobs``, so that it can be cancelled."""

    jobs: Jobs
    deadlines: Deadlines
    restrictions = Restrictions()
    # Where its jobs can be followed. Spark Connect has none.
    spark_context: SparkContext | None = None
    is_packed = False

    @abc.abstractmethod
    def begin(self) -> None:
        """Makes new ``jobs``. Call it before each start of the workers."""

    @abc.abstractmethod
    def select(self) -> tuple[Schema, Sequence[str]]:
        """Opens the data without computing it. Returns what its columns stand for, and notes for the user."""

    @abc.abstractmethod
    def pack(self, plan: Plan, parts: int, missing: float | None, events: Events) -> None:
        """Computes the rows, deals them to ``parts`` workers as blocks, and keeps those until ``release``."""

    @abc.abstractmethod
    def partitions(self, workers: int) -> Any:
        """Each worker's blocks: an RDD or a DataFrame for a stage, or a sequence for processes on this machine."""

    def ranges(self, workers: int) -> Sequence[Sequence[FileRange]]:
        """After ``partitions``: each worker's ranges of files that may lie on the disks of its peers."""
        return ()

    def change_to_shuffle(self) -> bool:
        """Gives up files that the workers cannot get, and returns whether Spark's shuffle can take their place."""
        self.release()
        return False

    def has_etl(self) -> bool:
        """Whether ``pack`` runs a query that may take long."""
        return False

    def watch_etl(self, plan: Plan, endpoint: Endpoint, events: Events) -> None:
        return

    def check_running(self) -> None:
        """Raises if the session has been stopped."""
        return

    def release(self) -> None:
        """Frees the ETL's output, when no worker will read it again."""
        return
