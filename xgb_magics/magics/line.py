"""Splits a magic's line into words, parses them, and looks up the user's variables that they name."""

from __future__ import annotations

import argparse
import keyword
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ..core.errors import ParameterError, suggestion
from ..flags import Parser

_VARIABLE = re.compile(r"\$(\w+)|\{(\w+)\}")


def split(line: str) -> list[str]:
    """Splits as a shell does, but a backslash is an ordinary character and only a lone ``#`` starts a comment."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.escape = lexer.commenters = ""
    words: list[str] = []
    try:
        while not re.match(r"\s*#(\s|$)", line[lexer.instream.tell() :]) and (word := lexer.get_token()) is not None:  # type: ignore[attr-defined]
            words.append(word)
    except ValueError:
        raise ParameterError("A quote on the magic's line is not closed. Close it.") from None
    return words


def parse(parser: Parser, line: str, variables: Mapping[str, Any]) -> argparse.Namespace | None:
    """The arguments, or None when help was asked for and has been printed."""
    words = split(line)
    if {"-h", "--help"} & set(words):
        print(parser.format_help())
        return None
    arguments = parser.read([part for word in words for part in _expand(word, variables)])
    name = getattr(arguments, "output", None)
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise ParameterError(f"-o takes a variable's name, such as run, but got {name!r}.")
    return arguments


def _expand(word: str, variables: Mapping[str, Any]) -> list[str]:
    """A whole word ``$name`` or ``{name}`` becomes that variable's value, which is never parsed again."""
    match = _VARIABLE.fullmatch(word)
    if match is None:
        return [word]
    name = match[1] or match[2]
    if name not in variables:
        raise ParameterError(f"There is no variable {name!r}.{suggestion(name, variables) or ' Define it first.'}")
    value = variables[name]
    if is_name_list(value):
        return list(value)
    return [str(value)] if isinstance(value, str | int | float | os.PathLike) else [name]


def is_name_list(value: object) -> bool:
    is_list = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    return is_list and all(isinstance(item, str) for item in value)  # type: ignore[attr-defined]


def lookup(word: str, variables: Mapping[str, Any]) -> Any:
    """The variable, or attribute of one such as ``run.model``, that a word names; else the word itself."""
    first, *rest = word.split(".")
    if first not in variables:
        return word
    value = variables[first]
    for attribute in rest:
        # `loans.parquet` is a file and `sales.orders` a table, also beside DataFrames called loans and sales.
        if hasattr(value, "columns") or not hasattr(value, attribute):
            return word
        value = getattr(value, attribute)
    return value


def stands_alone(magic: str, cell: str) -> bool:
    """Whether the cell ends with that line magic, and never assigns its result to a variable."""
    lines = [line.strip() for line in cell.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    uses = [line for line in lines if magic in line]
    return bool(uses) and uses[-1] is lines[-1] and all(line.startswith(f"%{magic}") for line in uses)
