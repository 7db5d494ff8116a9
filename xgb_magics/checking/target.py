"""What is checked: a Spark cluster, or this machine. The cases run on either."""

from __future__ import annotations

import abc
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..cluster.answers import Answer, with_answers
from ..cluster.facts import Cluster
from ..core.errors import ClusterError
from ..core.log import log
from ..core.text.units import duration
from ..model.model import Model
from ..monitor.monitor import Monitor
from ..monitor.state import RunState
from ..training.controller import Controller
from ..training.plan import Layout, plan_layout
from .data import Job, make_table
from .results import CaseFailed, CaseSkipped

StartedRun = tuple[Controller, Monitor[RunState]]
RUN_SECONDS = 300.0
STOP_SECONDS = 45.0


@dataclass(frozen=True)
class FinishedRun:
    model: Model
    state: RunState


class Target(abc.ABC):
    """Where the cases run. ``device`` is what the user asked for, and ``answers`` are from the first probe."""

    def __init__(self, cluster: Cluster, answers: Sequence[Answer], device: str, workers: int | None) -> None:
        self.cluster = with_answers(cluster, answers)
        self.answers = answers
        self.device = device
        self.versions: dict[str, str] = {}
        # A demand for a GPU that is not there fails one case, and the others run on CPUs.
        self._device = "cpu" if device == "cpu" else "auto"
        self.layout = self._lay_out(workers)
        self.table = make_table(self.layout.workers)

    @property
    @abc.abstractmethod
    def place(self) -> str: ...

    @abc.abstractmethod
    def start(self, job: Job) -> StartedRun:
        """Starts a training run in the background."""

    @abc.abstractmethod
    def search(self, job: Job, candidates: Sequence[Mapping[str, Any]]) -> list[float]:
        """Each candidate's score on the validation rows."""

    @abc.abstractmethod
    def transform(self, model: Model, rows: pd.DataFrame, shap: bool) -> pd.DataFrame:
        """The scored rows, in any order."""

    @abc.abstractmethod
    def ask_again(self) -> Sequence[Answer]:
        """Probes the executors again."""

    def run_plugin_query(self) -> str:
        raise CaseSkipped("It needs Spark.")

    def write_and_read(self) -> str:
        raise CaseSkipped("It needs Spark.")

    @property
    def on_gpu(self) -> bool:
        return self.layout.device == "cuda"

    @property
    def training_device(self) -> str:
        """Where there is a GPU it is demanded, so that nothing falls back to the CPU unseen."""
        return "cuda" if self.on_gpu else self._device

    @functools.cached_property
    def plain_run(self) -> FinishedRun:
        """The simplest run, which several cases look at."""
        return self.train(Job(self.table))

    def go_on_alone(self) -> None:
        """Uses one worker from now on. After the collective has failed, each later run would wait for it again."""
        self.layout = plan_layout(self.cluster, 1, self._device)
        vars(self).pop("plain_run", None)

    def train(self, job: Job, until: Callable[[RunState], bool] | None = None) -> FinishedRun:
        """With ``until``, the run is stopped when that first holds."""
        return self.finish(self.start(job), until)

    def finish(self, started: StartedRun, until: Callable[[RunState], bool] | None = None) -> FinishedRun:
        controller, monitor = started
        deadline, is_stopped = time.monotonic() + RUN_SECONDS, False
        try:
            while not controller.done.wait(0.05):
                if until and not is_stopped and (is_stopped := until(monitor.state)):
                    controller.stop()
                if time.monotonic() > deadline:
                    raise CaseFailed(f"The run was still at {monitor.state.step!r} after {duration(RUN_SECONDS)}.")
        finally:
            controller.stop(force=True)
            controller.done.wait(STOP_SECONDS)
        if controller.error is not None:
            raise controller.error
        if controller.model is None or (monitor.state.status == "stopped" and not is_stopped):
            # A run that is starting takes an interrupt as a request to stop.
            raise KeyboardInterrupt
        return FinishedRun(controller.model, monitor.state)

    def _lay_out(self, workers: int | None) -> Layout:
        """Prefers two CPU workers to one, so that the collective is checked."""
        layout = plan_layout(self.cluster, workers, self._device)
        if workers is None and layout.workers == 1 and layout.device == "cpu":
            try:
                return plan_layout(self.cluster, 2, self._device)
            except ClusterError:
                log.debug("There is no room for two workers, so the collective is not checked.", exc_info=True)
        return layout
