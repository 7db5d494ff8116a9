"""``xgb_magics.tune``: checks the arguments, and starts a hyperparameter search with its live view."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import optuna
from pyspark.sql import Column

from ..core.databricks import mounted_path
from ..core.errors import ParameterError
from ..core.text.names import Words
from ..data.request import DataRequest, Ordered, ReadOptions
from ..monitor.search import SearchMonitor, SearchState
from ..options import documented
from ..schema.columns import Value
from ..storage.folders import folder_at, is_remote, lasting_folder_at
from ..training.backends import backend_for
from ..training.cache import WORKER_CACHE
from ..training.params.validation import with_less_data, with_memory_and_retry_options
from ..tuning.metric import check_metric
from ..tuning.requests import FIXED_PARAMETERS, TrialRequest
from ..tuning.space import check_space, check_values
from ..tuning.study import open_storage
from ..tuning.study_copy import StudyCopy, open_copy
from ..tuning.tuner import Options, Tuner
from ..views.live import View, open_view
from ..views.output import notebook_shell
from ..views.search import panel
from .cells import template_of
from .inputs import Data, check_data, identity_of, is_shown, session_for
from .recipes import with_recipe
from .runs import give_number
from .search import Search
from .tracker import start_tracking

_searches: list[Search] = []


@documented("tune")
def tune(
    data: Data,
    label: str | Iterable[str],
    space: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    timeout: float | None = None,
    metric: str | None = None,
    folds: int | None = None,
    prune: bool = True,
    side_by_side: bool | str = "auto",
    storage: str | os.PathLike[str] | optuna.storages.BaseStorage | None = None,
    study: str | None = None,
    candidates: Sequence[Mapping[str, Any]] | None = None,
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
    background: bool = False,
    progress: bool | str = True,
    monitor: bool = True,
    name: str = "",
    group: Words = None,
    base_margin: Words = None,
    read_option: ReadOptions = None,
    mlflow: bool | None = None,
    register: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    external_memory: bool | None = None,
    train_on: str = "auto",
    time: str | None = None,
    gap: str | float | timedelta | None = None,
    positive: Value | None = None,
    downsample: float | None = None,
    calendar: Words = None,
    ordered: Ordered = None,
    refit: bool = False,
    exposure: str | None = None,
) -> Search:
    """Searches for XGBoost's parameters on workers that load the data once.

    With none of ``trials``, ``timeout`` and ``candidates``, it returns at once and waits for requests: from its
    panel in a notebook, and from ``Search.train`` and ``Search.search``.

    Args:
        data: a Spark, pandas or cuDF DataFrame, a table name or a path.
        space: ranges, from ``randint``, ``uniform``, ``loguniform`` and ``choice``. With none, a usual space is
            searched.
        params: the parameters that are fixed.
        candidates: dicts of parameters to try first.
        name: labels the search in its panel.

    Example:
        >>> search = xgb_magics.tune(loans, "defaulted", {"max_depth": randint(3, 10)}, valid=0.2, trials=40)
        >>> search.best_params
    """
    picks = [check_values(candidate) for candidate in candidates or ()]
    checked, settings = check_space(space, params, bool(picks), workers=workers, device=device, seed=seed)
    trials = len(picks) if picks and trials is None and timeout is None else trials
    first_request = None if trials is None and timeout is None else TrialRequest(checked, trials, timeout, picks)
    check_metric(None if settings.functions.metrics else metric)
    settings = with_less_data(with_memory_and_retry_options(settings, external_memory), downsample)
    if study is not None and storage is None and checkpoint is None:
        raise ParameterError("--study names a study in a storage. Add --storage FILE.")
    if folds is None and valid is None:
        raise ParameterError("A search needs rows to score its trials on. Add --valid 0.2, or --folds 3.")
    request = DataRequest.of(
        data, label=label, features=features, exclude=exclude, categorical=categorical, weight=weight, group=group,
        base_margin=base_margin, split_by=split_by, time=time, valid=valid, test=test, folds=folds, gap=gap,
        positive=positive, format=format, read_option=read_option, calendar=calendar, ordered=ordered, refit=refit,
        exposure=exposure,
    )  # fmt: skip
    holdouts = check_data(request, train_on)
    sharing = ("on" if side_by_side else "off") if isinstance(side_by_side, bool) else side_by_side
    if sharing not in ("auto", "on", "off"):
        raise ParameterError(f"--side-by-side must be auto, on or off, but is {side_by_side!r}.")
    shown, shell, open_ended = is_shown(progress), notebook_shell(), first_request is None
    if open_ended and shown and (shell is None or progress == "text"):
        raise ParameterError("The tuning panel needs a notebook with widgets. Add --trials 40, or --timeout 10m.")
    # An address is reached with the credentials of the running Spark.
    if checkpoint is not None and is_remote(checkpoint):
        session_for([data, valid, test], shown)
    storage, copy = _storage_of(storage, checkpoint)
    yields = background or open_ended
    options = Options(metric, prune, str(sharing), open_storage(storage), study, open_ended, yields, copy)
    backend = backend_for(session_for([data, valid, test], shown), request, "tune", train_on)
    notes = list(settings.notes)
    if trials == 1 and checked.ranges and not picks:
        notes.append(f"One trial has parameters drawn at random. {FIXED_PARAMETERS}")
    flags = identity_of(request, settings)
    search_monitor = SearchMonitor(
        SearchState(request.title, 1, name=name, flags=flags, notes=notes, fold_count=holdouts.folds)
    )
    settings = with_recipe(replace(settings, side_by_side=options.side_by_side), request)
    tuner = Tuner(backend, holdouts, settings, options, search_monitor.events, monitor)
    template = template_of(
        request,
        {"device": settings.device, "train_on": train_on, "downsample": settings.downsample or "auto"},
        shell.user_ns if shell else {},
    )
    give_number(search := Search(tuner, search_monitor, checked, template, open_ended))
    if tracker := start_tracking(mlflow, register, name):
        tuner.epilogues.append(lambda: tracker.finish(tuner, search_monitor, search.best_params, tuner.model))
        search.mlflow_run_id = tracker.run_id
    view: View | None = None
    if shown and open_ended:
        view = search._live_view()
    elif shown:
        view = open_view(progress == "text", search.stop, background, panel.look(search._best_cell))
    if first_request is not None:
        tuner.request(first_request)
    # Running a cell again takes its panel away, and with it the only way to stop that search.
    _end_searches(lambda earlier: (open_ended and earlier._open_ended) or bool(name and earlier._state.name == name))
    _searches.append(search)
    search._start(view, background or open_ended)
    return search


def release() -> None:
    """Frees the cluster: lets go of the workers that ``keep=True`` left warm, and ends every search.

    Example:
        >>> xgb_magics.release()
    """
    _end_searches(lambda _: True)
    WORKER_CACHE.release()


def _end_searches(chosen: Callable[[Search], bool]) -> None:
    _searches[:] = [search for search in _searches if search.status in ("running", "idle")]
    for search in filter(chosen, _searches):
        search.release()


def _storage_of(storage: Any, checkpoint: str | os.PathLike[str] | None) -> tuple[Any, StudyCopy | None]:
    """Returns the storage for Optuna and, if SQLite cannot write where the study belongs, the local copy that it is."""
    if checkpoint is not None and storage is not None:
        raise ParameterError("--checkpoint and --storage both say where a search keeps its study. Give one of them.")
    if checkpoint is not None:
        lasting_folder_at(checkpoint)
        storage = os.path.join(checkpoint, "study.db")
    is_path = isinstance(storage, str | os.PathLike)
    if not (is_path and (mounted_path(os.fspath(storage)) or (checkpoint is not None and is_remote(checkpoint)))):
        return storage, None
    folder, file = os.path.split(storage)
    copy = open_copy(folder_at(folder or "."), file)
    return copy.path, copy
