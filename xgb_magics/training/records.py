"""The plain records that events carry: folds, the strongest inputs, scores and a run's status."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..core.metrics import mean_scores
from ..evaluation.repeats import Repeats
from ..inference.groups import key_text
from ..schema.categories import LEAST_AGGREGATED

Status = Literal["running", "finished", "stopped", "failed"]
# What decides that a row is held out: a draw for each row or for each key, its time, or the user.
SplitKind = Literal["none", "rows", "keys", "time", "given"]
Scores = dict[str, dict[str, float]]
SELECTING = "Selecting features"


@dataclass(frozen=True)
class InputState:
    """One of the inputs with the most gain. ``column`` is the one that it comes from."""

    name: str
    column: str
    share: float
    is_time: bool
    categories: int
    repeats: Repeats | None = None


@dataclass
class Fold:
    """A fold, with its numbers of training and validation ``rows``, its validation ``curve`` and its final ``metrics``.

    Under --time, ``period`` has the first and last time of its training rows, and then of its validation rows.
    """

    number: int
    train_rows: int
    rows: int
    period: list[float] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list, repr=False)
    best: int | None = None
    rounds_kept: int = 0
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict, repr=False)

    def copy(self) -> Fold:
        return replace(self, curve=list(self.curve))


@dataclass(frozen=True)
class SelectionStep:
    """One step of --select. ``dropped`` names the features that the step before it still had."""

    features: int
    metric: str
    value: float
    dropped: list[str]
    is_chosen: bool = False


@dataclass(frozen=True)
class GroupRecord:
    """One group of --per. ``rows`` and ``metrics`` are by set. With an ``error``, it has no model."""

    key: tuple[Any, ...] = ()
    rows: dict[str, int] = field(default_factory=dict)
    rounds: int = 0
    metrics: Scores = field(default_factory=dict)
    warnings: str = ""
    error: str = ""
    seconds: float = 0.0
    all_rows: int = 0

    @property
    def name(self) -> str:
        """The key as notes, pages and MLflow show it, which name no value that only a few rows have."""
        return key_text(self.key) if self.all_rows >= LEAST_AGGREGATED else "A small group"


def mean_metrics(folds: Sequence[Fold], name: str) -> dict[str, float]:
    return mean_scores([fold.metrics[name] for fold in folds])


def spread_of(folds: Sequence[Fold], metric: str) -> float:
    """The standard deviation of the validation scores."""
    known = [value for fold in folds if math.isfinite(value := fold.metrics["valid"][metric])]
    return statistics.stdev(known) if len(known) > 1 else math.nan


def mean_at(folds: Sequence[Fold], number: int) -> dict[str, float]:
    """The validation scores after that round. A fold that had stopped early stays at its best."""
    # Under early stopping, one that never had a score to stop on counts nowhere.
    folds = [fold for fold in folds if not all(map(math.isnan, fold.metrics.get("valid", {"": 0}).values()))] or folds
    scores = [
        fold.curve[(number if number <= len(fold.curve) else fold.rounds_kept or len(fold.curve)) - 1] for fold in folds
    ]
    return mean_scores(scores)
