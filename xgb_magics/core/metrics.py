"""XGBoost's metrics by name: their direction, their parameters, and their mean over folds."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Across workers XGBoost averages these instead of ranking all rows together.
RANKED = ("auc", "aucpr")
# The parameters that change what a metric means.
METRIC_PARAMS = (
    "quantile_alpha", "expectile_alpha", "huber_slope", "aft_loss_distribution", "aft_loss_distribution_scale",
    "ndcg_exp_gain",
)  # fmt: skip
_HIGHER_IS_BETTER = {
    *RANKED,
    "accuracy",
    "ams",
    "average_precision",
    "ks",
    "interval-regression-accuracy",
    "map",
    "ndcg",
    "pre",
    "r2",
}


def higher_is_better(metric: str) -> bool:
    return metric.split("@")[0].rstrip("-") in _HIGHER_IS_BETTER


def mean_of(values: Iterable[float]) -> float:
    """The mean of the values that are not NaN. A fold with one class has no AUC, for example."""
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan


def levels(params: Mapping[str, Any]) -> tuple[str, ...]:
    """The quantiles or expectiles that the objective predicts."""
    names = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}
    given = params.get(names.get(params.get("objective", ""), ""), "")
    return tuple(f"{float(level):g}" for level in re.findall(r"[\d.]+(?:e-\d+)?", str(given)))


def mean_scores(folds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {metric: mean_of(scores[metric] for scores in folds) for metric in folds[0]}


def mean_by_set(folds: Sequence[Mapping[str, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    return {name: mean_scores([fold[name] for fold in folds]) for name in folds[0]}
