"""Scores DataFrames and records in memory with a booster and its metadata. ``Model`` wraps this for users."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from scipy.sparse import csr_matrix

from ..core.errors import DataError, ModelError, ParameterError, listing
from ..core.log import swallowed
from ..core.notes import warn
from ..devices.contexts import off_gpu
from ..devices.gpus import check_device
from ..schema.categories import Codes
from ..schema.columns import Array, Feature, Value, input_names
from ..schema.encoder import Encoder, UnseenValues
from .grouped_scorer import GroupedScorer, Routed, scorer_for
from .groups import FOR_ONE_MODEL, NO_GROUP, Groups, unpacked
from .metadata import Metadata, metadata_of
from .outputs import Output
from .pandas_columns import columns_of
from .reasons import MOST_REASONS
from .records import Record, RecordEncoder, Records, for_frame, is_records
from .scorer import Scorer, ScoringSpec, choose_gpu, opened

Result = TypeVar("Result")
_KEY = "the key of the model's groups"


class Predictor:
    """``raw`` is the booster as XGBoost saves it, or the packed boosters of all groups. ``names`` name its inputs."""

    def __init__(self, raw: bytes, metadata: Metadata) -> None:
        self.raw = raw
        self.metadata = metadata
        self.names = input_names(metadata.features)
        self._scorers: dict[tuple[str, int | None], Scorer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.raw, self.metadata)

    @functools.cached_property
    def inputs(self) -> list[tuple[Feature, str]]:
        """The columns that scoring reads, in order, each with its purpose for an error to name."""
        purpose = "the model's base margin" if self.metadata.intercept is None else "the model's exposure"
        margins = [(Feature(name, "number"), purpose) for name in self.metadata.margins]
        keys = [(column, _KEY) for column in self.metadata.key_columns]
        features = [(feature.source, "a feature of the model") for feature in self.metadata.features]
        return features + margins + keys + (self._fallback.inputs if self._fallback else [])

    @functools.cached_property
    def groups(self) -> Groups | None:
        if (stored := self.metadata.groups) is None:
            return None
        return Groups(
            self.metadata.key_columns, stored["keys"], stored["offsets"], stored["codes"], stored.get("intercepts", ())
        )

    @functools.cached_property
    def _fallback(self) -> Predictor | None:
        stored = self.metadata.groups or {}
        if not (document := stored.get("fallback")):
            return None
        return Predictor(unpacked(self.raw[stored["offsets"][-1] :]), metadata_of(document, document["format_version"]))

    @functools.cached_property
    def booster(self) -> xgboost.Booster:
        """The booster, or that of the first group.

        It is opened late, since that opens a GPU where there is one. Our own code goes through ``on_booster``.
        """
        return opened(self.raw if self.groups is None else self.groups.booster_of(self.raw, 0))

    @functools.cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.metadata.features, self.metadata.missing)

    @functools.cached_property
    def _record_encoder(self) -> RecordEncoder:
        features, margins = self.metadata.features, self.metadata.margins
        return RecordEncoder(
            self.inputs[: len(features) + len(margins)], features, self.metadata.missing, self.metadata.intercept
        )

    @functools.cached_property
    def _key_reader(self) -> RecordEncoder:
        return RecordEncoder([(column, _KEY) for column in self.metadata.key_columns], (), None)

    @off_gpu
    def on_booster(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return work(self.booster, *arguments)

    @functools.cached_property
    def lack_of_shap(self) -> str | None:
        """The reason why this model has no SHAP values, or None if it has them."""
        if self.groups is not None:
            return f"SHAP values are {FOR_ONE_MODEL}"
        if max(len(self.metadata.outputs), len(self.metadata.classes)) < 2 or self.on_booster(_has_contributions):
            return None
        return (
            f"XGBoost {xgboost.__version__} has no SHAP values for trees of several outputs. Upgrade it, or train "
            "without multi_strategy."
        )

    def require_two_classes(self, what: str) -> None:
        if len(self.metadata.classes) != 2:
            raise ParameterError(f"{what} is for a model of two classes, which this is not. Leave it out.")

    def checked_threshold(self, threshold: object) -> float:
        self.require_two_classes("--threshold")
        if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
            raise ParameterError(f"--threshold is a probability from 0 to 1, but is {threshold!r}.")
        return float(threshold)

    def spec(
        self,
        device: str,
        threshold: float | None = None,
        shap: bool = False,
        reasons: int | None = None,
        toward: Value | None = None,
    ) -> ScoringSpec:
        """Checks the user's scoring options, and returns all that a Scorer needs."""
        data = self.metadata
        threshold = data.threshold if threshold is None else self.checked_threshold(threshold)
        if reasons is not None and not (isinstance(reasons, Integral) and 1 <= reasons <= MOST_REASONS):
            raise ParameterError(f"--reasons takes a number of features from 1 to {MOST_REASONS}, but got {reasons!r}.")
        if toward is not None and not reasons:
            raise ParameterError("--toward chooses among a row's reasons. Add --reasons 4, or remove this.")
        if reasons and data.outputs:
            raise ParameterError("--reasons explains one prediction, and this model has several outputs. Use --shap.")
        if (shap or reasons) and self.lack_of_shap:
            raise ModelError(self.lack_of_shap)
        return ScoringSpec(
            self.raw,
            data.features,
            data.missing,
            data.objective,
            data.classes,
            check_device(device),
            margins=data.margins,
            outputs=len(data.outputs),
            threshold=threshold,
            shap=bool(shap),
            calibration=data.calibration,
            reasons=int(reasons or 0),
            groups=self.groups,
            fallback=self._fallback.spec("auto") if self._fallback else None,
            intercept=data.intercept,
            **({} if toward is None else self._direction(toward)),
        )

    def _direction(self, toward: Value) -> dict[str, Any]:
        """The fields of a ScoringSpec for --toward. A class's name wins over the words higher and lower."""
        classes, signs = self.metadata.classes, {"higher": 1, "lower": -1}
        with swallowed("Looking for the class of --toward", DataError, TypeError):
            if not math.isnan(code := Codes("", classes).of(toward)):
                return (
                    {"toward": 1, "explained_class": int(code)} if len(classes) > 2 else {"toward": 1 if code else -1}
                )
        if len(classes) <= 2 and str(toward) in signs:
            return {"toward": signs[str(toward)]}
        choices = [*classes, *(signs if len(classes) <= 2 else ())]
        raise ParameterError(f"--toward takes one of {listing(choices, 12)} for this model, but got {toward!r}.")

    def with_scorer(self, spec: ScoringSpec, work: Callable[..., Result], *arguments: Any) -> Result:
        """Calls ``work`` with a Scorer on the device that ``spec`` asks for, and then the arguments."""
        if (gpu := choose_gpu(spec.device)) is None:
            return self._on_cpu(work, *arguments)
        return work(self._scorer(spec.device, gpu), *arguments)

    @off_gpu
    def _on_cpu(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return work(self._scorer("cpu", None), *arguments)

    def _scorer(self, device: str, gpu: int | None) -> Scorer:
        if (device, gpu) not in self._scorers:
            self._scorers[device, gpu] = scorer_for(self.spec(device), gpu)
        return self._scorers[device, gpu]

    def _checked(self, data: pd.DataFrame) -> list[pa.Array]:
        """Returns the columns that scoring reads, and warns of each that matches the model's categories badly."""
        columns, unseen = columns_of(data, self.inputs), UnseenValues()
        self._encoder.count_unseen(columns, unseen)
        self._warn_of(unseen)
        return columns

    def _warn_of(self, unseen: UnseenValues) -> None:
        for message in unseen.warnings(self.metadata.features, "the data to score"):
            warn(message)

    def encoded(self, data: pd.DataFrame | Records) -> tuple[Any, Array | None]:
        """Returns XGBoost's input matrix, and the base margin."""
        if is_records(data):
            encoded = self._record_encoder.encode(data, unseen := UnseenValues())
            self._warn_of(unseen)
            return encoded
        return self._encoder.with_margin(self._checked(data), self.metadata.margins, self.metadata.intercept)

    def frame_of(self, data: Any) -> pd.DataFrame:
        """Records as a frame. Each is read by itself, and so must have every column, and may have its own time zone."""
        records = [data] if isinstance(data, Mapping) else list(data)
        rows, columns = RecordEncoder(self.inputs, (), None).values(records), {}
        for place, (column, _) in enumerate(self.inputs):
            columns[column.name] = pd.Series([for_frame(row[place], column) for row in rows], dtype=object)
        return pd.DataFrame(records, dtype=object).assign(**columns)

    def scores(self, data: pd.DataFrame | Records, spec: ScoringSpec) -> Array:
        if self.groups is not None and is_records(data):
            return self._scores_by_group(self.groups, [data] if isinstance(data, Mapping) else data, spec)
        if self.groups is not None:
            return self.with_scorer(spec, Scorer.results, self._checked(data), spec).scores
        matrix, margin = self.encoded(data)
        return spec.calibrated(self.with_scorer(spec, Scorer.uncalibrated, matrix, margin))

    def _scores_by_group(self, groups: Groups, records: Sequence[Record], spec: ScoringSpec) -> Array:
        keys = self._key_reader.plain_values(records)
        numbers = np.array(list(map(groups.number_of, keys)), np.intp)
        lacking, (matrix, margin) = np.flatnonzero(numbers == NO_GROUP), self.encoded(records)
        if len(lacking) and self._fallback is None:
            raise groups.no_model(groups.shown(keys[lacking[0]]))
        # Any group stands in for a row that the fallback will score.
        scores = self.with_scorer(spec, GroupedScorer.uncalibrated, Routed(matrix, numbers.clip(0), ()), margin)
        if len(lacking) and self._fallback is not None:
            scores[lacking] = self._fallback.scores(
                [records[at] for at in lacking.tolist()], self._fallback.spec(spec.device)
            )
        return spec.calibrated(scores)

    def results(
        self, data: pd.DataFrame, spec: ScoringSpec, outputs: Sequence[Output], warns: bool = True
    ) -> dict[str, Any]:
        """Returns the values of each output, by its name."""
        columns = self._checked(data) if warns else columns_of(data, self.inputs)
        found = self.with_scorer(spec, Scorer.results, columns, spec)
        return {output.name: output.values(found, spec) for output in outputs}


def as_frame(columns: Mapping[str, Any], index: pd.Index) -> pd.DataFrame:
    """Makes a DataFrame in which a matrix becomes a column of arrays, and an Arrow array one of Python objects."""

    def cells(values: Any) -> Any:
        if isinstance(values, pa.Array):
            return pd.Series(values.to_pylist(), dtype=object)
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({name: cells(values) for name, values in columns.items()}).set_axis(index)


def _has_contributions(booster: xgboost.Booster) -> bool:
    """Whether SHAP values sum to the margin. For multi-output leaves, XGBoost 3.0 gives zeros and 3.2 an error."""
    row = xgboost.DMatrix(csr_matrix((1, booster.num_features())))
    with swallowed("Explaining a row of missing values", xgboost.core.XGBoostError):
        parts = booster.predict(row, pred_contribs=True, strict_shape=True, validate_features=False)
        margins = booster.predict(row, output_margin=True, strict_shape=True, validate_features=False)
        return bool(np.allclose(parts.sum(axis=2), margins, atol=1e-3 * np.abs(parts).sum()))
    return False
