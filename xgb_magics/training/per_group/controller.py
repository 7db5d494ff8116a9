"""The driver's side of --per: it counts the groups, deals them to tasks, and makes one model of what comes back."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ...cluster import jvm
from ...cluster.facts import task_slots
from ...cluster.hand_over import python_pool
from ...cluster.shipping import returned, ship
from ...core.databricks import databricks_runtime
from ...core.errors import KEPT_IN, DataError, ParameterError, TrainingError, XGBMagicsError, no_rows, plural
from ...core.log import log, swallowed
from ...core.notes import WarningNote
from ...core.text.units import size
from ...evaluation.summary import Summary
from ...inference.groups import MOST_BYTES
from ...model.grouped import GroupedModel, check_fallback, joined_model
from ...model.model import Model
from ...schema.columns import MAX_CLASSES, SETS, Schema
from ...schema.vectors import stays_sparse
from ...worker.boosting.final_metrics import usual_metrics
from ..dataset.categories import refuse_identifier
from ..dataset.loading import metadata_of
from ..dataset.splitting import Holdouts
from ..dataset.task import MOST_GUESSED_CLASSES, TaskSpec, choose_task
from ..events import Events, GroupsChanged, MetricsComputed, ParametersChosen, Planned, TaskChosen
from ..group import WorkerGroup
from ..launch import Backend, RunContext
from ..params.constraints import applied
from ..params.dry_run import dry_run
from ..params.validation import Settings
from ..plan import Plan, plan_layout
from ..planning import check_columns, look_at_cluster
from ..records import GroupRecord, Scores, Status
from ..sources.slots import slot_keys
from ..sources.spark import SparkSource
from ..work import Work
from .device import faster_device
from .in_task import GROUP, LEAST_ROWS, GroupsJob, TaskResult, TrainedGroup, train_groups

MOST_GROUPS = 100_000
# A stop loses the groups of the tasks that are running, so a task has about this many groups or rows at most.
TASK_GROUPS, TASK_ROWS = 16, 200_000
MOST_TASKS, MOST_LARGE = 10_000, 200
# Up to this many groups for each slot, each has a task of its own, and so reports as it ends.
FEW_FOR_A_SLOT = 16
# Serverless compute ends a task that takes more memory.
SERVERLESS_BYTES = 10**9


@dataclass(frozen=True)
class Counted:
    """A group's hash, key and rows."""

    group: int
    key: tuple[Any, ...]
    rows: int


