"""Models of ``xgboost.spark`` and of XGBoost4J-Spark, and the folders that Spark ML saves them in."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xgboost

from ..core.errors import ModelError, ParameterError, shorten
from ..devices.contexts import off_gpu
from ..inference.metadata import Metadata
from ..inference.scorer import opened
from ..storage.folders import Folder, why
from . import importing
from .integrity import check_whole

PYTHON, JVM, OURS = "xgboost.spark.", "ml.dmlc.xgboost4j.", "xgb_magics."
_NOTHING_GIVEN = importing.Given()


@dataclass(frozen=True)
class SavedStage:
    """A saved stage of Spark ML: its class, its Params with their defaults, and all that its metadata holds."""

    kind: str
    params: dict[str, Any]
    document: dict[str, Any]


def stage_in(folder: Folder) -> SavedStage | None:
    """Reads a saved stage's metadata. Returns None unless Spark ML has written the folder."""
    try:
        if not folder.has("metadata") or not (parts := folder.parts("metadata")):
            return None
        document = json.loads(b"".join(map(folder.read, parts)))
        return SavedStage(document["class"], document.get("defaultParamMap", {}) | document["paramMap"], document)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(
            f"Spark ML's metadata in {folder.name!r} cannot be read ({shorten(str(error), 150)}). "
            "Copy the whole folder again."
        ) from error


def booster_in(folder: Folder, stage: SavedStage) -> bytes:
    if not (stage.kind.startswith((PYTHON, JVM)) and stage.kind.endswith("Model")):
        remedy = "Give that of a fitted XGBoost model."
        if "Pipeline" in stage.kind:
            remedy = "Give the folder of its XGBoost stage, under stages/."
        raise ModelError(f"{folder.name!r} holds Spark ML's {stage.kind.rpartition('.')[2]}. {remedy}")
    what = f"The model in {folder.name!r}"
    try:
        if stage.kind.startswith(JVM):
            content = b"".join(map(folder.read, folder.parts("data")))
        else:
            # xgboost.spark cuts the booster's JSON into lines.
            content = b"".join(map(folder.read, folder.parts("model"))).replace(b"\n", b"")
    except OSError as error:
        raise ModelError(f"{what} is damaged: {why(error)}. Copy the whole folder again.") from error
    check_whole(content, what)
    if not content.endswith(b"}"):
        raise ModelError(
            f"{what} is cut short, or in XGBoost's old binary format. Copy it again, or save it as JSON or UBJ."
        )
    return content


@off_gpu
def trees_within(booster: bytes, rounds: Any) -> bytes:
    return bytes(_within(opened(booster), rounds).save_raw("ubj"))


def _within(booster: xgboost.Booster, rounds: Any) -> xgboost.Booster:
    """The trees of an ``iteration_range``, in which an end of 0 stands for the last."""
    count = booster.num_boosted_rounds()
    if not (isinstance(rounds, list | tuple) and len(rounds) == 2 and 0 <= rounds[0] < (rounds[1] or count) <= count):
        raise ParameterError(f"iteration_range must be two rounds from 0 to the model's {count:,}, but is {rounds!r}.")
    return booster[rounds[0] : rounds[1] or count]


@off_gpu
def describe(
    content: bytes, kind: str, params: Mapping[str, Any], given: importing.Given = _NOTHING_GIVEN
) -> tuple[bytes, Metadata]:
    """Returns the arguments of a ``Model`` that scores as the Spark class ``kind`` does with those Params."""
    booster, is_jvm = opened(content), kind.startswith(JVM)
    if rounds := params.get("iteration_range"):
        booster = _within(booster, rounds)
    elif not is_jvm and (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    booster.set_attr(scikit_learn=None)
    if "Regress" in kind and json.loads(booster.save_config())["learner"]["objective"]["name"] == "binary:logistic":
        booster.set_param("objective", "reg:logistic")
    given = replace(
        given,
        features=given.features or params.get("features_cols") or params.get("featuresCols") or params["featuresCol"],
        label=params.get("labelCol", "label") if given.label == "label" else given.label,
        missing=float(params.get("missing", math.nan)) if given.missing is None else given.missing,
        base_margin=given.base_margin or params.get("base_margin_col") or params.get("baseMarginCol") or None,
    )
    raw, metadata = importing.describe(booster, given, takes_codes=True)
    group = params.get("qid_col") or params.get("groupCol")
    return raw, replace(metadata, group=group, threshold=_threshold(params.get("thresholds")))


def _threshold(thresholds: Sequence[float] | None) -> float | None:
    """Converts Spark ML's ``thresholds``, by which it divides the probabilities before it takes the largest."""
    if not thresholds or len(set(thresholds)) == 1:
        return None
    if len(thresholds) > 2:
        raise ModelError(
            "This model has thresholds for more than two classes, without which it would predict other classes. "
            "Clear them, save it again, and divide our probabilities by them."
        )
    return thresholds[1] / sum(thresholds)
