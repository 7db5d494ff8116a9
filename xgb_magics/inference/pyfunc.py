"""A model as MLflow's pyfunc. MLflow imports this module from the copy of our code that is logged with the model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.errors import DataError, ModelError
from .metadata import METADATA_FILE, check_digest, metadata_of, trees_file
from .outputs import outputs_of
from .predictor import Predictor, as_frame


class Served:
    """What MLflow calls. ``only_predictions`` is for its evaluators, which take all that is returned as predictions."""

    def __init__(self, predictor: Predictor, only_predictions: bool = False) -> None:
        self._predictor, self._only_predictions = predictor, only_predictions

    def predict(self, data: pd.DataFrame, params: Any = None) -> Any:
        typed = {f.name: _typed(data[f.name], f.kind) for f, _ in self._predictor.inputs if f.name in data}
        spec = self._predictor.spec("cpu")
        results = self._predictor.results(pd.DataFrame(typed), spec, outputs_of(spec))
        return results["prediction"] if self._only_predictions else as_frame(results, data.index)


def _typed(column: pd.Series, kind: str) -> pd.Series:
    """Parses a column of text: a JSON request has its times as text, and a CSV request its numbers too."""
    if kind in ("text", "vector") or pd.api.types.infer_dtype(column) != "string":
        return column
    try:
        if kind == "number":
            return pd.to_numeric(column.str.lower().replace({"true": "1", "false": "0"}))
        times = column.map(pd.Timestamp, na_action="ignore")
        return pd.to_datetime(times, utc=any(time.tzinfo for time in times.dropna()))
    except ValueError as error:
        raise DataError(f"Column {column.name!r} has text that is no {kind}: {error}. Correct it.") from error


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> Served:
    document = json.loads(Path(path, METADATA_FILE).read_bytes())
    booster = Path(path, trees_file(document)).read_bytes()
    check_digest(booster, document, f"The model in {path!r}")
    if (output := (model_config or {}).get("output", "all")) not in ("all", "prediction"):
        raise ModelError(f"The output in model_config must be all or prediction, but is {output!r}.")
    return Served(Predictor(booster, metadata_of(document, document["format_version"])), output == "prediction")
