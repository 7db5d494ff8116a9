"""``xgb_magics.train``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ..core.errors import ParameterError
from ..data.source_fingerprint import fingerprint_of
from ..monitor.state import RunState
from ..training.controller import Controller
from ..training.params.validation import check_params, with_safeguards
from ..training.recovery.checkpoint import Checkpoint
from ..training.recovery.init_model import adapt
from ..training.workers.group import WorkerGroup
from ..training.workers.keeping import Keep
from ..views.live import open_view
from .inputs import Columns, Data, ReadOptions, backend_for, check_data, described, is_shown, session_for
from .painter import Painter
from .predict import as_model
from .run import Run
from .runs import remember
from .tracking.tracker import start_tracking

if TYPE_CHECKING:
    from pyspark.sql import Column

__all__ = ["Data", "session_for", "train"]


def train(
    data: Data,
    label: str | Iterable[str],
    params: Mapping[str, Any] | None = None,
    *,
    features: Columns = None,
    exclude: Columns = None,
    categorical: Columns = None,
    weight: str | None = None,
    valid: float | Data | Column | None = None,
    test: float | Data | Column | None = None,
    split_by: Columns = None,
    workers: int | None = None,
    device: str | None = None,
    seed: int | None = None,
    format: str | None = None,
    keep: bool = False,
    background: bool = False,
    progress: bool | str = True,
    monitor: bool = True,
    name: str = "",
    group: Columns = None,
    base_margin: Columns = None,
    read_option: ReadOptions = None,
    init_model: Any = None,
    mlflow: bool | None = None,
    register: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | None = None,
    retries: int | None = None,
    external_memory: bool | None = None,
) -> Run:
    """Trains XGBoost on Spark's executors, starting a local Spark if none is running.

    ``data`` is a Spark, pandas or cuDF DataFrame, a table name or a path. ``params`` takes XGBoost's native,
    scikit-learn and XGBoost4J-Spark spellings. Each keyword is the flag of ``%%xgb_train`` with the same
    name, and ``%xgb_train?`` explains them. ``progress=False`` shows nothing, and ``name`` labels the run
    in its panel and in ``runs()``.

    An interrupt ends the run early and keeps its trees. Mistakes raise an ``XGBMagicsError``.
    """
    start = None if init_model is None else as_model(init_model)
    settings = check_params(params, workers=workers, device=device, seed=seed, has_valid=valid is not None, start=start)
    settings = with_safeguards(settings, external_memory, retries)
    if checkpoint is None and checkpoint_every is not None:
        raise ParameterError("--checkpoint-every says how often --checkpoint writes. Add that, or remove this.")
    request, holdouts = check_data(
        data,
        label,
        features=features,
        exclude=exclude,
        categorical=categorical,
        weight=weight,
        valid=valid,
        test=test,
        split_by=split_by,
        format=format,
        group=group,
        base_margin=base_margin,
        read_option=read_option,
    )
    flags, request = described(request), request if start is None else adapt(request, start)
    shown = is_shown(progress)
    spark = session_for([data, valid, test], shown)
    state = RunState(request.title, settings.rounds, name=name, flags=flags, notes=list(settings.notes))
    stored = (
        None if checkpoint is None else Checkpoint(checkpoint, checkpoint_every, settings, flags, state.notes.append)
    )
    split = settings.seed if holdouts.valid or holdouts.test else None
    placed = (settings.workers, settings.device, settings.external_memory, monitor)
    key = (holdouts, split, settings.missing, settings.functions, settings.init_model, *placed)
    wish = Keep(lambda: fingerprint_of(spark, request), key) if keep else None
    controller = Controller(
        WorkerGroup(backend_for(spark, request, "train"), holdouts, monitor), settings, state, wish, stored
    )
    run = Run(controller)
    if tracker := start_tracking(mlflow, register, name):
        controller.epilogue = lambda: tracker.finish(state, state.params, controller.model)
        run.mlflow_run_id = tracker.run_id
    remember(run)
    painter = Painter(controller, open_view(progress == "text", run.stop, background)) if shown else None
    run._start(painter, background)
    return run
