"""Stores a magic's result in its ``-o`` variable, which keeps the last run or search that has a model."""

from __future__ import annotations

import weakref
from typing import Any

from ..core.errors import KEPT_IN, CheckFailed, XGBMagicsError

# For each run or search that has no model yet, the one that it replaced in its variable.
_replaced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def store(variables: dict[str, Any], name: str, result: Any) -> None:
    """Assigns the result at once, so that a run in the background can be stopped and waited for.

    If a run or a search then ends with no model, the variable goes back to the earlier one.
    """
    from ..api.models import is_run_or_search

    earlier = variables.get(name)
    variables[name] = result
    if not (is_run_or_search(result) and is_run_or_search(earlier)):
        return
    _replaced[result] = earlier

    def settle() -> None:
        if result.model is not None:
            _replaced.pop(result, None)
        elif id(variables.get(name)) == id(result) and (kept := _last_good(result)) is not None:
            variables[name] = kept
            note = f"This has no model, so {name} still holds the earlier one."
            result._work.events.note(note)
            if result._work.done.is_set():
                from ..views.output import say

                say(note)

    result._work.epilogues.append(settle)
    if result._state.status != "running":
        settle()


def keep_from(error: XGBMagicsError, variables: dict[str, Any], name: str | None) -> None:
    """Stores the evaluation or run that an error carries, since the user sees only its message.

    An unfinished run goes to NAME_partial, so that it never replaces a finished one.
    """
    if isinstance(error, CheckFailed) and name and hasattr(error.result, "metrics"):
        variables[name] = error.result
    if error.run is not None:
        name = name if name and error.run.status == "finished" else f"{name or 'run'}_partial"
        variables[name], error.args = error.run, (str(error).replace(KEPT_IN, f"kept in {name}.model"),)


def _last_good(result: Any) -> Any:
    while (result := _replaced.get(result)) is not None:
        if result.model is not None or result._state.status == "running":
            return result
    return None
