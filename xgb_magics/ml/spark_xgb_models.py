"""The models of ``xgboost.spark``: its columns and its methods, over a Model."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import xgboost
from pyspark.ml import Model as SparkModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..api.run import Run
from ..core.errors import ModelError, listing
from ..core.text.names import Names
from ..inference.scorer import ScoringSpec
from ..model import spark_ml_models
from ..model.boosters import category_splits
from ..model.model import Model, as_scored, load_model
from ..model.spark_scoring import scores_in, with_results
from ..schema.columns import dictionaries_of
from ..storage.folders import folder_at
from .base import Writer
from .spark_xgb_params import SparkXGBParams


@dataclass(frozen=True)
class TrainingSummary:
    """Each metric's value in each round."""

    train_objective_history: dict[str, list[float]]
    validation_objective_history: dict[str, list[float]]


class SparkXGBModel(SparkModel, SparkXGBParams):
    """The base of the fitted models. ``run`` and ``training_summary`` are set only in the process that fitted it."""

    OBJECTIVE: ClassVar[str | None] = None

    def __init__(self, model: Model | None = None, run: Run | None = None) -> None:
        super().__init__()
        self._setDefault(objective=self.OBJECTIVE)
        self._trained, self.run = model, run
        self.training_summary = None if run is None else TrainingSummary(_curves(run, "train"), _curves(run, "valid"))

    @property
    def model(self) -> Model:
        """The ``Model`` that it scores with, for ``evaluate``, calibration and scoring without Spark."""
        assert self._trained is not None
        return as_scored(self._trained, self._values())

    def get_booster(self) -> xgboost.Booster:
        """XGBoost's own object, which takes the features as the data has them.

        Example:
            >>> model.get_booster().save_model("model.json")
        """
        assert self._trained is not None
        booster, features = self._trained.booster.copy(), self._trained.predictor.metadata.features
        if categories := {place: values for place, values in dictionaries_of(features) if values}:
            booster = _with_values_as_codes(booster, categories)
        is_vector = [feature.kind for feature in features] == ["vector"]
        booster.feature_names = self.getOrDefault("feature_names") or (None if is_vector else booster.feature_names)
        return booster

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, Any]:
        """XGBoost's ``get_score``: by the name of each feature that is used, such as ``f0``.

        Args:
            importance_type: ``weight``, ``gain``, ``cover``, ``total_gain`` or ``total_cover``.

        Example:
            >>> model.get_feature_importances("gain")
        """
        return dict(self.get_booster().get_score(importance_type=importance_type))

    def write(self) -> Any:
        """Spark ML's writer. ``load_model`` opens the folder too.

        Example:
            >>> model.write().overwrite().save("fitted")
        """
        return Writer(self, self._trained)

    def _restore(self, path: str, stage: spark_ml_models.SavedStage, spark: Any) -> None:
        if stage.kind.startswith(spark_ml_models.OURS):
            self._trained = load_model(f"{path}/model")
            return
        booster = spark_ml_models.booster_in(folder_at(path), stage)
        rounds = {"iteration_range": (0, 0) if stage.params.get("iteration_range") else None}
        self._trained = Model(*spark_ml_models.describe(booster, stage.kind, stage.params | rounds))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        assert self._trained is not None
        values, names = self._values(), Names(dataset.columns)
        if values["featuresCol"] in names and not all(name in names for name in values["features_cols"]):
            values["features_cols"] = []
        model, contributions = as_scored(self._trained, values), values.get("pred_contrib_col")
        # As in xgboost.spark, a model that was trained on GPUs scores on CPUs where there are none.
        device = "cpu" if values["device"] in (None, "cpu") else "auto"
        spec = replace(model.predictor.spec(device, shap=bool(contributions)), raw=bool(model.classes))
        scored, result = with_results(dataset, model.predictor.inputs, spec)
        columns = {values.get(param): column for param, column in self._columns(result, spec).items()}
        return scored.withColumns({name: column for name, column in columns.items() if name}).drop(result)

    def _columns(self, result: str, spec: ScoringSpec) -> dict[str, Column]:
        """Returns the output columns, by the Params that name them."""
        scores = scores_in(result, spec)
        prediction = array_to_vector(scores) if spec.outputs else scores
        return {"predictionCol": prediction, "pred_contrib_col": array_to_vector(F.col(f"{result}.shap"))}


def _curves(run: Run, name: str) -> dict[str, list[float]]:
    history = run.history
    return {column[len(name) + 1 :]: list(history[column]) for column in history if column.startswith(f"{name}-")}


def _with_values_as_codes(booster: xgboost.Booster, categories: dict[int, tuple[Any, ...]]) -> xgboost.Booster:
    """Rewrites the splits to test the categories' own values, which is what ``xgboost.spark`` hands a booster."""
    every = (value for values in categories.values() for value in values)
    if odd := [value for value in every if isinstance(value, str) or value % 1 or not 0 <= value < 2**24]:
        raise ModelError(
            f"XGBoost's booster cannot take the category {listing(odd[:1])}. Use .model.booster with "
            ".model.to_dmatrix, or .model.importances()."
        )

    def recode(tree: dict[str, Any]) -> dict[str, Any]:
        for node, members in category_splits(tree):
            values = categories[tree["split_indices"][node]]
            tree["categories"][members] = sorted(int(values[code]) for code in tree["categories"][members])
        return tree

    recoded = json.loads(booster.save_raw("json"), object_hook=recode)
    return xgboost.Booster(model_file=bytearray(json.dumps(recoded).encode()))


class SparkXGBClassifierModel(SparkXGBModel, HasProbabilityCol, HasRawPredictionCol):
    """What ``SparkXGBClassifier`` fits. It adds ``rawPrediction``, the margins, and ``prediction`` and ``probability``.

    Example:
        >>> scored = SparkXGBClassifierModel.load("fitted").transform(vectors)
    """

    def _columns(self, result: str, spec: ScoringSpec) -> dict[str, Column]:
        margins, predicted, width = F.col(f"{result}.margins"), F.col(f"{result}.prediction"), spec.margin_width
        parts = F.col(f"{result}.shap")

        def of_class(index: Column) -> Column:
            return F.filter(parts, lambda _, place: place % width == index)

        return {
            "rawPredictionCol": array_to_vector(margins if width > 1 else F.array(-margins[0], margins[0])),
            "predictionCol": predicted if isinstance(spec.classes[0], str) else predicted.cast("double"),
            "probabilityCol": array_to_vector(scores_in(result, spec)),
            "pred_contrib_col": F.transform(F.sequence(F.lit(0), F.lit(width - 1)), of_class),
        }


class SparkXGBRegressorModel(SparkXGBModel):
    """What ``SparkXGBRegressor`` fits. It adds ``prediction``.

    Example:
        >>> scored = SparkXGBRegressorModel.load("fitted").transform(vectors)
    """

    OBJECTIVE = "reg:squarederror"


class SparkXGBRankerModel(SparkXGBModel):
    """What ``SparkXGBRanker`` fits. It adds ``prediction``, a score to sort by.

    Example:
        >>> scored = SparkXGBRankerModel.load("fitted").transform(vectors)
    """

    OBJECTIVE = "rank:ndcg"
