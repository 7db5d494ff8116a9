"""Runs the trainer on a thread of its own, with warm workers and a checkpoint, and cleans up however it ends."""

from __future__ import annotations

from collections.abc import Callable

from ..core.errors import KEPT_IN, DataError, ParameterError, Unverifiable, XGBMagicsError, plural
from ..core.log import swallowed
from ..model.model import Model
from .cache import WORKER_CACHE, CachedWorkers, CacheKey
from .dataset.splitting import Holdouts
from .events import Events, ParametersChosen
from .fit import describe
from .group import WorkerGroup
from .launch import Backend, RunContext
from .params.validation import Settings
from .records import Status
from .recovery.checkpoint import Checkpoint
from .recovery.snapshot import SnapshotStore
from .trainer import HeldData, train
from .work import Work


class Controller(Work):
    """Runs one training. With ``cache_key``, it reuses warm workers that have that key, and keeps its own warm."""

    def __init__(
        self,
        backend: Backend,
        holdouts: Holdouts,
        settings: Settings,
        events: Events,
        monitor: bool = True,
        cache_key: Callable[[], CacheKey] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        super().__init__(events)
        self.settings = settings
        self._context = RunContext(events, self.control.check)
        self._group = WorkerGroup(backend, holdouts, monitor, self._context)
        self._cache_key = cache_key
        self._checkpoint = checkpoint
        self._is_kept = False
        self._snapshots = (
            SnapshotStore(checkpoint.stored, checkpoint.offer, is_stored=True) if checkpoint else SnapshotStore()
        )
        self._snapshots.rewind(events)
        events.emit(ParametersChosen(settings.as_params(settings.booster), settings.rounds, False))

    @property
    def model(self) -> Model | None:
        return self._snapshots.model

    def _work(self) -> Status:
        warm = self._claim_warm_workers(key := self._key())
        fitted, loaded = train(
            self._group,
            self.settings,
            self._snapshots,
            self.events,
            self.control,
            warm=warm,
            approve=self._checkpoint.approve if self._checkpoint else lambda _: None,
            checked=self.checked,
        )
        self._snapshots.model = fitted.model
        self._leave_workers_warm(key, loaded)
        return "stopped" if fitted.is_stopped else "finished"

    def _key(self) -> CacheKey | None:
        try:
            return self._cache_key() if self._cache_key and self._snapshots.latest is None else None
        except Unverifiable as why:
            self.events.note(
                f"--keep is off, as a change in the data could go unnoticed: {why}. Save it as Parquet first."
            )
            return None

    def _claim_warm_workers(self, key: CacheKey | None) -> HeldData | None:
        if (warm := WORKER_CACHE.claim(key, self.events, self.control.check)) is None:
            return None
        try:
            loaded = warm.reuse(self.settings, self.events)
        except BaseException:
            # A mistake in the parameters must not cost the data.
            WORKER_CACHE.put(warm)
            raise
        self._group = warm.group
        self._group.hand_over(self._context)
        return loaded

    def _leave_workers_warm(self, key: CacheKey | None, loaded: HeldData | None) -> None:
        if key is None or loaded is None:
            if self._cache_key is not None and self._snapshots.has_resumed:
                self.events.note("--keep is off, as workers that resume a run hold its trees.")
        elif self._group.backend.launcher.queue is None:
            self.events.note(
                "--keep is off, as Spark Connect does not show when idle workers hold up another job. "
                "With --train-on driver they hold up none."
            )
        else:
            self.events.reason("The workers stay warm until Spark needs them, or xgb_magics.release().")
            WORKER_CACHE.put(CachedWorkers(self._group, key, loaded))
            self._is_kept = True

    def _clean_up(self) -> None:
        if not self._is_kept:
            with swallowed("Closing the workers"):
                self._group.release()
        with swallowed("Making a model of the latest snapshot"):
            self._salvage()
        if self._checkpoint is not None:
            self._checkpoint.close(lambda: not self.control.abandon.is_set())
        # A Run outlives its data and its snapshots.
        self._snapshots = SnapshotStore(model=self.model)
        del self._group, self._cache_key, self._checkpoint

    def _salvage(self) -> None:
        """Makes a model of the latest snapshot, for a run that was cut short."""
        snapshots = self._snapshots
        if snapshots.latest is None or (snapshots.is_stored and isinstance(self.error, DataError | ParameterError)):
            return
        if snapshots.model is None:
            snapshots.rewind(self.events)
            snapshots.model = snapshots.latest.model(self.settings.patience)
            describe(snapshots.model, self.settings, self.events)
        if isinstance(self.error, XGBMagicsError):
            kept = plural(self.settings.rounds_added(snapshots.model), "round")
            self.error.args = (f"{self.error} A model of {kept} is {KEPT_IN}.",)
