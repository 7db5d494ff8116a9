"""Imports a booster that was trained elsewhere, and infers its metadata."""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from ..core.errors import ModelError, listing, plural, xgboost_reason
from ..core.requirements import xgboost_release
from ..core.text.names import words_of
from ..devices.contexts import off_gpu
from ..inference.metadata import Metadata
from ..schema.columns import Feature, Value
from .boosters import category_splits, class_count, predict_missing
from .integrity import check_whole

_OBJECTIVE_PARAMS = (
    "quantile_alpha", "expectile_alpha", "tweedie_variance_power", "huber_slope", "aft_loss_distribution",
    "aft_loss_distribution_scale",
)  # fmt: skip
_TREE_PARAMS = (
    "eta", "gamma", "lambda", "alpha", "max_depth", "max_leaves", "max_bin", "max_delta_step", "min_child_weight",
    "grow_policy", "subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode", "max_cat_threshold",
    "max_cat_to_onehot", "monotone_constraints", "interaction_constraints",
)  # fmt: skip
# Earlier releases count a category's characters and store that many bytes: "Zürich", "Åre" become "Züric", "hÅ".
_STORES_WHOLE_TEXT = (3, 4)
_LEAST_CODES = 1024
_LOGISTIC = {"classifier": "binary:logistic", "regressor": "reg:logistic"}
# A pickle begins with its protocol, and joblib may compress one with zlib, gzip, bz2, xz or lz4.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|x[\x01^\x9c\xda]|\x1f\x8b|BZh|\xfd7zXZ|\x04\"M\x18")


@dataclass(frozen=True)
class Given:
    """The arguments of ``Model.from_booster``, which say what a booster does not hold."""

    features: str | Sequence[str] | None = None
    label: str = "label"
    classes: Sequence[Value] | None = None
    categories: Mapping[str, Sequence[Value]] | None = None
    missing: float | None = None
    base_margin: str | Sequence[str] | None = None


def is_foreign(value: object) -> bool:
    """Whether it is one of XGBoost's own objects: a Booster, or an estimator or a Spark model that holds one."""
    return isinstance(value, xgboost.Booster) or hasattr(value, "get_booster")


@off_gpu
def describe(source: Any, given: Given, takes_codes: bool = False) -> tuple[bytes, Metadata]:
    """Returns the arguments of ``Model``. With ``takes_codes``, the data holds each category as the booster's code."""
    booster = _own_copy(source)
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if objective == "multi:softmax":
        # multi:softmax has the same trees, but hides the probabilities.
        booster.set_param("objective", objective := "multi:softprob")
    codes = _codes_of(booster) if takes_codes and not given.categories else {}
    is_vector = takes_codes and isinstance(given.features, str)
    features = _features(booster, given.features, given.categories, _version_of(source), codes, is_vector)

    width = len(predict_missing(booster))
    # Both logistic objectives grow the same trees. An estimator's kind decides between classes and a probability.
    if (kind := _kind_of_estimator(source, booster)) and objective in _LOGISTIC.values():
        booster.set_param("objective", objective := _LOGISTIC.get(kind, objective))
    count = class_count(objective, width)
    values = tuple(range(count)) if given.classes is None else _distinct(np.asarray(given.classes), "classes")
    if len(values) != count:
        raise ModelError(f"This booster has {count} classes, but {len(values)} are given. Give them all, in its order.")
    outputs = tuple(map(str, range(width))) if width > 1 and not count else ()
    margins = tuple(words_of(given.base_margin, "base_margin"))
    if margins and len(margins) != width:
        raise ModelError(
            f"base_margin has {plural(len(margins), 'column')}, and this booster needs {width}. Give those."
        )
    missing = getattr(source, "missing", None) if given.missing is None else given.missing
    missing = None if missing is None or math.isnan(missing) else float(missing)
    params = _params(source, booster) | {"objective": objective}
    metadata = Metadata(features, given.label, values, objective, missing, params, outputs, margins)
    if _stored_categories(booster):
        # We hand it codes, and it would refuse to train on those while it holds dictionaries of its own.
        bare = json.loads(booster.save_raw("json"), object_hook=_without_dictionaries)
        booster = xgboost.Booster(model_file=bytearray(json.dumps(bare).encode()))
    return bytes(booster.save_raw("ubj")), metadata


