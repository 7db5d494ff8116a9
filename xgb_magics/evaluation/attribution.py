"""Global SHAP values: the aggregates of a sample's contributions. No row's own value is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..schema.categories import LEAST_AGGREGATED
from ..schema.columns import Array, Feature, booster_types, dictionaries_of, input_starts
from ..schema.samples import Sample

SHOWN_INPUTS = 20
VALUE_BINS, MOST_CATEGORIES = 20, 12
OTHER_CATEGORIES = -1
USUAL_ROWS, MOST_ROWS = 2000, 100_000
_MOST_CONTRIBUTIONS = 2**25
_TIME_UNITS = {"date": "D", "timestamp": "s"}


@dataclass(frozen=True)
class ShapBins:
    """An input's contributions by bins of its values. No bin has fewer than LEAST_AGGREGATED rows.

    ``values`` has each bin's mean or its category's code, with NaN for missing and OTHER_CATEGORIES for the rest.
    """

    place: int
    values: Array
    rows: Array
    mean: Array
    deviation: Array


@dataclass(frozen=True)
class Attribution:
    """``mean_abs`` has each input's mean absolute SHAP value, over all outputs.

    ``strongest`` has the bins of the inputs with the largest means. They are of one ``output``, if the model
    ``has_several``.
    """

    mean_abs: Array
    output: int
    has_several: bool
    strongest: Sequence[ShapBins] = ()


def default_sample_rows(booster_bytes: int) -> int:
    """The default number of rows to explain. SHAP's cost grows with the trees, so a large model gets fewer."""
    return min(max(2 * 10**9 // booster_bytes, 200), USUAL_ROWS)


def affordable_rows(inputs: int, outputs: int) -> int:
    return min(max(_MOST_CONTRIBUTIONS // (inputs * outputs), 1), MOST_ROWS)


def attribute(sample: Sample, contributions: Array, features: Sequence[Feature], place: int) -> Attribution:
    """Aggregates ``contributions``, as ``Scorer.explain`` returns them. ``place`` is the output to bin them for."""
    weights, types = sample.columns.get("weight", np.ones(len(sample))), booster_types(features)
    scaled = weights / weights.max() if weights.any() else None
    sizes = np.average(np.abs(contributions[:, :-1]), axis=0, weights=scaled)
    output, places = min(place, sizes.shape[1] - 1), np.argsort(-sizes.mean(axis=1), kind="stable")[:SHOWN_INPUTS]
    columns = zip(places.tolist(), sample.values_of(places.tolist()), strict=True)
    strongest = [_binned(at, values, contributions[:, at, output], types[at] == "c") for at, values in columns]
    return Attribution(sizes.mean(axis=1), output, sizes.shape[1] > 1, strongest)


def bins_of(values: Array, is_categorical: bool, count: int = VALUE_BINS) -> list[tuple[float, Array]]:
    """Each bin's value, as ShapBins has it, and a mask of its rows. Numbers get about ``count`` bins."""
    values, known = values.astype(np.float64), ~np.isnan(values)
    _, positions, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    groups = _category_groups(counts) if is_categorical else _number_groups(counts, count)
    if is_categorical:
        values[known] = np.where(groups[positions], values[known], OTHER_CATEGORIES)
    bins = np.full(len(values), -1)
    bins[known] = groups[positions]
    members = (bins == number for number in np.unique(bins))
    return [(values[rows].mean(), rows) for rows in members if rows.sum() >= LEAST_AGGREGATED]


def _binned(place: int, values: Array, contributions: Array, is_categorical: bool) -> ShapBins:
    bins = bins_of(values, is_categorical)
    figures = [(value, rows.sum(), contributions[rows].mean(), contributions[rows].std()) for value, rows in bins]
    return ShapBins(place, *np.array(figures).reshape(-1, 4).T)


def _category_groups(counts: Array) -> Array:
    """Numbers the commonest categories from 1. All others get 0."""
    shown = min(MOST_CATEGORIES, int(np.count_nonzero(counts >= LEAST_AGGREGATED)))
    groups = np.zeros(len(counts), int)
    groups[np.argsort(-counts, kind="stable")[:shown]] = np.arange(shown) + 1
    return groups


def _number_groups(counts: Array, bins: int) -> Array:
    """Gives each distinct value, in order, the number of a bin. The bins hold about equally many rows."""
    # A value that many rows share, as 0 often is, takes one bin and leaves the others to the rest.
    rest = counts[counts < counts.sum() / bins].sum()
    wanted, left, held = max(rest / bins, LEAST_AGGREGATED), counts.sum(), 0
    groups = np.zeros(len(counts), int)
    for index, count in enumerate(counts.tolist()[:-1]):
        held, left = held + count, left - count
        has_enough = held >= wanted or (held >= LEAST_AGGREGATED and counts[index + 1] >= wanted)
        is_full = has_enough and left >= LEAST_AGGREGATED
        groups[index + 1], held = groups[index] + is_full, 0 if is_full else held
    return groups


def shown_values(values: Array, places: Sequence[int], features: Sequence[Feature]) -> list[Array]:
    """Decodes the inputs at those places for display. Categories and times become text, with None for missing."""
    categories = {place: values for place, values in dictionaries_of(features) if values}
    starts = input_starts(features)
    categories |= {at: feature.order for at, feature in zip(starts, features, strict=False) if feature.order}
    units = {
        at: _TIME_UNITS[feature.kind]
        for at, feature in zip(starts, features, strict=False)
        if feature.kind in _TIME_UNITS
    }

    def shown(place: int, column: Array) -> Array:
        if place not in categories and place not in units:
            return column
        known, texts = ~np.isnan(column), np.full(len(column), None, object)
        found = (
            np.array(categories[place], object)[column[known].round().astype(int)]
            if place in categories
            else column[known]
        )
        found = found.astype(np.int64).astype(f"datetime64[{units[place]}]") if place in units else found
        texts[known] = list(map(str, found))
        return texts

    return [shown(place, column) for place, column in zip(places, values, strict=True)]
