"""Runs our code on an executor that need not have it installed.

This module is pickled by value into each task, so it imports only the standard library and pyspark.
The code it carries is imported under a name made from its digest: executors run exactly the driver's
version, whatever they have installed and whatever a reused Python worker ran before.
"""

import gc
import importlib
import importlib.abc
import importlib.util
import io
import json
import logging
import os
import pickle
import sys
import zipimport
import zlib
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from typing import Any

from pyspark import TaskContext

_SPARKS_ARCHIVES = ("pyspark", "py4j", "spark-core")


class _Sources(importlib.abc.SourceLoader):
    """An import finder and loader for source files that are held in memory."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if self.get_filename(name) in self._files else None

    def get_filename(self, name: str) -> str:
        package = name.replace(".", "/") + "/__init__.py"
        return package if package in self._files else name.replace(".", "/") + ".py"

    def get_data(self, path: str) -> bytes:
        return self._files[path].encode()


class _Renaming(pickle.Unpickler):
    """Unpickles classes and functions of ``xgb_magics`` from the copy that is imported as ``alias``."""

    alias: str

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("xgb_magics."):
            module = self.alias + module.removeprefix("xgb_magics")
        return super().find_class(module, name)


def _speed_up_later_tasks(has_imported: bool) -> None:
    """Saves about 0.1 s of housekeeping that PySpark does between two tasks of a reused Python worker."""
    if has_imported:
        # PySpark collects garbage after each task, which would visit every object of every imported module.
        gc.collect()
        gc.freeze()
    # Before Spark 4.3, PySpark makes each cached zip importer reread its archive. Python recreates them on demand.
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimport.zipimporter) and os.path.basename(finder.archive).startswith(_SPARKS_ARCHIVES):
            del sys.path_importer_cache[path]


class Shipped:
    """A task's function. Given a partition's items, it loads our code and calls ``function(items, spec, task)``."""

    def __init__(self, alias: str, sources: bytes, call: bytes, log_level: int) -> None:
        self._alias = alias
        self._sources = sources
        self._call = call
        self._log_level = log_level

    def __call__(self, items: Iterable[Any], **more: Any) -> Any:
        log = logging.getLogger("xgb_magics")
        log.setLevel(self._log_level)
        if not log.hasHandlers():
            # Standard error is the executor's log.
            log.addHandler(logging.StreamHandler())
        if self._alias not in sys.modules:
            files = json.loads(zlib.decompress(self._sources))
            sys.meta_path.append(_Sources({f"{self._alias}/{path}": text for path, text in files.items()}))
        reader = _Renaming(io.BytesIO(self._call))
        reader.alias = self._alias
        modules = len(sys.modules)
        function, spec, make_task = reader.load()
        _speed_up_later_tasks(len(sys.modules) > modules)
        # Databricks' Standard and serverless compute may give a task no context, or one without resources.
        if (context := TaskContext.get()) is None:
            return function(items, spec, make_task(int.from_bytes(os.urandom(4), "little") >> 1), **more)
        gpu = (context.resources() or {}).get("gpu")
        task = make_task(context.partitionId(), context.cpus() or 1, tuple(gpu.addresses if gpu else ()))
        return function(items, spec, task, **more)