def _booster_of(source: Any) -> xgboost.Booster:
    return source if isinstance(source, xgboost.Booster) else source.get_booster()


def _kind_of_estimator(source: Any, booster: xgboost.Booster) -> str:
    """Returns ``classifier`` or ``regressor`` for a scikit-learn estimator or its file, and else an empty string."""
    if hasattr(source, "get_booster"):
        return "classifier" if hasattr(source, "classes_") else "regressor"
    stored = "{}" if is_foreign(source) else booster.attr("scikit_learn") or "{}"
    return str(json.loads(stored).get("_estimator_type", ""))


def _params(source: Any, copy: xgboost.Booster) -> dict[str, Any]:
    """Recovers the training parameters that are not XGBoost's defaults.

    A saved booster, and so ``copy``, keeps only the objective's parameters. The others come from a live ``source``.
    """

    def flat(booster: xgboost.Booster) -> dict[str, str]:
        found: dict[str, Any] = {}
        json.loads(booster.save_config(), object_hook=lambda part: found.update(part))
        return found

    stored = flat(copy)
    given = flat(_booster_of(source)) if is_foreign(source) else {}
    params = {name: stored[name] for name in _OBJECTIVE_PARAMS if name in stored}
    params |= {name: given[name] for name in _TREE_PARAMS if given.get(name) not in (None, stored.get(name))}
    return {name: _parsed(name, text) for name, text in params.items()}


def _parsed(name: str, text: str) -> Any:
    """Parses a value of ``save_config``, which spells every value as text, and a float32 in too many digits."""
    try:
        value = json.loads(text.translate(str.maketrans("()", "[]")), parse_float=lambda n: float(str(np.float32(n))))
    except ValueError:
        return text
    return value[0] if name in _OBJECTIVE_PARAMS and isinstance(value, list) and len(value) == 1 else value


def _without_dictionaries(part: dict[str, Any]) -> dict[str, Any]:
    return {key: [] for key in part} if "feature_segments" in part else part


def _own_copy(source: Any) -> xgboost.Booster:
    """Copies the booster to the CPU, with only the rounds that the source's own ``predict`` uses."""
    try:
        if isinstance(source, str | os.PathLike):
            if (file := Path(source).expanduser()).is_file():
                _check_file(file.read_bytes(), repr(os.fspath(source)))
            booster = xgboost.Booster(model_file=file)
        elif is_foreign(source):
            booster = xgboost.Booster(model_file=_booster_of(source).save_raw("ubj"))
        else:
            raise ModelError(f"A {type(source).__name__} is no booster. Give XGBoost's Booster, estimator or file.")
    except ValueError as error:
        # XGBoost's Python fails to decode its own message where that quotes a binary file.
        reason = "it is neither JSON nor UBJ" if isinstance(error, UnicodeError) else xgboost_reason(error)
        reason = reason.encode("ascii", "ignore").decode()[:150]
        raise ModelError(f"XGBoost cannot read this as a trained model: {reason}. Give one from save_model.") from error
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise ModelError("This booster is linear, and only trees are supported. Score it with XGBoost itself.")
    is_estimator = hasattr(source, "get_booster") or (booster.attr("scikit_learn") and not is_foreign(source))
    best = booster.attr("best_iteration")
    if not is_estimator or best is None:
        return booster
    kept = booster[: int(best) + 1]
    kept.set_attr(scikit_learn=booster.attr("scikit_learn"))
    return kept


def _check_file(content: bytes, what: str) -> None:
    if _PICKLE.match(content):
        raise ModelError(
            f"{what} is a pickle, or is compressed. Opening a pickle can run any code, so we do not. If you trust it, "
            "load it with pickle or joblib, and give that object."
        )
    check_whole(content, what)


