"""Cross-validation of fixed parameters. The folds are built and trained in turn, so memory does not grow with them."""

from __future__ import annotations

import math
from dataclasses import replace

from ..core import protocol
from ..core.errors import listing
from ..core.notes import WarningNote
from ..monitor.folds import FoldState, mean_of
from ..monitor.state import RunState
from .dataset.loading import Dataset
from .params.validation import Settings
from .recovery.snapshot import SnapshotStore
from .workers.pool import WorkerPool


def cross_validate(
    pool: WorkerPool, dataset: Dataset, settings: Settings, state: RunState, snapshots: SnapshotStore
) -> Settings:
    """Trains the folds that ``snapshots`` lacks, and returns the settings of the model on all of them."""
    if snapshots.latest is None and snapshots.folded_on != dataset.fingerprint:
        snapshots.folds, snapshots.folded_on = [], dataset.fingerprint
    pending = [replace(fold, curve=[]) for fold in dataset.fold_sizes[len(snapshots.folds) :]]
    state.folds, state.params = [*snapshots.folds, *pending], settings.as_params(dataset.task.apply(settings.booster))
    for fold in pending:
        state.step = "Cross-validating"
        _train(pool, dataset, settings, fold)
        snapshots.folds.append(fold)
    folds = snapshots.folds
    if lacking := [fold.number for fold in folds if any(map(math.isnan, fold.metrics["valid"].values()))]:
        state.notes.append(
            WarningNote(
                f"Fold {listing(lacking)} has too few classes or values for some metrics, so their means are of the "
                "other folds. Use fewer --folds."
            )
        )
    if not settings.patience:
        return settings
    state.rounds_wanted = rounds = max(round(mean_of(fold.rounds_kept for fold in folds)), 1)
    state.reasons.append(f"The model has {rounds:,} rounds, the mean of the folds' best.")
    return replace(settings, rounds=rounds, patience=None, maximize=None)


def _train(pool: WorkerPool, dataset: Dataset, settings: Settings, fold: FoldState) -> None:
    def watch(event: protocol.Message) -> None:
        if isinstance(event, protocol.Round):
            fold.curve.append(event.scores["valid"])
            fold.best = event.best

    length = (settings.rounds, settings.patience, settings.maximize)
    command = protocol.TrainFold(
        dataset.native(settings.booster), *length, fold.number - 1, fold.number == dataset.folds
    )
    reply = pool.ask(command, protocol.FoldTrained, watch)[0]
    fold.rounds_kept = reply.rounds - (settings.init_model.rounds if settings.init_model else 0)
    fold.diagnostics, fold.metrics = reply.diagnostics, reply.metrics
