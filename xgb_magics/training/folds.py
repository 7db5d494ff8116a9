"""Cross-validation of fixed parameters. The folds are built and trained in turn, so memory does not grow with them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core import protocol
from ..core.errors import DataError, listing
from ..core.metrics import mean_of
from ..core.notes import WarningNote
from .dataset.loading import Dataset
from .events import Events, FoldsChanged
from .params.validation import Settings
from .records import Fold
from .recovery.snapshot import SnapshotStore
from .workers.pool import WorkerPool


def cross_validate(
    pool: WorkerPool, dataset: Dataset, settings: Settings, events: Events, snapshots: SnapshotStore
) -> Settings:
    """Trains the folds that ``snapshots`` lacks, and returns the settings of the model on all of them."""
    if snapshots.latest is None and snapshots.folded_on != dataset.fingerprint:
        snapshots.folds, snapshots.folded_on = [], dataset.fingerprint
    sizes = dataset.fold_sizes
    for number in range(len(snapshots.folds), len(sizes)):
        events.emit(FoldsChanged([*snapshots.folds, *sizes[number:]]))
        events.step("Cross-validating" if len(sizes) > 1 else "Validating")
        snapshots.folds.append(_train(pool, dataset, settings, sizes[number].copy()))
    folds = snapshots.folds
    judged = [fold for fold in folds if fold.best is not None] if settings.patience else folds
    events.emit(FoldsChanged(folds))
    if not judged:
        raise undefined_metric(folds[0].curve[-1], "every fold" if len(folds) > 1 else "the validation rows")
    for fold in (fold for fold in folds if fold not in judged):
        # It could not stop early, so its other metrics are of a model that nobody would train.
        fold.metrics = {name: dict.fromkeys(scores, math.nan) for name, scores in fold.metrics.items()}
    events.emit(FoldsChanged(folds))
    lacking = [fold.number for fold in folds if any(map(math.isnan, fold.metrics["valid"].values()))]
    if lacking and len(folds) > 1:
        events.note(left_out_note(lacking))
    if not settings.patience:
        return settings
    if snapshots.latest is not None:
        rounds, why = snapshots.latest.metadata.params["num_boost_round"], "as chosen from the folds before it resumed"
    elif len(folds) == 1:
        rounds, why = folds[0].rounds_kept, "the best on the validation rows"
    elif dataset.schema.time is None:
        rounds, why = max(round(mean_of(fold.rounds_kept for fold in judged)), 1), "the mean of the folds' best"
    else:
        rounds, why = judged[-1].rounds_kept, f"the best of fold {judged[-1].number}, which has the most training rows"
    events.reason(f"The model has {rounds:,} rounds, {why}.")
    return replace(settings, rounds=rounds, patience=None, maximize=None)


def left_out_note(folds: Sequence[int]) -> WarningNote:
    return WarningNote(
        f"Fold {listing(folds)} has too few classes or values for some metrics, so their means and the number of "
        "rounds are of the other folds. Use fewer --folds."
    )


def undefined_metric(scores: Mapping[str, float], where: str) -> DataError:
    """The error for a metric that is NaN. Early stopping follows the last of a round's ``scores``."""
    return DataError(
        f"Early stopping follows {[*scores][-1]}, which is undefined on {where}, as it is where they have one class. "
        "Hold out other rows, or end eval_metric with another metric."
    )


def _train(pool: WorkerPool, dataset: Dataset, settings: Settings, fold: Fold) -> Fold:
    def watch(event: protocol.Message) -> None:
        if isinstance(event, protocol.Round):
            fold.curve.append(event.scores["valid"])
            fold.best = event.best

    command = protocol.TrainFold(
        dataset.native(settings.booster), *settings.length, fold.number - 1, fold.number == dataset.folds
    )
    reply = pool.ask(command, protocol.FoldTrained, watch)[0]
    fold.rounds_kept = reply.rounds - (settings.init_model.rounds if settings.init_model else 0)
    fold.diagnostics, fold.metrics = reply.diagnostics, reply.metrics
    return fold
