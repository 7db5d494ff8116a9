"""Runs our code on an executor that need not have it installed.

This module is pickled by value into each task, so it imports only the standard library and pyspark.
The code it carries is imported under a name made from its digest: executors run exactly the driver's
version, whatever they have installed and whatever a reused Python worker ran before.
"""

import importlib
import importlib.abc
import importlib.util
import io
import json
import logging
import pickle
import sys
import zlib
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from typing import Any

from pyspark import TaskContext


class _Sources(importlib.abc.SourceLoader):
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
    alias: str

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("xgb_magics."):
            module = self.alias + module.removeprefix("xgb_magics")
        return super().find_class(module, name)


class Shipped:
    """``function(items, spec, task)``, called with the items alone."""

    def __init__(self, alias: str, sources: bytes, call: bytes, log_level: int) -> None:
        self._alias = alias
        self._sources = sources
        self._call = call
        self._log_level = log_level

    def __call__(self, items: Iterable[Any]) -> Any:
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
        function, spec, make_task = reader.load()
        context = TaskContext.get()
        assert context is not None
        gpu = context.resources().get("gpu")
        return function(
            items, spec, make_task(context.partitionId(), context.cpus(), tuple(gpu.addresses if gpu else ()))
        )
