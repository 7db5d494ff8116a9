"""Global SHAP values: what is kept of a sample's contributions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.columns import Array, Feature, dictionaries_of
from .samples import Sample

SHOWN_INPUTS = 20
USUAL_ROWS, MOST_ROWS = 2000, 100_000
_MOST_CONTRIBUTIONS = 2**25


@dataclass(frozen=True)
class Attribution:
    """``mean_abs`` has a value for each input, over all outputs.

    For the inputs at ``places``, the strongest, it keeps each row's ``values`` and ``contributions`` to one ``output``.
    """

    mean_abs: Array
    places: list[int]
    values: Array
    contributions: Array
    output: int
    has_several: bool


def usual_rows(booster_bytes: int) -> int:
    """SHAP's cost grows with the trees, so a large model gets fewer rows."""
    return min(max(2 * 10**9 // booster_bytes, 200), USUAL_ROWS)


def affordable_rows(inputs: int, outputs: int) -> int:
    return min(max(_MOST_CONTRIBUTIONS // (inputs * outputs), 1), MOST_ROWS)


def attribute(sample: Sample, contributions: Array) -> Attribution:
    """``contributions`` are by row, then by input with the bias last, then by output."""
    weights = sample.columns.get("weight", np.ones(len(sample)))
    sizes = np.average(np.abs(contributions[:, :-1]), axis=0, weights=weights if weights.any() else None)
    output, places = int(sizes.sum(axis=0).argmax()), np.argsort(-sizes.mean(axis=1), kind="stable")[:SHOWN_INPUTS]
    kept = contributions[:, places, output].T.astype(np.float32)
    return Attribution(
        sizes.mean(axis=1), places.tolist(), sample.values_of(places.tolist()), kept, output, sizes.shape[1] > 1
    )


def shown_values(values: Array, places: Sequence[int], features: Sequence[Feature]) -> list[Array]:
    """For the inputs at those places: numbers as they are, and categories and times as text, with None for missing."""
    categories = {place: own for place, own in dictionaries_of(features) if own}
    starts = itertools.accumulate((feature.width for feature in features), initial=0)
    units = {
        at: "D" if f.kind == "date" else "s"
        for at, f in zip(starts, features, strict=False)
        if f.kind in ("date", "timestamp")
    }

    def shown(place: int, own: Array) -> Array:
        if place not in categories and place not in units:
            return own
        known, texts = ~np.isnan(own), np.full(len(own), None, object)
        found = np.array(categories[place], object)[own[known].astype(int)] if place in categories else own[known]
        found = found.astype(np.int64).astype(f"datetime64[{units[place]}]") if place in units else found
        texts[known] = list(map(str, found))
        return texts

    return [shown(place, own) for place, own in zip(places, values, strict=True)]
