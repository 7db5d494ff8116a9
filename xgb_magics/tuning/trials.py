"""Trials under way on a pool of workers: all workers on one, or each on its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import optuna

from ..core import protocol
from ..core.errors import ParameterError, WorkerLost, XGBMagicsError, shorten
from ..monitor.search import SearchState, TrialState, thin
from ..training.dataset.loading import Dataset
from ..training.params.dry_run import rehearse
from ..training.params.validation import DEFAULT_ROUNDS, check_params
from ..training.workers.pool import WorkerPool
from .metric import Target
from .space import Space
from .study import Study


class PoolLost(Exception):
    """The workers cannot go on, and must be brought back. Its second argument says whether one died."""


@dataclass
class _Flight:
    trial: optuna.Trial
    state: TrialState
    command: protocol.Try
    ranks: range = range(0)
    replies: dict[int, protocol.Tried] = field(default_factory=dict)
    pruned: bool = False
    # A trial that starts again reports no round twice.
    judged: int = 0


class Trials:
    """``best_blob`` is the booster of the best trial, if it was trained in this process and on one split."""

    def __init__(self, study: Study, dataset: Dataset, target: Target, state: SearchState) -> None:
        self._study = study
        self._dataset = dataset
        self._target = target
        self._state = state
        self._flying: list[_Flight] = []
        # Trials that lost their workers through no fault of their own.
        self._grounded: list[_Flight] = []
        self.best_blob = b""
        self.failures_in_a_row = 0

    @property
    def are_flying(self) -> bool:
        return bool(self._flying)

    @property
    def are_grounded(self) -> bool:
        return bool(self._grounded)

    def free_team(self, pool: WorkerPool) -> range | None:
        teams = [range(rank, rank + 1) for rank in range(pool.size)] if self._dataset.shared else [range(pool.size)]
        return next((team for team in teams if all(team != flight.ranks for flight in self._flying)), None)

    def command(self, params: Mapping[str, Any]) -> protocol.Try:
        settings = check_params(params, has_valid=True)
        booster = self._dataset.native(settings.booster)
        rehearse(booster, self._dataset.features, on_cpu=self._state.device == "cpu")
        target = self._target
        return protocol.Try(
            booster, settings.rounds, settings.patience, settings.maximize, target.metric, self._state.folds
        )

    def start(self, pool: WorkerPool, team: range, space: Space, given: Mapping[str, Any], by_hand: bool) -> None:
        trial, values = self._study.ask(space.ranges, given)
        metrics = self._target.eval_metric
        params = {**space.fixed, **values, "eval_metric": list(metrics) if len(metrics) > 1 else metrics[0]}
        params.setdefault("num_boost_round", DEFAULT_ROUNDS)
        state = TrialState(trial.number, params, by_hand, workers=len(team), start=self._state.seconds)
        self._state.trials.append(state)
        self._study.record(trial, state)
        try:
            self._launch(pool, team, _Flight(trial, state, self.command(params)))
        except ParameterError as error:
            self._end(trial, state, error=str(error))

    def restart(self, pool: WorkerPool, team: range) -> None:
        self._launch(pool, team, self._grounded.pop())

    def stop(self, pool: WorkerPool | None) -> None:
        """Trials end after their round, and count as they then are."""
        self.drop("It was stopped.", only_grounded=True)
        if pool is not None and self._flying:
            pool.tell(protocol.Stop())

    def drop(self, why: str, only_grounded: bool = False) -> None:
        for flights in (self._grounded,) if only_grounded else (self._grounded, self._flying):
            while flights:
                flight = flights.pop()
                self._end(flight.trial, flight.state, error=why)

    def advance(self, pool: WorkerPool) -> None:
        """Takes the next event, if one comes soon."""
        if (event := pool.poll()) is None:
            return
        rank, message = event
        flight = next((each for each in self._flying if rank in each.ranks), None)
        if message is None or isinstance(message, protocol.Failed):
            self._fail(pool, flight, rank, message)
        elif flight is not None and isinstance(message, protocol.Round):
            self._take_round(pool, flight, message)
        elif flight is not None and isinstance(message, protocol.Tried):
            flight.replies[rank] = message
            if len(flight.replies) == len(flight.ranks):
                self._flying.remove(flight)
                self._land(flight, flight.replies[flight.ranks[0]])
        if not self._flying:
            pool.rest()

    def ground(self) -> None:
        while self._flying:
            flight = self._flying.pop()
            if flight.pruned:
                flight.state.state = "pruned"
                self._end(flight.trial, flight.state)
            else:
                self._grounded.append(flight)

    def _launch(self, pool: WorkerPool, team: range, flight: _Flight) -> None:
        flight.ranks, flight.replies, flight.state.curve = team, {}, []
        self._flying.append(flight)
        pool.start(team, flight.command)

    def _take_round(self, pool: WorkerPool, flight: _Flight, event: protocol.Round) -> None:
        state = flight.state
        # The rounds that a pruned trial runs before it hears so vary, and must not steer the search.
        if flight.pruned:
            return
        state.value = self._target.live_value(event.scores["valid"])
        state.curve.append((event.number, state.value))
        if event.number <= flight.judged:
            return
        flight.judged = event.number
        if (
            self._study.should_prune(flight.trial, event.number, state.value, flight.command.rounds)
            and not state.by_hand
        ):
            flight.pruned = True
            pool.start(flight.ranks, protocol.Stop())

    def _land(self, flight: _Flight, reply: protocol.Tried) -> None:
        state = flight.state
        if flight.pruned:
            state.state = "pruned"
        elif not math.isfinite(reply.value):
            self._end(
                flight.trial,
                state,
                error=f"Its {self._target.metric} is {reply.value}. Try another --metric, or fewer --folds.",
            )
            return
        else:
            state.state, state.value, state.rounds_kept = "complete", reply.value, reply.rounds_kept
            if reply.stopped:
                state.params = {**state.params, "num_boost_round": state.rounds}
        self._end(flight.trial, state)
        if self._state.consider(state):
            self.best_blob = reply.blob

    def _fail(self, pool: WorkerPool, flight: _Flight | None, rank: int, failure: protocol.Failed | None) -> None:
        alone = failure is not None and flight is not None and len(flight.ranks) == 1
        error: XGBMagicsError | str = failure.reason if failure and alone else pool.blame(rank, failure)
        if flight is not None:
            self._flying.remove(flight)
            self._end(flight.trial, flight.state, error=str(error))
        if not alone:
            # A peer's failure may come before word of the death that caused it.
            raise PoolLost(error, isinstance(error, WorkerLost) and not error.reason)

    def _end(self, trial: optuna.Trial, state: TrialState, error: str = "") -> None:
        if error:
            state.state, state.value, state.error = "failed", None, shorten(error)
        state.curve, state.seconds = thin(state.curve), self._state.seconds - (state.start or 0)
        self.failures_in_a_row = self.failures_in_a_row + 1 if error else 0
        self._state.finished += not state.by_hand
        self._study.tell(trial, state)
