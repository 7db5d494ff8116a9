"""The steps on the matrices that the workers hold: cross-validate, boost, profile and evaluate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core import protocol
from ..core.errors import plural
from ..core.notes import WarningNote
from ..evaluation.repeats import Repeats
from ..model import boosters
from ..model.model import Model
from ..worker.matrix.curve_sample import SAMPLE_ROWS
from .control import Control
from .dataset.loading import Dataset
from .dataset.parameter_notes import growth_warnings, parameter_notes
from .elimination import narrowed, select_features, stopped_warning
from .events import Events, MetricsComputed, ModelProfiled, ModelTrained, ParametersChosen, Rewound
from .folds import cross_validate, undefined_metric
from .params.constraints import applied
from .params.validation import Settings
from .profiling import gains_of, merged_identifiers, profiled, strongest_inputs
from .records import Fold, Scores, mean_metrics
from .recovery.snapshot import SnapshotStore, TrainingSnapshot
from .workers.pool import WorkerPool


@dataclass(frozen=True)
class Fitted:
    """``is_stopped`` says that the user stopped the run before the model had all its rounds."""

    model: Model
    is_stopped: bool


def fit(
    pool: WorkerPool, dataset: Dataset, settings: Settings, snapshots: SnapshotStore, events: Events, control: Control
) -> Fitted:
    """Trains on from ``snapshots``, which get each model as soon as it exists, in case a later step fails."""
    snapshots.check_rows(dataset.fingerprint)
    snapshots.model = None
    if settings.nthread is not None:
        events.note(f"nthread = {settings.nthread} is set aside: the layout decides ({dataset.placement.description}).")
    _announce(dataset, settings, events)
    if settings.select:
        return _fit_selected(pool, dataset, settings, snapshots, events, control)
    return _fit(pool, dataset, settings, snapshots, events, control)


def _fit_selected(
    pool: WorkerPool, dataset: Dataset, settings: Settings, snapshots: SnapshotStore, events: Events, control: Control
) -> Fitted:
    chosen = None
    try:
        chosen = select_features(pool, dataset, settings, snapshots, events, control)
    finally:
        if chosen is None and snapshots.model is not None:
            describe(snapshots.model, settings, events)
    step = next(step for step in snapshots.steps if step.model is snapshots.model)
    fitted = Fitted(step.model, True) if chosen is None else _fit(pool, chosen, settings, snapshots, events, control)
    if fitted.is_stopped and chosen is not None:
        # The step's own model is whole, and the last one is not.
        snapshots.model, fitted = step.model, Fitted(step.model, True)
        events.emit(Rewound([], None))
        events.emit(MetricsComputed(step.metrics))
        events.note(stopped_warning(dataset, "its chosen step"))
        describe(step.model, settings, events)
    # For the next run on these workers.
    narrowed(pool, dataset, range(len(dataset.features)))
    return fitted


def _fit(
    pool: WorkerPool, dataset: Dataset, settings: Settings, snapshots: SnapshotStore, events: Events, control: Control
) -> Fitted:
    if dataset.folds:
        settings = cross_validate(pool, dataset, settings, events, snapshots)
        _announce(dataset, settings, events)
    events.note(*parameter_notes(settings.booster, dataset))
    model, is_stopped = _boost(pool, dataset, settings, snapshots, events, control)
    snapshots.model = model = _profile(pool, dataset, model, describe(model, settings, events), events)
    if is_stopped and dataset.folds:
        events.note(
            WarningNote("The model was stopped short, and its validation was not. Those figures do not hold for it.")
        )
    _evaluate(pool, events, () if is_stopped else snapshots.folds)
    return Fitted(model, is_stopped)


def _announce(dataset: Dataset, settings: Settings, events: Events) -> None:
    params = settings.as_params(applied(dataset.task.apply(settings.booster), dataset.features))
    events.emit(ParametersChosen(params, settings.rounds, settings.init_model is not None))


def _boost(
    pool: WorkerPool, dataset: Dataset, settings: Settings, snapshots: SnapshotStore, events: Events, control: Control
) -> tuple[Model, bool]:
    params = dataset.native(settings.booster)
    # What callbacks remember cannot be restored, so a run that has them starts again from its first round.
    # So does one on selected features, as its workers would come back with all of them.
    has_callbacks = bool(settings.functions.callbacks)
    command = protocol.Train(params, *settings.length, snapshots=not (has_callbacks or settings.select))
    # A sample could miss the few rows that an amount's or a weighted metric hangs on.
    if (
        dataset.is_tall
        and dataset.task.classes
        and not (dataset.schema.weight or dataset.schema.group or settings.functions.metrics or has_callbacks)
    ):
        command = replace(command, samples_curve=True)
        events.reason(f"The training curve is of about {SAMPLE_ROWS:,} rows a worker, and final metrics of all.")
    if (earlier := snapshots.latest) is not None:
        command = replace(command, done=earlier.done, best=earlier.best, best_score=earlier.best_score)
    metadata, best, best_score = dataset.metadata(settings), command.best, command.best_score
    history: list[Scores] = list(earlier.history) if earlier else []

    def watch(event: protocol.Message) -> None:
        nonlocal best, best_score
        if isinstance(event, protocol.Round):
            history.append(event.scores)
            best, best_score = event.best, event.best_score
        elif isinstance(event, protocol.Snapshot):
            snapshots.take(
                TrainingSnapshot(
                    event.blob, metadata, tuple(history), best, best_score, dataset.fingerprint, tuple(snapshots.folds)
                )
            )

    events.step("Boosting")
    control.is_boosting = True
    trained = pool.ask(command, protocol.Trained, watch, control.stop)[0]
    if settings.patience and best is None and not trained.stopped:
        raise undefined_metric(history[-1]["valid"], "the validation rows")
    if settings.patience and best is not None:
        trained = replace(
            trained, blob=boosters.with_best_score(trained.blob, [*history[best - 1]["valid"].values()][-1])
        )
    return Model(trained.blob, metadata), trained.stopped


def _profile(
    pool: WorkerPool, dataset: Dataset, model: Model, shares: Sequence[tuple[str, float]], events: Events
) -> Model:
    inputs = strongest_inputs(model, shares)
    model, reply = profiled(pool, model, list(inputs))
    repeats = {each["place"]: Repeats(**each) for each in reply.repeats}
    found = [replace(state, repeats=repeats.get(place)) for place, state in inputs.items()]
    events.emit(ModelProfiled(found + merged_identifiers(dataset), reply.blob))
    return model


def describe(model: Model, settings: Settings, events: Events) -> list[tuple[str, float]]:
    """Emits the model's rounds and importances, and returns each input's share of the gain, the largest first."""
    if settings.init_model and (earlier := settings.init_model.rounds):
        events.note(f"Continued from a model of {plural(earlier, 'round')}. This one has {model.rounds:,}.")
    if settings.init_model and (settings.init_model.calibration or settings.init_model.threshold is not None):
        events.note(WarningNote("The earlier model's calibration and threshold are dropped. Set them again."))
    events.note(*growth_warnings(model, model.rounds - settings.rounds_added(model)))
    gains = gains_of(model)
    shares = list((gains[gains > 0] / gains.sum()).items())
    events.emit(ModelTrained(settings.rounds_added(model), shares))
    return shares


def _evaluate(pool: WorkerPool, events: Events, folds: Sequence[Fold]) -> None:
    events.step("Final metrics")
    evaluated = pool.ask(protocol.Evaluate(), protocol.Evaluated)[0]
    metrics, diagnostics = evaluated.metrics, evaluated.diagnostics
    if folds:
        metrics = {"train": metrics["train"], "valid": mean_metrics(folds, "valid")} | metrics
        if "test" not in metrics:
            diagnostics = {"set": "last fold's valid" if len(folds) > 1 else "valid", **folds[-1].diagnostics}
    events.emit(MetricsComputed(metrics, diagnostics))
    events.note(*evaluated.notes)
