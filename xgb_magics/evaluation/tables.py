"""Tables from a histogram of scores: thresholds and their costs, score bands, and residuals."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from ..core.errors import ParameterError
from .histogram import Histogram
from .metrics import roc_of

BANDS = 10
RESIDUAL_BINS = 40
OUTCOMES = ("fn", "fp", "tp", "tn")
THRESHOLD_COLUMNS = ["threshold", "precision", "recall", "false_positive_rate", "flagged", "f1", "cost"]
BAND_COLUMNS = ["band", "lowest", "rows", "predicted", "observed", "lift"]
GAIN_COLUMNS = [*BAND_COLUMNS, "flagged", "captured"]


def check_cost(cost: object) -> dict[str, float] | None:
    """Parses --cost, as a dict or as text such as ``fn=20,fp=1``. By default an error costs 1, and a hit 0."""
    if cost is None:
        return None
    refusal = ParameterError(
        f"--cost takes the cost of a false negative and of a false positive, such as fn=20,fp=1, but got {cost!r}. "
        "tp and tn may be given too."
    )
    if isinstance(cost, str):
        pairs = [re.fullmatch(r"\s*(\w+)\s*=\s*(-?\d*\.?\d+(e-?\d+)?)\s*", part) for part in cost.split(",")]
        cost = {pair[1].lower(): float(pair[2]) for pair in pairs if pair}
        if len(cost) < len(pairs):
            raise refusal
    if not (isinstance(cost, Mapping) and cost and set(cost) <= set(OUTCOMES)):
        raise refusal
    if not all(isinstance(value, Real) and math.isfinite(value) for value in cost.values()):
        raise refusal
    costs = {name: float(cost.get(name, name.startswith("f"))) for name in OUTCOMES}
    if costs["fn"] <= costs["tp"] or costs["fp"] <= costs["tn"]:
        raise ParameterError("In --cost, fn must be above tp, and fp above tn. Give a gain as a negative cost.")
    return costs


def thresholds(scores: Histogram, cost: Mapping[str, float] | None) -> pd.DataFrame:
    """Tabulates the outcome of flagging the rows from each score on. ``flagged`` is a share, and ``cost`` a total."""
    curve, levels = roc_of(scores), scores.lowest[::-1]
    tp, fp, positive, negative = curve.true, curve.false, curve.true[-1], curve.false[-1]
    outcomes = {"tp": tp, "fp": fp, "fn": positive - tp, "tn": negative - fp}
    with np.errstate(invalid="ignore"):
        columns = {
            "threshold": np.append(np.nextafter(levels[0], 2), levels),
            "precision": tp / (tp + fp),
            "recall": tp / positive,
            "false_positive_rate": fp / negative,
            "flagged": (tp + fp) / (positive + negative),
            "f1": 2 * tp / (tp + fp + positive),
            "cost": sum(cost[name] * counts for name, counts in outcomes.items()) if cost else math.nan,
        }
    table = pd.DataFrame(columns)
    # The first threshold flags no row, which only a cost can make the best.
    kept = table["threshold"] <= 1 if cost else table.index > 0
    return table[kept].iloc[::-1].reset_index(drop=True)


def best_row(table: pd.DataFrame) -> pd.Series:
    """Returns the cheapest threshold or, with no costs, that with the highest F1. Of equals, it flags the fewest."""
    goodness = table["f1"] if table["cost"].isna().all() else -table["cost"]
    return table.loc[goodness[::-1].idxmax()]


def bands(scores: Histogram, is_labelled: bool) -> pd.DataFrame:
    """Divides the rows into tenths by weight, the lowest scores first. Ties stay together, so there may be fewer."""
    weight = scores.sums[1]
    tenths = np.minimum((weight.cumsum() - weight / 2) / weight.sum() * BANDS, BANDS - 1).astype(int)
    starts = np.flatnonzero(np.diff(tenths, prepend=-1))
    rows, weights, observed, predicted = np.add.reduceat(scores.sums, starts, axis=1)
    observed = observed if is_labelled else observed * math.nan
    with np.errstate(all="ignore"):
        columns = {
            "band": np.arange(len(starts)) + 1,
            "lowest": scores.lowest[starts],
            "rows": rows.astype(int),
            "predicted": predicted / weights,
            "observed": observed / weights,
            "lift": observed / weights / (observed.sum() / weights.sum()),
        }
    return pd.DataFrame(columns).assign(weight=weights)


def gains(by_band: pd.DataFrame) -> pd.DataFrame:
    """The highest scores first, with the shares of the weight and of the observed total down to each band."""
    table = by_band.iloc[::-1].reset_index(drop=True).assign(band=np.arange(len(by_band)) + 1)
    found = table["observed"] * table["weight"]
    return table.assign(flagged=table["weight"].cumsum() / table["weight"].sum(), captured=found.cumsum() / found.sum())


def residuals(counted: Histogram) -> pd.DataFrame:
    """Weight by label minus prediction. The outer bins take in the furthest half percent on each side."""
    is_finite = np.isfinite(counted.lowest)
    values, weight = counted.lowest[is_finite], counted.sums[1, is_finite]
    if not weight.any():
        return pd.DataFrame(columns=["residual", "weight"])
    low, high = values[weight.cumsum().searchsorted(np.array([0.005, 0.995]) * weight.sum())]
    counts, edges = np.histogram(values.clip(low, high), RESIDUAL_BINS, weights=weight)
    return pd.DataFrame({"residual": (edges[1:] + edges[:-1]) / 2, "weight": counts})
