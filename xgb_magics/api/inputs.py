"""The arguments that training and tuning share: the data, its columns' roles and the rows held out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Union

from pyspark.sql import SparkSession

from ..cluster.detect import is_connect
from ..cluster.session import get_session
from ..core.columns import TEST, VALID
from ..core.errors import ParameterError
from ..data.holdout import fraction_of
from ..data.request import DataRequest
from ..data.sources import check_is_data, is_frame, is_spark_frame
from ..training.backends.base import Backend
from ..training.backends.classic import ClassicBackend
from ..training.backends.connect import ConnectBackend
from ..training.dataset.loading import Holdouts
from ..views.output import say

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

Data = Union["DataFrame", "pd.DataFrame", str, os.PathLike[str]]
Columns = str | Iterable[str] | None
ReadOptions = Mapping[str, Any] | str | Iterable[str] | None
COLUMN_FLAGS = (
    "label", "features", "exclude", "categorical", "weight", "group", "base_margin", "valid", "test", "split_by",
)  # fmt: skip


def check_data(
    data: Data,
    label: str | Iterable[str],
    *,
    features: Columns,
    exclude: Columns,
    categorical: Columns,
    weight: str | None,
    valid: object,
    test: object,
    split_by: Columns,
    format: str | None,
    folds: int = 0,
    group: Columns = None,
    base_margin: Columns = None,
    read_option: ReadOptions = None,
) -> tuple[DataRequest, Holdouts]:
    asked = tuple(name for name, value in (("valid", valid), ("test", test)) if value is not None)
    holdouts = Holdouts(asked, fraction_of(valid, VALID), fraction_of(test, TEST), folds)
    if holdouts.valid + holdouts.test >= 1:
        raise ParameterError(f"--valid {valid} and --test {test} leave no rows to train on. Hold out less.")
    check_is_data(data)
    if not (labels := _names(label, "--label")):
        raise ParameterError("--label names no column. Give the one to predict.")
    request = DataRequest(
        data,
        labels[0] if len(labels) == 1 else labels,
        features=None if features is None else _names(features, "--features"),
        exclude=_names(exclude, "--exclude"),
        categorical=_names(categorical, "--categorical"),
        weight=None if weight is None else _name(weight, "--weight"),
        valid=valid,
        test=test,
        split_by=_names(split_by, "--split-by"),
        file_format=format,
        folded=bool(folds),
        group=_names(group, "--group"),
        base_margin=_names(base_margin, "--base-margin"),
        read_option=read_options(read_option, [data, valid, test]),
    )
    return request, holdouts


def read_options(given: ReadOptions, sources: Iterable[object]) -> dict[str, str]:
    """From a dict, or from words such as ``sep=;``."""
    if given and not any(isinstance(source, str | os.PathLike) for source in sources):
        raise ParameterError("--read-option is for a path or a table, and the data is a DataFrame. Remove it.")
    if isinstance(given, Mapping):
        return {
            str(name): str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()
        }
    words = [given] if isinstance(given, str) else list(given or ())
    if odd := [word for word in words if "=" not in word]:
        raise ParameterError(f"--read-option takes KEY=VALUE, such as sep=';', but got {odd[0]!r}.")
    return {name.strip(): value for name, _, value in (word.partition("=") for word in words)}


def is_shown(progress: bool | str) -> bool:
    if progress not in (True, False, "panel", "text", "none"):
        raise ParameterError(f"--progress must be panel, text or none, but is {progress!r}.")
    return progress not in (False, "none")


def described(request: DataRequest) -> dict[str, str]:
    """The data flags as text, for the panel and for comparing runs."""
    flags = {}
    for name in COLUMN_FLAGS:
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


def backend_for(spark: SparkSession, request: DataRequest, verb: str) -> Backend:
    if is_connect(spark):
        return ConnectBackend(spark, request)
    return ClassicBackend(spark, request, f"xgb_magics: {verb} {request.title}")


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