class GroupsController(Work):
    def __init__(
        self,
        backend: Backend,
        holdouts: Holdouts,
        settings: Settings,
        events: Events,
        monitor: bool,
        fallback: Model | None = None,
    ) -> None:
        super().__init__(events)
        self._fallback = fallback
        self.settings, self._monitor = settings, monitor
        self.model: GroupedModel | None = None
        self._workers = WorkerGroup(backend, holdouts, monitor, RunContext(events, self.control.check))
        self._counted: dict[int, Counted] = {}
        self._cache = contextlib.ExitStack()
        self._ended = TaskResult()
        self._job: GroupsJob | None = None

    def _work(self) -> Status:
        with self._workers.blaming_stopped_spark():
            self._train()
        return "finished"

    def _train(self) -> None:
        events, settings, source = self.events, self.settings, self._workers.backend.source
        assert isinstance(source, SparkSource)
        check_columns(schema := self._workers.select(), settings)
        if schema.vectors and stays_sparse(settings.missing):
            raise ParameterError("--per cannot keep vectors sparse. Leave missing = 0 out.")
        if schema.more_labels and "objective" not in settings.booster:
            raise ParameterError("With several labels, --per needs an objective, which all groups share. Set one.")
        events.note(*self._workers.notes)
        launch, rows = self._workers.launch, source.frame
        cluster = look_at_cluster(launch, settings, None, tries_port=False)
        plan = Plan(schema, cluster, plan_layout(cluster, None, settings.device, settings.wants_gpu), 0)
        events.emit(Planned(0, plan.layout.device, cluster.conf, cluster.python_memory, ()))
        self.checked.set()
        if self._monitor:
            source.watch_etl(plan, launch.pool.endpoint, events)
        try:
            self._cache.callback(rows.persist().unpersist)
        except Exception:  # noqa: BLE001
            log.debug("Caching the rows failed.", exc_info=True)
            events.note("The data is computed up to three times, as this Spark caches nothing.")
        events.step("Computing the data")
        counted, task = launch.run_job("ETL", lambda: _count(rows, schema, settings))
        if self._fallback is not None:
            check_fallback(self._fallback, task.classes, task.outputs)
        if counted[0].rows < LEAST_ROWS:
            raise DataError(
                f"No group has the {LEAST_ROWS} rows that a model needs: the largest of {len(counted):,} has "
                f"{counted[0].rows}. Give --per a coarser key."
            )
        if plan.layout.device == "cuda" and settings.device == "auto" and not settings.wants_gpu:
            plan = faster_device(plan, len(counted), sum(group.rows for group in counted))
            events.emit(Planned(0, plan.layout.device, cluster.conf, cluster.python_memory, plan.layout.reasons))
        features = None if schema.vectors else schema.features
        dry_run(task.apply(settings.booster), features, on_cpu=plan.layout.device == "cpu")
        events.emit(TaskChosen(task.description, task.classes, task.is_guessed))
        params = task.apply(settings.booster if features is None else applied(settings.booster, features))
        events.emit(ParametersChosen(settings.as_params(params), settings.rounds, False))
        slots = sum(task_slots(cluster, executor) for executor in cluster.executors)
        large = _large(counted, slots, min(executor.cores for executor in cluster.executors))
        self._counted = {count.group: count for count in counted}
        sizes = {count.group: count.rows for count in counted}
        memory = SERVERLESS_BYTES if (databricks_runtime() or "").startswith("client") else cluster.python_memory
        self._job = GroupsJob(plan, self._workers.holdouts, settings, task, source.restrictions, large, sizes, memory)
        events.step("Training the groups")
        launch.run_job("training", lambda: self._follow(*_dealt(rows, schema, counted, list(large), slots), slots))
        if not any(group.trees for group in self._ended.groups.values()):
            raise TrainingError(f"No group could be trained. {_failures(self._records(self._ended))}")

    def _follow(self, rows: DataFrame, tasks: int, slots: int) -> None:
        assert self._job is not None
        plan = self._job.plan
        with python_pool(
            rows.sparkSession, "cpu" if plan.cluster.visible_gpus and plan.layout.device == "cpu" else None
        ):
            results = rows.mapInArrow(ship(train_groups, self._job), "result string")
        self._announce(min(slots, tasks))
        ended, widths, total = self._ended, set[tuple[int, ...]](), 0
        for text in (text for batch in jvm.arrow_batches(results) for text in batch["result"].to_pylist()):
            result: TaskResult = returned(text)
            if not result.groups.keys() <= self._counted.keys():
                raise DataError(
                    "The data gave other groups when it was computed again, so its query is not deterministic. "
                    "Write it to a table, and train on that."
                )
            if (total := total + sum(len(group.trees) for group in result.groups.values())) > MOST_BYTES:
                raise DataError(
                    f"The models of the first {len(self._ended.groups):,} of {len(self._counted):,} groups reach the "
                    f"limit of {size(MOST_BYTES)}. Use fewer rounds or a lower max_depth, or train the groups in parts."
                )
            widths |= {
                tuple(feature.width for feature in group.features) for group in result.groups.values() if group.trees
            }
            if len(widths) > 1:
                raise DataError(
                    "The groups have vectors of different lengths. Give all rows the same number of entries."
                )
            ended.groups.update(result.groups)
            ended.measure = result.measure or ended.measure
            for name, summary in result.summaries.items():
                ended.summaries.setdefault(name, Summary()).merge(summary, 0)
            self._announce(min(slots, tasks := tasks - 1), result)

    def _announce(self, running: int, result: TaskResult | None = None) -> None:
        ended = self._records(result or TaskResult())
        waiting = len(self._counted) - len(self._ended.groups)
        columns = [feature.name for feature in self._job.plan.schema.per] if self._job else []
        self.events.emit(GroupsChanged(columns, len(self._counted), min(running, waiting), ended))

    def _records(self, result: TaskResult) -> list[GroupRecord]:
        pairs = ((self._counted[group], trained.record) for group, trained in result.groups.items())
        return [replace(record, key=counted.key, all_rows=counted.rows) for counted, record in pairs]

    def _clean_up(self) -> None:
        # The cache goes last: the final look at the stages needs it to tell cached batches from rows.
        with swallowed("Cancelling the jobs"), self._cache:
            self._workers.release()
        del self._workers
        if self._job is None:
            return
        # After a stop, the job's thread may still add a result.
        self._ended = replace(self._ended, groups=self._ended.groups.copy())
        self._announce(0)
        self._warn(records := self._records(self._ended))
        if trained := {self._counted[at].key: group for at, group in self._ended.groups.items() if group.trees}:
            self.events.emit(MetricsComputed(_pooled(list(trained.values()), self._ended)))
            rows, schema = sum(record.rows.get("train", 0) for record in records), self._job.plan.schema
            times = [time for group in trained.values() for time in group.period]
            shared = metadata_of(schema, schema.features, self._job.task, self.settings, None, rows, times)
            self.model = joined_model(
                shared, schema.per, {k: (g.trees, g.features, g.record.rounds, g.intercept) for k, g in trained.items()}
            )
            self.model = self.model if self._fallback is None else self.model.with_fallback(self._fallback)
            if isinstance(self.error, XGBMagicsError):
                self.error.args = (f"{self.error} The models of {plural(len(trained), 'group')} are {KEPT_IN}.",)
        self._ended = TaskResult()

    def _warn(self, records: Sequence[GroupRecord]) -> None:
        if failed := sum(bool(record.error) for record in records):
            self.events.note(WarningNote(f"{plural(failed, 'group')} got no model. {_failures(records)}"))
        if warned := [record for record in records if record.warnings]:
            example = f"{warned[0].name}: {warned[0].warnings}"
            self.events.note(
                WarningNote(f"run.groups has warnings for {plural(len(warned), 'group')}, as for {example}")
            )
        if self.settings.functions.metrics or self.settings.booster.get("objective") == "survival:cox":
            self.events.note("A metric function and cox-nloglik cannot be pooled, so they are means over the groups.")
        trained = [record for record in records if not record.error]
        for name in self._job.holdouts.names if self._job else ():
            if lacking := sum(name not in record.rows for record in trained):
                self.events.note(WarningNote(f"--{name} holds no rows of {plural(lacking, 'group')} with a model."))
        if untried := len(self._counted) - len(records):
            self.events.note(WarningNote(f"The run ended before {plural(untried, 'group')} had a model."))


