"""The columns that scoring adds. pandas, Spark, ONNX and MLflow's signature all follow this one description."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.errors import DataError, ParameterError
from ..core.text.names import Names
from ..schema.columns import Array, input_names
from .reasons import FIELDS
from .scorer import Results, ScoringSpec

MOST_EXPLAINED = 5000
NUMBERS = "array<double>"
Role = Literal["prediction", "probability", "score", "reasons", "shap"]
_CLASS_TYPES = {str: "string", bool: "boolean", int: "bigint", float: "double"}


@dataclass(frozen=True)
class Output:
    """A column that scoring adds. ``type`` is its type in Spark SQL.

    A column of SHAP values has the ``place`` of its input among the booster's, and the bias comes last.
    """

    name: str
    role: Role
    type: str
    place: int = 0

    def values(self, results: Results, spec: ScoringSpec) -> Any:
        if self.role == "shap":
            assert results.contributions is not None
            return results.contributions[:, self.place, slice(None) if self.type == NUMBERS else 0]
        if self.role == "prediction":
            return predictions(results.scores, spec)
        if self.role == "reasons":
            return results.reasons
        return results.scores[:, 1] if self.role == "score" else results.scores


def outputs_of(
    spec: ScoringSpec, prediction: str = "prediction", probability: str = "probability", score: str | None = None
) -> list[Output]:
    outputs = [Output(prediction, "prediction", prediction_type(spec))]
    if spec.classes:
        outputs.append(Output(probability, "probability", NUMBERS))
    if score is not None:
        outputs.append(Output(score, "score", "double"))
    if spec.reasons:
        fields = ",".join(f"{name}:{kind}" for name, kind in FIELDS.items())
        outputs.append(Output("reasons", "reasons", f"array<struct<{fields}>>"))
    if spec.shap:
        names, kind = _shap_names(input_names(spec.features)), NUMBERS if spec.margin_width > 1 else "double"
        outputs += [Output(name, "shap", kind, place) for place, name in enumerate(names)]
    return outputs


def prediction_type(spec: ScoringSpec) -> str:
    return _CLASS_TYPES[type(spec.classes[0])] if spec.classes else NUMBERS if spec.outputs else "double"


def predictions(scores: Array, spec: ScoringSpec) -> Array:
    """Turns a classifier's probabilities into the label's own values. Other scores are predictions already."""
    if not spec.classes:
        return scores
    chosen: Array = np.array(spec.classes, object if isinstance(spec.classes[0], str) else None)[spec.choose(scores)]
    return chosen


def check_free(outputs: Sequence[Output], existing: Names) -> None:
    """Refuses to replace a column of the data."""
    names = [output.name for output in outputs]
    for output in outputs:
        taken = f"The data already has a column {output.name!r}"
        if output.role in ("reasons", "shap"):
            if output.name in existing:
                raise DataError(f"{taken}, which --{output.role} would add. Drop or rename it.")
        elif output.name in existing or names.count(output.name) > 1:
            raise DataError(f"{taken}. Drop it, or name ours with --{output.role}-col.")


def _shap_names(inputs: Sequence[str]) -> list[str]:
    if len(inputs) > MOST_EXPLAINED:
        raise ParameterError(
            f"--shap adds a column for each of up to {MOST_EXPLAINED:,} features, and this model has "
            f"{len(inputs):,}. Use --reasons, which adds one."
        )
    bias = "bias"
    while bias in Names(inputs):
        bias += "_"
    return [f"shap_{name}" for name in (*inputs, bias)]
