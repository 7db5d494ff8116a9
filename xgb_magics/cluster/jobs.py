"""A run's Spark jobs: started on threads under job groups of its own, so that they, and only they, can be ended."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from pyspark import InheritableThread, SparkContext

Result = TypeVar("Result")

CANCEL_SECONDS = 30.0


class Jobs:
    def __init__(self, context: SparkContext, description: str) -> None:
        self.context = context
        self.groups: dict[str, str] = {}
        self._name = f"xgb-magics-{uuid.uuid4().hex[:12]}"
        self._description = description
        self._futures: list[Future[Any]] = []

    def label(self, purpose: str) -> None:
        """Files the calling thread's next jobs under ``purpose``, here and in Spark's UI."""
        group = self.groups.setdefault(purpose, f"{self._name}-{purpose}")
        self.context.setJobGroup(group, f"{self._description} ({purpose})")

    def start(self, purpose: str, action: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()

        def run() -> None:
            try:
                self.label(purpose)
                future.set_result(action())
            except BaseException as error:
                future.set_exception(error)

        InheritableThread(run, name=self._name, daemon=True).start()
        self._futures.append(future)
        return future

    def run(self, purpose: str, action: Callable[[], Result], keep_waiting: Callable[[], None]) -> Result:
        """``keep_waiting`` is called often, and raises to give up."""
        future = self.start(purpose, action)
        while not wait([future], timeout=0.05).done:
            keep_waiting()
        return future.result()

    def finish(self, seconds: float) -> None:
        wait(self._futures, timeout=seconds)

    def cancel(self) -> None:
        # Again and again: an adaptive query starts job after job, and a cancel reaches only the current one.
        deadline = time.monotonic() + CANCEL_SECONDS
        while not all(future.done() for future in self._futures) and time.monotonic() < deadline:
            if self.context._jsc is None:
                return
            for group in list(self.groups.values()):
                self.context.cancelJobGroup(group)
            self.finish(0.2)
