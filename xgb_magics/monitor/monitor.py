"""``Monitor``: listens to a run's events, and is the only writer of the state that the views draw."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from ..core import protocol
from ..core.metrics import mean_of
from ..training import events
from ..training.records import Scores, mean_at
from .stages import StageWatcher
from .state import RoundState, RunState, Span, WorkerState
from .usage import Usage

State = TypeVar("State", bound=RunState, covariant=True)

# The only Spark settings that a run keeps: the rest may hold credentials, and reports get shared.
_ADVISED_ON = ("spark.master", "spark.plugins", "spark.rapids.memory.gpu.pool", "spark.rapids.sql.mode")


class Numbered(events.Facts):
    number: int


class Stopping(events.Facts):
    stopping: bool


class Monitor(Generic[State]):
    """The engine emits to ``events``. What the user does, such as pressing Stop, arrives through ``apply``."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._lock = threading.RLock()
        self._stages: StageWatcher | None = None
        # These grow with every round, so they are copied into the state only when someone asks for it.
        self._rounds, self._groups = list(state.rounds), list(state.groups)
        self._folds = [fold.copy() for fold in state.folds]
        self._is_behind = False
        self.events = events.Events(self._listen, state.seconds)

    @property
    def state(self) -> State:
        with self._lock:
            if self._is_behind:
                self._catch_up()
                self._is_behind = False
            return self._state

    def apply(self, event: events.Event) -> None:
        self._listen(event, self.events.seconds)

    def _listen(self, event: events.Event, now: float) -> None:
        # A watcher's thread takes the lock, so it is started and awaited outside it.
        if isinstance(event, events.JobsBegan):
            self._stages = StageWatcher(event.context, event.groups, lambda: self.state, self.apply)
        elif isinstance(event, events.JobsEnded):
            stages, self._stages = self._stages, None
            if stages is not None:
                stages.close(wait=event.has_trained)
        else:
            with self._lock:
                self._on_event(event, now)

    def _catch_up(self) -> None:
        self._set(rounds=list(self._rounds), folds=[fold.copy() for fold in self._folds], groups=list(self._groups))

    def _set(self, **fields: Any) -> None:
        self._state = replace(self._state, **fields)

    def _on_event(self, event: events.Event, now: float) -> None:
        """``now`` is the event's time on the driver, so the executors' clocks do not matter."""
        state = self._state
        match event:
            case events.Facts():
                self._set(**vars(event))
            case events.FromWorker(rank, message):
                self._on_message(rank, message, now)
            case events.Note(text, goes_on_top) if text not in state.notes:
                self._set(notes=[text, *state.notes] if goes_on_top else [*state.notes, text])
            case events.Reason(text):
                self._set(reasons=[*state.reasons, text])
            case events.Planned():
                self._set(workers=[WorkerState(rank) for rank in range(event.workers)], reasons=list(event.reasons))
                self._set(device=event.device, python_memory=event.python_memory, layout="")
                self._set(conf={key: event.conf[key] for key in _ADVISED_ON if key in event.conf})
            case events.Placed(loads, description):
                pairs = zip(state.workers, loads, strict=True)
                workers = [replace(worker, threads=load.threads, gpu=load.gpu) for worker, load in pairs]
                self._set(workers=workers, layout=description)
            case events.FoldsChanged(folds):
                self._folds, self._is_behind = [fold.copy() for fold in folds], True
            case events.Rewound(history, best):
                self._rewind(history, best)
            case events.RanRemotely() | events.WorkersReused():
                self._replay(event)
            case events.GroupsChanged(per, wanted, running, ended):
                self._groups.extend(ended)
                self._is_behind = True
                rows = sum((Counter(group.rows) for group in ended), Counter(state.rows))
                self._set(per=per, groups_wanted=wanted, groups_running=running, rows=dict(rows))
            case events.Ended(status, error):
                workers = [replace(worker, phases=_closed(worker.phases, now)) for worker in state.workers]
                self._set(status=status, error=error, ended=now, workers=workers, holding_up="", quiet="")

    def _on_message(self, rank: int, message: protocol.Message, now: float) -> None:
        state = self._state
        match message:
            case protocol.UsageSample():
                usage = state.usage.get(message.source, Usage()).with_sample(message, now)
                problem = message.gpu_problem or state.gpu_problem
                self._set(usage={**state.usage, message.source: usage}, gpu_problem=problem)
            case protocol.Hello(host=host, executor=executor, pid=pid):
                self._set_worker(rank, host=host, executor=executor, pid=pid, phases=[Span("waiting", now)])
            case protocol.Phase():
                self._set_worker(rank, phases=[*_closed(state.workers[rank].phases, now), Span(message.name, now)])
            case protocol.Rows():
                self._set_worker(rank, rows=message.count)
            case protocol.Loaded() if message.route_problem:
                self._set_worker(rank, route_problem=message.route_problem)
            case protocol.Built():
                self._set_worker(rank, route=message.route)
            case protocol.Round():
                self._on_round(message, now)

    def _set_worker(self, rank: int, **fields: Any) -> None:
        self._set(
            workers=[replace(worker, **fields) if worker.rank == rank else worker for worker in self._state.workers]
        )

    def _on_round(self, message: protocol.Round, now: float) -> None:
        self._is_behind = True
        if self._state.selecting:
            self._set(selection_round=message.number, averaged=message.averaged)
        elif fold := next((fold for fold in self._folds if not fold.metrics), None):
            fold.curve.append(message.scores["valid"])
            fold.best = message.best
            self._set(averaged=message.averaged)
        else:
            self._rounds.append(self._round(message.number, now, message.scores))
            self._set(best_round=self._best(message.best), averaged=message.averaged)

    def _round(self, number: int, at: float, scores: Scores) -> RoundState:
        """After folds, the final model's validation curve is their mean."""
        return RoundState(number, at, scores | {"valid": mean_at(self._folds, number)} if self._folds else scores)

    def _best(self, best: int | None) -> int | None:
        bests = [fold.best for fold in self._folds if fold.best]
        return min(round(mean_of(bests)), len(self._rounds)) if bests and self._rounds else best

    def _rewind(self, history: Sequence[Scores], best: int | None) -> None:
        """Goes back to the rounds of a saved booster. Rounds from an earlier run's checkpoint have no time."""
        earlier = [self._round(number, 0.0, scores) for number, scores in enumerate(history, 1)]
        self._rounds, self._is_behind = self._rounds[: len(history)] + earlier[len(self._rounds) :], True
        self._set(best_round=self._best(best), resumed_at=len(history))

    def _replay(self, replay: events.RanRemotely | events.WorkersReused) -> None:
        if isinstance(replay, events.RanRemotely):
            self._set(is_live=False)
            for event, at in replay.events:
                self._on_event(event, at)
            return
        self._on_event(events.Note(f"Reused the data that the workers kept from {replay.title}."), 0.0)
        for event, _ in replay.events:
            # The earlier run's ETL is not this one's.
            if not isinstance(event, events.EtlPlanned):
                self._on_event(event, 0.0)
        self._set(workers=[replace(worker, phases=[]) for worker in self._state.workers])


def _closed(spans: Sequence[Span], now: float) -> list[Span]:
    return [span if span.end is not None else Span(span.name, span.start, now) for span in spans]
