"""Whether the label is classes or a quantity, and the objective that follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.columns import MAX_CLASSES, Schema, Value
from ..core.errors import DataError, ParameterError, listing
from .params import BINARY, MULTICLASS, REGRESSION

MOST_GUESSED_CLASSES = 20


@dataclass(frozen=True)
class Goal:
    """``classes`` is sorted, and empty for regression. Of two, the second is the positive one."""

    objective: str
    classes: tuple[Value, ...]
    description: str

    def apply(self, booster: Mapping[str, Any]) -> dict[str, Any]:
        params = {name: value for name, value in booster.items() if name != "num_class"}
        if self.objective in MULTICLASS:
            params["num_class"] = len(self.classes)
        return {**params, "objective": self.objective}


def check_label_type(schema: Schema, booster: Mapping[str, Any]) -> None:
    if schema.label_type == "text" and booster.get("objective") in REGRESSION:
        raise ParameterError(
            f"The objective {booster['objective']!r} needs a numeric label, but {schema.label!r} is text. "
            "Cast it to a number, or remove the objective to classify."
        )


def choose_goal(schema: Schema, labels: Sequence[Any] | None, booster: Mapping[str, Any]) -> Goal:
    """``labels`` are the label's distinct values, or None when there are too many to be classes."""
    objective = booster.get("objective")
    if objective in REGRESSION:
        return Goal(objective, (), f"Regression on {schema.label!r} ({objective}).")
    numeric = schema.label_type in ("integer", "float")
    guessed = numeric and not (objective or schema.label_is_categorical or booster.get("num_class", 0) > 1)
    if guessed and (labels is None or len(labels) > MOST_GUESSED_CLASSES or any(value % 1 for value in labels)):
        why = f"it has more than {MOST_GUESSED_CLASSES} values, or fractions"
        change = "Set objective = 'multi:softprob' to classify."
        return Goal("reg:squarederror", (), f"Regression on {schema.label!r} (reg:squarederror), as {why}. {change}")

    classes = _classes(schema, labels)
    if objective in BINARY and len(classes) > 2:
        raise DataError(
            f"The objective {objective!r} needs 2 classes, but {schema.label!r} has {len(classes):,}: "
            f"{listing(classes)}. Use 'multi:softprob' for more classes, or 'reg:logistic' for shares."
        )
    if 1 < booster.get("num_class", 0) < len(classes):
        raise DataError(
            f"num_class is {booster['num_class']}, but {schema.label!r} has {len(classes):,} classes: "
            f"{listing(classes)}. Remove num_class, or correct the labels."
        )
    # softmax grows the same trees, but would hide the probabilities.
    chosen = objective if objective in BINARY else "multi:softprob"
    if objective is None and len(classes) == 2:
        chosen = "binary:logistic"
    if chosen in BINARY:
        text = f"Binary classification of {schema.label!r} ({chosen}): {classes[1]!r} against {classes[0]!r}."
    else:
        text = f"Classification of {schema.label!r} ({chosen}) into {len(classes):,} classes: {listing(classes)}."
    return Goal(chosen, classes, text + (" Set objective = 'reg:squarederror' for regression." if guessed else ""))


def _classes(schema: Schema, labels: Sequence[Any] | None) -> tuple[Value, ...]:
    if labels is None:
        raise DataError(
            f"The label {schema.label!r} has more than {MAX_CLASSES:,} values, too many for classes. "
            "For regression, cast it to a number and use an objective such as 'reg:squarederror'."
        )
    if schema.label_type == "integer" and any(abs(value) >= 2**53 for value in labels):
        raise DataError(f"The label {schema.label!r} has classes beyond 2**53. Cast it to a string.")
    convert = {"text": str, "boolean": bool, "integer": int, "float": float}[schema.label_type]
    classes = tuple(convert(value) for value in sorted(labels))
    if len(classes) == 1:
        raise DataError(
            f"The label {schema.label!r} is {classes[0]!r} in every row, so there is nothing to learn. "
            "Check --label and the filters that made the data."
        )
    return classes
