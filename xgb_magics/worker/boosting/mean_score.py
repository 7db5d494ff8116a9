"""Under --downsample, shifts a model's margins so that its mean score on all rows is that on the rows it has seen.

Trees fit the gaps between the few kept rows of the common class, and so score the dropped ones too near the rare class.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from scipy.special import expit
from xgboost import collective

from ...schema.columns import Array
from ...schema.samples import Sample
from .final_metrics import over_workers

# A gap of fewer standard errors than this may be the sample's own.
STANDARD_ERRORS = 2
_NEWTON_STEPS = 8


def with_true_mean(
    booster: xgboost.Booster, kept: xgboost.DMatrix, whole: Sample, types: list[str], params: Mapping[str, Any]
) -> xgboost.Booster:
    """``whole`` is an even sample of this worker's training rows, kept or not. Every worker must make this call."""
    info: dict[str, Any] = {**whole.columns, "feature_types": types, "enable_categorical": True}
    seen, seen_weights = _margins(booster, kept)
    margins, weights = _margins(booster, xgboost.DMatrix(whole.matrix, **info))
    wanted = np.divide(*_summed(seen_weights @ expit(seen), seen_weights.sum()))
    gaps = weights * (expit(margins) - wanted)
    gap, noise = _summed(gaps.sum(), gaps @ gaps)
    if not abs(gap) > STANDARD_ERRORS * math.sqrt(noise):
        return booster
    shift = 0.0
    for _ in range(_NEWTON_STEPS):
        scores = expit(margins + shift)
        gap, slope = _summed(weights @ (scores - wanted), weights @ (scores * (1 - scores)))
        shift -= float(np.clip(gap / (slope or 1), -1, 1))
    return xgboost.Booster(dict(params), model_file=_shifted(booster, shift))


def _margins(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> tuple[Array, Array]:
    """Each row's margin for the second class, and its weight."""
    found = booster.predict(matrix, output_margin=True).astype(np.float64)
    margins = found[:, 1] - found[:, 0] if found.ndim > 1 else found
    return margins, matrix.get_weight().astype(np.float64) if len(matrix.get_weight()) else np.ones(len(margins))


def _shifted(booster: xgboost.Booster, shift: float) -> bytearray:
    """Adds to the leaves of the last tree, which is the second class's. A base margin would replace an intercept."""
    document = json.loads(booster.save_raw("json"))
    stored = document["learner"]["gradient_booster"]
    model = stored.get("gbtree", stored)["model"]
    tree, weight = model["trees"][-1], (stored.get("weight_drop") or model.get("weight_drop") or [1.0])[-1]
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        values = "leaf_weights" if "leaf_weights" in tree else "base_weights"
        tree[values][1::2] = [value + shift for value in tree[values][1::2]]
    else:
        for node in (node for node, left in enumerate(tree["left_children"]) if left < 0):
            tree["split_conditions"][node] += shift / weight
    return bytearray(json.dumps(document).encode())


def _summed(*values: float) -> Array:
    return over_workers(values, collective.Op.SUM)
