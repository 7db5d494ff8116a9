"""The parameters of a search: those that are fixed, and the ranges of the others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..core.errors import ParameterError
from ..core.metrics import METRIC_PARAMS
from ..core.ranges import Choice, Range, choice, loguniform, randint, uniform
from ..schema.columns import MANY_CATEGORIES, MAX_CATEGORIES
from ..training.params.aliases import BOOSTER, IGNORED, LISTS, native_name
from ..training.params.functions import split_functions
from ..training.params.validation import DEFAULT_ROUNDS, Settings, check_params, overlay, plain_value

Dimension = Range | Choice

# For each common parameter, the range that is usually worth searching, and XGBoost's default.
USUAL: dict[str, tuple[Dimension, Any]] = {
    "max_depth": (randint(3, 10), 6),
    "eta": (loguniform(0.03, 0.3), 0.3),
    "min_child_weight": (loguniform(1, 100), 1.0),
    "subsample": (uniform(0.5, 1), 1.0),
    "colsample_bytree": (uniform(0.5, 1), 1.0),
    "lambda": (loguniform(0.1, 100), 1.0),
    "num_boost_round": (randint(10, 2000, log=True), DEFAULT_ROUNDS),
    "alpha": (uniform(0, 10), 0.0),
    "gamma": (uniform(0, 10), 0.0),
    "colsample_bylevel": (uniform(0.5, 1), 1.0),
    "colsample_bynode": (uniform(0.5, 1), 1.0),
    "max_leaves": (randint(0, 1024), 0),
    "max_delta_step": (uniform(0, 10), 0.0),
    "scale_pos_weight": (loguniform(0.1, 100), 1.0),
    "max_bin": (choice(64, 128, 256, 512), 256),
    "grow_policy": (choice("depthwise", "lossguide"), "depthwise"),
}
_DEFAULT_RANGES = ("max_depth", "eta", "min_child_weight", "subsample", "colsample_bytree", "lambda")
# A class is rare with less than this share of the mean class's rows: 5% of all, if there are two.
RARE_SHARE = 0.1
_DEFAULT_LENGTH = {"num_boost_round": 500, "early_stopping_rounds": 20}
# A list of base scores is a choice.
_TAKE_LISTS = LISTS - {"base_score"}
# The parameters that may differ between trials. The others decide what the workers hold, or what a score means.
SEARCHABLE = (BOOSTER | set(_DEFAULT_LENGTH)) - {
    "objective",
    "num_class",
    "num_target",
    "disable_default_eval_metric",
    *_TAKE_LISTS,
    *METRIC_PARAMS,
}
# These parameters only choose the workers and their devices, so they are left out of a trial's.
_PLACING = ("device", "use_gpu", "num_workers", "nthread", *IGNORED)


@dataclass(frozen=True)
class Space:
    """Fixed values and ranges, by XGBoost's native names. ``is_usual`` means our default ranges: the user gave none."""

    fixed: Mapping[str, Any]
    ranges: Mapping[str, Dimension]
    is_usual: bool = False

    def suited_to(self, class_rows: Sequence[int], categories: int) -> dict[str, Dimension]:
        """The ranges to add to the default ones if a class is rare, or if a feature has that many ``categories``."""
        added: dict[str, Dimension] = {}
        if min(class_rows) < RARE_SHARE * sum(class_rows) / len(class_rows):
            added["max_delta_step"] = loguniform(0.2, 1.5)
        if categories >= MANY_CATEGORIES:
            added["max_cat_to_onehot"] = choice(4, MAX_CATEGORIES + 1)
        return {name: span for name, span in added.items() if self.is_usual and name not in self.fixed}

    def starting_value(self, name: str) -> Any:
        """A fixed value; else XGBoost's default, if the range holds it; else the range's middle."""
        if name not in self.ranges:
            return self.fixed.get(name, USUAL[name][1] if name in USUAL else None)
        span, default = self.ranges[name], USUAL.get(name, (None, None))[1]
        if isinstance(span, Choice):
            return default if default in span.values else span.values[0]
        if isinstance(default, int | float) and span.low <= default <= span.high:
            return default
        middle = math.sqrt(span.low * span.high) if span.log else (span.low + span.high) / 2
        return round(middle) if span.whole else min(max(float(f"{middle:.3g}"), span.low), span.high)


