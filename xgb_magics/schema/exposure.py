"""--exposure: under a log link, a row's margin starts at the logarithm of its exposure, plus a fitted intercept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.errors import DataError, plural
from .columns import Array

# For each objective with a log link, the power of the mean that a label's variance goes with. Tweedie's is a default.
_POWERS = {"count:poisson": 1.0, "reg:tweedie": 1.5, "reg:gamma": 2.0}
LOG_LINKS = tuple(_POWERS)


def variance_power(params: Mapping[str, Any]) -> float:
    usual = _POWERS[params["objective"]]
    return float(params.get("tweedie_variance_power", usual)) if params["objective"] == "reg:tweedie" else usual


def offset_of(values: Array, is_exposure: bool) -> Array:
    """A column's part of the base margin, as float32. It is not finite for a value that cannot be used."""
    with np.errstate(all="ignore"):
        return np.log(values, dtype=np.float64).astype(np.float32) if is_exposure else values


def offset_message(name: str, rows: int, is_exposure: bool) -> str:
    if not is_exposure:
        return f"The base margin {name!r} is null or infinite in {plural(rows, 'row')}. Fill those, or filter them out."
    return (
        f"The exposure {name!r} is zero, negative, null or infinite in {plural(rows, 'row')}. Correct those, or "
        "filter them out."
    )


def base_margin(names: Sequence[str], columns: Iterable[Array], intercept: float | None) -> Array | None:
    """The base margin to score with, from its columns as float32. With an ``intercept``, those are exposures."""
    offsets = [offset_of(values, intercept is not None) for values in columns]
    for name, offset in zip(names, offsets, strict=True):
        if bad := np.count_nonzero(~np.isfinite(offset)):
            raise DataError(offset_message(name, int(bad), intercept is not None))
    return np.column_stack(offsets) + np.float32(intercept or 0) if offsets else None


def intercept_sums(label: Array, offset: Array, weight: Array | float, power: float) -> list[float]:
    """The constant that fits best beside the offset is the logarithm of the first sum over the second."""
    offset = offset.astype(np.float64)
    return [
        float(np.sum(weight * label * np.exp((1 - power) * offset))),
        float(np.sum(weight * np.exp((2 - power) * offset))),
    ]
