"""Chooses how a run's progress is shown, and has the views that are plain text."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tqdm import tqdm

from ..monitor.state import RunState
from .output import notebook_shell, say
from .panel import RUN_LOOK, EarlierRun, Look


class View(Protocol):
    def update(self, state: RunState) -> None: ...

    def close(self, state: RunState, keep: bool) -> None: ...


def open_view(
    plain: bool,
    stop: Callable[[], None],
    background: bool,
    look: Look = RUN_LOOK,
    earlier_runs: Sequence[EarlierRun] = (),
) -> View:
    if notebook_shell():
        from .dashboard import Dashboard

        # An interrupt reaches only the main thread, which may by now be running another cell.
        needs_own_button = background or threading.current_thread() is not threading.main_thread()
        return CellLine(look) if plain else Dashboard(stop, needs_own_button, look, earlier_runs)
    return TerminalBar(look) if sys.stderr.isatty() else LogLines(look)


class CellLine:
    """A line of text under a notebook cell, which is rewritten and finally replaced by the summary."""

    def __init__(self, look: Look) -> None:
        self._look = look
        self._handle: Any = None
        self._shown = ""

    def update(self, state: RunState) -> None:
        self._show(self._look.line(state))

    def close(self, state: RunState, keep: bool) -> None:
        self._show(self._look.summary(state) if keep else "")

    def _show(self, content: str) -> None:
        from IPython.display import display

        if content == self._shown:
            return
        self._shown = content
        if self._handle is None:
            self._handle = display({"text/plain": content}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": content}, raw=True)


class TerminalBar:
    def __init__(self, look: Look) -> None:
        self._look = look
        self._bar: tqdm[Any] | None = None

    def update(self, state: RunState) -> None:
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar:16}| {desc}"
            self._bar = tqdm(total=1, bar_format=layout, leave=False, dynamic_ncols=True)
        self._bar.n = self._look.share(state)
        self._bar.set_description_str(self._look.line(state))

    def close(self, state: RunState, keep: bool) -> None:
        if self._bar is not None:
            self._bar.close()
        _print_summary(state, self._look)


class LogLines:
    """Prints a line now and then, for output that goes to a file."""

    SECONDS = 10.0

    def __init__(self, look: Look) -> None:
        self._look = look
        self._due = self.SECONDS

    def update(self, state: RunState) -> None:
        if state.seconds >= self._due:
            self._due = state.seconds + self.SECONDS
            say(self._look.line(state))

    def close(self, state: RunState, keep: bool) -> None:
        _print_summary(state, self._look)


def _print_summary(state: RunState, look: Look) -> None:
    # A failure is not printed, since its error is being raised, or will be by Run.wait.
    if state.status != "failed":
        print(look.summary(state), flush=True)