def _count(rows: DataFrame, schema: Schema, settings: Settings) -> tuple[list[Counted], TaskSpec]:
    """Returns the groups, the largest first, and the task that all of them share."""
    keys, label = [f"{GROUP}{place}" for place in range(len(schema.per))], F.col("label")
    is_number = schema.label_type != "text"
    label = F.when(~F.isnan(label), label) if schema.label_type == "float" else label
    figures = (F.count("*"), F.approx_count_distinct(label, 0.2), F.min(label if is_number else F.lit(0)))
    if len(found := rows.groupBy(GROUP, *keys).agg(*figures).limit(MOST_GROUPS + 1).collect()) > MOST_GROUPS:
        raise DataError(f"--per gives more than {MOST_GROUPS:,} groups, which is the limit. Use a coarser key.")
    if not found:
        raise no_rows()
    _check_text(rows, schema)
    asks_for_classes = (
        str(settings.booster.get("objective")).startswith(("binary:", "multi:")) or schema.label_is_categorical
    )
    labels = None
    if not is_number or asks_for_classes or max(row[-2] for row in found) <= 2 * MOST_GUESSED_CLASSES:
        distinct = rows.select(label.alias("label")).dropna().distinct().limit(MAX_CLASSES + 1).collect()
        labels = (
            sorted(float(row[0]) if is_number else row[0] for row in distinct) if len(distinct) <= MAX_CLASSES else None
        )
    task = choose_task(schema, labels, Counter(), settings)
    # A median, so that one group's stray label does not cost all others the digits of their variance.
    lowest = [float(row[-1]) for row in found if row[-1] is not None and math.isfinite(row[-1])]
    centre = statistics.median(lowest or [0.0])
    counted = [Counted(row[0], tuple(row[1:-3]), row[-3]) for row in found]
    return sorted(counted, key=lambda count: (-count.rows, count.group)), replace(task, centre=centre)


