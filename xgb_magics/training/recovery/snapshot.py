"""Snapshots of a run on the driver: enough to resume it, or to hand over its trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ...core.errors import DataError, plural
from ...inference.metadata import Metadata
from ...model import boosters
from ...model.model import Model
from ..events import Events, FoldsChanged, Rewound
from ..params.validation import Settings
from ..records import Fold, Scores


class RowsChanged(Exception):
    """After a loss, the data came out different from the rows that the latest snapshot was trained on."""


@dataclass(frozen=True)
class TrainingSnapshot:
    """``booster`` has a round for each entry of ``history``, after those of the model that the run began with."""

    booster: bytes = field(repr=False)
    metadata: Metadata
    history: tuple[Scores, ...] = field(repr=False)
    best: int | None
    best_score: float  # It is signed so that higher is better.
    fingerprint: int
    folds: tuple[Fold, ...] = ()

    @property
    def done(self) -> int:
        return len(self.history)

    def model(self, patience: int | None = None) -> Model:
        """Makes a model, which under early stopping is cut at the best round."""
        if not (patience and self.best):
            return Model(self.booster, self.metadata)
        return Model(boosters.without_last(self.booster, self.done - self.best), self.metadata)


@dataclass
class SnapshotStore:
    """``on_snapshot`` must return at once. ``is_stored`` says that ``latest`` is from an earlier run's checkpoint."""

    latest: TrainingSnapshot | None = None
    on_snapshot: Callable[[TrainingSnapshot], None] | None = None
    is_stored: bool = False
    has_resumed: bool = False
    # The folds that have ended, and the fingerprint of their rows.
    folds: list[Fold] = field(default_factory=list)
    folded_on: int | None = None
    # The steps of --select that have ended, and the fingerprint of their rows.
    steps: list[Any] = field(default_factory=list)
    selected_on: int | None = None
    # The model, once boosting has ended.
    model: Model | None = None

    def take(self, snapshot: TrainingSnapshot) -> None:
        self.latest, self.is_stored = snapshot, False
        if self.on_snapshot is not None:
            self.on_snapshot(snapshot)

    def resumed(self, settings: Settings) -> Settings:
        """The settings, with the latest snapshot as ``init_model``."""
        return settings if self.latest is None else replace(settings, init_model=self.latest.model())

    def rewind(self, events: Events) -> None:
        """Goes back to the latest snapshot, since the rounds after it will be run again."""
        latest = self.latest
        self.has_resumed = latest is not None
        if latest is not None:
            self.folds = list(latest.folds)
            events.emit(FoldsChanged(latest.folds))
        events.emit(Rewound(latest.history, latest.best) if latest else Rewound((), None))

    def clear(self) -> None:
        self.latest, self.folds, self.model = None, [], None

    def check_rows(self, fingerprint: int) -> None:
        """Raises if the rows have changed, since earlier trees may have been trained on rows that are now held out."""
        if self.latest is None or self.latest.fingerprint == fingerprint:
            return
        if self.is_stored:
            raise DataError(
                f"The checkpoint holds {plural(self.latest.done, 'round')} of a run on other rows. To train on these, "
                "give --checkpoint a new folder, or remove that one."
            )
        raise RowsChanged
