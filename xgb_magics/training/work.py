"""``Work``: the background thread of a run or a search, which always signals its completion."""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable

from ..cluster.errors import as_ours
from ..cluster.jobs import start_thread
from ..core.errors import shorten
from ..core.ipython import running_shell
from ..core.log import swallowed
from .control import Abandoned, Control
from .events import Ended, Events
from .records import Status


def is_exiting() -> bool:
    """Whether Python is shutting down. A kernel that restarts ends its workers' processes before its own threads."""
    shell = running_shell()
    return bool(getattr(shell, "exit_now", False)) or not threading.main_thread().is_alive()


class Work(abc.ABC):
    """``checked`` is set once the columns and the cluster are checked. ``epilogues`` run before ``done`` is set."""

    def __init__(self, events: Events) -> None:
        self.events, self.control = events, Control()
        self.error: BaseException | None = None
        self.epilogues: list[Callable[[], None]] = []
        self.checked, self.done = threading.Event(), threading.Event()

    def stop(self, force: bool = False) -> None:
        self.control.stop.set()
        if force:
            self.control.abandon.set()

    @abc.abstractmethod
    def _work(self) -> Status:
        """Returns how it has ended, or raises."""

    @abc.abstractmethod
    def _clean_up(self) -> None: ...

    def start(self) -> None:
        start_thread(self._run, f"xgb-magics-{type(self).__name__.lower()}")

    def _run(self) -> None:
        status: Status = "failed"
        try:
            status = self._work()
        except Abandoned:
            status = "stopped"
        except BaseException as error:  # noqa: BLE001
            self.error = as_ours(error)
        finally:
            try:
                with swallowed("The clean-up"):
                    self._clean_up()
                self.events.emit(Ended(status, None if self.error is None else shorten(str(self.error), 1000)))
                while self.epilogues:
                    with swallowed("An epilogue"):
                        self.epilogues.pop(0)()
            finally:
                self._let_go()
                self.checked.set()

    def _let_go(self) -> None:
        self.done.set()
