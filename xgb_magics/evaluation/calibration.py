"""Fits an isotonic or a Platt calibration to a histogram of scores."""

from __future__ import annotations

import numpy as np

from ..inference.calibration import ROUNDING, Calibration, log_odds, logistic
from ..schema.columns import Array

METHODS = ("auto", "isotonic", "platt")
# With fewer rows of either class, the steps of an isotonic curve tie so many scores that the ranking suffers.
LEAST_FOR_ISOTONIC = 1000
_NEWTON_STEPS = 200


def fit_isotonic(scores: Array, weights: Array, positives: Array, rows: Array) -> Calibration:
    """Fits a rising step function. Each argument has a value for each bin of scores, from the lowest."""
    # Imported here, as scoring does not need it and it is slow to import.
    from scipy.optimize import isotonic_regression

    fitted = isotonic_regression(positives / weights, weights=weights)
    ends = np.column_stack([fitted.blocks[:-1], fitted.blocks[1:] - 1]).ravel()
    knots = scores[ends].astype(np.float64)
    # Widen each step a little. Many rows may have the score at its end, which another runtime may round outwards.
    reach = np.minimum((knots[2::2] - knots[1:-1:2]) / 3, ROUNDING * knots[2::2])
    knots[1:-1:2], knots[2::2] = knots[1:-1:2] + reach, knots[2::2] - reach
    rates, least, most = fitted.x[ends], 0.5 / (rows[fitted.x <= 0].sum() + 1), 0.5 / (rows[fitted.x >= 1].sum() + 1)
    # No rate may be 0 or 1. A step with one class gets half a row of the other, but stays beyond the other steps.
    between = rates[(rates > 0) & (rates < 1)]
    rates = rates.clip(min(least, between.min(initial=1) / 2), 1 - min(most, (1 - between.max(initial=0)) / 2))
    return {"method": "isotonic", "scores": knots.tolist(), "rates": rates.tolist()}


def fit_platt(scores: Array, weights: Array, positives: Array) -> Calibration:
    """A logistic regression on the log-odds. Platt's smoothed labels keep it finite where the classes lie apart."""
    ones, zeros = positives.sum(), weights.sum() - positives.sum()
    targets = positives * (ones + 1) / (ones + 2) + (weights - positives) / (zeros + 2)
    inputs = np.column_stack([log_odds(scores), np.ones(len(scores))])

    def loss(line: Array) -> float:
        return float(weights @ np.logaddexp(0, inputs @ line) - targets @ (inputs @ line))

    line = np.array([0.0, np.log((ones + 1) / (zeros + 1))])
    for _ in range(_NEWTON_STEPS):
        predicted = logistic(inputs @ line)
        hessian = (inputs.T * weights * predicted * (1 - predicted)) @ inputs
        step = np.linalg.lstsq(hessian, inputs.T @ (weights * predicted - targets), rcond=None)[0]
        while loss(line - step) > loss(line):
            step /= 2
        line -= step
        if np.abs(step).max() < 1e-10:
            break
    return {"method": "platt", "slope": float(line[0]), "intercept": float(line[1])}
