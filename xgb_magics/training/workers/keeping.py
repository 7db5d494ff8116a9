"""One run's dealings with warm workers: it takes over those that were kept, and leaves its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...core.errors import Unverifiable
from ...monitor.state import RunState
from ..dataset.loading import Dataset
from ..params.dry_run import dry_run
from ..params.task import check_roles, choose_task
from ..params.validation import Settings
from . import cache
from .group import WorkerGroup

if TYPE_CHECKING:
    from ...data.source_fingerprint import SourceFingerprint


@dataclass(frozen=True)
class Keep:
    """A wish for warm workers. ``key`` holds the settings that shape their rows."""

    stamp: Callable[[], SourceFingerprint]
    key: tuple[object, ...]


class Keeping:
    """``worker_group`` is the one given, or a kept one with the same rows. ``held`` is what that still has loaded."""

    def __init__(
        self, worker_group: WorkerGroup, wish: Keep | None, settings: Settings, state: RunState, is_resuming: bool
    ) -> None:
        self._wish = wish
        self._settings = settings
        self._state = state
        self._now = self._stamp(wish) if wish and not is_resuming else None
        kept = self._claim(self._now, wish.key if wish else ())
        try:
            self.held = self._reuse(kept) if kept else None
        except BaseException:
            # A mistake in the parameters must not cost the data.
            if kept is not None:
                cache.park(kept)
            raise
        self.worker_group = kept.worker_group if kept else worker_group
        self._notes = kept.notes if kept and self.held else []
        state.notes.extend(self._notes)
        self._to_park: cache.Kept | None = None
        self._is_parked = False

    def load(self, resumed: Settings) -> Dataset:
        """What is held serves only the first attempt."""
        dataset, self.held, self._to_park, state = self.held, None, None, self._state
        if dataset is None:
            earlier = len(state.notes)
            self.worker_group.close()
            dataset = self.worker_group.open(resumed)
            self._notes = state.notes[earlier:]
        # Workers that were started with this run's trees are of no use to the next run.
        if self._wish and self._now is not None and resumed.init_model is self._settings.init_model:
            told = (self._notes, list(state.reasons))
            self._to_park = cache.Kept(self.worker_group, self._now, self._wish.key, dataset, state, *told)
        return dataset

    def park(self) -> None:
        """For a run that has ended well."""
        if self._to_park is not None:
            self._state.reasons.append("The workers stay warm until Spark needs them, or xgb_magics.release().")
            cache.park(self._to_park)
            self._is_parked = True
        elif self._wish is not None and self._state.resumed_at:
            self._state.notes.append("--keep is off, as workers that resume a run hold its trees.")

    def close(self) -> None:
        if not self._is_parked:
            self.worker_group.close()

    def _stamp(self, keep: Keep) -> SourceFingerprint | None:
        try:
            return keep.stamp()
        except Unverifiable as why:
            self._state.notes.append(
                f"--keep is off, as a change in the data could go unnoticed: {why}. Save it as Parquet first."
            )
            return None

    def _claim(self, now: SourceFingerprint | None, key: tuple[object, ...]) -> cache.Kept | None:
        """The kept workers, if they are of use. Any others go, as they hold what this run needs."""
        kept = cache.take()
        if kept is None:
            return None
        usable = False
        try:
            usable = now is not None and kept.key == key and now.matches(kept.stamp)
        finally:
            if not usable:
                kept.worker_group.close()
        if now is not None and not usable:
            self._state.notes.append(
                "Loaded afresh: the data, its files, the flags or a function differ from the kept run's."
            )
        return kept if usable else None

    def _reuse(self, kept: cache.Kept) -> Dataset | None:
        """What the workers hold, unless they must load again. Even then the ETL's output is still there."""
        state, booster, held = self._state, self._settings.booster, kept.dataset
        check_roles(held.schema, booster)
        task = choose_task(held.schema, held.labels, held.stats, self._settings)
        if not kept.worker_group.is_warm or (task.classes, task.has_bounds) != (
            held.task.classes,
            held.task.has_bounds,
        ):
            why = (
                f"the workers had left because {kept.released_for or 'one was lost'}"
                if not kept.worker_group.is_warm
                else "the task changed"
            )
            state.notes.append(f"Loaded again from the ETL's output, without computing it: {why}.")
            return None
        dry_run(task.apply(booster), held.features, on_cpu=kept.state.device == "cpu")
        state.take_over(kept.state)
        state.reasons = list(kept.reasons)
        state.task, state.classes = task.description, task.classes
        state.notes.append(f"Reused the data that the workers kept from {kept.state.title}.")
        return replace(held, task=task)
