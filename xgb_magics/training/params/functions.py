"""Takes the callbacks, and the objective and the metrics that are functions, out of the parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from typing import Any

from xgboost.callback import TrainingCallback

from ...core.errors import ParameterError, shorten
from ...core.functions import Function, Functions
from .aliases import native_name
from .function_digest import digest_of

_ROLES = {"obj": "obj", "objective": "obj", "custom_metric": "custom_metric", "eval_metric": "custom_metric"}


def split_functions(params: Mapping[str, Any]) -> tuple[dict[str, Any], Functions]:
    plain = dict(params)
    found: dict[str, list[Function]] = {"obj": [], "custom_metric": []}
    callbacks: list[Function] = []
    for name, value in params.items():
        if value is None or (native := native_name(name)) not in (*_ROLES, "callbacks"):
            continue
        values = list(value) if isinstance(value, list | tuple) else [value]
        if native == "callbacks":
            callbacks, plain[name] = list(map(_callback, values)), None
            continue
        names = [each for each in values if not _is_function(each)]
        if names and native in found:
            raise ParameterError(f"{name} must be a function, but is {shorten(repr(names[0]), 40)}. Define it first.")
        if len(names) < len(values):
            found[_ROLES[native]] += [_wrap(each, native in found) for each in values if _is_function(each)]
            plain[name] = names or None
    if len(found["obj"]) > 1:
        raise ParameterError("Two functions are given as the objective. Keep one of them.")
    return plain, Functions(next(iter(found["obj"]), None), tuple(found["custom_metric"]), tuple(callbacks))


def _is_function(value: object) -> bool:
    return callable(value) or isinstance(value, Function)


def _callback(callback: object) -> Function:
    if not isinstance(callback, TrainingCallback | Function):
        raise ParameterError(f"callbacks takes instances of xgboost.callback.TrainingCallback, but has {callback!r}.")
    name = type(callback).__name__
    return callback if isinstance(callback, Function) else Function(name, _pickled(callback, name), True)


def _pickled(function: object, name: str) -> bytes:
    from pyspark import cloudpickle

    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise ParameterError(
            f"The function {name} cannot be sent to the workers: {shorten(str(error), 150)}. "
            "Let it use only plain values, and no DataFrame or session."
        ) from error


def _wrap(function: Any, spelt_natively: bool) -> Function:
    if isinstance(function, Function):
        return function
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__).strip("<>")
    code, digest = _pickled(function, name), digest_of(function)
    first, second, *_ = (*inspect.signature(function).parameters, "", "")
    if re.fullmatch(r"y|y_?true|labels?|actuals?|targets?|truth", first):
        return Function(name, code, False, digest)
    return Function(name, code, spelt_natively or bool(re.search(r"^d|matrix|data|train", second)), digest)
