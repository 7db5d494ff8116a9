"""Tab completion on a magic's line: flags, their choices, DataFrames and their columns."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher
from IPython.core.interactiveshell import InteractiveShell

from ..core.errors import ParameterError
from ..core.log import swallowed
from ..flags import Parser
from .line import split

_IDENTIFIER = "xgb_magics.flags"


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
        return {"completions": [SimpleCompletion(word, type="param") for word in found], "suppress": bool(found)}

    completer: Any = shell.Completer
    others = [m for m in completer.custom_matchers if getattr(m, "matcher_identifier", None) != _IDENTIFIER]
    completer.custom_matchers[:] = [*others, complete]


def candidates(parser: Parser, line: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The unfinished end of ``line``, and the words that could replace it."""
    typed = re.split(r"[\s,]", line)[-1]
    try:
        words = split(line[: len(line) - len(typed)])
    except ParameterError:
        return typed, []
    if typed.startswith("-"):
        return typed, [flag for flag in parser.flags if flag.startswith(typed)]
    offered = _offered(parser, words, line[: len(line) - len(typed)].endswith(","), variables)
    start = typed.lstrip("'\"")
    return typed, [
        word if re.fullmatch(r"[\w.-]+", word) else shlex.quote(word) for word in offered if word.startswith(start)
    ]


def _offered(parser: Parser, words: list[str], in_list: bool, variables: Mapping[str, Any]) -> list[str]:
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
        return models if wanted[0] == "model" else frames
    action = parser.flags[words[flags[-1]]]
    if action.nargs == 0 or (flags[-1] < len(words) - 1 and action.nargs != "+" and not in_list):
        return list(parser.flags)
    data = next((variables[word] for word in words if word in frames), None)
    columns = [] if data is None else [str(column) for column in data.columns]
    by_kind = {"COLUMN": columns, "ROWS": frames + columns, "VARIABLE": holding("dict"), "MODEL": models}
    return list(action.choices or by_kind.get(str(action.metavar), []))
