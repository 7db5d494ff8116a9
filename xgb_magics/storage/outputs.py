"""Writes a single file where the user asks: aside first, and only over an earlier file of its kind."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import ModelError, ParameterError, XGBMagicsError
from .folders import Folder, folder_at, is_remote, why

Target = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    """A kind of file that we write. Its first bytes match ``beginning``."""

    name: str
    beginning: bytes
    error: type[XGBMagicsError] = ParameterError

    def check(self, path: Target) -> None:
        """Raises unless such a file can be written there. A command calls this before it does any work."""
        if not _is_stream(path):
            self._checked(path)

    def write(self, path: Target, content: bytes) -> None:
        """If this fails, an earlier file stays as it was."""
        if _is_stream(path):
            with self._unwritten(path):
                Path(path).write_bytes(content)
            return
        folder, file = self._checked(path)
        with self._unwritten(path):
            folder.write({file: content})

    def _checked(self, path: Target) -> tuple[Folder, str]:
        name = os.path.expanduser(path)
        parent, slash, file = (os.path.realpath(name) if os.path.islink(name) else name).rpartition("/")
        folder = folder_at(parent + slash or ".")
        with self._unwritten(path):
            folder.check_writable()
            if not file or (folder.has(file) and not folder.is_file(file)):
                raise OSError("it is a folder")
            if folder.has(file) and (found := folder.beginning(file, 4096)) and not re.match(self.beginning, found):
                raise OSError(f"a file is there that is not {self.name} of xgb_magics, and it would be lost")
        return folder, file

    @contextlib.contextmanager
    def _unwritten(self, path: Target) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.error(f"{os.fspath(path)!r} cannot be written: {why(error)}. Choose another path.") from error


PAGE = Kind("a report", rb'(?s)<!doctype html>\n.*<link rel="icon" href="data:,">\n<style>\n:root\{color-scheme:')
JSON = Kind("a JSON summary", rb'\{\s*"status": "[a-z ]+",\s*"error": ')
ONNX = Kind("an ONNX graph", rb"(?s)\x08.\x12\x0axgb_magics", ModelError)


def _is_stream(path: Target) -> bool:
    """Whether it is a pipe or a device, such as /dev/stdout."""
    return not is_remote(path) and os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
