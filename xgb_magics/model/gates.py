"""--fail-on and --ignore-drift: which findings about the data end a scheduled job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.errors import CheckFailed, ParameterError, listing
from ..core.notes import DriftNote, WarningNote
from ..core.text.names import Names, Words, words_of

if TYPE_CHECKING:
    from .model import Model

KINDS = ("drift", "warning", "worse")


@dataclass(frozen=True)
class Gate:
    """``kinds`` are the findings that raise CheckFailed. ``ignored`` are the model's inputs whose drift is expected."""

    kinds: tuple[str, ...] = ()
    ignored: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: Model, fail_on: Words, ignore_drift: Words, has_profile: bool, has_baseline: bool) -> Gate:
        kinds = tuple(word for given in words_of(fail_on, "--fail-on") for word in given.split(","))
        if odd := [kind for kind in kinds if kind not in KINDS]:
            raise ParameterError(f"--fail-on takes {', '.join(KINDS)}, but got {listing(odd)}.")
        if "worse" in kinds and not has_baseline:
            raise ParameterError(
                "--fail-on worse compares two models. Use evaluate, and name the other with --baseline."
            )
        if "drift" in kinds and model.predictor.metadata.groups is not None:
            raise ParameterError(
                "--fail-on drift needs a profile, which a model of groups lacks. Check the rows with one group's model "
                "or a model of all rows, and use --fail-on warning here, which fails on unknown categories."
            )
        if "drift" in kinds and not has_profile:
            raise ParameterError(
                "--fail-on drift needs a profile of the training rows, which this model lacks. Use evaluate, and name "
                "those rows with --against."
            )
        features, inputs = model.predictor.metadata.features, iter(model.predictor.names)
        ignored = words_of(ignore_drift, "--ignore-drift")
        places = Names(model.features, "the model's features").find_all(ignored, "--ignore-drift")
        by_feature = [[next(inputs) for _ in range(feature.width)] for feature in features]
        return cls(kinds, frozenset(name for place in places for name in by_feature[place]))

    def check(self, notes: Sequence[str], result: Any, worse: str = "") -> None:
        """Raises CheckFailed, which carries ``result``. ``worse`` is the verdict if the baseline won, or empty."""
        found: dict[str, list[str]] = {
            "worse": [worse] if worse else [],
            "drift": [note for note in notes if isinstance(note, DriftNote)],
            "warning": [note for note in notes if isinstance(note, WarningNote)],
        }
        for kind, messages in found.items():
            if messages and kind in self.kinds:
                error = CheckFailed(f"--fail-on {kind}: {' '.join(messages[:3])}")
                error.result = result
                raise error
