"""One fit on the matrix that the workers hold, and the handle that stops it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from ..core import protocol
from ..core.errors import ModelError, plural
from ..core.notes import WarningNote
from ..evaluation.attribution import usual_rows
from ..model.model import Model
from ..model.storage import Metadata
from ..monitor.state import RunState, Scores
from ..worker.matrix.curve_sample import SAMPLE_ROWS
from .dataset.loading import Dataset
from .params.effects import growth_warnings, parameter_notes
from .params.validation import Settings
from .recovery.snapshot import SnapshotStore, TrainingSnapshot
from .workers.pool import WorkerPool

SHAP_ROWS, SHAP_CELLS = 1000, 2**18


class Abandoned(Exception):
    """The run was stopped where it had nothing more to keep."""


class Control:
    """Carries a wish to stop from any thread to the run's own."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.abandon = threading.Event()
        # Set once there are trees to keep: from then on a stop is passed to the workers, once.
        self.on_stop: Callable[[], None] | None = None

    def keep_waiting(self) -> None:
        if self.abandon.is_set() or (self.stop.is_set() and self.on_stop is None):
            raise Abandoned
        if self.stop.is_set() and self.on_stop is not None:
            action, self.on_stop = self.on_stop, lambda: None
            action()


def fit(
    pool: WorkerPool,
    dataset: Dataset,
    settings: Settings,
    state: RunState,
    control: Control,
    snapshots: SnapshotStore | None = None,
) -> tuple[Model, bool]:
    """The model, and whether it was stopped short on request. It goes on from the snapshot that ``snapshots`` has."""
    snapshots = snapshots or SnapshotStore()
    state.params, params = settings.as_params(dataset.task.apply(settings.booster)), dataset.native(settings.booster)
    state.notes.extend(parameter_notes(settings.booster, dataset))
    command = protocol.Train(params, settings.rounds, settings.patience, settings.maximize, snapshots=True)
    # A sample could miss the few rows that an amount's or a weighted metric hangs on.
    if (
        dataset.is_tall
        and dataset.task.classes
        and not (dataset.schema.weight or dataset.schema.group or settings.functions.metrics)
    ):
        command = replace(command, samples_curve=True)
        state.reasons.append(f"The training curve is of about {SAMPLE_ROWS:,} rows a worker, and final metrics of all.")
    if (earlier := snapshots.continue_on(dataset.fingerprint, settings, state)) is not None:
        command = replace(command, done=earlier.done, best=earlier.best, merit=earlier.merit)
    metadata, best, merit = dataset.metadata(settings), command.best, command.merit
    history: list[Scores] = list(earlier.history) if earlier else []

    def watch(event: protocol.Message) -> None:
        nonlocal best, merit
        if isinstance(event, protocol.Round):
            history.append(event.scores)
            best, merit = event.best, event.merit
        elif isinstance(event, protocol.Snapshot):
            snapshots.take(TrainingSnapshot(event.blob, metadata, tuple(history), best, merit, dataset.fingerprint))

    state.step = "Boosting"
    control.on_stop = lambda: pool.tell(protocol.Stop())
    trained = pool.ask(command, protocol.Trained, watch)[0]
    model, state.sample = profiled(pool, trained.blob, metadata)
    describe(model, settings, state)
    if settings.patience and best is None:
        state.notes.append(
            WarningNote("The validation metric was never a number, so nothing stopped early. Try another eval_metric.")
        )
    return model, trained.stopped


def profiled(pool: WorkerPool, booster: bytes, metadata: Metadata) -> tuple[Model, bytes]:
    """The model with its profile, and a few training rows for its SHAP figures."""
    rows = min(SHAP_ROWS, usual_rows(len(booster)), max(SHAP_CELLS // sum(f.width for f in metadata.features), 20))
    command = protocol.MakeProfile(metadata.objective, list(metadata.classes), len(metadata.outputs), rows, booster)
    (reply,) = pool.ask_each([command], protocol.Profiled)
    return Model(booster, replace(metadata, profile=reply.profile)), reply.blob


def describe(model: Model, settings: Settings, state: RunState) -> None:
    state.rounds_kept = settings.rounds_added(model)
    if settings.init_model and (earlier := settings.init_model.rounds):
        state.notes.append(f"Continued from a model of {plural(earlier, 'round')}. This one has {model.rounds:,}.")
    if settings.init_model and (settings.init_model.calibration or settings.init_model.threshold is not None):
        state.notes.append(WarningNote("The earlier model's calibration and threshold are dropped. Set them again."))
    state.notes.extend(growth_warnings(model, model.rounds - settings.rounds_added(model)))
    try:
        gains = model.importances()
    except ModelError:
        gains = model.importances("weight")
    state.importances = list((gains[gains > 0] / gains.sum()).items())


def evaluate(pool: WorkerPool, state: RunState) -> None:
    state.step = "Final metrics"
    evaluated = pool.ask(protocol.Evaluate(), protocol.Evaluated)[0]
    state.metrics, state.diagnostics = evaluated.metrics, evaluated.diagnostics
    state.notes.extend(evaluated.notes)
