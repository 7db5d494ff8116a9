"""All that is known about a search, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..core import protocol
from .state import RunState

CURVE_POINTS = 40


@dataclass
class TrialState:
    """``params`` give this trial again in ``train``. A trial from a stored study has no ``start``."""

    number: int
    params: dict[str, Any]
    by_hand: bool = False
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    value: float | None = None
    curve: list[tuple[int, float]] = field(default_factory=list)
    rounds_kept: int = 0
    workers: int = 1
    start: float | None = None
    seconds: float = 0.0
    error: str = ""
    # The rounds that it was to have, if it was stopped short of them. It counts as complete, with those that it has.
    planned_rounds: int = 0

    @property
    def outcome(self) -> str:
        return "stopped" if self.planned_rounds else self.state

    @property
    def rounds(self) -> int:
        return self.curve[-1][0] if self.curve else 0

    def rank(self, maximize: bool) -> tuple[bool, float]:
        """A sort key that puts the best first, and complete trials before others."""
        value = float("inf") if self.value is None else -self.value if maximize else self.value
        return self.state != "complete", value


@dataclass
class SearchState(RunState):
    """Its ``rounds`` stay empty. ``wanted`` and ``due`` bound the request in hand, of which ``finished`` are done."""

    metric: str = ""
    maximize: bool = False
    fold_count: int = 0
    mode: str = ""
    trials: list[TrialState] = field(default_factory=list)
    best: TrialState | None = None
    # The last to get a score, or to be asked for again.
    latest: TrialState | None = None
    busy: bool = True
    wanted: int | None = None
    finished: int = 0
    due: tuple[float, float] | None = None

    def apply(self, rank: int, event: protocol.Message) -> None:
        # Thousands of trials would each add their phases.
        if not isinstance(event, protocol.Round) and not (isinstance(event, protocol.Phase) and self.mode):
            super().apply(rank, event)

    def ranked(self) -> list[TrialState]:
        """The trials that have a score, the best first."""
        judged = (trial for trial in self.trials if trial.state in ("complete", "pruned"))
        return sorted(judged, key=lambda trial: trial.rank(self.maximize))

    @staticmethod
    def varied(trials: list[TrialState]) -> list[str]:
        """The parameters that are not the same in all of these."""
        names = dict.fromkeys(name for trial in trials for name in trial.params)
        return [n for n in names if any(t.params.get(n) != trials[0].params.get(n) for t in trials)]


def thin(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Closer together at the start, where a curve bends, and with both ends."""
    last = len(curve) - 1
    places = {round(last * (step / CURVE_POINTS) ** 1.5) for step in range(CURVE_POINTS + 1)}
    return [curve[index] for index in sorted(places)] if curve else []
