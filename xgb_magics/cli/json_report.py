"""--json: writes a command's results and warnings to a file for a scheduler, however the command ends."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..core.errors import CheckFailed, XGBMagicsError
from ..core.log import swallowed
from ..core.text.redaction import hidden_in_text
from ..flags import Parser


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="where to write the figures and warnings, also on a failure")


@contextlib.contextmanager
def recording(parser: Parser, words: list[str]) -> Iterator[tuple[argparse.Namespace, dict[str, Any]]]:
    """Yields the parsed arguments and the document for the command to fill."""
    with recording_wrong_flags(words):
        arguments = parser.read(words)
    with _document(arguments.json) as document:
        yield arguments, document


@contextlib.contextmanager
def recording_wrong_flags(words: list[str]) -> Iterator[None]:
    """Records a failure to make sense of the command line."""
    try:
        yield
    except XGBMagicsError as error:
        finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument("--json", nargs="?")
        with swallowed("Recording a wrong flag", XGBMagicsError), _document(finder.parse_known_args(words)[0].json):
            raise
        raise error from None


@contextlib.contextmanager
def _document(path: str | None) -> Iterator[dict[str, Any]]:
    """The file is written at the start too, so that an earlier job's file is never taken for this job's."""
    document: dict[str, Any] = {"status": "running", "error": None, "warnings": []}
    if path is None:
        yield document
        return
    _write(path, document)
    usual, shown = warnings.showwarning, []

    def show(message: Warning | str, category: type[Warning], *more: Any, **keywords: Any) -> None:
        if category is UserWarning:
            shown.append(str(message))
        usual(message, category, *more, **keywords)

    warnings.showwarning = show
    try:
        yield document
        if document["status"] == "running":
            document["status"] = "ok"
    except BaseException as error:
        document["status"] = "check failed" if isinstance(error, CheckFailed) else "failed"
        document["error"] = str(error) if isinstance(error, XGBMagicsError) else hidden_in_text(repr(error))
        raise
    finally:
        warnings.showwarning = usual
        _write(path, document | {"warnings": list(dict.fromkeys([*document["warnings"], *shown]))})


def attributes(result: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


def published(table: Any) -> Any:
    """A table of groups or segments, without those of a few rows, whose keys and labels it would give away."""
    from ..schema.categories import LEAST_AGGREGATED

    return table[table["rows"] >= LEAST_AGGREGATED]


def _write(path: str, document: Mapping[str, Any]) -> None:
    from ..storage.outputs import JSON

    JSON.write(path, json.dumps(_plain(document), indent=1, allow_nan=False, default=str).encode())


def _plain(value: Any) -> Any:
    """Converts a value for JSON: a pandas frame becomes a list of records, and NaN or infinity becomes null."""
    if hasattr(value, "columns"):
        return _plain(value.to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
