"""A trained model. Nothing here needs Spark until it is given a Spark DataFrame."""

from __future__ import annotations

import importlib
import os
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import pandas as pd
import xgboost

from ..core.databricks import mounted_path
from ..core.errors import DataError, ModelError, ParameterError, plural
from ..core.log import swallowed
from ..core.notes import warn
from ..core.text.names import Words
from ..inference.groups import FOR_ONE_MODEL
from ..inference.metadata import (
    BOOSTER_FILE,
    METADATA_FILE,
    Metadata,
    check_digest,
    checked_version,
    document_of,
    metadata_of,
)
from ..inference.outputs import check_free, outputs_of, predictions
from ..inference.predictor import Predictor, as_frame
from ..inference.records import Records, is_records, with_results
from ..inference.scorer import Scorer
from ..options import documented
from ..schema.columns import Array, Value, as_vector, booster_types, dictionaries_of, input_names
from ..schema.cudf_frames import is_cudf_frame, is_in_memory, with_columns
from ..storage.folders import folder_at
from . import boosters, importing, registry, spark_ml_models, storage, summaries
from .export import to_mlflow, to_onnx
from .integrity import check_agreement, check_whole, legal_names
from .provenance import Sources, recipe_of
from .shap_values import explanation_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from ..ml import XGBTransformer

Frame = TypeVar("Frame", "DataFrame", pd.DataFrame)
Scored = TypeVar("Scored", "DataFrame", pd.DataFrame, dict[Any, Any], list[Any])
# The figures of this many of a model's latest evaluations are kept, and logged to MLflow with it.
MOST_EVALUATIONS = 20
IMPORTANCES = ("total_gain", "gain", "weight", "cover", "total_cover")


