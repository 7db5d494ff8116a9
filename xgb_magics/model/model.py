"""A trained model. Nothing here needs Spark until it is given a Spark DataFrame."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost

from ..core.columns import Array, Encoder, Value, as_text, booster_types, from_pandas, kind_of
from ..core.errors import DataError, ModelError, ParameterError, plural, xgboost_reason
from ..core.names import Names
from ..core.spark_types import check_kind
from ..worker.gpus import check_device
from ..worker.scoring import Scorer, ScoringSpec, choose_gpu
from . import storage
from .storage import Metadata

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Frame = TypeVar("Frame", "DataFrame", pd.DataFrame)
IMPORTANCES = ("total_gain", "gain", "weight", "cover", "total_cover")


class Model:
    """Trees, and the dictionaries that turn the user's columns into their input.

    Get one from ``Run.model`` or ``load_model``. Columns are found by name, in any order. A category that
    training never saw counts as missing.
    """

    def __init__(self, booster: bytes, metadata: Metadata) -> None:
        self._metadata = metadata
        self._scorers: dict[tuple[str, int | None], Scorer] = {}
        try:
            self._booster = xgboost.Booster(model_file=bytearray(booster))
        except xgboost.core.XGBoostError as error:
            raise ModelError(
                f"XGBoost {xgboost.__version__} cannot read this model: {xgboost_reason(error)} Upgrade XGBoost."
            ) from error
        self._booster.feature_names = _legal_names(self.features)
        self._raw = bytes(self._booster.save_raw("ubj"))

    @property
    def booster(self) -> xgboost.Booster:
        """XGBoost's own object, which scores the result of ``to_dmatrix``."""
        return self._booster

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self._metadata.features]

    @property
    def categories(self) -> dict[str, list[Value]]:
        """The values of each categorical feature. A value's code in the booster is its index."""
        return {f.name: list(f.categories) for f in self._metadata.features if f.categorical}

    @property
    def label(self) -> str:
        return self._metadata.label

    @property
    def classes(self) -> list[Value] | None:
        """The label's values in the order of the probabilities, or None for regression."""
        return list(self._metadata.classes) or None

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._metadata.params)

    def predict(self, data: pd.DataFrame, *, device: str = "cpu") -> Array:
        """A prediction for each row of a pandas DataFrame, in the label's own values."""
        return self._decide(self._score(data, device))

    def predict_proba(self, data: pd.DataFrame, *, device: str = "cpu") -> Array:
        """A row of probabilities, in the order of ``classes``, for each row of a pandas DataFrame."""
        if self.classes is None:
            raise ParameterError("This model is a regression, so it has no probabilities. Use predict.")
        return self._score(data, device)

    def transform(
        self,
        data: Frame,
        *,
        device: str = "auto",
        prediction_col: str = "prediction",
        probability_col: str = "probability",
    ) -> Frame:
        """Every column of a Spark or pandas DataFrame, plus the prediction and, for classes, the probabilities."""
        outputs = [prediction_col, probability_col] if self.classes else [prediction_col]
        if not isinstance(data, pd.DataFrame) and not hasattr(data, "sparkSession"):
            raise DataError(f"transform takes a Spark or pandas DataFrame, but got a {type(data).__name__}.")
        existing = Names([str(name) for name in data.columns])
        for name, flag in zip(outputs, ("--prediction-col", "--probability-col"), strict=False):
            if name in existing or outputs.count(name) > 1:
                raise DataError(f"The data already has a column {name!r}. Drop it, or name ours with {flag}.")
        if not isinstance(data, pd.DataFrame):
            from .spark_scoring import score_frame

            return score_frame(data, self._spec(device), outputs)
        scores = self._score(data, device)
        scored: Frame = data.assign(**dict(zip(outputs, (self._decide(scores), list(scores)), strict=False)))
        return scored

    def to_dmatrix(self, data: pd.DataFrame) -> xgboost.DMatrix:
        """A pandas DataFrame encoded as in training, for use with ``booster``."""
        features = self._metadata.features
        return xgboost.DMatrix(
            Encoder(features, self._metadata.missing).encode(self._columns(data)),
            feature_names=self._booster.feature_names,
            feature_types=booster_types(features),
            enable_categorical=True,
        )

    def importances(self, kind: str = "total_gain") -> pd.Series:
        """Each feature's importance under its own name, highest first. ``kind`` is one of XGBoost's."""
        if kind not in IMPORTANCES:
            raise ParameterError(f"The kind of importance must be one of {', '.join(IMPORTANCES)}, but is {kind!r}.")
        scores = self._booster.get_score(importance_type=kind)
        values = [scores.get(name, 0.0) for name in _legal_names(self.features)]
        series = pd.Series(values, index=pd.Index(self.features, name="feature"), name=kind, dtype=float)
        return series.sort_values(ascending=False, kind="stable")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that ``load_model`` reads. It replaces an earlier model there, and nothing else."""
        storage.write(path, self._raw, self._metadata)

    def __repr__(self) -> str:
        rounds, features = plural(self._booster.num_boosted_rounds(), "round"), plural(len(self.features), "feature")
        return f"<Model of {self.label!r}: {self._metadata.objective}, {rounds}, {features}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._raw, self._metadata)

    def _spec(self, device: str) -> ScoringSpec:
        data = self._metadata
        return ScoringSpec(self._raw, data.features, data.missing, data.objective, data.classes, check_device(device))

    def _score(self, data: pd.DataFrame, device: str) -> Array:
        spec = self._spec(device)
        gpu = choose_gpu(spec.device)
        if (spec.device, gpu) not in self._scorers:
            self._scorers[spec.device, gpu] = Scorer(spec, gpu)
        return self._scorers[spec.device, gpu].score(self._columns(data))

    def _decide(self, scores: Array) -> Array:
        classes = self._metadata.classes
        if not classes:
            return scores
        chosen: Array = np.array(classes, dtype=object if isinstance(classes[0], str) else None)[scores.argmax(axis=1)]
        return chosen

    def _columns(self, data: pd.DataFrame) -> list[pa.Array]:
        if not isinstance(data, pd.DataFrame):
            raise DataError(
                f"A pandas DataFrame is needed here, but this is a {type(data).__module__}.{type(data).__name__}. "
                "For a Spark DataFrame, use transform."
            )
        names = Names([str(name) for name in data.columns])
        columns = []
        for feature in self._metadata.features:
            series = data.iloc[:, names.find(feature.name, "a feature of the model")]
            if (column := from_pandas(series)) is None:
                if feature.kind != "text":
                    raise DataError(
                        f"Column {feature.name!r} holds mixed or unsupported values. Give it one plain type."
                    )
                column = as_text(series)
            if column.null_count < len(column):
                check_kind(feature, kind_of(column.type), str(column.type), "the data to score")
            columns.append(column)
        return columns


def load_model(path: str | os.PathLike[str]) -> Model:
    """Opens a folder written by ``Model.save``. Needs neither Spark nor Java."""
    return Model(*storage.read(path))


def _legal_names(names: Sequence[str]) -> list[str]:
    """XGBoost refuses ``[``, ``]`` and ``<`` in a name, and cannot store control characters."""
    taken = set(names)
    legal = []
    for name in names:
        cleaned = re.sub(r"[\[\]<\x00-\x1f]", "_", name)
        while cleaned != name and cleaned in taken:
            cleaned += "_"
        taken.add(cleaned)
        legal.append(cleaned)
    return legal
