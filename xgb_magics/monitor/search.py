"""The state of a search as the views draw it, and the monitor that builds it from the search's events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..core import protocol
from ..core.notes import PassingNote
from ..training.events import Event
from ..tuning import events
from ..tuning.records import TrialState
from .monitor import Monitor
from .state import RunState


@dataclass(frozen=True)
class SearchState(RunState):
    """Its ``rounds`` stay empty. The current request has ``finished`` of its ``wanted`` trials, and may be ``due``."""

    metric: str = ""
    maximize: bool = False
    fold_count: int = 0
    mode: str = ""
    trials: Sequence[TrialState] = field(default_factory=list)
    best: TrialState | None = None
    # The last trial to get a score, or to be asked for again.
    latest: TrialState | None = None
    # How many trials there were at the latest request.
    earlier_trials: int = 0
    busy: bool = True
    wanted: int | None = None
    finished: int = 0
    due: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return super().title.replace("Run", "Search", 1)

    def ranked(self) -> list[TrialState]:
        """The trials that have a score, the best first."""
        judged = (trial for trial in self.trials if trial.state in ("complete", "pruned"))
        return sorted(judged, key=lambda trial: trial.rank(self.maximize))

    @staticmethod
    def varied(trials: Sequence[TrialState]) -> list[str]:
        """The parameters that are not the same in all of these."""
        names = dict.fromkeys(name for trial in trials for name in trial.params)
        return [n for n in names if any(t.params.get(n) != trials[0].params.get(n) for t in trials)]


class SearchMonitor(Monitor[SearchState]):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._trials = {trial.number: trial for trial in state.trials}
        # By trial, the rounds and scores that its curve in the state still lacks.
        self._points: dict[int, list[tuple[int, float]]] = {}
        self._best_number = self._latest_number = -1

    def _catch_up(self) -> None:
        super()._catch_up()
        trials = self._trials
        for number, points in self._points.items():
            trials[number] = replace(trials[number], curve=trials[number].curve + points, value=points[-1][1])
        self._points = {}
        self._set(trials=[*trials.values()], best=trials.get(self._best_number), latest=trials.get(self._latest_number))

    def _on_event(self, event: Event, now: float) -> None:
        self._is_behind = True
        match event:
            case events.TrialChanged(trial, is_best):
                self._trials[trial.number] = trial
                self._points.pop(trial.number, None)
                self._best_number = trial.number if is_best else self._best_number
            case events.TrialScored(number, round, value):
                self._points.setdefault(number, []).append((round, value))
            case events.TrialAnswered(number, by_hand):
                self._set(finished=self._state.finished + (not by_hand))
                if self._trials[number].state in ("complete", "pruned"):
                    self._latest_number = number
            case events.RequestMade():
                lasting = [note for note in self._state.notes if not isinstance(note, PassingNote)]
                self._set(notes=lasting, earlier_trials=len(self._trials))
            case _:
                super()._on_event(event, now)

    def _on_message(self, rank: int, message: protocol.Message, now: float) -> None:
        # Thousands of trials would each add their phases.
        if not isinstance(message, protocol.Round) and not (isinstance(message, protocol.Phase) and self._state.mode):
            super()._on_message(rank, message, now)
