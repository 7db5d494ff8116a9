"""The boosting loop. Every worker makes the same collective calls and ends on the same round."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost
from xgboost import collective

from ...core.errors import ClusterError
from ...core.functions import Functions
from ...core.metrics import higher_is_better, mean_by_set
from ...core.protocol import TRIAL_STRIDE, Round, RunTrial, Train
from ...schema.columns import Array
from ..peers import Peers
from .built_in_metrics import for_xgboost, score_sets
from .callbacks import Callbacks

Report = Callable[[Round, xgboost.Booster, bool], None]


@dataclass(frozen=True)
class Boosted:
    """A booster for each fold. ``rounds`` is how many rounds a model on the rows of all folds should get."""

    boosters: list[xgboost.Booster]
    stopped: bool
    rounds: int


@dataclass
class _Best:
    """The best round so far, and its score, signed so that higher is better."""

    number: int | None = None
    score: float = -math.inf

    def offer(self, number: int, score: float) -> None:
        if score > self.score:
            self.number, self.score = number, score


def native_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters as a Booster takes them, with constraints in XGBoost's forms. The matrix takes feature weights."""
    native = for_xgboost(params)
    if isinstance(monotone := params.get("monotone_constraints"), list):
        native["monotone_constraints"] = tuple(monotone)
    if isinstance(interactions := params.get("interaction_constraints"), list):
        native["interaction_constraints"] = json.dumps(interactions)
    native.pop("feature_weights", None)
    return native


def function_inputs(booster: xgboost.Booster, matrix: xgboost.DMatrix, functions: Functions) -> Array:
    """The predictions for a custom metric. As in XGBoost, they are margins if the objective is custom too."""
    return booster.predict(matrix, output_margin=functions.objective is not None)


def function_scores(
    predictions: Array, matrix: xgboost.DMatrix, functions: Functions, peers: Peers
) -> dict[str, float]:
    """The custom metrics, averaged over the workers by their rows. A worker with no rows gets the same result."""
    of_worker: dict[str, float] = {}
    for metric in functions.metrics if len(predictions) else ():
        of_worker |= metric.scores(predictions, matrix)
    replies = [
        json.loads(part) for part in peers.gather(json.dumps([len(predictions), of_worker]).encode(), to_all=True)
    ]
    rows = sum(count for count, _ in replies)
    names = dict.fromkeys(name for _, scores in replies for name in scores)
    return {name: sum(count * scores.get(name, 0) for count, scores in replies) / rows for name in names}


def boost(
    command: Train,
    folds: Sequence[Mapping[str, xgboost.DMatrix]],
    watch: Sequence[str],
    placement: Mapping[str, Any],
    report: Report,
    stop_requested: Callable[[], bool],
    functions: Functions,
    start: bytes,
    peers: Peers,
) -> Boosted:
    """Boosts to the end, or until a stop is requested.

    Folds advance in step and are judged by their mean. Under early stopping, all are cut at the best round. A backtest
    goes on until its latest fold has passed its own best round too, which the final model then follows.

    ``placement`` holds the device and thread parameters, and ``start`` is a booster to continue from. ``report`` is
    called with each round, the first fold's booster, and whether the round was the last.
    """
    watched = [{name: matrices[name] for name in watch if name in matrices} for matrices in folds]
    if "curve" in folds[0]:
        watched[0]["train"] = folds[0]["curve"]
    params = {**command.params, **placement}
    model = bytearray(start) or None
    for matrices in folds:
        # An empty array clears the feature weights of an earlier run on these workers.
        matrices["train"].set_info(feature_weights=np.array(command.params.get("feature_weights", ()), np.float32))
    cached = ([matrix for name, matrix in sets.items() if name != "test"] for sets in folds)
    boosters = [xgboost.Booster(native_params(params), matrices, model) for matrices in cached]
    check_device_is_used(boosters[0], placement["device"])
    callbacks = Callbacks(functions.callbacks)
    boosters[0] = callbacks.before_training(boosters[0])
    earlier = boosters[0].num_boosted_rounds() - command.done if start else 0
    best, last_fold_best = _Best(command.best, command.best_score), _Best()
    number, stop = command.done, False
    is_backtest = isinstance(command, RunTrial) and command.by_time and len(folds) > 1
    averaged: dict[str, float] = {}

    scored = functools.partial(_scored, params=params, functions=functions, peers=peers, averaged=averaged)
    # Scoring unpacks every validation row, which costs the same for one new tree as for several.
    every = TRIAL_STRIDE if isinstance(command, RunTrial) and not command.patience else 1

    def has_ended() -> bool:
        # A built-in metric that is NaN stays so, since the labels cause that. A custom metric may still get a value.
        last_gain = max(best.number or (number if functions.metrics else 0), last_fold_best.number or 0)
        return number >= command.rounds or bool(command.patience and number - last_gain >= command.patience)

    is_over = has_ended()
    while not (is_over or stop):
        if is_over := bool(functions.callbacks) and _agree(callbacks.before_round(boosters[0], number), 0)[0]:
            break
        for booster, matrices in zip(boosters, folds, strict=True):
            _grow(booster, matrices["train"], earlier + number, functions)
        number += 1
        is_due = number % every == 0 or number == command.rounds
        by_fold = list(map(scored, boosters, watched)) if is_due else []
        scores = mean_by_set(by_fold) if is_due else {}
        stop, score = _agree(stop_requested(), _signed_score(scores, command.maximize))
        best.offer(number, score)
        if is_backtest and command.patience:
            latest_first = (_signed_score(of_fold, command.maximize) for of_fold in reversed(by_fold))
            last_fold_best.offer(number, _agree(False, next(filter(math.isfinite, latest_first), math.nan))[1])
        is_over = has_ended()
        if functions.callbacks:
            is_over |= _agree(callbacks.after_round(boosters[0], number, scores), 0)[0]
        if is_due or stop:
            scores = scores or mean_by_set(list(map(scored, boosters, watched)))
            report(Round(number, scores, best.number, list(averaged), best.score), boosters[0], is_over or stop)
    if functions.callbacks:
        boosters = [_cut_at_best_iteration(callbacks.after_training(boosters[0]))]
    if command.patience and best.number:
        boosters = [cut(booster, earlier + best.number) for booster in boosters]
    return Boosted(boosters, not is_over, last_fold_best.number or boosters[0].num_boosted_rounds())


