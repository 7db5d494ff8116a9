"""The queue of a search's requests: searches, and single trials with given parameters."""

from __future__ import annotations

import math
import numbers
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import ParameterError, whole_number
from ..training.events import Events
from .events import DeadlineSet, RequestMade, SearchRequested
from .space import Space

MOST_TRIALS = 10_000
FIXED_PARAMETERS = "To cross-validate parameters of your own, use %%xgb_train --folds 5."


@dataclass(frozen=True)
class TrialRequest:
    """A search, or a single trial ``by_hand``, which is never pruned. ``candidates`` are the first ``trials``."""

    space: Space
    trials: int | None = None
    timeout: float | None = None
    candidates: Sequence[Mapping[str, Any]] = ()
    by_hand: bool = False

    def __post_init__(self) -> None:
        trials, timeout = self.trials, self.timeout
        if trials is not None:
            whole_number(trials, "--trials", 1, MOST_TRIALS)
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
            raise ParameterError(f"--timeout must be a positive number of seconds, but is {timeout!r}.")
        if not self.by_hand and not self.space.ranges and (trials is None or trials > len(self.candidates)):
            raise ParameterError(
                "No parameter has a range, so there is nothing to search. Give one, such as randint(3, 10). "
                + FIXED_PARAMETERS
            )


class TrialRequests:
    """Holds one search at a time, and any trials by hand, which go first. It is true while any trial is wanted."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._picks: deque[TrialRequest] = deque()
        self._search: TrialRequest | None = None
        self._started = 0
        self._due = math.inf
        # The number of trials in the latest search, if it has one.
        self.wanted: int | None = None

    def __bool__(self) -> bool:
        return bool(self._picks) or self._search is not None

    @property
    def are_overdue(self) -> bool:
        return self._events.seconds > self._due

    def add(self, request: TrialRequest) -> None:
        self._events.emit(RequestMade())
        if request.by_hand:
            self._picks.append(request)
        else:
            self._search, self._started, self._due, self.wanted = request, 0, math.inf, request.trials
            self._events.emit(SearchRequested(request.trials))
            self._events.emit(DeadlineSet(None))

    def take(self) -> tuple[TrialRequest, Mapping[str, Any]]:
        """The request that the next trial is for, and the values that it must have."""
        if self._picks:
            return self._picks[0], self._picks.popleft().candidates[0]
        request, index, now = self._search, self._started, self._events.seconds
        assert request is not None
        # The timeout counts from the first trial, so that slow loading cannot leave a search with no trial.
        if index == 0 and request.timeout is not None:
            self._due = now + request.timeout
            self._events.emit(DeadlineSet((now, self._due)))
        self._started += 1
        if self._started == (request.trials or MOST_TRIALS):
            self._search = None
        return request, request.candidates[index] if index < len(request.candidates) else {}

    def end_search(self) -> None:
        self._search = None

    def forget_ended(self) -> None:
        """Clears the limits of a search that has ended, so that they do not end later trials."""
        if self._search is None:
            self._due = math.inf
            self._events.emit(SearchRequested(None))
            self._events.emit(DeadlineSet(None))

    def clear(self) -> None:
        self._picks.clear()
        self._search, self._due = None, math.inf
        self._events.emit(DeadlineSet(None))
