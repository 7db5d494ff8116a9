"""The names of the columns that scoring adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import DataError, ParameterError
from ..core.text.names import Names

MOST_EXPLAINED = 5000
REASONS = "reasons"


@dataclass(frozen=True)
class Added:
    """None for one that is not added."""

    prediction: str
    probability: str | None
    score: str | None = None
    reasons: str | None = None
    shap: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        named = (self.prediction, self.probability, self.score, self.reasons)
        return [*(name for name in named if name is not None), *self.shap]

    def check_free(self, existing: Names) -> None:
        names = self.names
        flags = {"--prediction-col": self.prediction, "--probability-col": self.probability, "--score-col": self.score}
        for flag, name in flags.items():
            if name is not None and (name in existing or names.count(name) > 1):
                raise DataError(f"The data already has a column {name!r}. Drop it, or name ours with {flag}.")
        for flag, own in {"--reasons": [self.reasons] if self.reasons else [], "--shap": self.shap}.items():
            if taken := next((name for name in own if name in existing), None):
                raise DataError(f"The data already has a column {taken!r}, which {flag} would add. Drop or rename it.")


def shap_columns(inputs: Sequence[str]) -> list[str]:
    if len(inputs) > MOST_EXPLAINED:
        raise ParameterError(
            f"--shap adds a column for each of up to {MOST_EXPLAINED:,} features, and this model has "
            f"{len(inputs):,}. Use --reasons, which adds one."
        )
    bias = "bias"
    while bias in Names(inputs):
        bias += "_"
    return [f"shap_{name}" for name in (*inputs, bias)]
