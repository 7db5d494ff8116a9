"""What a feature's drift does to the predictions: a sample is scored again with the profile's distribution restored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..schema.columns import Array
from ..schema.samples import Sample
from .profile import Profile, bin_numbers, headline

# The most rows that are scored again, and the most features that this is done for.
EFFECT_ROWS, MOST_EFFECTS = 5000, 40
# These are half of what must not be missed (2% of the predictions, a tenth of the mean score), as estimates are rough.
LARGE_CHANGED, LARGE_MOVED = 0.01, 0.05
# A regression's prediction has changed if it moves by this many standard deviations of the predictions. A
# classifier's has changed if its class does, or if its probability moves by this much.
CHANGED_AMOUNT, CHANGED_CHANCE = 0.25, 0.1


@dataclass(frozen=True)
class Effect:
    """The share of the predictions that have ``changed``, and the relative amount by which the mean score ``moved``."""

    changed: float
    moved: float

    @property
    def size(self) -> float:
        """The effect in multiples of the least that deserves a warning."""
        return max(self.changed / LARGE_CHANGED, self.moved / LARGE_MOVED)


def effect_of(
    entry: Profile,
    counts: Array,
    sample: Sample,
    score: Callable[[Sample], Array],
    choose: Callable[[Array], Array] | None,
) -> Effect:
    """Estimates the effect of one input's drift, by giving the sample the distribution of the profile's ``entry``.

    ``counts`` has all rows' counts in the entry's bins. For a classifier, ``choose`` gives the scores' classes.
    Histograms do not show which rows have changed, so a few plain guesses are tried, and the largest effect counts.
    """
    (values,), random = sample.values_of([entry["place"]]), np.random.default_rng(0)
    bins = bin_numbers(entry, values)
    now, before = counts / counts.sum(), np.divide(entry["counts"], sum(entry["counts"]))
    guesses = [_surplus_moved(bins, now, before, random)]
    if "edges" in entry and now[:-1].any() and before[:-1].any():
        guesses.append(_order_kept(bins, now[:-1], before[:-1], random))
    if "codes" in entry:
        guesses.append(_swapped(bins, now, before))
    scores = score(sample)
    restored = (np.where(guess == bins, values, _typical_values(entry)[guess]) for guess in guesses)
    effects = (_difference(score(sample.with_values(entry["place"], each)), scores, choose) for each in restored)
    return max(effects, key=lambda effect: effect.size)


def _surplus_moved(bins: Array, now: Array, before: Array, random: np.random.Generator) -> Array:
    """As if some rows had been overwritten: each bin's surplus goes to the bins that lack rows."""
    lacking = (before - now).clip(0)
    if not lacking.any():
        return bins
    leaves = random.random(len(bins)) * now[bins] > before[bins]
    return np.where(leaves, random.choice(len(now), len(bins), p=lacking / lacking.sum()), bins)


def _order_kept(bins: Array, now: Array, before: Array, random: np.random.Generator) -> Array:
    """As if all rows had been shifted or scaled: each known value goes to the bin at its own quantile."""
    known = np.minimum(bins, len(now) - 1)
    quantiles = (now.cumsum()[known] - random.random(len(bins)) * now[known]) / now.sum()
    return np.where(bins == known, (before.cumsum()[:-1] / before.sum()).searchsorted(quantiles), bins)


def _swapped(bins: Array, now: Array, before: Array) -> Array:
    """As if the categories that have grown and shrunk most had changed places, where that explains their shares."""
    pair = np.array([(now - before).argmax(), (now - before).argmin()])
    if np.abs(now[pair] - before[pair[::-1]]).sum() > np.abs(now[pair] - before[pair]).sum() / 4:
        return bins
    return np.where(np.isin(bins, pair), pair.sum() - bins, bins)


def _typical_values(entry: Profile) -> Array:
    """Returns a value for each bin. A stored profile may have no medians, and its edges then stand in."""
    if "codes" in entry:
        return np.array([*entry["codes"], np.nan, np.nan], np.float32)
    edges = entry["edges"] or [0.0]
    return np.array([*entry.get("medians", [*entry["edges"], edges[-1]]), np.nan], np.float32)


def _difference(before: Array, now: Array, choose: Callable[[Array], Array] | None) -> Effect:
    classes = 0 if choose is None else now.shape[1]
    was, score = headline(before, classes), headline(now, classes)
    if choose is None:
        changed = np.abs(score - was) > CHANGED_AMOUNT * was.std()
    else:
        changed = (np.abs(score - was) > CHANGED_CHANCE) | (choose(before) != choose(now))
    level = min(was.mean(), 1 - was.mean()) if classes == 2 else np.abs(was).mean()
    return Effect(float(changed.mean()), float(abs(score.mean() - was.mean()) / (level or 1)))
