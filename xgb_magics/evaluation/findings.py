"""What a summary has to be refused for, and what in it deserves a warning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence

from ..core.columns import Feature, Value, input_names
from ..core.errors import DataError, listing, plural
from ..core.notes import WarningNote
from .drift import Profile, Shift, compare
from .measures import Measure
from .metrics import Metrics
from .summary import Breakdown, Summary

# A mean is off where it is this far from the observed one, as a share of that, and in standard errors.
BIAS_SHARE, STANDARD_ERRORS = 0.1, 4
COVERAGE_GAP = 0.05
# A mean score that halves or doubles is reported if it stands for this many positives.
LEAST_POSITIVES = 50
_MOST_NAMED = 3
_PREDICT_MEANS = ("reg:squarederror", "reg:logistic", "reg:gamma", "reg:tweedie", "count:poisson")
_OUT_OF_RANGE = "The label {name!r} is {fault} in {rows}, which the model's objective cannot take. Correct those rows."
_FAULTS = {
    "null": "The label {name!r} is null or NaN in {rows}. Filter those out, or fill them.",
    "infinite": "The label {name!r} is infinite in {rows}. Filter those out, or correct them.",
    "weight": "The weight {name!r} is negative, null or infinite in {rows}. Correct those.",
    "group": "The group {name!r} is null in {rows}. Filter those out, or fill them.",
}


def has_no_labels(summary: Summary, labels: Sequence[str]) -> bool:
    return not labels or summary.faults["null", labels[0]] == summary.rows


def check_summary(summary: Summary, label: str, classes: Sequence[Value], allows_null: bool = False) -> None:
    if not summary.rows:
        raise DataError("The data has no rows. Check the filters that made it.")
    for (fault, name), count in sorted(summary.faults.items()):
        if count and not (allows_null and fault == "null"):
            raise DataError(_FAULTS.get(fault, _OUT_OF_RANGE).format(name=name, fault=fault, rows=plural(count, "row")))
    if unknown := summary.unknown_classes.values.get(0):
        raise DataError(
            f"The label {label!r} is {listing([value for value, _ in unknown.most_common()])} in "
            f"{plural(summary.unknown_classes.totals[0], 'row')}, and the model knows only {listing(classes)}. "
            "Spell them as in training, or filter those rows out."
        )
    if summary.breakdowns and not summary.breakdowns[0].sums["weight"].any():
        raise DataError("The weight is 0 in every row. Give some rows a weight.")


def _unseen_rows(summary: Summary, features: Sequence[Feature]) -> dict[int, int]:
    """By the input's place."""
    starts = list(itertools.accumulate((feature.width for feature in features), initial=0))
    return {starts[index]: rows for index, rows in summary.unseen.totals.items()}


def with_unseen(profile: Profile, summary: Summary, features: Sequence[Feature]) -> Profile:
    """The profile of other rows than the training rows, which tells how many of its missing values are unseen ones."""
    unseen, share = _unseen_rows(summary, features), profile["rows"] / summary.rows
    inputs = [
        entry | {"unseen": min(unseen.get(entry["place"], 0) * share, entry["counts"][-1])}
        for entry in profile["inputs"]
    ]
    return profile | {"inputs": inputs}


def input_shifts(summary: Summary, profile: Profile, features: Sequence[Feature]) -> dict[str, Shift]:
    """By the input's name, the most drifted first."""
    names, unseen = input_names(features), _unseen_rows(summary, features)
    shifts = {
        names[entry["place"]]: compare(entry, counts, profile["rows"], unseen.get(entry["place"], 0))
        for entry, counts in zip(profile["inputs"], summary.bins, strict=False)
    }
    return dict(sorted(shifts.items(), key=lambda pair: -pair[1].psi))


