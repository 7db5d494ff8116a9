"""The events that a search emits beside those of a run."""

from __future__ import annotations

from ..training.events import Event, Facts
from .records import TrialState


class MetricChosen(Facts):
    metric: str
    maximize: bool


class ModeChosen(Facts):
    """A sentence that says whether trials run side by side. It is empty while the workers load."""

    mode: str


class RequestMade(Event):
    """The user has asked for a search, or for a single trial."""


class SearchRequested(Facts):
    """``wanted`` is the number of trials asked for, if any. ``finished`` resets the count of those that are done."""

    wanted: int | None
    finished: int = 0


class DeadlineSet(Facts):
    """The start and the end of a search's --timeout, if it has one."""

    due: tuple[float, float] | None


class Busy(Facts):
    busy: bool
    stopping: bool = False


class TrialChanged(Event):
    """A trial has started, started again, ended, or been read from the study."""

    trial: TrialState
    is_best: bool


class TrialScored(Event):
    number: int
    round: int
    value: float


class TrialAnswered(Event):
    """That trial has met a request. It may be an earlier trial with the same parameters."""

    number: int
    by_hand: bool
