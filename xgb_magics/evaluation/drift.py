"""A profile of some rows' features and scores, and how far other rows are from it. Its form is in docs/formats.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xgboost

from ..core.columns import Array, Feature, booster_types
from .samples import Sample

Profile: TypeAlias = dict[str, Any]

MOST_PROFILED = 5000
MOST_CATEGORIES = 20
# An empty bin counts as this share, or its logarithm would be infinite.
LEAST_SHARE = 1e-4
# The usual bound for a PSI that calls for action.
LARGE_PSI = 0.25
_INPUTS_AT_ONCE = 256


def headline(scores: Array, classes: int) -> Array:
    """One number a row: the positive class's probability, the highest of more classes, or the middle output."""
    found: Array = (
        scores if scores.ndim == 1 else scores.max(axis=1) if classes > 2 else scores[:, scores.shape[1] // 2]
    )
    return found


def make_profile(sample: Sample, scores: Array, features: Sequence[Feature], booster: xgboost.Booster) -> Profile:
    """``scores`` has the sample's headline scores. Of very many inputs, it takes those that the trees split on most."""
    types = booster_types(features)
    places = list(range(len(types)))
    if len(types) > MOST_PROFILED:
        splits = booster.get_score(importance_type="weight")
        names = booster.feature_names or [f"f{place}" for place in places]
        counts = np.array([splits.get(name, 0) for name in names])
        places = sorted(np.argsort(-counts, kind="stable")[: min(len(splits), MOST_PROFILED)].tolist())
    columns = zip(places, _columns(sample, places), strict=True)
    inputs = [{"place": place, **_bins(values, types[place] == "c")} for place, values in columns]
    scores = scores[np.isfinite(scores)]
    mean = float(scores.sum() / max(len(scores), 1))
    return {"rows": len(sample), "inputs": inputs, "score": {**_bins(scores.astype(np.float32), False), "mean": mean}}


def count_bins(profile: Profile, rows: Sample, scores: Array) -> list[Array]:
    """For each of the profile's inputs, and last for the score: the rows in each bin."""
    entries = profile["inputs"]
    columns = zip(entries, _columns(rows, [entry["place"] for entry in entries]), strict=True)
    return [_count(*pair) for pair in (*columns, (profile["score"], scores.astype(np.float32)))]


@dataclass(frozen=True)
class Shift:
    """``missing`` and ``unseen`` are shares of the rows, and ``missing_before`` of the profile's."""

    psi: float
    missing: float
    unseen: float
    missing_before: float
    is_large: bool


def compare(entry: Profile, counts: Array, profile_rows: int, unseen: int = 0) -> Shift:
    """``unseen`` of the rows that count as missing have a category that training never saw. They get their own bin."""
    rows = counts.sum()
    now = np.array([*counts[:-1], counts[-1] - unseen, unseen]) / rows
    *known, missing = entry["counts"]
    before = np.array([*known, missing - entry.get("unseen", 0), entry.get("unseen", 0)]) / profile_rows
    floored_now, floored_before = np.maximum(now, LEAST_SHARE), np.maximum(before, LEAST_SHARE)
    psi = float((floored_now - floored_before) @ np.log(floored_now / floored_before))
    # Between two samples of one population, PSI is about chi-squared times this.
    by_chance = np.count_nonzero(before) * (1 / rows + 1 / profile_rows)
    return Shift(psi, float(now[-2]), float(now[-1]), float(before[-2]), bool(psi > LARGE_PSI + 6 * by_chance))


def _columns(rows: Sample, places: Sequence[int]) -> Iterator[Array]:
    for start in range(0, len(places), _INPUTS_AT_ONCE):
        yield from rows.values_of(places[start : start + _INPUTS_AT_ONCE])


def _bins(values: Array, is_categorical: bool) -> Profile:
    known = np.sort(values[~np.isnan(values)])
    entry: Profile
    if is_categorical:
        codes, counts = np.unique(known.astype(int), return_counts=True)
        entry = {"codes": sorted(codes[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]].tolist())}
    else:
        deciles = known[np.arange(1, 10) * len(known) // 10] if len(known) else known
        edges, repeats = np.unique(deciles, return_counts=True)
        # A value that many rows share gets a bin of its own.
        entry = {"edges": np.union1d(edges, np.nextafter(edges[repeats > 1], np.float32(-np.inf))).tolist()}
    return entry | {"counts": _count(entry, values).tolist()}


def _count(entry: Profile, values: Array) -> Array:
    """Up to each edge and above the last, or of each code and of all others; and then the missing."""
    missing = np.count_nonzero(np.isnan(values))
    if "codes" in entry:
        own = [np.count_nonzero(values == code) for code in entry["codes"]]
        return np.array([*own, len(values) - missing - sum(own), missing])
    up_to = [np.count_nonzero(values <= np.float32(edge)) for edge in entry["edges"]]
    return np.diff([0, *up_to, len(values) - missing, len(values)])
