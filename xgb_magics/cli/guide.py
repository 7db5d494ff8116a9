"""The flags, the headerless files and the three figures of NVIDIA's guides to XGBoost on YARN and standalone Spark."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.errors import DataError, ParameterError
from ..mortgage.columns import FEATURES, LABEL

if TYPE_CHECKING:
    from ..api.run import Run

# They choose or decorate NVIDIA's own example programs.
_IGNORED = ("mainClass", "numRows", "showFeatures", "hasHeader", "overwrite")
_PATHS = {"trainDataPath": "train", "evalDataPath": "trans"}


@dataclass(frozen=True)
class Translation:
    words: list[str]
    to_score: str | None


def translate(words: list[str], ours: set[str]) -> Translation | None:
    """The line in our flags, or None if it is not the guide's."""
    if not any(re.match(r"--(trainDataPath|evalDataPath|dataPath)(=|$)", word) for word in words):
        return None
    kept, paths, rest = [], {}, iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag in ours or not flag.startswith("--"):
            kept.append(word)
            continue
        name, value = flag[2:], value if equals else next(rest, "")
        if name == "dataPath":
            role, _, path = value.partition("::")
            paths[role] = path
            if role not in ("train", "trans", "eval"):
                raise ParameterError(f"--dataPath takes train::PATH, trans::PATH or eval::PATH, but got {value!r}.")
        elif name in _PATHS:
            paths[_PATHS[name]] = value
        elif name == "modelPath":
            kept.append(f"--output={value}")
        elif name == "mode":
            if value not in ("all", "train"):
                raise ParameterError(f"--mode={value} does not train. To score, use xgb-magics predict.")
        elif name not in _IGNORED:
            kept.append(f"--param={name}={value}")
    if not paths.get("train"):
        raise ParameterError("There are no rows to train on. Add --trainDataPath=PATH.")
    valid = [f"--valid={paths['eval']}"] if "eval" in paths else []
    # A later --label beats this one.
    return Translation([paths["train"], f"--label={LABEL}", *valid, *kept], paths.get("trans"))


def open_data(name: Any, file_format: str | None) -> Any:
    """The guides' mortgage CSV, which has no header, as a DataFrame. All else is left as it was named."""
    from ..api.inputs import session_for
    from ..cluster.errors import explained
    from ..data import files

    if name is None or file_format not in (None, "csv"):
        return name
    spark = session_for([])
    with explained(f"{name!r} cannot be read"):
        try:
            path, found = files.locate(spark, name, file_format)
        except DataError:
            return name
        first = spark.read.text(path).first() if found == "csv" else None
    fields = first[0].lstrip("\ufeff").split(",") if first else []
    if len(fields) != len(FEATURES) + 1 or not all(re.fullmatch(r"[-+\d.eE\s]*", field) for field in fields):
        return name
    return spark.read.csv(path, schema=", ".join(f"{column} double" for column in (*FEATURES, LABEL)), mode="FAILFAST")


def print_figures(run: Run, data: Any, file_format: str | None) -> None:
    from pyspark.sql import functions as F

    from ..api.predict import predict
    from ..cluster.errors import explained
    from ..core.text.names import Names, quoted

    print(f"Training takes {run._state.seconds:.2f} seconds")
    if data is None or run.model is None:
        return
    began = time.monotonic()
    scored = predict(run.model, data, format=file_format)
    Names(scored.columns, "the --evalDataPath data").find(run.model.label, "the label")
    label, prediction = F.col(quoted(run.model.label)), F.col("prediction")
    if (classes := run.model.classes) and not isinstance(classes[0], str | bool):
        label = label.cast("double")
    measure = (
        F.avg((label == prediction).cast("double"))
        if classes
        else F.sqrt(F.avg((label.cast("double") - prediction) ** 2))
    )
    with explained("Scoring failed"):
        (value,) = scored.select(measure).collect()[0]
    print(f"Transformation takes {time.monotonic() - began:.2f} seconds")
    print(f"{'Accuracy' if classes else 'RMSE'} is {value}")
