"""Runs a search on a thread of its own: it dispatches trials, recovers workers, and yields to other Spark jobs."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import optuna

from ..cluster.errors import as_ours
from ..core.errors import DataError, ParameterError, TrainingError, WorkerLost, plural, shorten
from ..core.log import swallowed
from ..core.notes import PassingNote
from ..model.model import Model
from ..schema.columns import dictionaries_of
from ..training.cache import WORKER_CACHE
from ..training.control import Abandoned
from ..training.dataset.loading import Dataset, Sharing
from ..training.dataset.memory import MatrixShape
from ..training.dataset.parameter_notes import parameter_notes
from ..training.dataset.splitting import Holdouts
from ..training.events import Delays, Events
from ..training.group import WorkerGroup
from ..training.launch import Backend, RunContext
from ..training.params.validation import Settings
from ..training.records import Status
from ..training.trainer import after_losses
from ..training.work import Work, is_exiting
from ..training.workers.placement import Placement
from ..training.workers.pool import WorkerPool
from .events import Busy, MetricChosen, ModeChosen
from .metric import choose_metric, identity_of
from .requests import TrialRequest, TrialRequests
from .sharing import decide_sharing
from .space import Space
from .study import KERNEL_ENDED, Study
from .study_copy import StudyCopy
from .trials import PoolLost, Trials
from .winner import Winner

MOST_FAILURES_IN_A_ROW = 10
MOST_LOSSES_IN_A_ROW = 3
IDLE_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Options:
    """An ``open_ended`` search waits for requests until it is released. One that ``yields`` gives way to other jobs."""

    metric: str | None = None
    prune: bool = True
    side_by_side: str = "auto"
    storage: optuna.storages.BaseStorage | None = None
    study: str | None = None
    open_ended: bool = False
    yields: bool = False
    copy: StudyCopy | None = None


class Tuner(Work):
    """``request``, ``stop`` and ``release`` may be called from any thread, and return at once."""

    def __init__(
        self, backend: Backend, holdouts: Holdouts, settings: Settings, options: Options, events: Events, monitor: bool
    ) -> None:
        super().__init__(events)
        self._worker_group = WorkerGroup(backend, holdouts, monitor, RunContext(events, self._keep_waiting))
        self.settings = settings
        self._options = options
        self._inbox: queue.SimpleQueue[TrialRequest | Literal["stop", "release"]] = queue.SimpleQueue()
        self._requests = TrialRequests(events)
        self.dataset: Dataset | None = None
        self._trials: Trials | None = None
        self._winner: Winner | None = None
        self._closing = not options.open_ended
        self._stopped = self._loading = False
        self._tried_since_load = self._losses = 0
        self._mode = ""
        self._resting = threading.Lock()
        self.study: Study | None = None
        self.rested = threading.Event()

    @property
    def model(self) -> Model | None:
        return self._winner.model if self._winner else None

    def stop(self, force: bool = False) -> None:
        super().stop(force)
        self.request("stop")

    def release(self) -> None:
        self.request("release")

    def request(self, message: TrialRequest | Literal["stop", "release"]) -> None:
        with self._resting:
            if not self.done.is_set():
                self._inbox.put(message)
                self.rested.clear()

    def _work(self) -> Status:
        try:
            WORKER_CACHE.release()
            with self._worker_group.blaming_stopped_spark():
                self._search()
            return "stopped" if self._stopped and not self._options.open_ended else "finished"
        except Abandoned:
            return "stopped"
        except BaseException as error:  # noqa: BLE001
            if not (self._trials and any(trial.state == "complete" for trial in self._trials.tried)):
                self.error = as_ours(error)
                return "failed"
            self.events.note(f"The search ended early, and keeps its trials. {shorten(str(as_ours(error)))}")
            self._salvage()
            return "stopped"

    def _clean_up(self) -> None:
        with swallowed("Closing the workers"):
            self._worker_group.release()
        # The user may keep a Search for long, and it must not keep the data alive.
        del self._worker_group
        with swallowed("Storing the unfinished trials"):
            if self._trials is not None:
                self._trials.drop(KERNEL_ENDED if is_exiting() else "The search ended.")
        self._save_study(now=True)
        self.events.emit(Busy(False))

    def _save_study(self, now: bool) -> None:
        if self.study and self._options.copy and (note := self._options.copy.save(now)):
            self.events.note(note)

    def _let_go(self) -> None:
        with self._resting:
            self.done.set()
            self.rested.set()

    def _search(self) -> None:
        """Serves requests until none is left, and then ends or, if open-ended, waits for more."""
        self._read_inbox()
        self._load()
        while True:
            while self._requests or (self._trials and (self._trials.are_running or self._trials.are_interrupted)):
                self._step()
                self._save_study(now=False)
            self._save_study(now=True)
            self._settle()
            if self._closing:
                break
            self._rest()
        self._score()

    def _score(self) -> None:
        if self.dataset and self._winner and self._trials and self._trials.best:
            self._with_workers(self._winner.score, needed="test" in self.dataset.rows)

    def _salvage(self) -> None:
        """After an error, the best trial still gets its model and its scores if workers can be had."""
        assert self._trials is not None
        self._closing = True
        with swallowed("Training the best trial after an error"):
            if self._trials.are_running:
                self._worker_group.close()
            self._requests.clear()
            self._trials.drop("The search ended.")
            self._settle()
            self._score()
        if self.model is None:
            self.events.note("The best trial has no model. Its .cell() trains one.")

    def _with_workers(self, action: Callable[[WorkerPool | None], None], needed: bool = True) -> None:
        """Runs an action that is no trial, loading the workers if ``needed``. It is retried once if they fail."""
        for is_last in (False, True):
            try:
                if needed and not self._worker_group.is_warm:
                    self._load(stoppable=False)
                action(self._worker_group.pool if self._worker_group.is_warm else None)
            except TrainingError:
                self._worker_group.close()
                if is_last:
                    raise
            else:
                return

    def _load(self, stoppable: bool = True) -> None:
        """Starts the workers and loads the data. If ``stoppable``, a stop ends that and leaves no workers."""
        events, worker_group, options = self.events, self._worker_group, self._options
        events.emit(ModeChosen(""))
        self._loading, self._tried_since_load = stoppable, 0
        wanted = None if options.open_ended else self._requests.wanted

        def sharing(rows: int, shape: MatrixShape, placement: Placement) -> bool:
            if self.dataset is not None:
                return self.dataset.shared
            shared, self._mode = decide_sharing(options.side_by_side, rows, shape, placement, wanted)
            return shared

        try:
            dataset = self._open(sharing)
        except _Interrupted:
            worker_group.close()
            return
        finally:
            events.emit(ModeChosen(self._mode))
            self._loading = False
        if self.dataset is None:
            self._begin(dataset)
        elif dataset.fingerprint != self.dataset.fingerprint:
            worker_group.close()
            raise DataError(
                "Spark computed the data again, and it came out different, so new scores could not be compared with "
                "the old. Save the data as Parquet, and tune on that."
            )

    def _open(self, sharing: Sharing) -> Dataset:
        """Opens the worker group, and tries again if a worker is lost meanwhile."""
        for _ in range(MOST_LOSSES_IN_A_ROW - 1):
            try:
                return self._worker_group.open(self.settings, sharing, self.checked.set)
            except WorkerLost as loss:
                self._worker_group.close()
                self.events.note(f"Loaded again. {loss}")
                self.settings = after_losses(self.settings, [loss])
        return self._worker_group.open(self.settings, sharing, self.checked.set)

    def _begin(self, dataset: Dataset) -> None:
        """After the first load, chooses the metric and opens the study. Both depend on the data."""
        events, options, settings = self.events, self._options, self.settings
        settings.check_direction()
        target = choose_metric(options.metric, settings.booster, settings.maximize, dataset.task, settings.functions)
        events.emit(MetricChosen(target.name, target.maximize))
        events.note(*parameter_notes(settings.booster, dataset))
        identity = identity_of(dataset, target, settings.booster, settings.functions)
        self.study = Study(options.storage, options.study, identity, target, settings, options.prune)
        self.dataset, self._trials = dataset, Trials(self.study, dataset, target, events)
        if stored := len(self._trials.all):
            events.note(f"Continues the stored study, which has {plural(stored, 'trial')}.")
        elif self.study.others and options.study is None:
            events.note("Starts a new study: those in the storage had other rows, another split or another metric.")
        self._winner = Winner(dataset, settings, self._trials, events)

    def _step(self) -> None:
        """One turn of the search: starts a trial if a team is free, and handles one message from the workers."""
        worker_group, trials = self._worker_group, self._trials
        if trials is None or worker_group.pool is None or not (trials.are_running or worker_group.is_warm):
            self._wait_for_turn()
            return
        try:
            worker_group.launch.check()
            self._dispatch(trials)
            if trials.are_running and worker_group.pool is not None:
                trials.advance(worker_group.pool)
        except (Abandoned, ParameterError):
            raise
        except Exception as error:
            if not isinstance(error, PoolLost) and worker_group.is_warm:
                raise
            self._recover(trials, error)
        if self._winner is not None:
            self._winner.adopt()
        if trials.failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
            self._give_up(trials)

    def _dispatch(self, trials: Trials) -> None:
        worker_group, events = self._worker_group, self.events
        assert worker_group.pool is not None
        if self._requests.are_overdue:
            self._halt()
        events.step("Searching")
        # At least one trial runs after each load, or on a busy cluster none would ever run.
        if self._options.yields and self._tried_since_load and (job := worker_group.backend.queue.waiting()):
            if not trials.are_running:
                events.step(f"Giving way to {job}")
                events.emit(Delays())
                worker_group.close()
        elif (team := trials.free_team(worker_group.pool)) is not None and (trials.are_interrupted or self._requests):
            if trials.are_interrupted:
                trials.restart(worker_group.pool, team)
            elif not self._start_trial(trials, worker_group.pool, team):
                return
            self._tried_since_load += 1

    def _start_trial(self, trials: Trials, pool: WorkerPool, team: range) -> bool:
        request, given = self._requests.take()
        if not (started := trials.start(pool, team, self._suited(request), given, request.by_hand)) and not given:
            self._requests.end_search()
            self.events.note(PassingNote("The search ended, as every set of parameters in its ranges has been tried."))
        return started

    def _suited(self, request: TrialRequest) -> Space:
        """Adds ranges that suit the data to the default ones.

        The tuning panel's controls are made before the data is known, so there the user is only told what to add.
        """
        assert self.dataset is not None
        categories = max(len(values) for _, values in dictionaries_of(self.dataset.features))
        space = request.space
        if not (added := space.suited_to(self.dataset.class_rows, categories)):
            return space
        lines = " and ".join(f"{name} = {span!r}" for name, span in added.items())
        if self._options.open_ended:
            self.events.note(f"For this data, it is worth searching {lines} too.")
            return space
        self.events.note(f"For this data, the usual space also has {lines}.")
        return replace(space, ranges={**space.ranges, **added})

    def _wait_for_turn(self) -> None:
        """Loads the workers again, once the Spark jobs that the search gives way to have ended."""
        self._keep_waiting()
        if self._requests.are_overdue:
            self._halt()
        elif self._options.yields and not self._worker_group.backend.queue.is_clear():
            time.sleep(IDLE_POLL_SECONDS)
        elif self._requests or (self._trials and self._trials.are_interrupted):
            self._load()

    def _recover(self, trials: Trials, error: Exception) -> None:
        self._worker_group.backend.source.check_running()
        trials.interrupt()
        self._worker_group.close()
        cause, died = error.args if isinstance(error, PoolLost) else (as_ours(error), True)
        recent = trials.all[len(trials.all) - self._tried_since_load :]
        self._losses = died + (0 if any(trial.state in ("complete", "pruned") for trial in recent) else self._losses)
        if self._losses >= MOST_LOSSES_IN_A_ROW:
            raise TrainingError(f"The workers were lost {self._losses} times in a row. {cause}") from error

    def _give_up(self, trials: Trials) -> None:
        last = next(trial.error for trial in reversed(trials.all) if trial.error)
        message = f"{MOST_FAILURES_IN_A_ROW} trials in a row failed. The last: {last}"
        if not self._options.open_ended:
            raise TrainingError(message)
        trials.failures_in_a_row = 0
        self.events.note(f"After trial {trials.all[-1].number}: {message}")
        self._halt()

    def _settle(self) -> None:
        """Gives the best trial its model and that model its drift profile, or raises if no trial succeeded."""
        trials, winner = self._trials, self._winner
        if trials is None or winner is None:
            return
        if not self._options.open_ended and not self._stopped and trials.best is None and trials.tried:
            raise TrainingError(f"No trial succeeded. The last: {trials.tried[-1].error}")
        if winner.needs_training:
            self._with_workers(winner.train)
        self._with_workers(winner.profile, needed=False)

    def _rest(self) -> None:
        """Waits for the next request. Meanwhile the workers leave if they idle too long or another job needs them."""
        events, worker_group, since = self.events, self._worker_group, time.monotonic()
        self._requests.forget_ended()
        events.emit(Delays())
        events.step("The workers are warm" if worker_group.is_warm else "The next trial loads the data")
        while not (self._requests or self._closing):
            with self._resting:
                if self._inbox.empty():
                    events.emit(Busy(False))
                    self.rested.set()
            self._read_inbox(IDLE_POLL_SECONDS)
            if self.control.abandon.is_set():
                raise Abandoned
            are_idle = worker_group.pool is not None and not (self._requests or self._closing)
            if are_idle and (why := worker_group.launch.reason_to_leave(since)):
                worker_group.close()
                events.step(f"The workers left because {why}. The next trial brings them back")
        events.emit(Busy(True))

    def _keep_waiting(self) -> None:
        """Called during every wait for Spark or the workers. It raises to end that wait."""
        if self.control.abandon.is_set() or is_exiting():
            raise Abandoned
        if self._read_inbox() and self._loading and not self._requests:
            raise _Interrupted

    def _read_inbox(self, seconds: float = 0.0) -> bool:
        """Takes the messages of other threads, waiting up to ``seconds`` for one. Returns whether one was a stop."""
        stopped = False
        with contextlib.suppress(queue.Empty):
            while message := self._inbox.get(timeout=seconds) if seconds else self._inbox.get_nowait():
                seconds = 0.0
                if isinstance(message, TrialRequest):
                    self._requests.add(message)
                    self.events.emit(Busy(True))
                else:
                    stopped = self._stopped = True
                    self._closing = self._closing or message == "release"
                    self._halt()
        return stopped

    def _halt(self) -> None:
        self._requests.clear()
        if self._trials is not None:
            self._trials.stop(self._worker_group.pool)
        if self._winner is not None and self._worker_group.pool is not None:
            self._winner.stop(self._worker_group.pool)


class _Interrupted(Exception):
    """A stop came while the workers were loading."""
