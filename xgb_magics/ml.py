"""Spark ML's ``Estimator`` and ``Model`` over the same engine. Saved pipelines name these classes by this path."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from typing import Any

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsReader, DefaultParamsWritable, DefaultParamsWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from .api.run import Run
from .api.train import train
from .core.errors import ModelError, ParameterError, TrainingError
from .core.text.names import Names, quoted
from .data.files import qualified
from .model import model as trees
from .options import options_of
from .training.params.aliases import BOOSTER, IGNORED, RUN, native_name

__all__ = ["XGBEstimator", "XGBTransformer"]

# Those that are XGBoost's parameters too are Params as such. A fit cannot be in the background.
_HELP = {option.name: option.help for option in options_of("train") if option.name != "background"}
_KEYWORDS = (*(name for name in _HELP if name not in BOOSTER and name not in RUN), "name")
_SPARK_SPELLINGS = {
    "labelcol": "label",
    "featurescol": "features",
    "featurescols": "features",
    "weightcol": "weight",
    "qidcol": "group",
    "basemargincol": "base_margin",
    "validationindicatorcol": "valid",
}
_OUTPUTS = {"predictionCol": "prediction", "probabilityCol": "probability", "rawPredictionCol": "rawPrediction"}
# Spark's tuners leave the column that they drew their folds by among the data.
_FOLD_DRAW = re.compile(r"(CrossValidator|TrainValidationSplit)_\w+_rand")


def _key(name: str) -> str:
    return name.replace("_", "").lower()


def _plain(value: Any) -> Any:
    """NumPy's and pandas' values and paths, which Spark could not save, as Python's plain ones."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


class _HasOutputs(Params):
    def _declare(self, names: Any) -> None:
        for name in names:
            setattr(self, name, Param(self, name, _HELP.get(name, f"{name}, as in xgb_magics.train"), _plain))
        self._params = None
        self._setDefault(**_OUTPUTS)


