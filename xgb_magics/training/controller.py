"""A whole run on Spark, on a thread of its own, and the clean-up after it however it ends."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from ..cluster.errors import as_ours
from ..cluster.jobs import start_thread
from ..core.channel import HOST_SETTING
from ..core.errors import KEPT_IN, DataError, ParameterError, XGBMagicsError, plural, shorten
from ..model.model import Model
from ..monitor.state import RunState, Status
from .fit import Abandoned, Control, describe, evaluate, fit
from .params.validation import Settings
from .recovery.checkpoint import Checkpoint
from .recovery.retries import run_with_retries
from .recovery.snapshot import SnapshotStore
from .workers.group import OutOfReach, RunContext, WorkerGroup
from .workers.keeping import Keep, Keeping


class Controller:
    def __init__(
        self,
        worker_group: WorkerGroup,
        settings: Settings,
        state: RunState,
        keep: Keep | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.settings = settings
        # Dropped at the end, since a Run outlives its data.
        self._work: tuple[WorkerGroup, Keep | None] | None = (worker_group, keep)
        self._checkpoint = checkpoint
        self._snapshots = (
            SnapshotStore(checkpoint.stored, checkpoint.offer, is_stored=True) if checkpoint else SnapshotStore()
        )
        self._snapshots.rewind(state)
        self.state = state
        state.params = settings.as_params(settings.booster)
        self.control = Control()
        self.model: Model | None = None
        # Called once the state has ended, before anyone who waits is let go.
        self.epilogue: Callable[[], None] = lambda: None
        self.error: BaseException | None = None
        self.checked = threading.Event()
        self.done = threading.Event()

    def start(self) -> None:
        start_thread(self._run, "xgb-magics-run")

    def stop(self, force: bool = False) -> None:
        self.control.stop.set()
        if force:
            self.control.abandon.set()

    def _run(self) -> None:
        status: Status = "failed"
        try:
            assert self._work is not None
            status = "stopped" if self._train(*self._work) else "finished"
        except Abandoned:
            status = "stopped"
        except BaseException as error:
            self.error = as_ours(error)
        finally:
            with contextlib.suppress(Exception):
                self._salvage()
            if self._checkpoint is not None:
                self._checkpoint.close(lambda: not self.control.abandon.is_set())
            self._work, self._checkpoint, self._snapshots = None, None, SnapshotStore()
            self.state.notes[:] = dict.fromkeys(self.state.notes)
            self.state.end(status, None if self.error is None else shorten(str(self.error), 1000))
            self.checked.set()
            self.epilogue()
            self.done.set()

    def _salvage(self) -> None:
        """A run that was cut short hands over the trees of its latest copy."""
        latest = self._snapshots.latest
        is_refused = self._snapshots.is_stored and isinstance(self.error, DataError | ParameterError)
        if latest is None or is_refused:
            return
        if self.model is None:
            self._snapshots.rewind(self.state)
            self.model = latest.model(self.settings.patience)
            describe(self.model, self.settings, self.state)
        if isinstance(self.error, XGBMagicsError):
            kept = plural(self.state.rounds_kept, "round")
            self.error.args = (f"{self.error} A model of {kept} is {KEPT_IN}.",)

    def _train(self, worker_group: WorkerGroup, keep: Keep | None) -> bool:
        state, settings, snapshots = self.state, self.settings, self._snapshots
        approve = self._checkpoint.approve if self._checkpoint else lambda _: None

        def attempt(resumed: Settings) -> bool:
            try:
                dataset = keeping.load(resumed)
            except OutOfReach:
                return self._train_remotely(worker_group, resumed)
            approve(dataset.schema)
            if settings.nthread is not None:
                state.notes.append(f"nthread = {settings.nthread} is set aside: the layout decides ({state.layout}).")
            assert worker_group.pool is not None
            self.model = None
            self.model, stopped = fit(worker_group.pool, dataset, settings, state, self.control, snapshots)
            evaluate(worker_group.pool, state)
            return stopped

        with contextlib.closing(Keeping(worker_group, keep, settings, state, snapshots.latest is not None)) as keeping:
            worker_group = keeping.worker_group
            if keeping.held is not None:
                self.checked.set()
            worker_group.serve(RunContext(state, self.control.keep_waiting, self.checked, approve))
            stopped = run_with_retries(attempt, worker_group.close, settings, snapshots, state, self.control)
            keeping.park()
            return stopped

    def _train_remotely(self, worker_group: WorkerGroup, resumed: Settings) -> bool:
        self.state.notes.append(
            "No live view: the executors cannot connect to this Spark Connect client. So a stop or a lost worker costs "
            f"this run's trees, and a checkpoint is written only at the end. To mend that, set {HOST_SETTING}."
        )
        outcome = worker_group.train_remotely(self.settings, resumed, self._snapshots)
        self.state.adopt(outcome.state)
        self.model = outcome.model
        if outcome.snapshot is not None:
            self._snapshots.take(outcome.snapshot)
        return False
