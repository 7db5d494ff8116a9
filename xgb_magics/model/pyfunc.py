"""A model as MLflow's pyfunc. MLflow imports this module from the copy of our code that is logged with the model."""

from __future__ import annotations

import re
import traceback
from typing import Any

import pandas as pd

from .model import Model, as_frame, load_model


class Served:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, data: pd.DataFrame, params: Any = None) -> Any:
        typed = {f.name: _typed(data[f.name], f.kind) for f, _ in self.model._inputs if f.name in data}
        spec = self.model._spec("cpu")
        results = self.model._results(
            pd.DataFrame(typed), spec, self.model._added("prediction", "probability", None, spec)
        )
        return results["prediction"] if _is_being_evaluated() else as_frame(results, data.index)


def _is_being_evaluated() -> bool:
    """MLflow's evaluators of classifiers and regressors take all that a model returns for its predictions."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(re.fullmatch(r"mlflow\.models\.evaluation\.evaluators\.(classifier|regressor|shap)", m) for m in modules)


def _typed(column: pd.Series, kind: str) -> pd.Series:
    """JSON has its times as text, and CSV its numbers too."""
    if kind in ("text", "vector") or pd.api.types.infer_dtype(column) != "string":
        return column
    if kind == "number":
        return pd.to_numeric(column.str.lower().replace({"true": "1", "false": "0"}))
    times = column.map(pd.Timestamp, na_action="ignore")
    return pd.to_datetime(times, utc=any(time.tzinfo for time in times.dropna()))


def _load_pyfunc(path: str) -> Served:
    return Served(load_model(path))
