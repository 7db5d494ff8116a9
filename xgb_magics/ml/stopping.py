"""How a fit stops: on the caller's thread, or in the thread pool of Spark's CrossValidator or TrainValidationSplit.

An interrupt reaches only the tuner, which leaves its pool running. Spark has no way to tell a fit of that, so the fit
looks whether the tuner's call is still on the stack of some thread.
"""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..api.run import Run
from ..core.errors import KEPT_IN, TrainingError, plural
from ..core.ipython import running_shell

_TUNERS = "pyspark.ml.tuning"
_INTERRUPTED = "The tuner was interrupted, and its fits were stopped."
_LOOK_SECONDS = 0.2

# The validation rows of tuners with a stopped fit. A pool starts its next fit before the tuner has got that error.
_with_stopped_fit: weakref.WeakSet[Any] = weakref.WeakSet()


class _OneLine:
    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class FitStopped(_OneLine, TrainingError):
    """Raised on a pool's thread, which a KeyboardInterrupt would end without telling whoever waits for it."""


class FitInterrupted(_OneLine, KeyboardInterrupt):
    """Raised on the main thread, so that a loop which catches the errors of its fits ends too."""

    run: Run | None = None


def stopped(run: Run | None) -> BaseException:
    """Returns the error that a stopped fit raises. Otherwise a tuner would compare a model that was cut short."""
    if (rows := _validation_rows()) is not None:
        _with_stopped_fit.add(rows)
    kept = ""
    if run and run.model:
        way = f"import xgb_magics; xgb_magics.runs({run._state.number})[0].model"
        kept = f" Its model of {plural(run.model.rounds, 'round')} is {KEPT_IN}. In a cell, this gives it: {way}"
    kind = FitInterrupted if threading.current_thread() is threading.main_thread() else FitStopped
    error = kind(f"The fit was stopped.{kept}")
    error.run = run if kept else None
    return error


def tuner_is_waiting() -> Callable[[], bool] | None:
    """Returns a test of whether this thread's tuner still wants the fit, or None if there is no tuner."""
    if (rows := _validation_rows()) is None:
        return None

    def is_waiting() -> bool:
        if rows in _with_stopped_fit:
            return False
        calls = (_tuner_frame(frame, "_fit") for frame in sys._current_frames().values())
        return any(call is not None and call.f_locals.get("validation") is rows for call in calls)

    return is_waiting


def stop_without_tuner(run: Run, is_waiting: Callable[[], bool]) -> None:
    """Returns at once, and stops the run if the tuner leaves before it ends."""

    def watch() -> None:
        while not run._work.done.wait(_LOOK_SECONDS):
            if not is_waiting():
                run.stop()
                return

    threading.Thread(target=watch, name="xgb-magics-tuner-watch", daemon=True).start()
    _show_interrupt_as_one_line()


def _validation_rows() -> Any:
    """Returns the validation DataFrame of this thread's tuner, or None. It identifies the tuner to its tasks."""
    task = _tuner_frame(sys._getframe(), "singleTask")
    return task and task.f_locals.get("validation")


def _tuner_frame(innermost: FrameType, function: str) -> FrameType | None:
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    return next((f for f in frames if f.f_code.co_name == function and f.f_globals.get("__name__") == _TUNERS), None)


def _show_interrupt_as_one_line() -> None:
    """Hides the traceback of an interrupt in the running cell, unless the user has an exception handler."""
    if (shell := running_shell()) is None or shell.custom_exceptions:
        return

    def show(shell: Any, kind: type, error: Any, trace: Any, **_: Any) -> None:
        error._render_traceback_ = lambda: [f"KeyboardInterrupt: {_INTERRUPTED}"]
        shell.showtraceback((kind, error, trace))

    def forget(_: object) -> None:
        shell.events.unregister("post_run_cell", forget)
        shell.custom_exceptions = ()

    shell.set_custom_exc((KeyboardInterrupt,), show)
    shell.events.register("post_run_cell", forget)