def drift_notes(
    summary: Summary, profile: Profile, features: Sequence[Feature], used: Container[str], classes: int, reference: str
) -> Iterator[str]:
    """Only the inputs that the trees have ``used`` can change a score."""
    large = {name: s for name, s in input_shifts(summary, profile, features).items() if s.is_large and name in used}
    if times := [
        feature.name for feature in features if feature.kind in ("date", "timestamp") and feature.name in large
    ]:
        yield f"{listing(times)} covers other times than in {reference}. Trees score a later time as the last they saw."
    drifted = [(name, shift) for name, shift in large.items() if name not in times]
    if drifted:
        named = "; ".join(f"{listing([name])} ({_described(shift)})" for name, shift in drifted[:_MOST_NAMED])
        more = f"; and {len(drifted) - _MOST_NAMED:,} more" * (len(drifted) > _MOST_NAMED)
        yield WarningNote(
            f"{plural(len(drifted), 'feature')} drifted from {reference}: {named}{more}. Check how the data was "
            "made, and train again if the change is real."
        )
    shift = compare(profile["score"], summary.bins[-1], profile["rows"])
    before, now = profile["score"]["mean"], summary.score_sum / summary.rows
    is_rate = classes == 2 and before * min(summary.rows, profile["rows"]) >= LEAST_POSITIVES
    if shift.is_large or (is_rate and not before / 2 <= now <= 2 * before):
        yield WarningNote(
            f"The scores drifted from {reference} (PSI {shift.psi:.2f}): the trees' mean score was "
            f"{_level(before, classes)}, and is {_level(now, classes)}. Look at the features that drifted most."
        )


def _described(shift: Shift) -> str:
    parts = [f"PSI {shift.psi:.2f}"]
    if abs(shift.missing - shift.missing_before) >= 0.01:
        parts.append(f"missing in {shift.missing:.0%} of rows, from {shift.missing_before:.0%}")
    if shift.unseen >= 0.01:
        parts.append(f"an unseen category in {shift.unseen:.0%}")
    return ", ".join(parts)


def _level(value: float, classes: int) -> str:
    return f"{100 * value:.3g}%" if classes else f"{value:,.4g}"


def fit_warnings(overall: Breakdown, metrics: Metrics, measure: Measure) -> Iterator[str]:
    sums = {name: values[0] for name, values in overall.sums.items()}
    weight = sums["weight"][0]
    if measure.kind == "binary" or (measure.kind == "regression" and measure.objective in _PREDICT_MEANS):
        predicted, observed = metrics["mean_prediction"], sums["observed"][-1] / weight
        size = min(observed, 1 - observed) if measure.classes else sums["size"][0] / weight
        if abs(predicted - observed) > max(BIAS_SHARE * size, STANDARD_ERRORS * math.sqrt(sums["noise"][-1]) / weight):
            cause = "scale_pos_weight does that. " * (float(measure.params.get("scale_pos_weight", 1)) != 1)
            remedy = (
                "Calibrate it on recent rows with model.calibrated(rows)" if measure.classes else "Train on recent rows"
            )
            yield WarningNote(
                f"The model predicts {_level(predicted, measure.classes)} on average, and "
                f"{_level(observed, measure.classes)} was observed. {cause}{remedy}."
            )
    if measure.objective != "reg:quantileerror" or measure.kind == "targets":
        return
    gap = max(COVERAGE_GAP, STANDARD_ERRORS * 0.5 * math.sqrt(sums["squared weight"][0]) / weight)
    low, high = min(map(float, measure.levels)), max(map(float, measure.levels))
    remedy = "Use shallower trees or stop earlier, and check the features for drift."
    if measure.outputs and abs(metrics["coverage"] - (high - low)) > gap:
        yield WarningNote(
            f"The band from {100 * low:g} to {100 * high:g}% should hold {high - low:.0%} of the labels, and holds "
            f"{metrics['coverage']:.0%}. {remedy}"
        )
    elif off := [level for level in measure.levels if abs(metrics[f"coverage@{level}"] - float(level)) > gap]:
        yield WarningNote(
            f"{metrics[f'coverage@{off[0]}']:.0%} of the labels are at or below the {off[0]} quantile. {remedy}"
        )
