"""Ships a function of ours, with a copy of its code, to executors that lack this package.

The copy is imported under a name that is made from its digest, so executors run the driver's exact code. That is why
the packages from ``worker`` down must use relative imports.
"""

from __future__ import annotations

import functools
import io
import json
import pickle
import re
import warnings
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pyspark import cloudpickle

from ..core.log import log
from ..core.package import COPY_PATTERN, WORKER_PACKAGES, copy_of
from ..worker.ingest.ascii import from_ascii
from ..worker.task import Task
from . import bootstrap

Spec = TypeVar("Spec")

cloudpickle.register_pickle_by_value(bootstrap)
# PySpark warns on every use of Arrow, though we pass no pandas to the Spark versions that warn.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


@functools.cache
def _compressed_copy(whole: bool) -> tuple[str, bytes]:
    name, files = copy_of(None if whole else WORKER_PACKAGES)
    return name, zlib.compress(json.dumps(files).encode())


def ship(function: Callable[[Iterable[Any], Spec, Task], Iterable[Any]], spec: Spec) -> bootstrap.Shipped:
    """Wraps ``function`` for a Spark task. One from outside WORKER_PACKAGES takes all of our code along."""
    whole = function.__module__.split(".")[1] not in WORKER_PACKAGES
    return bootstrap.Shipped(*_compressed_copy(whole), pickle.dumps((function, spec, Task)), log.getEffectiveLevel())


class _Returning(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(re.sub(f"^{COPY_PATTERN}", "xgb_magics", module), name)


def returned(result: bytes | str) -> Any:
    """Unpickles a shipped function's result, with this process's classes in place of the shipped copy's."""
    return _Returning(io.BytesIO(from_ascii(result.encode()) if isinstance(result, str) else result)).load()
