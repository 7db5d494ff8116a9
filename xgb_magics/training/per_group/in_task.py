"""Trains groups one after the other inside a Spark task, by the steps of a run on a single worker in this process."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...core import protocol
from ...core.channel import Endpoint
from ...core.errors import DataError, plural
from ...core.notes import WarningNote
from ...core.text.units import size
from ...evaluation.measures import Measure
from ...evaluation.summary import Summary
from ...inference.groups import packed
from ...inference.scorer import choose_gpu
from ...schema.columns import Feature
from ...worker.failures import failure_of
from ...worker.ingest.ascii import pickled_row
from ...worker.ingest.encode import PackSpec, pack
from ...worker.server import Worker, WorkerSpec, greeting, quietly
from ...worker.system.memory import room_of_worker
from ...worker.task import Task
from ..dataset import memory
from ..dataset.loading import Loader
from ..dataset.splitting import Holdouts
from ..dataset.task import TaskSpec
from ..events import Events, Note
from ..folds import undefined_metric
from ..params.validation import Settings
from ..plan import Plan
from ..records import GroupRecord
from ..workers.interface import Reply
from ..workers.placement import Placement
from ..workers.restrictions import Restrictions

# The column that has a hash of each row's key.
GROUP = "per"
LEAST_ROWS = 10
SMALL_VALUES = 2**18
_SURELY_FITS = 16 * 2**20


@dataclass(frozen=True)
class GroupsJob:
    """``threads`` are those of the largest groups, and ``rows`` those of all, by hash. ``memory`` is a task's limit."""

    plan: Plan
    holdouts: Holdouts
    settings: Settings
    task: TaskSpec
    restrictions: Restrictions
    threads: Mapping[int, int]
    rows: Mapping[int, int]
    memory: int | None


@dataclass(frozen=True)
class TrainedGroup:
    """A group that has failed has no ``trees``. ``weights`` has each set's total weight, for pooling its metrics."""

    record: GroupRecord
    trees: bytes = field(repr=False, default=b"")
    features: tuple[Feature, ...] = ()
    weights: Mapping[str, float] = field(default_factory=dict)
    period: Sequence[float] = ()
    intercept: float | None = None


@dataclass
class TaskResult:
    """A task's groups by their hashes, and a summary of all their rows for each set."""

    groups: dict[int, TrainedGroup] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    measure: Measure | None = None


class OwnWorker:
    """``Workers`` of which there is one, which obeys at once on the caller's thread."""

    def __init__(self, blocks: Iterable[bytes], job: GroupsJob, task: Task, held: contextlib.ExitStack) -> None:
        self.size, self.restrictions = 1, job.restrictions
        spec = WorkerSpec(Endpoint("", 0, b""), job.plan.schema, job.settings.functions, centre=job.task.centre)
        self.worker = Worker(None, blocks, spec, replace(task, partition=0), held)

    def ask(self, command: protocol.Message, reply: type[Reply]) -> list[Reply]:
        answer = self.worker.obey(command)
        assert isinstance(answer, reply)
        return [answer]

    def ask_each(self, commands: Sequence[protocol.Message], reply: type[Reply]) -> list[Reply]:
        return self.ask(commands[0], reply)