def _version_of(source: Any) -> tuple[int, int]:
    """Returns the XGBoost release that wrote a file. Loading forgets that, so an object has the installed release."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 100, 0))
            end = file.read()
        if found := re.search(rb'"version"\s*:\s*\[\s*(\d+)\s*,\s*(\d+)', end):
            return int(found[1]), int(found[2])
        if found := re.search(rb"version\[#L.{8}i(.)i(.)", end, re.DOTALL):
            return ord(found[1]), ord(found[2])
    return xgboost_release()


def _features(
    booster: xgboost.Booster,
    given: str | Sequence[str] | None,
    categories: Mapping[str, Sequence[Value]] | None,
    version: tuple[int, int],
    codes: Mapping[int, tuple[int, ...]],
    is_vector: bool,
) -> tuple[Feature, ...]:
    width = booster.num_features()
    types = booster.feature_types or ["q"] * width
    names, held = words_of(given, "features"), list(booster.feature_names or ())
    if len(names) == 1 and (width > 1 or is_vector):
        if "c" in types and not codes:
            raise ModelError(
                f"This booster has categories among its {width:,} features, so it cannot read one column of vectors. "
                "Give Model.from_booster their columns in order, as features."
            )
        return (Feature(names[0], "vector", width=width, entries=tuple(held), coded=tuple(codes.items())),)
    names = list(map(str, _distinct(names or held, "features")))
    if len(names) != width:
        raise ModelError(
            f"This booster reads {plural(width, 'feature')}, and {len(names)} are named. "
            "Give Model.from_booster their columns in order, or one column of vectors, as features."
        )
    if names != held and sorted(names) == sorted(held):
        raise ModelError(f"This booster reads those features in the order {listing(held)}. Leave features out.")
    if stray := [name for name in categories or () if name not in names]:
        raise ModelError(f"categories names {listing(stray)}, which this booster does not read. Check the spelling.")
    if any(isinstance(values, set | frozenset) for values in (categories or {}).values()):
        raise ModelError("categories holds a set, which has no order. Give a list in the order of the codes.")
    known = {names[place]: values for place, values in codes.items()} | dict(categories or {})
    for name, stored in zip(names, _stored_categories(booster), strict=False):
        if name not in known and stored is not None:
            known[name] = _whole_values(name, stored, version)
    coded = [name for name, kind in zip(names, types, strict=True) if kind == "c"]
    if unknown := [name for name in coded if known.get(name) is None]:
        raise ModelError(
            f"This booster does not say what the codes of {listing(unknown)} stand for. "
            "Give Model.from_booster the values of each in order, as categories."
        )

    def feature(name: str) -> Feature:
        if known.get(name) is None:
            return Feature(name, "number")
        values = _distinct(np.asarray(known[name], dtype=object), f"the categories of {name!r}")
        return Feature(name, "text" if any(isinstance(value, str) for value in values) else "number", True, values)

    return tuple(map(feature, names))


def _distinct(given: Iterable[Any], what: str) -> tuple[Value, ...]:
    """The values as a model stores them, each of which stands for one place in the booster."""
    values = [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in given]
    if odd := [value for value in values if not isinstance(value, str | int | float | None)]:
        raise ModelError(
            f"Among {what} is a {type(odd[0]).__name__}, which a model cannot store. Give text or numbers."
        )
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise ModelError(f"Among {what}, {listing(repeated)} stands more than once. Give each once.")
    return tuple(values)


def _codes_of(booster: xgboost.Booster) -> dict[int, tuple[int, ...]]:
    """Returns each categorical input's codes, to well past the highest in a split. The trees do not say how many."""
    highest = {place: 0 for place, kind in enumerate(booster.feature_types or ()) if kind == "c"}

    def visit(tree: dict[str, Any]) -> dict[str, Any]:
        for node, members in category_splits(tree):
            place = tree["split_indices"][node]
            highest[place] = max([highest.get(place, 0), *tree["categories"][members]])
        return tree

    if highest:
        json.loads(booster.save_raw("json"), object_hook=visit)
    return {place: tuple(range(max(2 * code, _LEAST_CODES))) for place, code in sorted(highest.items())}


def _stored_categories(booster: Any) -> list[pa.Array | None]:
    """Returns each feature's categories, which XGBoost keeps from version 3.1 on if it trained on a pandas frame."""
    if not hasattr(booster, "get_categories") or booster.get_categories().empty():
        return []
    return [values for _, values in booster.get_categories(export_to_arrow=True).to_arrow()]


def _whole_values(name: str, stored: pa.Array, version: tuple[int, int]) -> list[Value]:
    cut = ModelError(
        f"XGBoost before 3.4 damages the names of categories outside ASCII, and {listing([name])} has some. "
        "Give Model.from_booster its values in order, as categories: those of the training column's .cat.categories."
    )
    try:
        values: list[Value] = stored.to_pylist()
    except UnicodeDecodeError as error:
        raise cut from error
    if version < _STORES_WHOLE_TEXT and not all(str(value).isascii() for value in values):
        raise cut
    return values
