"""This process's runs, and ``xgb_magics.runs`` to compare them."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, overload

import pandas as pd

from ..core.errors import ParameterError
from ..monitor.monitor import Numbered
from ..monitor.state import RunState
from ..options import documented
from ..views import comparison
from .run import Run
from .waiting.handle import Handle

if TYPE_CHECKING:
    import plotly.graph_objects as go

MOST_RUNS = 100

_runs: list[Run] = []
_numbers = itertools.count(1)
_numbered: weakref.WeakValueDictionary[int, Handle[RunState]] = weakref.WeakValueDictionary()
_is_listing = ContextVar("is_listing", default=True)
_listener: ContextVar[Callable[[Run], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def unlisted() -> Iterator[None]:
    """Runs that are started within it get no number, and do not show in ``runs()``."""
    token = _is_listing.set(False)
    try:
        yield
    finally:
        _is_listing.reset(token)


@contextlib.contextmanager
def on_start(listener: Callable[[Run], None]) -> Iterator[None]:
    """The listener gets each run that is started within it, before ``train`` waits for that."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def remember(run: Run) -> None:
    if (listener := _listener.get()) is not None:
        listener(run)
    if not _is_listing.get():
        return
    give_number(run)
    run._work.events.title = run._state.title
    _runs[:] = [*_worth_listing()[-(MOST_RUNS - 1) :], run]


def give_number(handle: Handle[RunState]) -> None:
    handle._monitor.apply(Numbered(number := next(_numbers)))
    _numbered[number] = handle


def numbered(number: int) -> Handle[RunState]:
    """The run or the search whose panel has that number."""
    if (found := _numbered.get(number)) is None:
        raise ParameterError(f"This process has no run {number}. It keeps its latest {MOST_RUNS}, until it restarts.")
    return found


def still_training(state: RunState) -> list[Run]:
    """Finds live runs of the same cell: those with this run's name or, if it has none, with its data flags."""
    live = (run for run in _runs if run.status == "running" and not run._state.stopping)
    return [run for run in live if run._state.name == state.name and (state.name or run._state.flags == state.flags)]


def _worth_listing() -> list[Run]:
    return [run for run in _runs if run.status == "running" or run._state.has_boosted]


@documented("runs")
def runs(*chosen: Run | int, last: int | None = None, metric: str | None = None) -> Runs:
    """Runs side by side, oldest first.

    Args:
        *chosen: runs, or the numbers in their panels. By default, the latest 100 that this process began boosting.

    Example:
        >>> xgb_magics.runs(shallow, deep, metric="auc")
    """
    found = []
    for each in chosen:
        if not isinstance(run := numbered(each) if isinstance(each, int) else each, Run):
            raise ParameterError(f"Only runs can be compared, but got {run!r:.60}. Name a variable that holds a Run.")
        found.append(run)
    if last is not None and last < 1:
        raise ParameterError(f"--last must be at least 1, but is {last}.")
    return Runs((found or _worth_listing())[-(last or 0) :], metric)


class Runs(Sequence[Run]):
    """A sequence of runs that shows itself as a table of what differed, over their curves.

    Example:
        >>> xgb_magics.runs()[-1].model
    """

    def __init__(self, chosen: Iterable[Run], metric: str | None = None) -> None:
        self._runs = list(chosen)
        self._metric = metric
        comparison.check_metric(self._states, metric)

    @property
    def _states(self) -> list[RunState]:
        return [run._state for run in self._runs]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each run: its result, and the settings that were not the same in all."""
        return pd.DataFrame(comparison.table(self._states, self._metric))

    def plot(self) -> go.Figure:
        """The runs' curves in one plotly figure.

        Example:
            >>> xgb_magics.runs(last=3).plot().show()
        """
        from ..views.figures import draw

        return draw([comparison.chart(self._states, self._metric)])

    def __len__(self) -> int:
        return len(self._runs)

    @overload
    def __getitem__(self, index: int) -> Run: ...
    @overload
    def __getitem__(self, index: slice) -> Runs: ...
    def __getitem__(self, index: Any) -> Run | Runs:
        found = self._runs[index]
        return Runs(found, self._metric) if isinstance(found, list) else found

    def __repr__(self) -> str:
        if not self._runs:
            return "No runs yet."
        return "\n".join([self.table.to_string(index=False), *comparison.notes(self._states, self._metric)])

    def _repr_html_(self) -> str:
        return comparison.html(self._states, self._metric)