def train_groups(batches: Iterable[pa.RecordBatch], job: GroupsJob, task: Task) -> Iterator[pa.RecordBatch]:
    """The body of ``mapInArrow``, over rows that are sorted by their group."""
    result, hello = TaskResult(), greeting(replace(task, partition=0))
    gpu = choose_gpu(job.plan.layout.device, task.gpu_addresses, task.partition)
    for group, parts in itertools.groupby(_parts(batches), operator.itemgetter(0)):
        threads, began = job.threads.get(group, task.cpus), time.monotonic()
        rows, values = job.rows.get(group, LEAST_ROWS), job.plan.schema.row_values
        load = protocol.Load(threads, gpu, sample=False, is_small=values is not None and rows * values < SMALL_VALUES)
        placement = Placement(job.plan.cluster, (hello,), (load,))
        try:
            _check_size(rows, job)
            with quietly(), contextlib.ExitStack() as held:
                blocks = pack((part for _, part in parts), PackSpec(job.plan.schema, job.settings.missing, 1))
                pool = OwnWorker((block.to_bytes() for _, block in blocks), job, task, held)
                trained = _train(pool, placement, job, result)
        except Exception as error:
            failure = failure_of(error)
            if failure.kind == "other":
                raise
            remedy = " Train this group by itself, with train." if failure.kind == "memory" else ""
            trained = TrainedGroup(GroupRecord(error=failure.reason + remedy))
        result.groups[group] = replace(trained, record=replace(trained.record, seconds=time.monotonic() - began))
    yield pickled_row(result)


def _parts(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in filter(len, batches):
        groups, rows = batch[GROUP].to_numpy(), batch.drop_columns([GROUP])
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1), len(groups)]):
            yield int(groups[start]), rows.slice(start, stop - start)


def _check_size(rows: int, job: GroupsJob) -> None:
    if rows < LEAST_ROWS:
        raise DataError(f"It has {plural(rows, 'row')}, and a model needs {LEAST_ROWS}.")
    shape = memory.MatrixShape(len(job.plan.schema.features), True, max(len(job.task.classes), 1), 0, False)
    need = shape.matrix(rows, False) + shape.beside_matrix(rows, False)
    if need - memory.FIXED > _SURELY_FITS and need > (room := room_of_worker(0, job.memory)):
        raise DataError(
            f"Its {rows:,} rows need about {size(need)} of memory, and a task has {size(room)}. Train this group by "
            "itself with train, which spreads it over the workers, or raise spark.executor.memoryOverhead."
        )


def _train(pool: OwnWorker, placement: Placement, job: GroupsJob, result: TaskResult) -> TrainedGroup:
    settings, events = job.settings, Events()
    with events.recorded() as recording:
        dataset = Loader(pool, placement, job.plan.schema, job.holdouts, settings, events).load(task=job.task)
    rows = dict(dataset.rows) | ({"valid": dataset.fold_sizes[0].rows} if dataset.folds else {})
    if (least := min([rows["train"], *(fold.train_rows for fold in dataset.fold_sizes)])) < LEAST_ROWS:
        raise DataError(f"It has {plural(least, 'training row')}, and a model needs {LEAST_ROWS}.")
    if job.task.classes and np.count_nonzero(dataset.class_rows) == 1:
        raise DataError(f"Its training rows are all of class {job.task.classes[np.argmax(dataset.class_rows)]!r}.")
    params, length = dataset.native(settings.booster), settings.length
    validated = {}
    if dataset.folds:
        (fold,) = pool.ask(protocol.TrainFold(params, *length, fold=0, diagnoses=False), protocol.FoldTrained)
        validated, length = {"valid": pool.worker.fitter.fold_metrics["valid"]}, (fold.rounds, None, None)
    (trained,) = pool.ask(protocol.Train(params, *length, scores_each_round=False), protocol.Trained)
    judged = pool.worker.fitter.final_metrics(list(dataset.rows)) | validated
    if settings.patience and math.isnan((valid := judged["valid"]).metrics[valid.watched]):
        raise undefined_metric({valid.watched: math.nan}, "its validation rows")
    for name, final in judged.items():
        if final.summary is not None:
            result.measure = final.measure
            result.summaries.setdefault(name, Summary()).merge(final.summary, 0)
    notes = (event.text for event, _ in recording if isinstance(event, Note))
    warnings = " ".join(note for note in notes if isinstance(note, WarningNote))
    record = GroupRecord((), rows, trained.rounds, {name: final.metrics for name, final in judged.items()}, warnings)
    return TrainedGroup(
        record,
        packed(trained.blob),
        dataset.features,
        {name: final.weight for name, final in judged.items()},
        dataset.period,
        dataset.intercept,
    )