class XGBEstimator(
    Estimator["XGBTransformer"], _HasOutputs, DefaultParamsReadable["XGBEstimator"], DefaultParamsWritable
):
    """A stage of a Spark ML pipeline that trains as ``xgb_magics.train`` does.

    Args:
        **params: the keywords of ``train`` but ``background``, and XGBoost's parameters in any spelling. Each is a
            ``Param``. ``label`` is ``"label"`` unless given. Without ``features``, a vector column called
            ``features`` is the only one.

    Example:
        >>> fitted = XGBEstimator(label="defaulted", exclude=["loan_id"], max_depth=8).fit(loans)
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._declare((*_KEYWORDS, *_OUTPUTS, *BOOSTER, *RUN))
        self._setDefault(label="label", progress=False)
        self.setParams(**params)

    def setParams(self, **params: Any) -> XGBEstimator:
        """Sets Params, and returns the estimator.

        Args:
            **params: as the constructor takes them.

        Example:
            >>> estimator.setParams(max_depth=6)
        """
        given: dict[str, Any] = {}
        for name, value in params.items():
            if (native := _param_name(name)) in given:
                raise ParameterError(f"{name!r} is {native!r} spelt another way, and both are given. Keep one of them.")
            given[native] = value
        return self._set(**{name: value for name, value in given.items() if name not in IGNORED})

    def __getattr__(self, name: str) -> Any:
        """``estimator.learning_rate`` is ``estimator.eta``."""
        try:
            return self.__dict__[_param_name(name)]
        except (ParameterError, KeyError):
            raise AttributeError(f"XGBEstimator has no attribute {name!r}") from None

    def write(self) -> Any:
        """Spark ML's writer. It refuses a value that Spark cannot save.

        Example:
            >>> estimator.write().overwrite().save("estimator")
        """
        for param, value in self.extractParamMap().items():
            if any(map(callable, value if isinstance(value, list) else [value])):
                raise ModelError(f"{param.name} is a function, which Spark cannot save. Save the fitted model instead.")
            if hasattr(type(value), "alias"):
                raise ModelError(f"{param.name} is a Column or a DataFrame, which Spark cannot save. Give it as SQL.")
            try:
                json.dumps(value)
            except TypeError:
                raise ModelError(
                    f"{param.name} is a {type(value).__name__}, which Spark cannot save. Give it as a path."
                ) from None
        return super().write()

    def _fit(self, dataset: DataFrame) -> XGBTransformer:
        params = {param.name: value for param, value in self.extractParamMap().items()}
        outputs = {name: params.pop(name) for name in _OUTPUTS}
        options = {name: params.pop(name) for name in _KEYWORDS if name in params}
        if ("features", "vector") in dataset.dtypes:
            options.setdefault("features", "features")
        # A tuner's many fits are not to be logged to an active run unasked.
        options.setdefault("mlflow", "register" in options)
        run = train(dataset.drop(*filter(_FOLD_DRAW.fullmatch, dataset.columns)), params=params, **options)
        if run.status == "stopped":
            # Or a tuner would go on to its next fit, and compare a model that was cut short.
            raise KeyboardInterrupt
        if run.model is None:
            raise TrainingError("The run gave no model. Fit again.")
        fitted = XGBTransformer(run.model, **outputs)
        fitted.run = run
        return fitted


def _param_name(name: str) -> str:
    own = {_key(each): each for each in (*_KEYWORDS, *_OUTPUTS)} | _SPARK_SPELLINGS
    return own.get(_key(name)) or native_name(name)


class XGBTransformer(Model, _HasOutputs, DefaultParamsReadable["XGBTransformer"], DefaultParamsWritable):
    """A ``Model`` in the types that Spark's evaluators take: a double for a prediction, and vectors.

    ``rawPrediction`` is the logarithm of ``probability``. ``run`` is the run that fitted it, in this process.

    Args:
        model: the one to score with.
        **columns: ``predictionCol``, ``probabilityCol`` and ``rawPredictionCol``.

    Example:
        >>> scored = XGBTransformer(run.model, predictionCol="guess").transform(new_loans)
    """

    run: Run | None = None

    def __init__(self, model: trees.Model | None = None, **columns: str) -> None:
        super().__init__()
        self._declare(_OUTPUTS)
        self._set(**{_param_name(name): column for name, column in columns.items()})
        self.model = model

    def write(self) -> Any:
        """Spark ML's writer, which saves the model too.

        Example:
            >>> fitted.write().overwrite().save("fitted")
        """
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        """Spark ML's reader.

        Example:
            >>> fitted = XGBTransformer.read().load("fitted")
        """
        return _Reader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        assert self.model is not None
        prediction, probability, raw = (self.getOrDefault(name) for name in _OUTPUTS)
        scored: DataFrame = self.model.transform(dataset, prediction_col=prediction, probability_col=probability)
        classes, guess, chances = self.model.classes, F.col(quoted(prediction)), F.col(quoted(probability))
        if not classes:
            return scored.withColumn(prediction, array_to_vector(guess)) if self.model.outputs else scored
        if raw in Names(scored.columns):
            raise ParameterError(f"The data already has a column {raw!r}. Drop it, or set rawPredictionCol.")
        logarithm: Callable[[Any], Any] = lambda chance: F.log(F.greatest(chance, F.lit(1e-300)))  # noqa: E731
        return scored.withColumns(
            {
                prediction: guess if isinstance(classes[0], str) else guess.cast("double"),
                probability: array_to_vector(chances),
                raw: array_to_vector(F.transform(chances, logarithm)),
            }
        )


class _Writer(DefaultParamsWriter):
    instance: XGBTransformer

    def saveImpl(self, path: str) -> None:
        assert self.instance.model is not None
        super().saveImpl(path)
        self.instance.model.save(qualified(self.sparkSession, f"{path}/model"))


class _Reader(DefaultParamsReader[XGBTransformer]):
    def load(self, path: str) -> XGBTransformer:
        loaded = super().load(path)
        loaded.model = trees.load_model(qualified(self.sparkSession, f"{path}/model"))
        return loaded