def _scored(
    booster: xgboost.Booster,
    sets: Mapping[str, xgboost.DMatrix],
    params: Mapping[str, Any],
    functions: Functions,
    peers: Peers,
    averaged: dict[str, float],
) -> dict[str, dict[str, float]]:
    """The built-in and custom metrics of each set. It also puts the custom ones into ``averaged``."""
    scores = score_sets(booster, sets, params)
    for name, matrix in sets.items() if functions.metrics else ():
        averaged.update(function_scores(function_inputs(booster, matrix, functions), matrix, functions, peers))
        scores[name] = {metric: v for metric, v in scores[name].items() if metric not in averaged} | averaged
    return scores


def _cut_at_best_iteration(booster: xgboost.Booster) -> xgboost.Booster:
    """Drops the rounds after the best one, which XGBoost's EarlyStopping callback only marks."""
    if (best := booster.attr("best_iteration")) is None:
        return booster
    kept = cut(booster, int(best) + 1)
    kept.set_attr(best_score=booster.attr("best_score"))
    return kept


def _grow(booster: xgboost.Booster, matrix: xgboost.DMatrix, iteration: int, functions: Functions) -> None:
    if functions.objective is None:
        booster.update(matrix, iteration)
        return
    margins = booster.predict(matrix, output_margin=True, training=True)
    gradient, hessian = functions.objective.gradients(margins, matrix) if len(margins) else (margins, margins)
    booster.boost(matrix, iteration, grad=gradient, hess=hessian)


def cut(booster: xgboost.Booster, rounds: int) -> xgboost.Booster:
    booster = booster[:rounds] if rounds < booster.num_boosted_rounds() else booster
    booster.set_attr(best_iteration=str(rounds - 1))
    return booster


def _signed_score(scores: dict[str, dict[str, float]], maximize: bool | None) -> float:
    """The last validation metric, as in XGBoost, signed so that higher is better."""
    if not scores.get("valid"):
        return math.nan
    metric, value = list(scores["valid"].items())[-1]
    return value if (higher_is_better(metric) if maximize is None else maximize) else -value


def _agree(stop: bool, score: float) -> tuple[bool, float]:
    """Whether any worker was asked to stop, and the first worker's score."""
    if not collective.is_distributed():
        return stop, score
    ours = np.array([float(stop), score if collective.get_rank() == 0 else 0.0])
    votes, agreed = collective.allreduce(ours, collective.Op.SUM)
    return bool(votes), float(agreed)


def check_device_is_used(booster: xgboost.Booster, device: str) -> None:
    # XGBoost only warns when it falls back to the CPU, and would then wait for ever on its GPU peers.
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if used != device:
        raise ClusterError(f"XGBoost cannot use {device} and chose {used}.")
