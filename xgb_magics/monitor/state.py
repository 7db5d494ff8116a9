"""All that is known about a run, as plain data. Events fold into it, and views only draw it."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core import events

Status = Literal["running", "finished", "stopped", "failed"]


@dataclass(frozen=True)
class Span:
    """Seconds since the run began. ``end`` is None while it lasts."""

    name: str
    start: float
    end: float | None = None


@dataclass
class WorkerState:
    rank: int
    host: str = ""
    executor: str = ""
    pid: int = 0
    threads: int = 0
    gpu: int | None = None
    route: str = ""
    rows: int = 0
    phases: list[Span] = field(default_factory=list)

    @property
    def phase(self) -> str | None:
        return self.phases[-1].name if self.phases else None


@dataclass(frozen=True)
class RoundState:
    number: int
    at: float
    scores: dict[str, dict[str, float]]


@dataclass(frozen=True)
class StageState:
    id: int
    tasks: int
    done: int
    active: bool


@dataclass
class RunState:
    """The run's threads write it and views read it, with no lock: lists only grow or are replaced whole."""

    label: str
    rounds_wanted: int
    status: Status = "running"
    step: str = "Preparing"
    stopping: bool = False
    error: str | None = None
    task: str = ""
    layout: str = ""
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    features: int = 0
    categorical: int = 0
    fingerprint: int | None = None
    stages: list[StageState] = field(default_factory=list)
    workers: list[WorkerState] = field(default_factory=list)
    rounds: list[RoundState] = field(default_factory=list)
    best_round: int | None = None
    rounds_kept: int = 0
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began if self.ended is None else self.ended

    def fold(self, rank: int, event: events.Message) -> None:
        """Times are the driver's, at arrival, so the executors' clocks do not matter."""
        worker, now = self.workers[rank], self.seconds
        if isinstance(event, events.Hello):
            worker.host, worker.executor, worker.pid = event.host, event.executor, event.pid
            worker.phases = [Span("waiting", now)]
        elif isinstance(event, events.Phase):
            worker.phases = [*_closed(worker.phases, now), Span(event.name, now)]
        elif isinstance(event, events.Rows):
            worker.rows = event.count
        elif isinstance(event, events.Built):
            worker.route = event.route
        elif isinstance(event, events.Round):
            self.rounds.append(RoundState(event.number, now, event.scores))
            self.best_round = event.best

    def end(self, status: Status, error: str | None = None) -> None:
        self.ended = self.seconds
        for worker in self.workers:
            worker.phases = _closed(worker.phases, self.ended)
        self.error = error
        self.status = status

    def rate(self) -> float | None:
        """Rounds a second, lately."""
        recent = self.rounds[-50:]
        if len(recent) < 2 or recent[-1].at == recent[0].at:
            return None
        return (len(recent) - 1) / (recent[-1].at - recent[0].at)

    def seconds_left(self) -> float | None:
        rate = self.rate()
        return None if rate is None else (self.rounds_wanted - len(self.rounds)) / rate


def _closed(spans: list[Span], now: float) -> list[Span]:
    return [span if span.end is not None else Span(span.name, span.start, now) for span in spans]
