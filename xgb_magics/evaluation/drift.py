"""How far some rows' features and scores are from a profile, and whether chance explains that."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..schema.columns import Array, Feature, input_starts
from .profile import Profile

# An empty bin counts as this share, or its logarithm would be infinite.
LEAST_SHARE = 1e-4
# The usual bound for a PSI that calls for action. It is meant for ten bins.
LARGE_PSI = 0.25
# How often rows of the profile's own population may show a real shift in any feature.
FALSE_ALARMS = 0.002
_LEAST_TO_COMPARE = 4
_LEAST_CLUSTERED = 2


@dataclass(frozen=True)
class Shift:
    """How one input, or the score, differs from the profile.

    ``missing`` and ``unseen`` are shares of the rows, and ``missing_before`` is a share of the profile's rows.
    ``dispersion`` is the G statistic of all bins, over its median among independent rows. ``strongest`` is the largest
    G statistic of one range of bins against the rest, among about ``tests`` independent ones.

    A shift ``is_unusual`` if it is significant for independent rows. It ``is_real`` if it is also significant for rows
    that vary as much as these do. It ``is_beyond_keys`` if the clustering of the training rows cannot explain it.
    """

    psi: float
    missing: float
    unseen: float
    missing_before: float
    dispersion: float
    strongest: float
    tests: int
    excess: float = 0.0  # How far the PSI is above the bound of a large one, in units of what chance adds to it.
    is_large: bool = False
    is_unusual: bool = False
    is_real: bool = False
    is_beyond_keys: bool = False
    is_expected: bool = False  # Whether it is of a part of --calendar, which changes as time passes.

    def judged(self, dispersion: float, among: int, clustering: float = 1.0) -> Shift:
        """Tests it as one of ``among`` shifts, in rows that vary ``dispersion`` times as much as independent ones.

        ``clustering`` is that factor for this input, as far as the keys of the training rows have shown it.
        """
        factors = np.array([1, max(dispersion, clustering), clustering])
        p_values = special.chdtrc(1, self.strongest / factors) * self.tests * among
        is_large = self.excess > clustering
        is_unusual, is_real, is_beyond_keys = (is_large | (p_values < FALSE_ALARMS)).tolist()
        return replace(self, is_large=is_large, is_unusual=is_unusual, is_real=is_real, is_beyond_keys=is_beyond_keys)


def compare(entry: Profile, counts: Array, unseen: int = 0) -> Shift:
    """Compares counts with a profile's entry. ``unseen`` of the missing have an unseen category, and their own bin."""
    *known, missing = entry["counts"]
    before = np.array([*known, missing - entry.get("unseen", 0), entry.get("unseen", 0)], float)
    now = np.array([*counts[:-1], counts[-1] - unseen, unseen], float)
    rows, rows_before = now.sum(), max(before.sum(), 1)

    tenths = np.append(before[:-2].cumsum() * 10 // rows_before, [11, 12]).astype(int)
    coarse = [np.bincount(tenths, each) for each in (before, now)]
    # Between two samples of one population, PSI is about chi-squared times this.
    by_chance = np.count_nonzero(coarse[0]) * (1 / rows + 1 / rows_before)

    # Each category is tested against the rest, and so is each range of a number's bins.
    parts = [before, now]
    if "codes" not in entry:
        first, last = np.triu_indices(len(known) + 1, 1)
        sums = (np.append([0], each[:-2].cumsum()) for each in parts)
        parts = [
            np.append(running[last] - running[first], each[-2:]) for running, each in zip(sums, parts, strict=True)
        ]
    inside = _likelihood_ratio(parts[0], parts[1], rows_before, rows)
    outside = _likelihood_ratio(rows_before - parts[0], rows - parts[1], rows_before, rows)
    bins = np.count_nonzero(before + now)
    statistic = _likelihood_ratio(before, now, rows_before, rows).sum()
    dispersion = statistic / special.chdtri(bins - 1, 0.5) if bins > 1 else 0
    return Shift(
        psi=_psi(before, now),
        missing=now[-2] / rows,
        unseen=now[-1] / rows,
        missing_before=before[-2] / rows_before,
        excess=float((_psi(*coarse) - LARGE_PSI) / (6 * by_chance or 1)),
        dispersion=float(dispersion),
        strongest=float((inside + outside).max()),
        tests=int(bins if "codes" in entry else 3 * bins),
    )


def input_shifts(
    profile: Profile, bins: Sequence[Array], unseen: Mapping[int, int], expected: Container[int] = ()
) -> dict[int, Shift]:
    """Returns each input's shift by its place, the largest PSI first. ``unseen`` counts rows by that place too.

    The inputs at the ``expected`` places change with time, and so say nothing of how much the rows vary by chance.
    """
    shifts = {
        entry["place"]: compare(entry, counts, unseen.get(entry["place"], 0))
        for entry, counts in zip(profile["inputs"], bins, strict=False)
    }
    shifts |= {at: replace(shift, dispersion=0.0, is_expected=True) for at, shift in shifts.items() if at in expected}
    dispersion, ordered = _usual_dispersion(list(shifts.values())), sorted(shifts, key=lambda place: -shifts[place].psi)
    # Rows with one for each key show no dispersion, and are then judged as independent.
    known = {entry["place"]: entry.get("clustering", 1.0) for entry in profile["inputs"]}
    of_keys = [
        shifts[place].dispersion for place, clustering in known.items() if clustering > 1 and place not in expected
    ]
    most = math.inf if of_keys and np.median(of_keys) >= _LEAST_CLUSTERED else 1.0
    return {place: shifts[place].judged(dispersion, len(shifts), min(known[place], most)) for place in ordered}


def score_shifts(profile: Profile, counts: Array, inputs: Sequence[Shift]) -> list[tuple[Shift, float]]:
    """Returns the scores' shift from the training rows' and any held-out rows', each with that reference's mean."""
    references = [profile["score"], *filter(None, [profile["score"].get("held_out")])]
    return [(compare(each, counts).judged(_usual_dispersion(inputs), 1), each["mean"]) for each in references]


def unseen_by_place(totals: Mapping[int, int], features: Sequence[Feature]) -> dict[int, int]:
    """Re-keys counts of unseen categories, from a feature's index to its place among the booster's inputs."""
    starts = input_starts(features)
    return {starts[index]: rows for index, rows in totals.items()}


def _usual_dispersion(shifts: Sequence[Shift]) -> float:
    """Rows that come in clusters, as a loan's months do, differ more by chance. Most features then show it alike."""
    found = sorted(shift.dispersion for shift in shifts if shift.dispersion)
    return max(found[(len(found) - 1) // 2], 1.0) if len(found) >= _LEAST_TO_COMPARE else 1.0


def _psi(before: Array, now: Array) -> float:
    before, now = (np.maximum(each / max(each.sum(), 1), LEAST_SHARE) for each in (before, now))
    return float((now - before) @ np.log(now / before))


def _likelihood_ratio(before: Array, now: Array, rows_before: float, rows: float) -> Array:
    """Each cell's term of the G-test of two samples."""
    before, now = before.clip(0), now.clip(0)
    pooled = (before + now) / (rows_before + rows)
    return np.asarray(2 * (special.rel_entr(before, pooled * rows_before) + special.rel_entr(now, pooled * rows)))
