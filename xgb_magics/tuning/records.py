"""A trial's parameters, curve and outcome, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

CURVE_POINTS = 40


@dataclass
class TrialState:
    """Passing ``params`` to ``train`` reproduces the trial. One that was read from a stored study has no ``start``."""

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
    # If the user stopped the trial, the rounds that it should have had. It then counts as complete, with fewer rounds.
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


def thin(curve: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Keeps about CURVE_POINTS points, including both ends. They are denser at the start, where curves bend."""
    last = len(curve) - 1
    places = {round(last * (step / CURVE_POINTS) ** 1.5) for step in range(CURVE_POINTS + 1)}
    return [curve[index] for index in sorted(places)] if curve else []
