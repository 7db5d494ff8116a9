"""A map from a model's probabilities to the rates that were observed. Its form is in docs/formats.md."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..core.columns import Array

Calibration: TypeAlias = dict[str, Any]
METHODS = ("isotonic", "platt")
_NEWTON_STEPS = 200


def calibrate(calibration: Calibration, chances: Array) -> Array:
    if calibration["method"] == "isotonic":
        return np.asarray(np.interp(chances, calibration["scores"], calibration["rates"]))
    return _logistic(calibration["slope"] * _log_odds(chances) + calibration["intercept"])


def is_sound(calibration: Calibration) -> bool:
    if calibration["method"] == "platt":
        return bool(np.isfinite([calibration["slope"], calibration["intercept"]]).all())
    knots = np.array([calibration["scores"], calibration["rates"]], float)
    in_order = (np.diff(knots, prepend=0, append=1) >= 0).all()
    return bool(calibration["method"] == "isotonic" and knots.size and in_order)


def fit_isotonic(scores: Array, weights: Array, positives: Array) -> Calibration:
    """Each argument has a value for each bin of scores, from the lowest."""
    # Here, as scoring does not need it and it is slow to import.
    from scipy.optimize import isotonic_regression

    fitted = isotonic_regression(positives / weights, weights=weights)
    ends = np.union1d(fitted.blocks[:-1], fitted.blocks[1:] - 1)
    return {"method": "isotonic", "scores": scores[ends].tolist(), "rates": fitted.x[ends].clip(0, 1).tolist()}


def fit_platt(scores: Array, weights: Array, positives: Array) -> Calibration:
    """A logistic regression on the log-odds. Platt's smoothed labels keep it finite where the classes lie apart."""
    ones, zeros = positives.sum(), weights.sum() - positives.sum()
    targets = positives * (ones + 1) / (ones + 2) + (weights - positives) / (zeros + 2)
    inputs = np.column_stack([_log_odds(scores), np.ones(len(scores))])

    def loss(line: Array) -> float:
        return float(weights @ np.logaddexp(0, inputs @ line) - targets @ (inputs @ line))

    line = np.array([0.0, np.log((ones + 1) / (zeros + 1))])
    for _ in range(_NEWTON_STEPS):
        chances = _logistic(inputs @ line)
        hessian = (inputs.T * weights * chances * (1 - chances)) @ inputs
        step = np.linalg.lstsq(hessian, inputs.T @ (weights * chances - targets), rcond=None)[0]
        while loss(line - step) > loss(line):
            step /= 2
        line -= step
        if np.abs(step).max() < 1e-10:
            break
    return {"method": "platt", "slope": float(line[0]), "intercept": float(line[1])}


def _log_odds(chances: Array) -> Array:
    inside = chances.clip(1e-15, 1 - 1e-15)
    return np.asarray(np.log(inside / (1 - inside)))


def _logistic(margins: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -margins)))
