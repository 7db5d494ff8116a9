"""The label values that each objective refuses, and the largest weight that XGBoost can take."""

from __future__ import annotations

from typing import Any

import numpy as np

# XGBoost squares a node's sum of weighted gradients, and keeps the gain as a float32.
MOST_WEIGHT = 1e18
ODD_LABELS: dict[str, Any] = {
    "null": np.isnan,
    "infinite": lambda label: np.abs(label) > np.finfo(np.float32).max,
    "negative": lambda label: label < 0,
    "0": lambda label: label == 0,
    "-1 or less": lambda label: label <= -1,
    "above 1": lambda label: label > 1,
    "above 31": lambda label: label > 31,
    "fractional": lambda label: np.floor(label) < label,
}
SHARES = ("negative", "above 1")
REFUSED: dict[str, tuple[str, ...]] = {
    "count:poisson": ("negative",),
    "reg:tweedie": ("negative",),
    "reg:gamma": ("negative", "0"),
    "reg:squaredlogerror": ("-1 or less",),
    "reg:logistic": SHARES,
    "survival:aft": ("negative", "below the first"),
    "rank:ndcg": ("negative", "fractional", "above 31"),
    "rank:map": (*SHARES, "fractional"),
    "rank:pairwise": ("negative",),
}
