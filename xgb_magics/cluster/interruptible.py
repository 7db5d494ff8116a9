"""Runs a Spark action outside any run, so that an interrupt cancels the action's jobs and none of the user's."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from pyspark.sql import SparkSession

from ..core.log import swallowed
from .connect import TaggedJobs
from .detect import is_connect
from .jobs import ContextJobs, Jobs
from .session import interrupts_raise, on_interrupt

Result = TypeVar("Result")


def interruptibly(spark: SparkSession, purpose: str, action: Callable[[], Result]) -> Result:
    """Only the main thread gets interrupts. On any other, the action runs as it is, under that thread's job group."""
    if threading.current_thread() is not threading.main_thread():
        return action()
    jobs = TaggedJobs(spark) if is_connect(spark) else ContextJobs(spark.sparkContext, "xgb_magics")
    with interrupts_raise():
        try:
            return jobs.run(purpose, action, lambda: None)
        except KeyboardInterrupt:
            with swallowed("Cancelling the jobs"):
                jobs.cancel()
            raise KeyboardInterrupt from None


def uninterrupted(action: Callable[[], Result], completes: bool = False) -> Result:
    """Runs a short step that must not end half way, and then raises any interrupt.

    If the step ``completes`` the work, an interrupt has come too late, and is dropped.
    """
    interrupts: list[int] = []
    with on_interrupt(lambda number, _: interrupts.append(number)):
        result = Jobs().run("step", action, lambda: None)
    if interrupts and not completes:
        raise KeyboardInterrupt
    return result
