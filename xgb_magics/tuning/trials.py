"""Runs trials on a pool of workers. A team is the workers of one trial: all of them, or one."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import optuna

from ..core import protocol
from ..core.errors import ParameterError, WorkerLost, XGBMagicsError, shorten
from ..core.notes import PassingNote
from ..training.control import Abandoned
from ..training.dataset.loading import Dataset
from ..training.events import Events
from ..training.folds import left_out_note
from ..training.params.dry_run import dry_run
from ..training.params.validation import DEFAULT_ROUNDS, check_params
from ..training.work import is_exiting
from ..training.workers.pool import WorkerPool
from .events import TrialAnswered, TrialChanged, TrialScored
from .metric import TuningMetric
from .records import TrialState, thin
from .space import Space
from .study import KERNEL_ENDED, Study
from .untried import Untried


class PoolLost(Exception):
    """The workers must be started again. Its arguments are the cause, and whether a worker's process died."""


@dataclass
class RunningTrial:
    trial: optuna.Trial
    record: TrialState
    command: protocol.RunTrial
    ranks: range = range(0)
    replies: dict[int, protocol.TrialResult] = field(default_factory=dict)
    pruned: bool = False
    # The last round that the pruner has seen, so that a trial which restarts reports no round twice.
    judged: int = 0


