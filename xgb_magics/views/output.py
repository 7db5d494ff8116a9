"""Where messages and reports go: into a notebook's cell, or to a terminal."""

from __future__ import annotations

import sys
from typing import Any

from ..core.ipython import running_shell


def notebook_shell() -> Any:
    """The kernel's shell, or None in a script or a terminal IPython."""
    shell = running_shell()
    return shell if getattr(shell, "kernel", None) is not None else None


def say(message: str) -> None:
    # A notebook paints stderr red; in a terminal, stdout is for results.
    print(message, file=sys.stdout if notebook_shell() else sys.stderr, flush=True)


def show(report: object) -> None:
    """Displays an object as HTML in a notebook, and as its repr elsewhere."""
    if notebook_shell():
        from IPython.display import display

        display(report)
    else:
        say(repr(report))
