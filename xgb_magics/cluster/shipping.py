"""Wraps a function of ``worker/`` so that Spark can run it anywhere."""

from __future__ import annotations

import functools
import hashlib
import json
import pickle
import warnings
import zlib
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Any, TypeVar

from pyspark import cloudpickle

from ..worker.task import Task
from . import bootstrap

Spec = TypeVar("Spec")

cloudpickle.register_pickle_by_value(bootstrap)
# PySpark says this on every use of Arrow, though the Spark versions that say it get no pandas from us.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


@functools.cache
def _bundle() -> tuple[str, bytes]:
    files = {"__init__.py": ""}
    for package in ("core", "worker"):
        for entry in resources.files("xgb_magics").joinpath(package).iterdir():
            if entry.name.endswith(".py"):
                files[f"{package}/{entry.name}"] = entry.read_text(encoding="utf-8")
    sources = zlib.compress(json.dumps(files, sort_keys=True).encode())
    return f"_xgb_magics_{hashlib.sha256(sources).hexdigest()[:12]}", sources


def ship(function: Callable[[Iterable[Any], Spec, Task], Iterable[Any]], spec: Spec) -> bootstrap.Shipped:
    return bootstrap.Shipped(*_bundle(), pickle.dumps((function, spec, Task)))
