"""The events that a run emits. They are all that the engine tells of its progress, and ``monitor`` listens to them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

from ..cluster.rapids.report import Cause
from ..core import protocol
from ..core.frozen import Frozen
from ..schema.columns import Feature, Value
from .records import Fold, GroupRecord, InputState, Scores, SelectionStep, SplitKind, Status

if TYPE_CHECKING:
    from pyspark import SparkContext


class Event(Frozen):
    """The base class of all events."""


class Facts(Event):
    """Its fields replace the fields of ``RunState`` that have the same names."""


class Note(Event):
    text: str
    goes_on_top: bool = False


class Reason(Event):
    """Says why something was chosen. The views show it less prominently than a note."""

    text: str


class Step(Facts):
    step: str


class Delays(Facts):
    """Names another Spark job that waits for the workers' slots, and a worker whose heartbeat is overdue."""

    holding_up: str = ""
    quiet: str = ""


class FromWorker(Event):
    rank: int
    message: protocol.Message


class JobsBegan(Event):
    """``groups`` gives the Spark job group of each purpose, and grows as the run goes on."""

    context: SparkContext
    groups: Mapping[str, str]


class JobsEnded(Event):
    has_trained: bool


class Planned(Event):
    workers: int
    device: str
    conf: Mapping[str, str] = field(repr=False)
    python_memory: int | None
    reasons: Sequence[str]


class EtlPlanned(Facts):
    """Where pyarrow ``reads_files``, Spark runs no query. ``fallbacks`` say why the ETL's operators leave the GPU."""

    reads_files: bool
    fallbacks: list[Cause] | None = None


class Placed(Event):
    loads: Sequence[protocol.Load]
    description: str


class TaskChosen(Facts):
    task: str
    classes: tuple[Value, ...]
    is_task_guessed: bool


class DataLoaded(Facts):
    """``rows`` are by set. ``periods`` has each set's first and last value of the ``time`` column."""

    rows: dict[str, int]
    features: int
    categorical: int
    class_rows: list[int]
    split: SplitKind
    time: Feature | None
    periods: dict[str, list[float]]
    fingerprint: int


class OffsetMeasured(Facts):
    """Under a log link, the labels are on average ``offset_factor`` times what --base-margin alone predicts."""

    offset_factor: float


class FoldsChanged(Event):
    folds: Sequence[Fold]


class SelectionChanged(Facts):
    """The steps that have ended, and the number of features in the one that is under way."""

    selection: list[SelectionStep]
    selecting: int


class GroupsChanged(Event):
    """Progress under --per. ``ended`` has the groups that have ended since the last such event."""

    per: list[str]
    wanted: int
    running: int
    ended: Sequence[GroupRecord]


class ParametersChosen(Facts):
    params: dict[str, Any]
    rounds_wanted: int
    is_continued: bool


class Rewound(Event):
    """The run goes on from a snapshot that has these rounds."""

    history: Sequence[Scores]
    best: int | None


class ModelTrained(Facts):
    """``importances`` has each input's share of the gain."""

    rounds_kept: int
    importances: list[tuple[str, float]]


class ModelProfiled(Facts):
    """``sample`` holds a few training rows, for the SHAP figures."""

    inputs: list[InputState]
    sample: bytes = field(repr=False)


class MetricsComputed(Facts):
    metrics: dict[str, dict[str, float]]
    diagnostics: dict[str, Any] = field(default_factory=dict)


class Ended(Event):
    status: Status
    error: str | None


# Each event with its time, in seconds since the run began.
Recording = list[tuple[Event, float]]


class RanRemotely(Event):
    """The events of a run inside a Spark task, which arrive only when it has ended."""

    events: Recording


class WorkersReused(Event):
    """The events with which the run called ``title`` loaded these workers."""

    title: str
    events: Recording


class Events:
    """Passes each event and its time to the listener, on the thread that emits it."""

    def __init__(self, listener: Callable[[Event, float], None] = lambda *_: None, seconds: float = 0.0) -> None:
        self._listeners = [listener]
        self._began = time.monotonic() - seconds
        self.title = "an earlier run"

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event, self.seconds)

    def step(self, text: str) -> None:
        self.emit(Step(text))

    def note(self, *texts: str) -> None:
        for text in texts:
            self.emit(Note(text))

    def reason(self, text: str) -> None:
        self.emit(Reason(text))

    def from_worker(self, rank: int, message: protocol.Message) -> None:
        """Emits a worker's message without its ``blob``, which no listener needs."""
        self.emit(FromWorker(rank, replace(message, blob=b"") if getattr(message, "blob", b"") else message))  # type: ignore[call-arg]

    @contextlib.contextmanager
    def recorded(self) -> Iterator[Recording]:
        """Records the events for a replay, except utilisation and status lines, which would grow without bound."""
        recording: Recording = []

        def record(event: Event, at: float) -> None:
            if not isinstance(getattr(event, "message", event), protocol.UsageSample | Step | Delays):
                recording.append((event, at))

        usual, self._listeners = self._listeners, [*self._listeners, record]
        try:
            yield recording
        finally:
            self._listeners = usual
