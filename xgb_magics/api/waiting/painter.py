"""Redraws a run's live view, on the waiting thread or on one of its own."""

from __future__ import annotations

import contextvars
import threading
import time

from ...core.errors import TrainingError
from ...core.log import swallowed
from ...core.notes import mark_as_shown
from ...monitor.monitor import Monitor
from ...monitor.state import RunState
from ...training.work import Work
from ...views.live import View

DRAW_SECONDS = 0.26
SLOWEST_DRAW_SECONDS = 0.7
# The share of one core that drawing may take before it is done less often.
DRAW_SHARE = 0.005


class Painter:
    """A view that fails never fails a run."""

    def __init__(self, work: Work, monitor: Monitor[RunState], view: View) -> None:
        self._work = work
        self._monitor = monitor
        self._view = view
        self.pause = DRAW_SECONDS

    def draw(self) -> None:
        began = time.thread_time()
        with swallowed("Drawing the panel"):
            self._view.update(self._monitor.state)
        self.pause = min(max((time.thread_time() - began) / DRAW_SHARE, DRAW_SECONDS), SLOWEST_DRAW_SECONDS)

    def show_again(self) -> bool:
        """Shows the view under the running cell too, if it is a live panel."""
        return bool((show := getattr(self._view, "show", None)) and show(self._monitor.state))

    def close(self, error_is_raised: bool) -> None:
        """Shows the result. A user's mistake that is about to be raised is one line, and gets no panel above it."""
        error, state = self._work.error, self._monitor.state
        mistake = error is not None and not isinstance(error, TrainingError) and not state.has_boosted
        with swallowed("Closing the panel"):
            self._view.close(state, keep=not (mistake and error_is_raised))
        if state.rounds:
            mark_as_shown(state.reasons)

    def continue_in_background(self) -> None:
        """Goes on drawing on a thread. The first drawing is made here, so that it lands under the calling cell."""

        def paint() -> None:
            while not self._work.done.wait(self.pause):
                self.draw()
            self.close(error_is_raised=False)

        self.draw()
        # The context holds the cell that a kernel attributes output to.
        threading.Thread(
            target=contextvars.copy_context().run, args=(paint,), name="xgb-magics-view", daemon=True
        ).start()
