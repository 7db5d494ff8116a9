"""One round of boosting on a few made-up rows, so that XGBoost itself judges the parameters, a GPU or a collective."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xgboost

from ...core.protocol import DryRun
from ...devices.transfer import Route
from ...schema.columns import Array, max_bin_of
from .built_in_metrics import score_sets
from .loop import check_device_is_used, native_params

_ROWS = 16
# The number of classes is not known before the rows are.
_CLASSES = 3


def made_up_rows(params: Mapping[str, Any], types: Sequence[str]) -> tuple[Array, dict[str, Any]]:
    """Features of those types, and the DMatrix keywords that add labels which the objective accepts."""
    objective = str(params.get("objective", ""))
    label = np.resize([0, 1] if objective.startswith(("binary:", "multi:", "rank:")) else [0.25, 0.75], _ROWS)
    info: dict[str, Any] = {"label": np.tile(label[:, None], params.get("num_target", 1))}
    if objective.startswith("rank:"):
        info["group"] = [_ROWS]
    info["weight"] = np.ones(len(info.get("group", label)))
    if objective == "survival:aft":
        info |= {"label_lower_bound": label, "label_upper_bound": label}
    features = np.tile(np.arange(_ROWS, dtype=np.float32)[:, None] % 4, len(types))
    return features, info | {"feature_types": list(types), "enable_categorical": True, "nthread": 1}


def for_made_up_rows(booster: Mapping[str, Any]) -> dict[str, Any]:
    params = {name: value for name, value in booster.items() if name != "num_class"} | {"nthread": 1}
    if str(params.get("objective", "")).startswith("multi:"):
        params.update(num_class=_CLASSES, objective="multi:softprob")
    return params


def boost_on_device(command: DryRun, route: Route) -> None:
    """Boosts the round. In a collective, every worker must call it, and the first call starts NCCL."""
    features, info = made_up_rows(command.params, command.types)
    matrix = xgboost.QuantileDMatrix(route.send(features), max_bin=max_bin_of(command.params), **info)
    params = for_made_up_rows(command.params) | {"device": route.device}
    booster = xgboost.Booster(native_params(params), [matrix])
    check_device_is_used(booster, route.device)
    booster.update(matrix, 0)
    if command.scores:
        score_sets(booster, {"rows": matrix}, params)
