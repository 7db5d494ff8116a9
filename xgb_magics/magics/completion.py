"""Tab completion on a magic's line: flags, their choices, DataFrames, tables and their columns."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Mapping
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher
from IPython.core.interactiveshell import InteractiveShell

from ..core.errors import ParameterError
from ..core.log import swallowed
from ..flags import Parser
from .line import split

_IDENTIFIER = "xgb_magics.flags"
# The finished words at the start of a line. A quote that is still open belongs to the last word, spaces and all.
_WORDS = re.compile(r"""(?:(?:[^\s,'"]|'[^']*'|"[^"]*")*[\s,])*""")


def register_completer(shell: InteractiveShell, parsers: Mapping[str, Parser]) -> None:
    @context_matcher(identifier=_IDENTIFIER, priority=100)  # type: ignore[untyped-decorator]
    def complete(context: CompletionContext) -> dict[str, Any]:
        match = re.match(r"\s*(?:\w+\s*=\s*)?%%?(\w+)\s(.*)", context.text_until_cursor)
        found: list[str] = []
        if match and match[1] in parsers:
            # A DataFrame of a stopped session raises when asked for its columns.
            with swallowed("Completing a flag"):
                typed, found = candidates(parsers[match[1]], match[2], shell.user_ns)
                # IPython replaces its own idea of the word, which ends at any dash, dot or comma.
                stem = match[2][: len(match[2]) - len(typed)]
                cut = len(match[2]) - len(context.token)
                found = [(stem + word)[cut:] for word in found]
                # The editor may have closed the quote already.
                closing = context.line_with_cursor[context.cursor_position :][:1]
                found = [word.removesuffix(closing) if typed[:1] == closing in ("'", '"') else word for word in found]
        return {"completions": [SimpleCompletion(word, type="param") for word in found], "suppress": bool(found)}

    completer: Any = shell.Completer
    others = [m for m in completer.custom_matchers if getattr(m, "matcher_identifier", None) != _IDENTIFIER]
    completer.custom_matchers[:] = [*others, complete]


def candidates(parser: Parser, line: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Returns the unfinished word at the end of ``line``, and the words that could replace it."""
    typed = _WORDS.sub("", line, count=1)
    try:
        words = split(line[: len(line) - len(typed)])
    except ParameterError:
        return typed, []
    if typed.startswith("-"):
        return typed, [flag for flag in parser.flags if flag.startswith(typed)]
    quote = typed[0] if typed.startswith(("'", '"')) else ""
    start = typed.removeprefix(quote)
    offered = _offered(parser, words, line[: len(line) - len(typed)].endswith(","), variables, start)
    found = [word for word in offered if word.startswith(start) and not (quote and quote in word)]
    return typed, [
        f"{quote}{word}{quote}" if quote or re.fullmatch(r"[\w.-]+", word) else shlex.quote(word) for word in found
    ]


def _session() -> Any:
    """The running SparkSession, or None. Completion must neither start Spark nor import pyspark."""
    return (sql := sys.modules.get("pyspark.sql")) and sql.SparkSession.getActiveSession()


def _tables(start: str) -> list[str]:
    """The views and tables of the current schema, or of the one that the word begins with."""
    schema, dot, _ = start.rpartition(".")
    with swallowed("Listing the tables"):
        if (spark := _session()) and re.fullmatch(r"[\w.]*", schema):
            rows = spark.sql(f"SHOW TABLES IN {schema}" if schema else "SHOW TABLES").collect()
            return [f"{schema}{dot}{row.tableName}" for row in rows if not (schema and row.isTemporary)]
    return []


def _columns(name: str, variables: Mapping[str, Any]) -> list[str]:
    if type(variables.get(name)).__name__ == "DataFrame":
        return [str(column) for column in variables[name].columns]
    return list(_session().table(name).columns) if name in _tables(name) else []


def _offered(parser: Parser, words: list[str], in_list: bool, variables: Mapping[str, Any], start: str) -> list[str]:
    """All that may follow the finished ``words``. ``in_list`` is true right after a comma."""

    def holding(*types: str) -> list[str]:
        return [name for name, value in variables.items() if type(value).__name__ in types and name[0] != "_"]

    frames, models = holding("DataFrame"), holding("Run", "Search", "Model", "Booster")
    flags = [index for index, word in enumerate(words) if word in parser.flags]
    if not flags:
        wanted = [action.dest for action in parser._actions if not action.option_strings]
        if wanted == ["runs"]:
            return holding("Run")
        wanted = wanted[len(words) :]
        if not wanted:
            return list(parser.flags)
        return models if wanted[0] == "model" else frames + _tables(start)
    action = parser.flags[words[flags[-1]]]
    if action.nargs == 0 or (flags[-1] < len(words) - 1 and action.nargs != "+" and not in_list):
        return list(parser.flags)
    if action.metavar in ("COLUMN", "ROWS"):
        columns = _columns(next((word for word in words if word in frames), words[0]), variables)
        return columns if action.metavar == "COLUMN" else frames + columns + _tables(start)
    return list(action.choices or {"VARIABLE": holding("dict"), "MODEL": models}.get(str(action.metavar), []))
