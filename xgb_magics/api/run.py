"""A training run, while it goes on and afterwards."""

from __future__ import annotations

import contextlib
import time
from typing import Any

import pandas as pd

from ..cluster.session import interrupts_raise
from ..model.model import Model
from ..monitor.state import RunState, Status
from ..training.runner import Runner
from ..views import text
from ..views.live import View, notebook_shell

DRAW_SECONDS = 0.25


class Run:
    """What ``train`` returns."""

    def __init__(self, runner: Runner, view: View | None) -> None:
        self._runner = runner
        self._state: RunState = runner.state
        self._view = view
        self._shown_in: int | None = None

    @property
    def status(self) -> Status:
        """``running``, ``finished``, ``stopped`` or ``failed``."""
        return self._state.status

    @property
    def model(self) -> Model | None:
        """None until boosting has ended, and for a run that was stopped before its first round."""
        return self._runner.model

    @property
    def params(self) -> dict[str, Any]:
        """The parameters as used, under XGBoost's native names."""
        return dict(self._state.params)

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        """The model's final values over all workers' rows, by set: ``metrics["valid"]["auc"]``."""
        return {name: dict(scores) for name, scores in self._state.metrics.items()}

    @property
    def best_round(self) -> int | None:
        """The round, counted from 1, with the best validation metric."""
        return self._state.best_round

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each set."""
        return dict(self._state.rows)

    @property
    def notes(self) -> list[str]:
        """What was chosen for the user and why, and anything worth a second look."""
        state = self._state
        return list(filter(None, [state.task, *state.reasons, *state.notes]))

    @property
    def workers(self) -> pd.DataFrame:
        """Where each worker ran, with how many threads, on which GPU and how many rows."""
        columns = ["rank", "host", "executor", "pid", "threads", "gpu", "rows"]
        return pd.DataFrame([[getattr(w, name) for name in columns] for w in self._state.workers], columns=columns)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round: ``round``, ``seconds`` and a column such as ``valid-logloss`` for each curve."""
        rows = [
            {"round": entry.number, "seconds": entry.at}
            | {f"{name}-{metric}": value for name, scores in entry.scores.items() for metric, value in scores.items()}
            for entry in list(self._state.rounds)
        ]
        return pd.DataFrame(rows, columns=None if rows else ["round", "seconds"])

    @property
    def timings(self) -> pd.DataFrame:
        """A row for each phase of each worker, in seconds since the run began."""
        now = self._state.seconds
        rows = [
            (f"worker {worker.rank}", span.name, span.start, now if span.end is None else span.end)
            for worker in self._state.workers
            for span in worker.phases
        ]
        frame = pd.DataFrame(rows, columns=["where", "phase", "start", "end"])
        return frame.assign(seconds=frame["end"] - frame["start"])

    def stop(self) -> None:
        """Ends the run after the current round and keeps the trees. Returns at once; see ``wait``."""
        self._state.stopping = True
        self._runner.control.stop.set()

    def wait(self, timeout: float | None = None) -> Run:
        """Blocks until the run has ended, or for ``timeout`` seconds, and raises its error if it failed.

        An interrupt stops the run and keeps the trees. A second one does not wait for the workers.
        """
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        with interrupts_raise():
            while not self._runner.done.is_set() and (left := deadline - time.monotonic()) > 0:
                try:
                    if not self._runner.done.wait(min(DRAW_SECONDS, left)):
                        self._draw(final=False)
                except KeyboardInterrupt:
                    self._interrupt()
        if self._runner.done.is_set():
            self._draw(final=True)
            if self._runner.error is not None:
                raise self._runner.error
        return self

    def _interrupt(self) -> None:
        control = self._runner.control
        if control.abandon.is_set():
            raise KeyboardInterrupt
        if control.stop.is_set():
            control.abandon.set()
        self.stop()

    def _draw(self, final: bool) -> None:
        view = self._view
        if view is None:
            return
        if final:
            self._view = None
            self._shown_in = getattr(notebook_shell(), "execution_count", None)
        # A view that fails never fails a run.
        with contextlib.suppress(Exception):
            (view.close if final else view.update)(self._state)

    def __repr__(self) -> str:
        return text.summary(self._state)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        # As the value of the cell that trained it, the summary is already there.
        if self._shown_in is None or self._shown_in != getattr(notebook_shell(), "execution_count", None):
            display({"text/plain": repr(self)}, raw=True)