class Trials:
    """The trials of a search. ``all`` begins with those of the stored study.

    ``best_blob`` is the booster of ``best``. It is empty after folds, and for a trial from the stored study.
    """

    def __init__(self, study: Study, dataset: Dataset, metric: TuningMetric, events: Events) -> None:
        self._study = study
        self._dataset = dataset
        self.metric = metric
        self._events = events
        self._running: list[RunningTrial] = []
        # Trials that lost their workers through no fault of their own.
        self._interrupted: list[RunningTrial] = []
        # The numbers of the trials that failed because of their own parameters.
        self._refused: set[int] = set()
        self.best: TrialState | None = None
        self.best_blob = b""
        self.failures_in_a_row = 0
        self.all = study.earlier_trials()
        for trial in self.all:
            self._consider(trial, b"")

    @property
    def tried(self) -> list[TrialState]:
        """The trials that this search has started, without the stored ones."""
        return [trial for trial in self.all if trial.start is not None]

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    @property
    def are_interrupted(self) -> bool:
        return bool(self._interrupted)

    def free_team(self, pool: WorkerPool) -> range | None:
        teams = [range(rank, rank + 1) for rank in range(pool.size)] if self._dataset.shared else [range(pool.size)]
        return next((team for team in teams if all(team != running.ranks for running in self._running)), None)

    def command(self, params: Mapping[str, Any]) -> protocol.RunTrial:
        settings = check_params(params, has_valid=True)
        booster = self._dataset.native(settings.booster)
        dry_run(booster, self._dataset.features, on_cpu=not self._dataset.placement.on_gpu)
        return protocol.RunTrial(
            booster,
            settings.rounds,
            settings.patience,
            self.metric.maximize if self.metric.is_function else settings.maximize,
            self.metric.name,
            self._dataset.folds,
            self._dataset.has_folds_in_turn,
            self._dataset.schema.time is not None,
        )

    def start(self, pool: WorkerPool, team: range, space: Space, given: Mapping[str, Any], by_hand: bool) -> bool:
        """Starts a trial. Returns False, and starts none, if every set of parameters that it could have was tried."""
        metrics = self.metric.eval_metric
        settled = {**space.fixed, **given, "eval_metric": list(metrics) if len(metrics) > 1 else metrics[0]}
        drawn = {name: span for name, span in space.ranges.items() if name not in given}
        alike = self._tried_with(settled, drawn, by_hand)
        if (untried := Untried(drawn, (trial.params for trial in alike))).is_exhausted:
            if given:
                note = f"Trial {alike[-1].number} has those parameters, so they are not trained again."
                self._events.note(PassingNote(note))
                self._events.emit(TrialAnswered(alike[-1].number, by_hand))
            return False
        trial, values = self._study.ask(space.ranges, given, untried)
        params = {**space.fixed, **values, "eval_metric": settled["eval_metric"]}
        params.setdefault("num_boost_round", DEFAULT_ROUNDS)
        record = TrialState(trial.number, params, by_hand, workers=len(team), start=self._events.seconds)
        self.all.append(record)
        self._announce(record)
        self._study.record(trial, record)
        try:
            self._launch(pool, team, RunningTrial(trial, record, self.command(params)))
        except ParameterError as error:
            self._refused.add(record.number)
            self._end(trial, record, error=str(error))
        return True

    def _tried_with(self, settled: Mapping[str, Any], drawn: Container[str], by_hand: bool) -> list[TrialState]:
        """The trials whose parameters are ``settled``, apart from those ``drawn``, and which need no second try.

        A trial that was pruned or refused is tried again if the user asks for it by hand.
        """

        def rest(params: Mapping[str, Any]) -> dict[str, Any]:
            whole = {"num_boost_round": DEFAULT_ROUNDS, **params}
            return {name: value for name, value in whole.items() if name not in drawn}

        states, wanted = ("running", "complete") if by_hand else ("running", "complete", "pruned"), rest(settled)
        done = (trial for trial in self.all if trial.state in states or (trial.number in self._refused and not by_hand))
        return [trial for trial in done if rest(trial.params) == wanted]

    def _announce(self, trial: TrialState) -> None:
        self._events.emit(TrialChanged(replace(trial, curve=list(trial.curve)), trial is self.best))

    def restart(self, pool: WorkerPool, team: range) -> None:
        self._launch(pool, team, self._interrupted.pop())

    def stop(self, pool: WorkerPool | None) -> None:
        """Asks the running trials to end after their current round. They keep the score that they have then."""
        self.drop("It was stopped.", only_interrupted=True)
        if pool is not None and self._running:
            pool.tell(protocol.Stop())

    def drop(self, why: str, only_interrupted: bool = False) -> None:
        """Records the unfinished trials as failed."""
        for trials in (self._interrupted,) if only_interrupted else (self._interrupted, self._running):
            while trials:
                running = trials.pop()
                self._end(running.trial, running.record, error=why)

    def advance(self, pool: WorkerPool) -> None:
        """Handles the workers' next message, if one comes soon."""
        if (event := pool.poll()) is None:
            return
        rank, message = event
        running = next((each for each in self._running if rank in each.ranks), None)
        if message is None or isinstance(message, protocol.Failed):
            self._fail(pool, running, rank, message)
        elif running is not None and isinstance(message, protocol.Round):
            self._take_round(pool, running, message)
        elif running is not None and isinstance(message, protocol.TrialResult):
            running.replies[rank] = message
            if len(running.replies) == len(running.ranks):
                self._running.remove(running)
                self._complete(running, running.replies[running.ranks[0]])
        if not self._running:
            pool.rest()

    def interrupt(self) -> None:
        """After a loss of workers, sets the running trials aside to be restarted."""
        while self._running:
            running = self._running.pop()
            if running.pruned:
                running.record.state = "pruned"
                self._end(running.trial, running.record)
            else:
                self._interrupted.append(running)

    def _launch(self, pool: WorkerPool, team: range, running: RunningTrial) -> None:
        running.ranks, running.replies, running.record.curve = team, {}, []
        self._running.append(running)
        self._announce(running.record)
        pool.start(team, running.command)

    def _take_round(self, pool: WorkerPool, running: RunningTrial, event: protocol.Round) -> None:
        record = running.record
        # A pruned trial runs a varying number of rounds before its workers stop. Those must not steer the search.
        if running.pruned:
            return
        record.value = self.metric.live_value(event.scores["valid"])
        record.curve.append((event.number, record.value))
        self._events.emit(TrialScored(record.number, event.number, record.value))
        if event.number <= running.judged:
            return
        running.judged = event.number
        is_poor = self._study.should_prune(running.trial, event.number, record.value, running.command.rounds)
        if is_poor and not record.by_hand:
            running.pruned = True
            pool.start(running.ranks, protocol.Stop())

    def _complete(self, running: RunningTrial, reply: protocol.TrialResult) -> None:
        record, error = running.record, ""
        if running.pruned:
            record.state = "pruned"
        elif reply.stopped and running.command.in_turn:
            error = "It was stopped before its last fold ended."
        elif not math.isfinite(reply.value):
            error = reply.error or f"Its {self.metric.name} is {reply.value}. Try another --metric, or fewer --folds."
        else:
            record.state, record.value, record.rounds_kept = "complete", reply.value, reply.rounds_kept
            if reply.undefined:
                self._events.note(left_out_note(reply.undefined))
            if reply.stopped:
                record.planned_rounds = running.command.rounds
                record.params = {**record.params, "num_boost_round": record.rounds}
        self._end(running.trial, record, error)
        self._consider(record, reply.blob)

    def _consider(self, trial: TrialState, blob: bytes) -> None:
        maximize = self.metric.maximize
        if trial.state == "complete" and (self.best is None or trial.rank(maximize) < self.best.rank(maximize)):
            self.best, self.best_blob = trial, blob
        self._announce(trial)

    def _fail(self, pool: WorkerPool, running: RunningTrial | None, rank: int, failure: protocol.Failed | None) -> None:
        if is_exiting():
            self.drop(KERNEL_ENDED)
            raise Abandoned
        alone = failure is not None and running is not None and len(running.ranks) == 1
        error: XGBMagicsError | str = failure.reason if failure and alone else pool.blame(rank, failure)
        if running is not None:
            self._running.remove(running)
            if alone:
                self._refused.add(running.record.number)
            self._end(running.trial, running.record, error=str(error))
        if not alone:
            # A peer's failure may come before word of the death that caused it.
            raise PoolLost(error, isinstance(error, WorkerLost) and not error.reason)

    def _end(self, trial: optuna.Trial, record: TrialState, error: str = "") -> None:
        if error:
            record.state, record.value, record.error = "failed", None, shorten(error)
        record.curve, record.seconds = thin(record.curve), self._events.seconds - (record.start or 0)
        self.failures_in_a_row = self.failures_in_a_row + 1 if error else 0
        self._announce(record)
        self._study.tell(trial, record)
        self._events.emit(TrialAnswered(record.number, record.by_hand))
