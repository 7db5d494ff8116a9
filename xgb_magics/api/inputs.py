"""The arguments that training and tuning share: the data, its columns' roles and the rows held out."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from ..cluster.session import get_session
from ..core.errors import ParameterError
from ..core.text.redaction import hidden_in_text
from ..data.request import DataRequest, canonical, fraction_of
from ..data.sources import check_is_data, is_frame, is_spark_frame
from ..schema.times import Gap
from ..training.dataset.splitting import Holdouts
from ..training.params.validation import Settings
from ..views.output import say

Data: TypeAlias = DataFrame | pd.DataFrame | str | os.PathLike[str]


def check_data(request: DataRequest, train_on: str | None) -> Holdouts:
    asked = tuple(name for name in ("valid", "test") if getattr(request, name) is not None)
    fractions = fraction_of(request.valid, "valid"), fraction_of(request.test, "test")
    is_timed, gap = bool(request.names("time")), request.gap
    if request.folds and request.valid is not None:
        raise ParameterError("--folds and --valid both say which rows validate. Keep one; --test holds rows out.")
    if gap is not None and not is_timed:
        raise ParameterError("--gap leaves time out before the held-out rows. Name the time's column with --time.")
    if request.names("exposure") and request.names("base_margin"):
        raise ParameterError("--exposure and --base-margin both say where a row's margin starts. Keep one.")
    if request.refit and request.valid is None:
        raise ParameterError("--refit trains again with the validation rows. Add --valid 0.2, or remove this.")
    spans = tuple(rows if isinstance(rows, Gap) else None for rows in (request.valid, request.test))
    if is_timed and not (any(fractions) or any(spans) or request.folds or (gap is not None and asked)):
        raise ParameterError(
            "--time holds out the latest rows. Say how many: add --valid 0.2, --test 0.1 or --folds 5."
        )
    if is_timed and request.names("split_by"):
        raise ParameterError("--time and --split-by both decide which rows are held out. Keep one.")
    if sum(fractions) >= 1:
        raise ParameterError(
            f"--valid {request.valid} and --test {request.test} leave no rows to train on. Hold out less."
        )
    if train_on not in ("auto", "executors", "driver", None):
        raise ParameterError(f"--train-on must be auto, executors or driver, but is {train_on!r}.")
    check_is_data(request.data)
    if request.refit:
        # The validation rows are the one fold of a model that trains on all.
        return Holdouts(asked[1:], *fractions, 1, is_timed, gap, spans, refits=True)
    return Holdouts(asked, *fractions, request.folds, is_timed, gap, spans)


def is_shown(progress: bool | str) -> bool:
    if progress not in (True, False, "panel", "text", "none"):
        raise ParameterError(f"--progress must be panel, text or none, but is {progress!r}.")
    return progress not in (False, "none")


def identity_of(request: DataRequest, settings: Settings) -> dict[str, str]:
    """The flags that name columns or rows, in the one spelling that checkpoints and comparisons go by."""
    flags = {
        option.flag: "a DataFrame" if is_frame(value) else ", ".join(value) if option.names_columns else _shown(value)
        for option, value in request.given().items()
    }
    flags |= {} if request.positive is None else {"--positive": str(request.positive)}
    flags |= {"--ordered": str(dict(request.ordered))} if request.ordered else {}
    flags |= {f"--{name}": str(setting) for name in ("downsample", "select") if (setting := getattr(settings, name))}
    return canonical(flags | {f"--{name}": str(value) for name, value in request.folding.items()})


def _shown(rows: object) -> str:
    """Hides the credentials in an address, since the flags go into reports, checkpoints and MLflow."""
    return hidden_in_text(str(rows)) if "://" in str(rows) else str(rows)


def session_for(candidates: Iterable[Any], announce: bool = True) -> SparkSession:
    """The session of the first Spark DataFrame, else the running one, else a new one."""
    for candidate in candidates:
        if is_spark_frame(candidate):
            session: SparkSession = candidate.sparkSession
            return session
    return get_session(say if announce else lambda _: None)