def _check_text(rows: DataFrame, schema: Schema) -> None:
    texts = {
        f"f{at}": feature
        for at, feature in enumerate(schema.features)
        if feature.kind == "text" and feature.categorical
    }
    counts = [f"array(approx_count_distinct({name}), count(nullif({name}, '')))" for name in texts]
    for feature, (values, filled) in zip(
        texts.values(), rows.selectExpr(*counts).collect()[0] if texts else (), strict=True
    ):
        refuse_identifier(feature, schema, min(values, filled), filled)


def _large(counted: Sequence[Counted], slots: int, cores: int) -> dict[int, int]:
    """Chooses the groups that get a task of their own, and their threads: more for one that would outlast the rest."""
    total = sum(count.rows for count in counted)
    least = min(TASK_ROWS, total / (4 * slots)) if len(counted) > FEW_FOR_A_SLOT * slots else 0
    return {
        count.group: min(math.ceil(count.rows * slots / total), cores)
        for count in counted[:MOST_LARGE]
        if count.rows > least
    }


def _dealt(
    rows: DataFrame, schema: Schema, counted: Sequence[Counted], large: list[int], slots: int
) -> tuple[DataFrame, int]:
    """Returns the rows in one partition for each task, and the number of tasks."""
    rest = counted[len(large) :]
    shared = max(len(rest) / TASK_GROUPS, sum(count.rows for count in rest) / TASK_ROWS, min(len(rest), slots))
    shared = min(slots * math.ceil(shared / slots), len(rest), MOST_TASKS)
    # A query that is not deterministic may give a group that was not counted.
    place = f"{len(large)} + pmod({GROUP}, {shared})" if shared else "0"
    if large:
        place = (
            f"CASE {GROUP} {' '.join(f'WHEN {group}L THEN {at}' for at, group in enumerate(large))} ELSE {place} END"
        )
    tasks = len(large) + shared
    slot = F.expr(f"array({', '.join(map(str, slot_keys(tasks)))})[int({place})]")
    rows = rows.drop(*(f"{GROUP}{at}" for at in range(len(schema.per))))
    return rows.repartition(tasks, slot).sortWithinPartitions(GROUP), tasks


def _pooled(groups: Sequence[TrainedGroup], ended: TaskResult) -> Scores:
    """Pools the groups' metrics. XGBoost's own metrics are weighted means over the rows, or roots of such means."""
    pooled: Scores = {}
    for name in SETS:
        if not (having := [group for group in groups if name in group.record.metrics]):
            continue
        pooled[name] = {}
        for metric in having[0].record.metrics[name]:
            power = 2 if metric in ("rmse", "rmsle") else 1
            pairs = [(group.record.metrics[name][metric] ** power, group.weights[name]) for group in having]
            pairs = [pair for pair in pairs if not math.isnan(pair[0])] or [(math.nan, 1.0)]
            pooled[name][metric] = (sum(v * w for v, w in pairs) / sum(w for _, w in pairs)) ** (1 / power)
        if ended.measure is not None:
            pooled[name] |= usual_metrics(ended.summaries[name], ended.measure)
    return pooled


def _failures(records: Sequence[GroupRecord]) -> str:
    failed = [
        f"{record.name}: {record.error}"
        for record in sorted(records, key=lambda record: -record.all_rows)
        if record.error
    ]
    return " ".join(failed[:3]) + (f" run.groups has {len(failed) - 3:,} more." if len(failed) > 3 else "")
