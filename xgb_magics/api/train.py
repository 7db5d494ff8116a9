"""``xgb_magics.train``: checks the arguments, and starts a run with its live view."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from pyspark.sql import Column

from ..core.errors import ParameterError
from ..core.text.names import Words
from ..data.request import DataRequest, Ordered, ReadOptions
from ..data.source_fingerprint import fingerprint_of
from ..monitor.monitor import Monitor
from ..monitor.state import RunState
from ..options import documented
from ..schema.columns import Value
from ..training.backends import backend_for
from ..training.cache import CacheKey
from ..training.controller import Controller
from ..training.dataset.splitting import Holdouts
from ..training.params.init_model import adapt
from ..training.params.validation import Settings, check_params, with_less_data, with_memory_and_retry_options
from ..training.per_group.controller import GroupsController
from ..training.recovery.checkpoint import Checkpoint
from ..views.live import open_view
from ..views.text import reopen_command
from .inputs import Data, check_data, identity_of, is_shown, session_for
from .models import as_model
from .recipes import following_recipe, storable, with_recipe
from .run import Run
from .runs import remember, still_training
from .tracker import start_tracking


@documented("train")
@following_recipe
def train(
    data: Data,
    label: str | Iterable[str] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    features: Words = None,
    exclude: Words = None,
    categorical: Words = None,
    weight: str | Literal[False] | None = None,
    valid: float | timedelta | Data | Column | None = None,
    test: float | timedelta | Data | Column | None = None,
    split_by: Words = None,
    workers: int | None = None,
    device: str | None = None,
    seed: int | None = None,
    format: str | None = None,
    keep: bool = False,
    background: bool = False,
    progress: bool | str = True,
    monitor: bool = True,
    name: str = "",
    group: Words = None,
    base_margin: Words = None,
    read_option: ReadOptions = None,
    init_model: Any = None,
    mlflow: bool | None = None,
    register: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float | None = None,
    retries: int | None = None,
    external_memory: bool | None = None,
    train_on: str = "auto",
    folds: int | None = None,
    time: str | None = None,
    gap: str | float | timedelta | None = None,
    positive: Value | None = None,
    like: Any = None,
    downsample: float | None = None,
    calendar: Words = None,
    ordered: Ordered = None,
    refit: bool = False,
    exposure: str | None = None,
    select: int | str | None = None,
    per: Words = None,
    fallback: Any = None,
) -> Run:
    """Trains XGBoost on Spark's executors or on its driver, starting a local Spark if none is running.

    An interrupt ends the run early and keeps its trees. Mistakes raise an ``XGBMagicsError``.

    Args:
        data: a Spark, pandas or cuDF DataFrame, a table name, a SQL query or a path.
        params: XGBoost's parameters, in its native, scikit-learn or XGBoost4J-Spark spelling.
        name: labels the run in its panel and in ``runs()``.

    Example:
        >>> run = xgb_magics.train(loans, "defaulted", {"max_depth": 8}, exclude="loan_id", valid=0.2)
        >>> run.metrics["valid"]["auc"]
    """
    start = None if init_model is None else as_model(init_model)
    settings = check_params(
        params, workers=workers, device=device, seed=seed, has_valid=valid is not None or folds is not None, start=start
    )
    settings = with_less_data(with_memory_and_retry_options(settings, external_memory, retries), downsample, select)
    if checkpoint is None and checkpoint_every is not None:
        raise ParameterError("--checkpoint-every says how often --checkpoint writes. Add that, or remove this.")
    if settings.functions.callbacks and (checkpoint is not None or folds is not None or refit):
        raise ParameterError(
            "callbacks cannot be used with --checkpoint, --folds or --refit, which would call them anew. Keep one."
        )
    request = DataRequest.of(
        data, label=label, features=features, exclude=exclude, categorical=categorical, weight=weight, group=group,
        base_margin=base_margin, split_by=split_by, time=time, valid=valid, test=test, folds=folds, gap=gap,
        positive=positive, format=format, read_option=read_option, per=per, calendar=calendar, ordered=ordered,
        refit=refit, exposure=exposure,
    )  # fmt: skip
    holdouts, is_grouped = check_data(request, train_on), bool(request.names("per"))
    _check_combination(request, settings, checkpoint=checkpoint, keep=keep, on_driver=train_on == "driver")
    identity, request = identity_of(request, settings), request if start is None else adapt(request, start)
    if fallback is not None and not is_grouped:
        raise ParameterError("--fallback scores the groups of --per that have no model. Add that, or remove this.")
    fallback_model = None if fallback is None else as_model(fallback)
    more = {"params": settings.as_params(settings.booster), "select": settings.select, "fallback": storable(fallback)}
    settings = with_recipe(settings, request, **more)
    shown = is_shown(progress)
    spark = session_for([data, valid, test], shown)
    state = RunState(request.title, settings.rounds, name=name, flags=identity, notes=[*(like or ()), *settings.notes])
    run_monitor = Monitor(state)
    events = run_monitor.events
    stored = None if checkpoint is None else Checkpoint(checkpoint, checkpoint_every, settings, identity, events.note)
    with contextlib.ExitStack() as unless_started:
        if stored is not None:
            unless_started.callback(stored.close)
            if stored.stored is not None:
                request = replace(request, earlier=stored.stored.metadata.known_columns())
        key = _data_key(request, settings, holdouts, train_on, monitor)
        cache_key = (lambda: CacheKey(fingerprint_of(spark, request), key)) if keep else None
        backend = backend_for(spark, request, "train", "executors" if is_grouped else train_on)
        controller: Controller | GroupsController
        if is_grouped:
            controller = GroupsController(backend, holdouts, settings, events, monitor, fallback_model)
        else:
            controller = Controller(backend, holdouts, settings, events, monitor, cache_key, stored)
        run = Run(controller, run_monitor)
        if tracker := start_tracking(mlflow, register, name):
            controller.epilogues.append(
                lambda: tracker.finish(controller, run_monitor, run_monitor.state.params, controller.model)
            )
            run.mlflow_run_id = tracker.run_id
        earlier = still_training(state) if shown else []
        for other in (each._state for each in earlier):
            events.note(f"{other.title} was still training when this began. `{reopen_command(other)}` gives it.")
        remember(run)
        view = open_view(progress == "text", run.stop, background, earlier_runs=earlier) if shown else None
        unless_started.pop_all()
    run._start(view, background)
    return run


def _check_combination(
    request: DataRequest, settings: Settings, checkpoint: object, keep: bool, on_driver: bool
) -> None:
    """Refuses, by name, what --select or --per cannot work with."""
    given = {"--checkpoint": checkpoint, "--init-model": settings.init_model, "callbacks": settings.functions.callbacks}
    if settings.select and request.valid is None and not request.folds:
        raise ParameterError("--select needs rows to validate on. Add --valid 0.2, or --folds 3.")
    if settings.select and (clash := next(filter(given.get, given), None)):
        raise ParameterError(f"--select trains a model at each step, and so cannot be used with {clash}. Keep one.")
    given |= {"--folds": request.folds, "--select": settings.select, "--keep": keep, "--train-on driver": on_driver}
    given |= {"--workers": (settings.workers or 1) > 1, "--external-memory": settings.external_memory}
    if request.names("per") and (clash := next(filter(given.get, given), None)):
        raise ParameterError(
            f"--per trains each group in one Spark task, and so cannot be used with {clash}. Keep one."
        )


def _data_key(request: DataRequest, settings: Settings, holdouts: Holdouts, *more: object) -> tuple[object, ...]:
    """Every option that affects what the workers load. A new field of ``DataRequest`` is included automatically."""
    identity = identity_of(request, settings)
    flags = replace(request, data=None, valid=identity.get("--valid"), test=identity.get("--test"))
    # Unless rows are drawn by it, the seed is only XGBoost's.
    seed, layout = (
        settings.seed if holdouts.is_drawn or settings.downsample else None,
        (settings.workers, settings.device, settings.downsample),
    )
    return (
        flags,
        seed,
        layout,
        settings.missing,
        settings.functions,
        settings.init_model,
        settings.external_memory,
        more,
    )
