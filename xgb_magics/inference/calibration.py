"""Applies a calibration: a map from a model's probabilities to observed rates. Its form is in docs/formats.md."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ..schema.columns import Array

Calibration: TypeAlias = dict[str, Any]
NEARLY_CERTAIN = 1e-12
# The share by which two ways of adding up the same trees in float32 may differ in a probability.
ROUNDING = 2e-6


def calibrate(calibration: Calibration, probabilities: Array) -> Array:
    if calibration["method"] == "isotonic":
        return np.asarray(np.interp(probabilities, calibration["scores"], calibration["rates"]))
    rates = logistic(calibration["slope"] * log_odds(probabilities) + calibration["intercept"])
    return np.asarray(np.clip(rates, NEARLY_CERTAIN, 1 - NEARLY_CERTAIN))


def is_sound(calibration: Calibration) -> bool:
    """Whether a stored calibration has a known method, and values that give probabilities."""
    if calibration["method"] == "platt":
        return bool(np.isfinite([calibration["slope"], calibration["intercept"]]).all())
    knots = np.array([calibration["scores"], calibration["rates"]], float)
    in_order = (np.diff(knots, prepend=0, append=1) >= 0).all()
    return bool(calibration["method"] == "isotonic" and knots.size and in_order)


def log_odds(probabilities: Array) -> Array:
    inside = probabilities.clip(1e-15, 1 - 1e-15)
    return np.asarray(np.log(inside / (1 - inside)))


def logistic(margins: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-margins)))