class Model:
    """Trees, and the dictionaries that turn the user's columns into their input.

    Get one from ``Run.model``, ``load_model`` or ``from_booster``. Columns are found by name, in any order.
    A category that training never saw counts as missing.

    Example:
        >>> scored = xgb_magics.load_model("models/loans").transform(new_loans)
    """

    def __init__(self, booster: bytes, metadata: Metadata, rounds: int | None = None) -> None:
        if metadata.groups is not None:
            rounds = int(metadata.groups["rounds"])
        elif rounds is None:
            # A copy of a model is given its rounds. Its booster has the names already, so XGBoost is not called.
            check_whole(booster, "This model")
            booster, rounds = boosters.named(booster, legal_names(input_names(metadata.features)))
        self.predictor, self._rounds = Predictor(booster, metadata), rounds
        self.mlflow_id: str | None = None
        self.evaluations: deque[to_mlflow.PendingEvaluation] = deque(maxlen=MOST_EVALUATIONS)

    @classmethod
    def from_booster(
        cls,
        booster: Any,
        features: str | Sequence[str] | None = None,
        *,
        label: str = "label",
        classes: Sequence[Value] | None = None,
        categories: Mapping[str, Sequence[Value]] | None = None,
        missing: float | None = None,
        base_margin: str | Sequence[str] | None = None,
    ) -> Model:
        """Wraps a model that XGBoost itself trained. The other arguments give what that does not hold.

        Args:
            booster: a ``Booster``, one of XGBoost's scikit-learn or Spark models, or a file from ``save_model``.
            features: their names in order, or one column of vectors.
            label: the name of what it predicts.
            classes: their values, in order.
            categories: the values of each coded feature, in order.
            missing: the number that stood for a missing value.
            base_margin: the column that holds each row's offset, if it was trained with one. For several outputs, or
                more than two classes, a column for each.

        Example:
            >>> model = Model.from_booster(booster, ["age", "income"], classes=["no", "yes"])
        """
        if isinstance(of_run := getattr(booster, "model", None), Model):
            return of_run
        given = importing.Given(features, label, classes, categories, missing, base_margin)
        if hasattr(booster, "extractParamMap") and importing.is_foreign(booster):
            params = {param.name: value for param, value in booster.extractParamMap().items()}
            trees = bytes(booster.get_booster().save_raw("ubj"))
            return cls(*spark_ml_models.describe(trees, type(booster).__name__, params, given))
        return cls(*importing.describe(booster, given))

    @property
    def booster(self) -> xgboost.Booster:
        """XGBoost's own object, which scores the result of ``to_dmatrix``, with no calibration or threshold."""
        self._require_one("booster")
        return self.predictor.booster

    @property
    def features(self) -> list[str]:
        """The names of its features, in order. They are columns, a struct's fields, or the parts of ``calendar``."""
        return [feature.name for feature in self.predictor.metadata.features]

    @property
    def categories(self) -> dict[str, list[Value]]:
        """The values of each categorical feature. A value's code in the booster is its index."""
        features, names = self.predictor.metadata.features, self.predictor.names
        entries = {names[place]: list(values) for place, values in dictionaries_of(features)[len(features) :]}
        return {f.name: list(f.categories) for f in features if f.categorical} | entries

    @property
    def label(self) -> str:
        """The column that it predicts."""
        return self.predictor.metadata.label

    @property
    def classes(self) -> list[Value] | None:
        """The label's values in the order of the probabilities, or None for regression."""
        return list(self.predictor.metadata.classes) or None

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that it was trained with."""
        return dict(self.predictor.metadata.params)

    @property
    def outputs(self) -> list[str] | None:
        """The quantiles or targets in the order of a prediction's values, or None where it has one."""
        return list(self.predictor.metadata.outputs) or None

    @property
    def sources(self) -> dict[str, int | None]:
        """The tables and paths that its training data came from, each with its version if it is a Delta table.

        Its attribute ``derivation`` is ``filtered`` or ``derived`` if that data was not all of their rows as they are.
        """
        return Sources(self.predictor.metadata)

    @property
    def recipe(self) -> dict[str, Any]:
        """The keywords of ``train`` that made it, as far as they can be stored. ``like=`` trains from them."""
        return recipe_of(self.predictor.metadata)

    @property
    def rounds(self) -> int:
        """How many boosting rounds it holds."""
        return self._rounds

    @property
    def calibration(self) -> str | None:
        """``isotonic`` or ``platt``, if it came from ``calibrated``."""
        fitted = self.predictor.metadata.calibration
        return None if fitted is None else str(fitted["method"])

    @property
    def threshold(self) -> float | None:
        """The threshold that ``with_threshold`` gave it, or None."""
        return self.predictor.metadata.threshold

    def calibrated(
        self,
        data: Frame,
        method: str = "auto",
        *,
        label: str | None = None,
        weight: str | Literal[False] | None = None,
        device: str = "auto",
    ) -> Model:
        """A new model of two classes, whose probabilities match the rates in the data. It replaces any calibration.

        Args:
            data: a Spark, pandas or cuDF DataFrame with labels, which the model was not trained on.
            method: ``isotonic`` fits any rising curve, and ``platt`` a logistic one. ``auto`` takes the first from
                1,000 rows of the rarer class on.
            label: the label's column, if its name is not the one in training.
            weight: a column of weights. By default it is the training's, if the data has it. False turns that off.
            device: ``cpu``, ``cuda``, or ``auto`` for a GPU where there is one.

        Example:
            >>> model = run.model.calibrated(recent_loans)
        """
        self._require_one("calibrated")
        self.predictor.require_two_classes("Calibration")
        _check_is_frame(data, "calibrated")
        fitted = summaries.fit_calibration(self, data, method, label, weight, device)
        if self.threshold is not None:
            warn("The model's threshold was of its earlier probabilities, so it is dropped. Call with_threshold again.")
        return with_metadata(self, replace(self.predictor.metadata, calibration=fitted, threshold=None))

    def with_threshold(self, threshold: float) -> Model:
        """A new model of two classes, which predicts the second from that probability on.

        Args:
            threshold: from 0 to 1. For a calibrated model, take it from an evaluation of that model.

        Example:
            >>> model = model.with_threshold(xgb_magics.evaluate(model, recent_loans).best_threshold)
        """
        checked = self.predictor.checked_threshold(threshold)
        return with_metadata(self, replace(self.predictor.metadata, threshold=checked))

    def predict(self, data: pd.DataFrame | Records, *, device: str = "cpu", threshold: float | None = None) -> Array:
        """A prediction for each row, in the label's own values.

        Args:
            data: a pandas or cuDF DataFrame, a dict of one row's values, or a list of those.
            device: ``cpu``, ``cuda``, or ``auto`` for a GPU where there is one.
            threshold: of two classes, predict the second from this probability on.

        Example:
            >>> model.predict(applications, threshold=0.2)
        """
        spec = self.predictor.spec(device, threshold)
        return predictions(self.predictor.scores(data, spec), spec)

    def predict_proba(self, data: pd.DataFrame | Records, *, device: str = "cpu") -> Array:
        """A row of probabilities for each row, in the order of ``classes``.

        Args:
            data: a pandas or cuDF DataFrame, a dict of one row's values, or a list of those.
            device: ``cpu``, ``cuda``, or ``auto`` for a GPU where there is one.

        Example:
            >>> model.predict_proba(applications)[:, 1]
        """
        if self.classes is None:
            raise ParameterError("This model has no classes, so it has no probabilities. Use predict.")
        return self.predictor.scores(data, self.predictor.spec(device))

    @documented("transform")
    def transform(
        self,
        data: Scored,
        *,
        device: str = "auto",
        prediction_col: str = "prediction",
        probability_col: str = "probability",
        threshold: float | None = None,
        shap: bool = False,
        check: bool = False,
        reasons: int | None = None,
        score_col: str | None = None,
        fail_on: Words = None,
        ignore_drift: Words = None,
        toward: Value | None = None,
    ) -> Scored:
        """Every column of the data, plus the prediction and any classes' probabilities.

        ``shap`` adds a column ``shap_NAME`` for each feature, and ``shap_bias``, which sum to the margin.

        Args:
            data: a Spark, pandas or cuDF DataFrame, a dict of one row's values, or a list of those. The result
                is of the same kind.

        Example:
            >>> model.transform(new_loans, shap=True).write.saveAsTable("scores")
        """
        # A few records are not worth opening a GPU for.
        device = "cpu" if device == "auto" and is_records(data) else device
        spec = self.predictor.spec(device, threshold, shap, reasons, toward)
        if score_col is not None:
            self.predictor.require_two_classes("--score-col")
        outputs = outputs_of(spec, prediction_col, probability_col, score_col)
        frame: Any = self.predictor.frame_of(data) if is_records(data) else data
        _check_is_frame(frame, "transform")
        check_free(outputs, summaries.names_in(frame))
        if check := bool(check or fail_on or ignore_drift):
            summaries.check_data(self, frame, spec, fail_on, ignore_drift)
        if not is_in_memory(frame):
            from .spark_scoring import score_frame

            scored: Any = score_frame(frame, self.predictor.inputs, spec, outputs, warns=not check)
            return cast(Scored, scored)
        results = self.predictor.results(frame, spec, outputs, warns=not check)
        if is_records(data):
            return cast(Scored, with_results(data, results))
        if is_cudf_frame(frame):
            return cast(Scored, with_columns(frame, results))
        return cast(Scored, pd.concat([frame, as_frame(results, frame.index)], axis=1))

    def to_shap(self, data: pd.DataFrame) -> Any:
        """A ``shap.Explanation`` of each row's margin, for the plots of the shap package.

        Args:
            data: a pandas or cuDF DataFrame.

        Example:
            >>> shap.plots.waterfall(model.to_shap(applications)[0])
        """
        if hasattr(data, "sparkSession"):
            raise DataError(
                "to_shap explains rows that are in memory. Give it a sample, such as .limit(1000).toPandas()."
            )
        spec = self.predictor.spec("cpu", shap=True)
        matrix, margin = self.predictor.encoded(data)
        contributions = self.predictor.with_scorer(spec, Scorer.explain, matrix, margin)
        return explanation_of(matrix, contributions, spec.features, self.classes or self.outputs or ())

    def as_transformer(self, **columns: str) -> XGBTransformer:
        """This model as a stage of a Spark ML pipeline.

        Args:
            **columns: ``predictionCol``, ``probabilityCol`` and ``rawPredictionCol``.

        Example:
            >>> Pipeline(stages=[model.as_transformer(predictionCol="guess")])
        """
        # Imported by name, because ``ml`` is a higher layer than ``model``.
        transformer: XGBTransformer = importlib.import_module("xgb_magics.ml").XGBTransformer(self, **columns)
        return transformer

    def to_dmatrix(self, data: pd.DataFrame) -> xgboost.DMatrix:
        """Rows encoded as in training, for use with ``booster``.

        Args:
            data: a pandas DataFrame.

        Example:
            >>> model.booster.predict(model.to_dmatrix(applications), pred_leaf=True)
        """
        self._require_one("to_dmatrix")
        matrix, margin = self.predictor.encoded(data)
        return xgboost.DMatrix(
            matrix,
            base_margin=margin,
            feature_names=legal_names(self.predictor.names),
            feature_types=booster_types(self.predictor.metadata.features),
            enable_categorical=True,
        )

    def importances(self, kind: str = "total_gain") -> pd.Series:
        """Each feature's importance under its own name, highest first.

        Args:
            kind: one of XGBoost's: ``weight``, ``gain``, ``cover``, ``total_gain`` or ``total_cover``.

        Example:
            >>> model.importances("weight").head(10)
        """
        self._require_one("importances")
        if kind not in IMPORTANCES:
            raise ParameterError(f"The kind of importance must be one of {', '.join(IMPORTANCES)}, but is {kind!r}.")
        try:
            scores = self.predictor.on_booster(xgboost.Booster.get_score, "", kind)
        except xgboost.core.XGBoostError as error:
            raise ModelError(
                f"XGBoost {xgboost.__version__} has no {kind} for these trees. Ask for 'weight'."
            ) from error
        values = [scores.get(name, 0.0) for name in legal_names(self.predictor.names)]
        series = pd.Series(values, index=pd.Index(self.predictor.names, name="feature"), name=kind, dtype=float)
        return series.sort_values(ascending=False, kind="stable")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that ``load_model`` reads. It replaces an earlier model there, and nothing else.

        Args:
            path: a folder, or an address that Spark or pyarrow reaches.

        Example:
            >>> model.save("models/loans")
        """
        storage.write(path, self.predictor.raw, self.predictor.metadata)

    def log(self, register: str | None = None, alias: str | None = None) -> str:
        """Logs it to MLflow as it is, in the active run or a new one, with its evaluations. Returns its URI.

        Args:
            register: a name to register it under. In Unity Catalog, that is ``catalog.schema.model``.
            alias: one to point at the new version.

        Example:
            >>> model.log(register="fraud", alias="challenger")
        """
        return to_mlflow.log(self, register, alias)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes one ONNX graph that takes raw columns, after checking it with onnxruntime.

        Args:
            path: the file to write.

        Example:
            >>> model.to_onnx("fraud.onnx")
        """
        self._require_one("to_onnx")
        to_onnx.write(self.predictor, path)

    def __repr__(self) -> str:
        rounds, features = plural(self.rounds, "round"), plural(len(self.predictor.names), "feature")
        more = f", calibrated ({self.calibration})" if self.calibration else ""
        if self.threshold is not None:
            more += f", threshold {self.threshold!r} for {self.predictor.metadata.classes[1]!r}"
        return f"<Model of {self.label!r}: {self.predictor.metadata.objective}, {rounds}, {features}{more}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the stored form, which is versioned and names no class of ours."""
        raw = self.predictor.raw
        return _from_stored, (raw, document_of(raw, self.predictor.metadata), self._rounds)

    def _require_one(self, what: str) -> None:
        if self.predictor.groups is not None:
            raise ModelError(f"{what} is {FOR_ONE_MODEL}")


