"""A whole run, on a thread of its own: the steps in docs/architecture.md, and the clean-up however it ends."""

from __future__ import annotations

from collections.abc import Callable

from ..cluster.errors import as_ours
from ..core.channel import HOST_SETTING
from ..core.errors import KEPT_IN, DataError, ParameterError, Unverifiable, XGBMagicsError, plural
from ..core.log import swallowed
from ..model.model import Model
from ..monitor.state import RunState, Status
from .dataset.loading import Dataset
from .fit import Abandoned, Control, describe, evaluate, fit
from .params.validation import Settings
from .recovery.checkpoint import Checkpoint
from .recovery.retries import run_with_retries
from .recovery.snapshot import SnapshotStore
from .work import Work
from .workers.cache import WORKER_CACHE, CachedWorkers, CacheKey
from .workers.group import RunContext, WorkerGroup


class Controller(Work):
    """With ``cache_key``, which may raise Unverifiable, it uses warm workers that have that key, and leaves its own."""

    def __init__(
        self,
        worker_group: WorkerGroup,
        settings: Settings,
        state: RunState,
        cache_key: Callable[[], CacheKey] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self._group = worker_group
        self._cache_key = cache_key
        self._checkpoint = checkpoint
        self._key: CacheKey | None = None
        # What warm workers hold, which serves only the first attempt; and what to leave warm after a good end.
        self._held: Dataset | None = None
        self._to_keep: CachedWorkers | None = None
        self._is_kept = False
        self._snapshots = (
            SnapshotStore(checkpoint.stored, checkpoint.offer, is_stored=True) if checkpoint else SnapshotStore()
        )
        self._snapshots.rewind(state)
        self.state = state
        state.params = settings.as_params(settings.booster)
        self.control = Control()
        self.model: Model | None = None

    def stop(self, force: bool = False) -> None:
        self.control.stop.set()
        if force:
            self.control.abandon.set()

    def _work(self) -> Status:
        try:
            self._claim_warm_workers()
            self._group.serve(RunContext(self.state, self.control.keep_waiting))
            stopped = run_with_retries(
                self._attempt, self._group.close, self.settings, self._snapshots, self.state, self.control
            )
            self._leave_workers_warm()
        except Abandoned:
            return "stopped"
        except BaseException as error:
            self.error = as_ours(error)
            return "failed"
        return "stopped" if stopped else "finished"

    def _attempt(self, resumed: Settings) -> bool:
        """``resumed`` are the settings to load with. Returns whether it was stopped short on request."""
        with self._group.noticing_stop():
            return self._load_and_fit(resumed)

    def _load_and_fit(self, resumed: Settings) -> bool:
        group, settings, state = self._group, self.settings, self.state
        dataset, self._held = self._held, None
        schema = group.select() if dataset is None else dataset.schema
        if self._checkpoint is not None:
            self._checkpoint.approve(schema)
        if dataset is None:
            before, self._to_keep = state.copy(), None
            group.plan(resumed)
            self.checked.set()
            group.pack(resumed)
            if not group.is_reachable:
                return self._train_remotely(resumed)
            dataset = group.load(resumed)
            # Workers that were started with this run's trees are of no use to the next run.
            if self._key is not None and resumed.init_model is settings.init_model:
                self._to_keep = CachedWorkers(group, self._key, dataset, state.copy(since=before))
        self.checked.set()
        if settings.nthread is not None:
            layout = dataset.placement.description
            state.notes.append(f"nthread = {settings.nthread} is set aside: the layout decides ({layout}).")
        assert group.pool is not None
        self.model = None
        self.model, stopped = fit(group.pool, dataset, settings, state, self.control, self._snapshots)
        evaluate(group.pool, state, () if stopped else self._snapshots.folds)
        return stopped

    def _train_remotely(self, resumed: Settings) -> bool:
        self.state.notes.append(
            "No live view: the executors cannot connect to this Spark Connect client. So a stop or a lost worker costs "
            f"this run's trees, and a checkpoint is written only at the end. To mend that, set {HOST_SETTING}, "
            "or add --train-on driver."
        )
        outcome = self._group.train_remotely(self.settings, resumed, self._snapshots)
        self.state.adopt(outcome.state)
        self.model = outcome.model
        if outcome.snapshot is not None:
            self._snapshots.take(outcome.snapshot)
        return False

    def _claim_warm_workers(self) -> None:
        if self._cache_key is not None and self._snapshots.latest is None:
            try:
                self._key = self._cache_key()
            except Unverifiable as why:
                self.state.notes.append(
                    f"--keep is off, as a change in the data could go unnoticed: {why}. Save it as Parquet first."
                )
        if (warm := WORKER_CACHE.claim(self._key, self.state, self.control.keep_waiting)) is not None:
            try:
                self._held = warm.reuse(self.settings, self.state)
            except BaseException:
                # A mistake in the parameters must not cost the data.
                WORKER_CACHE.put(warm)
                raise
            self._group, self._to_keep = warm.group, warm

    def _leave_workers_warm(self) -> None:
        if self._to_keep is not None and not self._group.may_keep:
            self.state.notes.append(
                "--keep is off, as Spark Connect does not show when idle workers hold up another job. "
                "With --train-on driver they hold up none."
            )
        elif self._to_keep is not None:
            self.state.reasons.append("The workers stay warm until Spark needs them, or xgb_magics.release().")
            WORKER_CACHE.put(self._to_keep)
            self._is_kept = True
        elif self._cache_key is not None and self._snapshots.has_resumed:
            self.state.notes.append("--keep is off, as workers that resume a run hold its trees.")

    def _clean_up(self) -> None:
        if not self._is_kept:
            with swallowed("Closing the workers"):
                self._group.release()
        with swallowed("Making a model of the latest snapshot"):
            self._salvage()
        if self._checkpoint is not None:
            self._checkpoint.close(lambda: not self.control.abandon.is_set())
        # A Run outlives its data.
        del self._group, self._cache_key, self._key, self._held, self._to_keep, self._checkpoint, self._snapshots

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
            kept = plural(self.settings.rounds_added(self.model), "round")
            self.error.args = (f"{self.error} A model of {kept} is {KEPT_IN}.",)
