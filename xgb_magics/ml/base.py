"""What our Spark ML stages share: Params with getters and setters, a fit, and saving."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsWriter, MLReader
from pyspark.sql import DataFrame

from ..api.run import Run
from ..api.runs import on_start
from ..api.train import train
from ..core.errors import ModelError, ParameterError, TrainingError
from ..model.model import Model
from ..model.spark_ml_models import SavedStage, stage_in
from ..options import options_of
from ..storage.files import qualified
from ..storage.folders import folder_at
from ..storage.shared_disks import not_shared, target_on_driver
from . import stopping

HELP = {option.name: option.help for option in options_of("train")}
# Spark's tuners leave the column that they drew their folds by among the data.
_FOLD_DRAW = re.compile(r"(CrossValidator|TrainValidationSplit)_\w+_rand")
Fitted = TypeVar("Fitted", bound="Stage")


def key_of(name: str) -> str:
    return name.replace("_", "").lower()


def _plain(value: Any) -> Any:
    """Converts paths, and NumPy's and pandas' values, to plain Python values that Spark can save."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(type(value), "tolist") else value


def is_savable(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


class Stage(Params):
    """A Param is found under any of its spellings, and has a getter and a setter, such as ``setMaxDepth``."""

    @classmethod
    def read(cls) -> Any:
        """Spark ML's reader. That of a ``SparkXGB*`` class opens what ``xgboost.spark`` has saved, too.

        Example:
            >>> model = SparkXGBClassifierModel.read().load("fitted")
        """
        return Reader(cls)

    def _declare(self, names: Iterable[str]) -> None:
        for name in names:
            setattr(self, name, Param(self, name, HELP.get(name, f"{name}, as in XGBoost"), _plain))
        self._params = None

    def _param_name(self, name: str) -> str:
        """Returns the name of the Param that is spelt so. It raises ParameterError for an unknown one."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        accessor = re.fullmatch(r"(get|set)(_\w+|[A-Z]\w*)", name)
        verb, rest = accessor.groups() if accessor else ("", name)
        try:
            param = self.__dict__[self._param_name(rest) if not name.startswith("_") else ""]
        except (ParameterError, KeyError):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}") from None
        if verb == "get":
            return lambda: self.getOrDefault(param.name)
        return (lambda value: self._set(**{param.name: value})) if verb else param

    def _values(self) -> dict[str, Any]:
        return {param.name: value for param, value in self.extractParamMap().items()}

    def _restore(self, path: str, stage: SavedStage, spark: Any) -> None:
        """Reads what a saved stage holds beside its plain Params."""

    def _passed_to(self, fitted: Fitted) -> Fitted:
        """Gives a fitted model this estimator's uid and Params, as Spark ML does."""
        return self._copyValues(fitted._resetUid(self.uid))


def fitted_run(dataset: DataFrame, params: Mapping[str, Any], options: dict[str, Any]) -> Run:
    # A tuner's many fits are not to be logged to an active run unasked.
    options.setdefault("mlflow", options.get("register") is not None)
    if (is_waiting := stopping.tuner_is_waiting()) and not is_waiting():
        raise stopping.stopped(None)
    with on_start(lambda run: stopping.stop_without_tuner(run, is_waiting) if is_waiting else None):
        run = train(dataset.drop(*filter(_FOLD_DRAW.fullmatch, dataset.columns)), params=params, **options)
    if run.status == "stopped":
        raise stopping.stopped(run)
    if run.model is None:
        raise TrainingError("The run gave no model. Fit again.")
    return run


class Writer(DefaultParamsWriter):
    """Saves the Params that JSON can hold, ``extra`` metadata, and any model."""

    def __init__(self, instance: Stage, model: Model | None, extra: dict[str, Any] | None = None) -> None:
        savable = instance.copy()
        for name, value in instance._values().items():
            if not is_savable(value):
                savable.clear(savable.getParam(name))
        super().__init__(savable)
        self._model, self._extra = model, extra

    def saveImpl(self, path: str) -> None:
        spark = self.sparkSession
        if (on_driver := target_on_driver(spark, path)) is None:
            # Before Spark 4, saveMetadata takes the SparkContext.
            where: Any = self.sc if spark.version.startswith("3.") else spark
            self.saveMetadata(self.instance, path, where, self._extra)
        else:
            self._save_metadata_on_driver(Path(on_driver))
        if self._model is not None:
            self._model.save(qualified(self.sparkSession, f"{path}/model"))

    def _save_metadata_on_driver(self, folder: Path) -> None:
        """Writes Spark ML's metadata to a disk that the executors do not share.

        Spark has already had the executors write the metadata of any pipeline or tuner that holds this stage. If the
        driver does not see that, the save is refused.
        """
        for holder in folder.parents[:2]:
            if (holder / "metadata" / "_SUCCESS").exists() and not list((holder / "metadata").glob("part-*")):
                raise not_shared(str(holder), "the other parts of this pipeline have been lost")
        stage = self.instance
        given = {param.name: value for param, value in stage._paramMap.items()}
        defaults = {param.name: value for param, value in stage._defaultParamMap.items()}
        document = {"class": f"{stage.__module__}.{type(stage).__name__}", "uid": stage.uid, **(self._extra or {})}
        document |= {"timestamp": int(1000 * time.time()), "sparkVersion": self.sparkSession.version}
        content = json.dumps(document | {"paramMap": given, "defaultParamMap": defaults}).encode()
        folder_at(folder / "metadata").write({"part-00000": content + b"\n", "_SUCCESS": b""})


class Reader(MLReader[Any]):
    """Reads a saved stage on the driver, as the executors may not see the folder."""

    def __init__(self, kind: type[Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        address, name = qualified(self.sparkSession, str(path)), self._kind.__name__
        stage = stage_in(folder_at(address))
        if stage is None or stage.kind.rpartition(".")[2] != name:
            raise ModelError(
                f"{str(path)!r} holds {stage.kind if stage else 'no stage of Spark ML'}. Give the folder of a {name}."
            )
        loaded = self._kind()._resetUid(stage.document["uid"])
        known = {name: value for name, value in stage.document["paramMap"].items() if loaded.hasParam(name)}
        loaded._set(**known)._restore(address, stage, self.sparkSession)
        return loaded
