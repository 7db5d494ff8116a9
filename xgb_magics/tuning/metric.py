"""The metric that a search optimises, and the parameters that make workers report it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..core.errors import ParameterError, suggestion
from ..core.functions import Functions
from ..core.metrics import METRIC_PARAMS, higher_is_better
from ..training.dataset.loading import Dataset
from ..training.dataset.task import TaskSpec
from ..training.params.dry_run import default_metric, dry_run, function_metric
from ..training.params.validation import MULTICLASS
from ..worker.boosting.built_in_metrics import named_metrics

_METRICS = (
    "accuracy", "auc", "aucpr", "error", "gamma-deviance", "gamma-nloglik", "logloss", "mae", "mape", "merror",
    "mlogloss", "mphe", "poisson-nloglik", "quantile", "expectile", "rmse", "rmsle", "tweedie-nloglik",
    "ndcg", "map", "pre", "aft-nloglik", "interval-regression-accuracy", "cox-nloglik",
)  # fmt: skip


@dataclass(frozen=True)
class TuningMetric:
    """``eval_metric`` ends with the metric that is reported each round, which early stopping follows."""

    name: str
    maximize: bool
    eval_metric: tuple[str, ...]
    is_function: bool = False

    def live_value(self, scores: Mapping[str, float]) -> float:
        """This metric's value among a round's scores. XGBoost has no accuracy, and reports the error rate instead."""
        value = list(scores.values())[-1]
        return 1 - value if self.name == "accuracy" and "accuracy" not in scores else value


def check_metric(metric: object) -> None:
    if alike := {"r2": "rmse", "wape": "mae"}.get(str(metric)):
        raise ParameterError(
            f"--metric {metric} is not known round by round. Use {alike}, which ranks trials the same."
        )
    if metric is not None and str(metric).partition("@")[0] not in _METRICS:
        remedy = suggestion(str(metric), _METRICS) or f" Use one of {', '.join(_METRICS)}."
        raise ParameterError(f"Unknown metric {metric!r}.{remedy}")


def choose_metric(
    metric: str | None, booster: Mapping[str, Any], maximize: bool | None, task: TaskSpec, functions: Functions
) -> TuningMetric:
    """Takes the first that exists of: the last metric function, --metric, the last ``eval_metric``, the objective's."""
    listed = named_metrics(booster)
    if functions.metrics:
        name = function_metric(task.apply(booster), functions)
        if metric not in (None, name):
            raise ParameterError(f"A search follows its last metric function, {name}. Remove that, or --metric.")
        built_in = tuple(listed) or (default_metric(task.apply(booster)),)
        return TuningMetric(name, bool(maximize), built_in, is_function=True)
    metric = metric or (listed[-1] if listed else default_metric(task.apply(booster)))
    if metric == "accuracy" and not task.classes:
        raise ParameterError("--metric accuracy needs classes, and this is a regression. Use rmse or mae.")
    live = ("merror" if task.objective in MULTICLASS else "error") if metric == "accuracy" else metric
    eval_metric = (*(name for name in listed if name != live), live)
    # XGBoost's reports may spell it otherwise: error@0.5 is error.
    reported = dry_run({**task.apply(booster), "eval_metric": [live]})
    dry_run({**task.apply(booster), "eval_metric": list(eval_metric)})
    if metric == "accuracy":
        return TuningMetric(metric, higher_is_better(metric), eval_metric)
    return TuningMetric(reported, higher_is_better(metric) if maximize is None else maximize, eval_metric)


def identity_of(dataset: Dataset, target: TuningMetric, booster: Mapping[str, Any], functions: Functions) -> str:
    """A digest of all that makes two scores comparable. Stored studies are found by it, so it must not change."""
    facts = [dataset.fingerprint, dataset.task.classes, target.name, target.maximize]
    if dataset.task.objective not in ("binary:logistic", "multi:softprob", "reg:squarederror"):
        facts.append(dataset.task.objective)
    facts += [(name, booster[name]) for name in METRIC_PARAMS if name in booster]
    # By name: the bytes of a function differ from one Python to the next.
    facts += functions.as_params().items()
    return hashlib.sha256(repr(tuple(facts)).encode()).hexdigest()[:12]