def check_space(
    space: Mapping[str, Any] | None, params: Mapping[str, Any] | None, has_candidates: bool, **flags: Any
) -> tuple[Space, Settings]:
    """The space, and the settings that its trials share. Either mapping may hold ranges and fixed values."""
    for name, given in (("space", space), ("params", params)):
        if not isinstance(given, Mapping | None):
            raise ParameterError(f"{name} must be a dict, but is of type {type(given).__name__}.")
    plain, functions = split_functions(overlay(params or {}, space or {}))
    if functions.callbacks:
        raise ParameterError("A search takes no callbacks, since it stops and prunes its trials itself. Remove them.")
    merged = {name: value for name, value in plain.items() if value is not None}
    spans = {name: span for name, value in merged.items() if (span := _dimension(name, value)) is not None}
    fixed = {name: value for name, value in merged.items() if name not in spans}
    # Also refuses two spellings of one parameter.
    first = {name: _first_valid(name, span, fixed | functions.as_params()) for name, span in spans.items()}
    settings = check_params(fixed | first | functions.as_params(), has_valid=True, **flags)
    ranges = {native_name(name): span for name, span in spans.items()}
    fixed = {native_name(name): plain_value(name, value) for name, value in fixed.items()} | {"seed": settings.seed}
    fixed = {name: value for name, value in fixed.items() if name not in _PLACING}
    if is_usual := not ranges and not has_candidates:
        ranges = {name: USUAL[name][0] for name in _DEFAULT_RANGES if name not in fixed}
        fixed = fixed if "num_boost_round" in fixed else _DEFAULT_LENGTH | fixed
    checked = Space(fixed, ranges, is_usual)
    return checked, replace(settings, rounds=int(checked.starting_value("num_boost_round")))


def check_values(values: object) -> dict[str, Any]:
    """One trial's own parameters, by their native names."""
    if not isinstance(values, Mapping):
        raise ParameterError(f"A candidate is a dict of parameters, but one is of type {type(values).__name__}.")
    for name in values:
        _check_searchable(name)
    return {native_name(name): plain_value(name, value) for name, value in values.items()}


def _dimension(name: str, value: Any) -> Dimension | None:
    """The range or choice that a value stands for, or None if the value is fixed. A list is a choice."""
    if isinstance(value, list | tuple | range) and native_name(name) not in _TAKE_LISTS:
        if isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], str):
            raise ParameterError(f"{name} = {value!r} may be a range or two values. Write uniform, randint or choice.")
        value = choice(value)
    if not isinstance(value, Dimension):
        return None
    _check_searchable(name)
    return value


def _check_searchable(name: str) -> None:
    if native_name(name) not in SEARCHABLE:
        raise ParameterError(f"{name} cannot differ between the trials of a search. Give it one value.")


def _first_valid(name: str, span: Dimension, fixed: Mapping[str, Any]) -> Any:
    """A value to validate the other parameters with. A range must be valid throughout, but a choice need not be."""

    def refusal(value: Any) -> ParameterError | None:
        try:
            check_params({**fixed, name: value}, has_valid=True)
        except ParameterError as error:
            return error
        return None

    if isinstance(span, Choice):
        return next((value for value in span.values if refusal(value) is None), span.values[0])
    check_params(fixed, has_valid=True)
    # A fraction is tried too, so that a parameter which takes only whole numbers refuses uniform(3, 10).
    fractions = [] if span.whole else [span.low + (span.high - span.low) / math.pi]
    for value in (span.low, span.high, *fractions):
        if error := refusal(value):
            hint = " For whole numbers, use randint." if value not in (span.low, span.high) else ""
            raise ParameterError(f"{name} = {span!r} reaches {value:g}. {error}{hint}")
    return span.low
