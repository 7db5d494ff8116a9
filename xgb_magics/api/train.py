"""``xgb_magics.train``."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Union

from pyspark.sql import SparkSession

from ..cluster.session import get_session
from ..core.columns import TEST, VALID
from ..core.errors import ParameterError
from ..data.holdout import fraction_of
from ..data.selection import DataRequest
from ..data.sources import check_is_data, is_frame, is_spark_frame
from ..training.loading import Holdouts
from ..training.params import check_params
from ..training.runner import Runner
from ..views.live import open_view, say
from .painter import Painter
from .run import Run
from .runs import remember

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import Column, DataFrame

Data = Union["DataFrame", "pd.DataFrame", str, os.PathLike[str]]


def train(
    data: Data,
    label: str,
    params: Mapping[str, Any] | None = None,
    *,
    features: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    categorical: str | Iterable[str] | None = None,
    weight: str | None = None,
    valid: float | Data | Column | None = None,
    test: float | Data | Column | None = None,
    split_by: str | Iterable[str] | None = None,
    workers: int | None = None,
    device: str | None = None,
    seed: int | None = None,
    format: str | None = None,
    background: bool = False,
    progress: bool | str = True,
    monitor: bool = True,
    name: str = "",
) -> Run:
    """Trains XGBoost on Spark's executors, starting a local Spark if none is running.

    ``data`` is a Spark or pandas DataFrame, a table name or a path. ``params`` takes XGBoost's native,
    scikit-learn and XGBoost4J-Spark spellings. Each keyword is the flag of ``%%xgb_train`` with the same
    name, and ``%xgb_train?`` explains them. ``progress=False`` shows nothing, and ``name`` labels the run
    in its panel and in ``runs()``.

    An interrupt ends the run early and keeps its trees. Mistakes raise an ``XGBMagicsError``.
    """
    settings = check_params(params, workers=workers, device=device, seed=seed, has_valid=valid is not None)
    asked = tuple(name for name, value in (("valid", valid), ("test", test)) if value is not None)
    holdouts = Holdouts(asked, fraction_of(valid, VALID), fraction_of(test, TEST))
    if holdouts.valid + holdouts.test >= 1:
        raise ParameterError(f"--valid {valid} and --test {test} leave no rows to train on. Hold out less.")
    check_is_data(data)
    request = DataRequest(
        data,
        _name(label, "--label"),
        features=None if features is None else _names(features, "--features"),
        exclude=_names(exclude, "--exclude"),
        categorical=_names(categorical, "--categorical"),
        weight=None if weight is None else _name(weight, "--weight"),
        valid=valid,
        test=test,
        split_by=_names(split_by, "--split-by"),
        file_format=format,
    )
    if progress not in (True, False, "panel", "text", "none"):
        raise ParameterError(f"--progress must be panel, text or none, but is {progress!r}.")
    shown = progress not in (False, "none")
    runner = Runner(session_for([data, valid, test], shown), request, holdouts, settings, monitor)
    runner.state.name, runner.state.flags = name, _described(request)
    run = Run(runner)
    remember(run)
    painter = Painter(runner, open_view(progress == "text", run.stop, background)) if shown else None
    runner.start()
    return run._follow(painter, background)


def _described(request: DataRequest) -> dict[str, str]:
    """The data flags as text, for the panel and for comparing runs."""
    flags = {}
    for name in ("label", "features", "exclude", "categorical", "weight", "valid", "test", "split_by"):
        value = getattr(request, name)
        if is_frame(value):
            value = "a DataFrame"
        if value is not None and (text := ", ".join(value) if isinstance(value, tuple) else str(value)):
            flags[f"--{name.replace('_', '-')}"] = text
    return flags


def session_for(candidates: Iterable[Any], announce: bool = True) -> SparkSession:
    """The session of the first Spark DataFrame, else the running one, else a new one."""
    for candidate in candidates:
        if is_spark_frame(candidate):
            session: SparkSession = candidate.sparkSession
            return session
    return get_session(say if announce else lambda _: None)


def _name(value: object, flag: str) -> str:
    # A pandas frame made from an array has numbers for names.
    if not isinstance(value, str | int):
        raise ParameterError(f"{flag} takes a column's name, but got a {type(value).__name__}.")
    return str(value)


def _names(values: str | Iterable[str] | None, flag: str) -> tuple[str, ...]:
    if values is None:
        return ()
    if isinstance(values, str) or not isinstance(values, Iterable) or hasattr(values, "alias"):
        return (_name(values, flag),)
    return tuple(_name(value, flag) for value in values)
