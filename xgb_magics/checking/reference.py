"""Trains plain XGBoost on this machine's CPU, to compare with the workers' results. It shares no code with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from ..devices.contexts import off_gpu
from ..model.model import Model
from ..monitor.state import RunState
from ..schema.columns import Array
from .data import CATEGORIES, VALID, Job
from .results import CaseFailed

# Relative tolerances. One model scores alike on any device, but other bins or fixed-point sums give other trees.
SAME_MODEL, SAME_QUALITY = 0.002, 0.05
# Tied rows of a query are ranked in their order, which differs between the workers and here.
SAME_RANKING = 0.02
# A score over fewer rows than this says little about a model's quality.
LEAST_ROWS = 100


def matrix_of(job: Job, rows: pd.DataFrame) -> xgboost.DMatrix:
    def values(name: str) -> Any:
        if name in CATEGORIES:
            return rows[name].map({value: code for code, value in enumerate(CATEGORIES[name])}).to_numpy(float)[:, None]
        return np.stack(rows[name].to_list()).reshape(len(rows), -1)

    blocks = [values(name) for name in job.features]
    kinds = zip(job.features, blocks, strict=True)
    return xgboost.DMatrix(
        np.hstack(blocks),
        rows[job.label].to_numpy(),
        qid=rows[job.group].to_numpy() if job.group else None,
        missing=job.params.get("missing", math.nan),
        feature_types=["c" if name in CATEGORIES else "q" for name, block in kinds for _ in block.T],
        enable_categorical=True,
    )


def sets_of(job: Job) -> dict[str, xgboost.DMatrix]:
    held_out = job.table[VALID]
    return {"train": matrix_of(job, job.table[~held_out]), "valid": matrix_of(job, job.table[held_out])}


def train(job: Job) -> xgboost.Booster:
    params = {name: value for name, value in job.params.items() if name != "missing"} | {"nthread": 1}
    rounds, start = params.pop("num_boost_round"), job.init_model and _nameless(job.init_model)
    # Not by ``xgboost.train``, which MLflow's autologging would record.
    booster = xgboost.Booster(params, [rows := sets_of(job)["train"]], start or None)
    for number in range(first := booster.num_boosted_rounds(), first + rounds):
        booster.update(rows, number, job.objective)
    return booster


@off_gpu
def model_of(job: Job) -> Model:
    categories = {name: values for name, values in CATEGORIES.items() if name in job.features}
    return Model.from_booster(train(job), job.features, label=job.label, categories=categories)


def score(job: Job, booster: xgboost.Booster, matrix: xgboost.DMatrix) -> float:
    booster.set_param({"eval_metric": job.params["eval_metric"], "nthread": 1})
    return float(booster.eval(matrix).rpartition(":")[2])


@off_gpu
def validation_score(job: Job) -> float:
    return score(job, train(job), sets_of(job)["valid"])


@off_gpu
def predict(model: Model, job: Job, rows: pd.DataFrame, **options: Any) -> Array:
    return model.booster.predict(matrix_of(job, rows), validate_features=False, **options)


def compare(job: Job, model: Model, state: RunState) -> str:
    """Raises unless the run reported its model's true scores, and the model is as good as plain XGBoost's."""
    # ``off_gpu`` may pickle its arguments, so it gets only the figures.
    return _compare(job, model, state.rows, state.metrics)


@off_gpu
def _compare(job: Job, model: Model, rows: Mapping[str, int], metrics: Mapping[str, Mapping[str, float]]) -> str:
    metric, ours, plain, found = job.params["eval_metric"], _nameless(model), train(job), ""
    for name, matrix in sets_of(job).items():
        if rows[name] != matrix.num_row():
            raise CaseFailed(f"The workers had {rows[name]:,} {name} rows, of {matrix.num_row():,}.")
        reported, true = metrics[name][metric], score(job, ours, matrix)
        if not math.isclose(reported, true, rel_tol=SAME_RANKING if job.group else SAME_MODEL, abs_tol=1e-5):
            raise CaseFailed(f"The workers gave a {name} {metric} of {reported:.4f}, and their model has {true:.4f}.")
        if matrix.num_row() >= LEAST_ROWS:
            found = compare_quality(f"{name} {metric}", true, score(job, plain, matrix))
    return found


def compare_quality(what: str, ours: float, plain: float) -> str:
    found = f"The {what} is {ours:.4f}, and {plain:.4f} in plain XGBoost on a CPU."
    if not math.isclose(ours, plain, rel_tol=SAME_QUALITY):
        raise CaseFailed(found)
    return found


def _nameless(model: Model) -> xgboost.Booster:
    booster = model.booster.copy()
    booster.feature_names = None
    return booster
