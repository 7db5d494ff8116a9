"""The base class of ``Run`` and ``Search``: stopping, waiting through interrupts, and display."""

from __future__ import annotations

import abc
import math
import threading
import time
from typing import Generic

import pandas as pd

from ...core.errors import XGBMagicsError, listing
from ...core.log import log
from ...core.notes import mark_as_shown
from ...model.model import Model
from ...monitor import frames
from ...monitor.monitor import Monitor, State, Stopping
from ...training.work import Work
from ...views.live import View
from ...views.output import notebook_shell
from .interrupts import Interrupts
from .painter import Painter

CHECK_SECONDS = 0.7
LISTEN_SECONDS = 0.05


class _Metrics(dict[str, dict[str, float]]):
    pending = ""

    def __missing__(self, name: str) -> dict[str, float]:
        others = f"There are those of {listing(list(self))}." if self else "There are none."
        raise KeyError(f"No metrics of a {name!r} set. {self.pending or f'{others} --valid and --test make sets.'}")


class Handle(abc.ABC, Generic[State]):
    _METRICS_COME = "They come when the run ends: call wait() first."

    def __init__(self, work: Work, monitor: Monitor[State]) -> None:
        self._work = work
        self._monitor = monitor
        self._shown_in: int | None = None
        self._painter: Painter | None = None
        self._interrupts = Interrupts()
        self.mlflow_run_id: str | None = None

    @property
    def _state(self) -> State:
        return self._monitor.state

    @property
    @abc.abstractmethod
    def status(self) -> str: ...

    @property
    @abc.abstractmethod
    def model(self) -> Model | None: ...

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each set."""
        return dict(self._state.rows)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The model's final values over all workers' rows, by set: ``metrics["valid"]["auc"]``."""
        state = self._state
        metrics = _Metrics({name: dict(scores) for name, scores in state.metrics.items()})
        metrics.pending = self._METRICS_COME if state.status == "running" else ""
        return metrics

    @property
    def warnings(self) -> list[str]:
        """Why the model or its metrics may be wrong, each with a remedy. They are among ``notes`` too."""
        return [str(warning) for warning in self._state.warnings]

    @property
    def workers(self) -> pd.DataFrame:
        """Where each worker ran, with how many threads, on which GPU and how many rows."""
        return frames.workers(self._state)

    @property
    def utilisation(self) -> pd.DataFrame:
        """A row for each sample of each worker, and of each executor during the ETL. NaN was not measured."""
        return frames.utilisation(self._state)

    def stop(self, *, force: bool = False) -> None:
        """Ends the boosting after the current round and keeps the trees. Returns at once; see ``wait``.

        Args:
            force: do not wait for the workers, and keep the trees of their latest snapshot.

        Example:
            >>> run.stop()
        """
        self._monitor.apply(Stopping(True))
        self._interrupts.stopped(force)
        self._work.stop(force)

    def _new_reasons(self) -> list[str]:
        """Returns the run's reasons, except routine ones that an earlier run of this process has shown."""
        mark_as_shown((state := self._state).reasons)
        return [reason for reason in state.reasons if reason not in state.shown_before]

    def _stop_unless_done(self, force: bool) -> None:
        if not self._work.done.is_set():
            self.stop(force=force)

    def _wait(self, until: threading.Event, painter: Painter | None = None, timeout: float | None = None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        next_draw = time.monotonic() + painter.pause if painter else math.inf
        with self._interrupts.noted(self._stop_unless_done) as pass_on:
            while not until.is_set() and (now := time.monotonic()) < deadline:
                if painter and now >= next_draw:
                    painter.draw()
                    next_draw = time.monotonic() + painter.pause
                else:
                    until.wait(min(LISTEN_SECONDS, next_draw - now, deadline - now))
                pass_on()
        if self._work.done.is_set() and self._work.error is not None:
            if isinstance(self._work.error, XGBMagicsError) and self.model is not None:
                self._work.error.run = self
            raise self._work.error

    def _start(self, view: View | None, background: bool) -> None:
        """Starts the work and shows it, until it ends or in the background."""
        self._painter = painter = Painter(self._work, self._monitor, view) if view else None
        if painter:
            self._shown_in = getattr(notebook_shell(), "execution_count", None)
        else:
            self._work.epilogues.append(self._log_warnings)
        with self._interrupts.noted(self._stop_unless_done):
            self._work.start()
            if background:
                # Long enough to raise a misspelt column here, and short enough to feel immediate.
                self._work.checked.wait(CHECK_SECONDS)
                self._wait(self._work.done, timeout=0)
                if painter:
                    painter.continue_in_background()
                return
            try:
                self._wait(self._work.done, painter)
            finally:
                if painter:
                    painter.close(error_is_raised=True)

    def _log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning("Warning: %s", warning)

    @abc.abstractmethod
    def _live_view(self) -> View:
        """A new panel with controls, for work in the background."""

    @abc.abstractmethod
    def _repr_html_(self) -> str: ...

    def _ipython_display_(self) -> None:
        from IPython.display import display

        shell = notebook_shell()
        # As the value of the cell that started it, it is already there. A kernel's hook holds a message then.
        is_cell_value = shell is not None and getattr(shell.displayhook, "msg", None) is not None
        if is_cell_value and self._shown_in == shell.execution_count:
            return
        if shell is None or self._state.status != "running":
            display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)
        elif not (self._painter and self._painter.show_again()):
            self._painter = Painter(self._work, self._monitor, self._live_view())
            self._painter.continue_in_background()