def _class_of(metadata: Metadata) -> type[Model]:
    from .grouped import GroupedModel

    return Model if metadata.groups is None else GroupedModel


def _from_stored(booster: bytes, document: dict[str, Any], rounds: int) -> Model:
    """Stored pickles name this function."""
    check_digest(booster, document, "The pickled model")
    metadata = metadata_of(document, checked_version(document, "The pickled model"))
    return _class_of(metadata)(booster, metadata, rounds)


def _with_adjustments(booster: bytes, metadata: Metadata) -> Model:
    """Stored pickles of models with a calibration or a threshold name this function."""
    return Model(booster, metadata)


def _check_is_frame(data: object, method: str) -> None:
    if not is_in_memory(data) and not hasattr(data, "sparkSession"):
        raise DataError(f"{method} takes a Spark, pandas or cuDF DataFrame, but got a {type(data).__name__}.")


def with_metadata(model: Model, metadata: Metadata) -> Model:
    return type(model)(model.predictor.raw, metadata, model.rounds)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Opens a saved model. It needs no Spark or Java.

    Args:
        path: a folder written by ``Model.save``, ``xgboost.spark``, XGBoost4J-Spark or MLflow, an MLflow address,
            or XGBoost's own file.

    Example:
        >>> model = xgb_magics.load_model("models/loans")
    """
    if registry.is_in_mlflow(path):
        with registry.downloaded(str(path)) as folder:
            model = load_model(registry.model_in(folder, str(path)))
            model.mlflow_id = registry.model_id_in(folder)
            return model
    file = Path(mounted_path(os.fspath(path)) or path).expanduser()
    if (file / registry.DESCRIPTION).is_file():
        return load_model(registry.model_in(file, os.fspath(path)))
    if not file.is_file():
        return _opened_stage(path) or _opened(path)
    if (file.parent / METADATA_FILE).is_file() and file.name in (BOOSTER_FILE, METADATA_FILE):
        return _opened(file.parent)
    return Model.from_booster(file)


def as_scored(model: Model, params: Mapping[str, Any]) -> Model:
    """Returns the model as a Spark ML stage scores with it: the stage's Params may name other columns or rounds."""
    data, raw = model.predictor.metadata, model.predictor.raw
    if "featuresCol" in params and not params.get("features_cols"):
        data = replace(data, features=(as_vector(data.features, params["featuresCol"]),))
    elif (names := params.get("features_cols")) and not any("*" in name for name in names):
        if len(names) != len(data.features):
            raise ParameterError(
                f"features_cols names {plural(len(names), 'column')}, and the model has {len(data.features):,}. "
                "Name one for each, in the order of training."
            )
        renamed = (replace(feature, name=name) for feature, name in zip(data.features, names, strict=True))
        data = replace(data, features=tuple(renamed))
    if "featuresCol" in params and data.intercept is None:
        data = replace(data, margins=(margin,) if (margin := params.get("base_margin_col")) else ())
    if rounds := params.get("iteration_range"):
        raw, data = spark_ml_models.trees_within(raw, rounds), replace(data, profile=None)
    return model if (raw, data) == (model.predictor.raw, model.predictor.metadata) else Model(raw, data)


def _opened_stage(path: str | os.PathLike[str]) -> Model | None:
    """Opens the model of a saved Spark ML stage. Returns None if the folder holds no such stage."""
    folder = folder_at(path)
    with swallowed("Looking for a model of ours", OSError):
        if not folder.has(METADATA_FILE) and (stage := spark_ml_models.stage_in(folder)):
            if stage.kind.startswith(spark_ml_models.OURS) and folder.has("model"):
                return as_scored(_opened(os.path.join(path, "model")), stage.params)
            return Model(*spark_ml_models.describe(spark_ml_models.booster_in(folder, stage), stage.kind, stage.params))
    return None


def _opened(folder: str | os.PathLike[str]) -> Model:
    booster, metadata = storage.read(folder)
    if metadata.groups is None:
        check_agreement(booster, metadata, "The model in that folder")
    return _class_of(metadata)(booster, metadata)
