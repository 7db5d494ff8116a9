"""Has the workers load, divide and quantise their rows, merging what each of them finds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...core import protocol
from ...core.errors import DataError, listing, no_rows, plural
from ...core.log import log
from ...core.notes import RoutineNote
from ...core.requirements import cupy_requirement
from ...devices.transfer import HOST_ARRAYS, NO_CUPY
from ...inference.metadata import Metadata
from ...schema.columns import MAX_CLASSES, SETS, TRAIN, Feature, Schema, Value, dictionaries_of, max_bin_of
from ...schema.exposure import variance_power
from ...schema.samples import profile_rows
from ...schema.vectors import stays_sparse
from ...worker.matrix.continuation import MOST_REBINNED
from ..events import DataLoaded, Events, FoldsChanged, TaskChosen
from ..params import init_model
from ..params.constraints import applied, by_position, check_names
from ..params.dry_run import dry_run
from ..params.validation import Settings
from ..records import Fold, SplitKind
from ..workers.collective import check_ports, join
from ..workers.exchange import copy_to_all
from ..workers.gpu_dry_run import command_for, dry_run_on_gpus
from ..workers.interface import Workers
from ..workers.placement import Placement
from ..workers.pool import WorkerPool
from . import diagnosis, memory
from .categories import category_notes, held_out_warnings, refuse_identifier, with_categories
from .column_stats import check_labels, check_rows, with_widths
from .intercept import fit_intercepts
from .splitting import Holdouts, check_groups, check_periods, check_sets, divide, folds_of, periods_of
from .task import TaskSpec, choose_task

TALL_ROWS, TALL_WIDTH = 1_000_000, 128
# --downsample keeps about this many rows of the common class at least. With fewer, the trees would fit mere gaps.
LEAST_KEPT = 2000


@dataclass(frozen=True)
class Dataset:
    """The data that the workers hold. Where it is ``shared``, each has all of it and works alone.

    ``rows`` counts the rows by set, and ``class_rows`` the training rows by class, whose total weight is ``weight``.
    ``labels`` are the distinct labels. ``fingerprint`` changes with any row, or with its set or fold. ``is_tall`` says
    that a sample is much faster to score than all training rows. ``merged`` has the indices of the features whose
    values float32 merges.
    """

    features: tuple[Feature, ...]
    task: TaskSpec
    schema: Schema
    labels: list[Any] | None
    fingerprint: int
    shared: bool
    stats: Counter[str]
    is_tall: bool
    rows: Mapping[str, int]
    folds: int
    placement: Placement
    weight: float
    class_rows: tuple[int, ...]
    fold_sizes: tuple[Fold, ...]
    has_folds_in_turn: bool
    merged: frozenset[int]
    period: Sequence[float] = ()  # Under --time, the first and the last time of the training rows.
    intercept: float | None = None  # That of --exposure.
    variance_power: float | None = None  # That for which the intercept was fitted.
    # For each held-out set and each fold: its rows and, under --time, its first and last time.
    held_out: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def native(self, booster: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters as the workers take them."""
        if self.placement.on_gpu:
            memory.check_gpu_bins(self.placement.cluster, (), booster)
        return by_position(self.task.apply(booster), self.features)

    def metadata(self, settings: Settings) -> Metadata:
        workers = 1 if self.shared else len(self.placement.loads)
        found = metadata_of(self.schema, self.features, self.task, settings, workers, self.rows["train"], self.period)
        split = {"split": {name: list(part) for name, part in self.held_out.items()}} if self.held_out else {}
        return replace(found, intercept=self.intercept, recipe={**(found.recipe or {}), **split})


def metadata_of(
    schema: Schema,
    features: tuple[Feature, ...],
    task: TaskSpec,
    settings: Settings,
    workers: int | None,
    rows: int,
    period: Sequence[float],
) -> Metadata:
    params, names = (
        settings.as_params(applied(task.apply(settings.booster), features)),
        [feature.name for feature in schema.features],
    )
    found = {"features": names, "params": params} | ({"workers": workers} if workers else {})
    types, about = dict(zip(names, schema.types, strict=False)), dict[str, Any](rows=rows)
    about |= {"structs": list(schema.structs)} if schema.structs else {}
    if schema.time is not None and period:
        column = {"column": schema.time.name, "kind": "number" if schema.time.kind == "number" else "timestamp"}
        about["period"] = column | {"zone": schema.time.zone or "UTC", "first": min(period), "last": max(period)}
    return Metadata(
        features,
        ", ".join(schema.labels),
        *(task.classes, task.objective, settings.missing, params, task.outputs),
        *(schema.margins, schema.csv, schema.sources, schema.weight, schema.group),
        derivation=schema.derivation,
        types=tuple(types.get(feature.name, "") for feature in features),
        recipe={"lacks": [], **settings.recipe, "options": found | settings.recipe.get("options", {}), **about},
    )


# Given the number of rows: whether each worker should get all of them.
Sharing = Callable[[int, memory.MatrixShape, Placement], bool]


@dataclass(frozen=True)
class RowSurvey:
    """What the workers have found in their rows. The features have their widths, and no categories yet."""

    replies: Sequence[protocol.Loaded]
    rows: int
    stats: Counter[str]
    labels: list[Any] | None
    task: TaskSpec
    features: tuple[Feature, ...]


@dataclass(frozen=True)
class Division:
    """The rows by set, the training rows by class, and the features with their categories."""

    replies: Sequence[protocol.Divided]
    rows: dict[str, int]
    class_rows: list[int]
    folds: list[Fold]
    features: tuple[Feature, ...]


@dataclass(frozen=True)
class Loader:
    """The load step: the workers receive their rows, split them into sets, and build their matrices."""

    pool: Workers
    placement: Placement
    schema: Schema
    holdouts: Holdouts
    settings: Settings
    events: Events

    def load(self, sharing: Sharing | None = None, task: TaskSpec | None = None) -> Dataset:
        """Only a search has ``sharing``. Only under --per is the ``task`` given, and the rows may then lack classes."""
        pool, placement, settings, events = self.pool, self.placement, self.settings, self.events
        survey = self._receive(task)
        # Only a search trains its folds in step.
        shape = _shape_of(survey, settings, self.holdouts.folds if sharing else 0)
        shape = replace(shape, shared=sharing is not None and sharing(survey.rows, shape, placement))
        _explain_route(survey.replies, placement, events)
        if shape.shared and (peers := self._peers):
            events.step("Copying the rows to every worker")
            copy_to_all(peers)
        merged = diagnosis.find_merged(survey.replies)
        events.note(*diagnosis.merged_features(survey.features, merged))
        division = self._split(survey, shape.shared)
        if share := _kept_share(settings, division.class_rows):
            dropped = (1 - share) * max(division.class_rows)
            shape = replace(shape, kept=1 - dropped / sum(division.rows.values()))
        plan = memory.plan(survey.replies, shape, placement, settings, pool.restrictions.encrypts_disks, events)
        intercepts = fit_intercepts(pool, self.schema, survey.task, len(division.folds), settings, events)
        is_tall = self._build(survey.task, division, plan, intercepts)
        fingerprint = sum(reply.fingerprint for reply in division.replies) + int(2**53 * (settings.downsample or 0))
        return Dataset(
            features=division.features,
            task=survey.task,
            schema=self.schema,
            labels=survey.labels,
            fingerprint=fingerprint % 2**64,
            shared=shape.shared,
            stats=survey.stats,
            is_tall=is_tall,
            rows=division.rows,
            folds=self.holdouts.folds,
            placement=placement,
            weight=sum(reply.weights[TRAIN] for reply in division.replies),
            class_rows=tuple(division.class_rows),
            fold_sizes=tuple(division.folds),
            has_folds_in_turn=plan.shape.folds < shape.folds,
            merged=frozenset(place for (place, *_), _ in merged),
            period=periods_of(division.replies)[TRAIN] if self.schema.time else (),
            intercept=intercepts[0] if intercepts else None,
            variance_power=variance_power(survey.task.apply(settings.booster)) if intercepts else None,
            held_out=_held_out_parts(division),
        )

    @property
    def _peers(self) -> WorkerPool | None:
        """The pool, if it has several workers."""
        return self.pool if isinstance(self.pool, WorkerPool) and self.pool.size > 1 else None

    def _receive(self, given: TaskSpec | None) -> RowSurvey:
        pool, placement, schema, settings = self.pool, self.placement, self.schema, self.settings
        placement.announce(self.events)
        if placement.on_gpu:
            self.events.step("Checking the GPUs")
            dry_run_on_gpus(pool, placement, command_for(schema, settings.booster), settings.side_by_side)
        elif (peers := self._peers) and placement.cluster.has_several_hosts and settings.side_by_side == "off":
            # This comes before the rows, which Spark would try for minutes to fetch over a broken link.
            check_ports(peers)
        self.events.step("Loading")
        loads = [replace(load, avoids_disk=pool.restrictions.encrypts_disks) for load in placement.loads]
        loaded = pool.ask_each(loads, protocol.Loaded)
        if not (rows := sum(reply.rows for reply in loaded)):
            raise no_rows()
        stats: Counter[str] = sum((Counter(reply.stats) for reply in loaded), Counter())
        check_rows(stats, schema)
        labels = _merged_labels(loaded)
        if given is not None:
            check_labels(stats, schema, given.objective, linear_gain=True)
        task = given or choose_task(schema, labels, stats, settings)
        if not task.classes:
            diagnosis.check_label_precision(schema, loaded)
        features = with_widths(stats, schema, rows, settings.missing)
        check_names(settings.booster, features, schema.left_out)
        if given is None:
            dry_run(task.apply(settings.booster), features)
        self.events.emit(TaskChosen(task.description, task.classes, task.is_guessed))
        return RowSurvey(loaded, rows, stats, labels, task, features)

    def _split(self, survey: RowSurvey, is_shared: bool) -> Division:
        schema, holdouts, settings, events = self.schema, self.holdouts, self.settings, self.events
        divided = divide(self.pool, survey.task, holdouts, schema, settings.seed, is_shared)
        needed = () if settings.init_model or schema.per else survey.task.classes
        sets = check_sets(divided, needed, holdouts, schema, events)
        check_groups(divided, schema)
        events.emit(FoldsChanged(folds := folds_of(divided)))
        periods = {name: period for name, period in zip(SETS, periods_of(divided), strict=False) if name in sets}
        if schema.time is not None:
            events.note(*check_periods(folds, divided, needed, schema.time.kind))
        features = with_categories(survey.features, divided, settings.missing)
        earlier = {feature.name: feature.categories for feature in settings.earlier_features}
        # Under --per, the driver has judged the rows of all groups together.
        for index, feature in enumerate(() if schema.per else features):
            filled = sets["train"] * (1 - survey.stats[f"blank:{index}"] / survey.rows)
            stored = earlier.get(feature.name, ())
            refuse_identifier(feature, schema, len(set(feature.categories).difference(stored)), filled)
        events.note(*diagnosis.uneven_split({"valid": holdouts.valid, "test": holdouts.test}, sets, schema, divided))
        events.note(*category_notes(features, sets["train"]))
        if settings.init_model:
            features = init_model.merge_features(features, settings.init_model, events.note)
        events.note(*held_out_warnings(features, schema, divided, sets))
        class_rows = [sum(counts) for counts in zip(*(reply.counts[TRAIN] for reply in divided), strict=True)]
        inputs, coded = sum(f.width for f in features), sum(f.categorical + len(f.coded) for f in features)
        split, fingerprint = _kind_of_split(holdouts, schema), sum(reply.fingerprint for reply in survey.replies)
        events.emit(DataLoaded(sets, inputs, coded, class_rows, split, schema.time, periods, fingerprint % 2**64))
        events.note(*diagnosis.common_positive(schema, survey.task.classes, class_rows))
        return Division(divided, sets, class_rows, folds, features)

    def _build(self, task: TaskSpec, division: Division, plan: memory.MemoryPlan, intercepts: list[float]) -> bool:
        """Returns whether the training set is tall."""
        schema, settings, on_gpu = self.schema, self.settings, self.placement.on_gpu
        features, sets, class_rows, shape = division.features, division.rows, division.class_rows, plan.shape
        if on_gpu and not shape.is_sparse:
            memory.check_gpu_bins(self.placement.cluster, features, settings.booster)
        if on_gpu and plan.route == HOST_ARRAYS:
            _check_none_empty(division.replies, sets, shape.is_sparse)
        self.events.step("Building the matrix")
        if not shape.shared and (peers := self._peers):
            join(peers)
        worker_rows = sets["train"] // len(division.replies)
        is_dense_on_cpu = not (on_gpu or shape.is_sparse or settings.downsample)
        strides = [-(-max(rows, sets["train"]) // profile_rows(shape.row_size)) for rows in sets.values()]
        build = protocol.Build(
            [list(values) for _, values in dictionaries_of(features)],
            list(sets),
            max_bin_of(settings.booster),
            plan.route,
            folds=shape.folds or min(self.holdouts.folds, 1),
            fold_shares=[
                fold.train_rows / sets["train"]
                for fold in division.folds
                if self.holdouts.by_time or self.holdouts.refits
            ],
            widths=[feature.width for feature in features],
            missing=settings.missing,
            bounds=task.has_bounds,
            external=plan.external is not None,
            known=[len(values) for _, values in dictionaries_of(settings.earlier_features)],
            # XGBoost itself sketches weighted rows.
            summary_rows=worker_rows if is_dense_on_cpu and not schema.weight else None,
            spills=plan.spills,
            downsample=_kept_share(settings, class_rows),
            rare_class=int(class_rows[1] <= class_rows[0]) if settings.downsample else 0,
            seed=settings.seed,
            intercept=intercepts[0] if intercepts else 0.0,
            fold_offsets=[of_fold - intercepts[0] for of_fold in intercepts[1:]],
            keeps_uploads=plan.keeps_uploads,
            sample_strides=[] if schema.per else strides,
            **asdict(plan.external or memory.ExternalMemory()),
        )
        log.debug("The workers build as %s.", plan)
        built = self.pool.ask(build, protocol.Built)[: len(division.replies)]
        if settings.downsample:
            kept = sum(reply.kept_rows for reply in built)
            self.events.note(_downsampled(task.classes[build.rare_class], class_rows, kept))
        if built[0].is_slowed:
            self.events.note(_slowed(schema, sum(build.widths)))
        return is_dense_on_cpu and worker_rows >= TALL_ROWS and sum(build.widths) <= TALL_WIDTH


def _held_out_parts(division: Division) -> dict[str, list[float]]:
    periods = dict(zip(SETS, periods_of(division.replies), strict=False))
    parts = {name: [rows, *periods.get(name, ())] for name, rows in division.rows.items() if name != "train"}
    for fold in division.folds:
        name = f"fold {fold.number}" if len(division.folds) > 1 else "valid, and then trained on"
        parts[name] = [fold.rows, *fold.period[2:]]
    # Rows that are held out as other data may have no time.
    return {name: list(filter(math.isfinite, part)) for name, part in parts.items()}


def _shape_of(survey: RowSurvey, settings: Settings, folds: int) -> memory.MatrixShape:
    loaded, stats, features, task = survey.replies, survey.stats, survey.features, survey.task
    rows, width = survey.rows, sum(feature.width for feature in features)
    entries = [stats[f"entries:{index}"] for index, feature in enumerate(features) if feature.kind == "vector"]
    is_sparse = entries and stays_sparse(settings.missing)
    outputs = max(len(task.classes) if len(task.classes) > 2 else 0, len(task.outputs), 1)
    values = [stats[f"entries:{index}"] if feature.kind == "vector" else rows for index, feature in enumerate(features)]
    bins = memory.bins_by_feature(features, values, loaded, max_bin_of(settings.booster))
    has_missing = bool(stats["missing"] or (entries and settings.missing is not None))
    longest_row = max(1, *(reply.longest_row for reply in loaded))
    return memory.MatrixShape(
        # A sparse entry takes a place beside its value.
        row_size=len(features) + 2 * sum(entries) // rows if is_sparse else width,
        has_missing=has_missing,
        outputs=outputs,
        folds=folds,
        shared=False,
        histograms=memory.histogram_bytes(settings.booster, sum(bins), outputs),
        gpu_row=memory.gpu_row_bytes(features, bins, longest_row if is_sparse or not entries else width, has_missing),
        is_sparse=bool(is_sparse),
    )


def _explain_route(loaded: Sequence[protocol.Loaded], placement: Placement, events: Events) -> None:
    """Says why the matrix is built on the host. CuPy is optional, so only a broken one gets a prominent note."""
    for worker, reply in zip(placement.hellos, loaded, strict=True):
        if problem := reply.route_problem:
            text = (
                f"The matrix is built on CPUs, which is slower: on {worker.host}, {problem}. "
                f'On the executors, pip install "{cupy_requirement()}".'
            )
            events.reason(RoutineNote(text)) if problem == NO_CUPY else events.note(text)
            return


def _kept_share(settings: Settings, class_rows: Sequence[int]) -> float | None:
    return settings.downsample and min(max(settings.downsample, LEAST_KEPT / max(class_rows)), 1.0)


def _downsampled(rare: Value, class_rows: Sequence[int], kept: int) -> str:
    return (
        f"Trains on {kept:,} of {sum(class_rows):,} rows: all of class {listing([rare])}, and a weighted "
        f"{(kept - min(class_rows)) / max(class_rows):.1%} of the other. So the training metrics are estimates. "
        "Held-out rows stay whole."
    )


def _slowed(schema: Schema, inputs: int) -> str:
    cause = "each row has a base margin" if schema.margins else "the earlier trees do not fit the bins of these rows"
    remedy = "Use XGBoost 3.4" if schema.margins or inputs > MOST_REBINNED else "Raise max_bin, or use XGBoost 3.4"
    return f"Rounds will slow down as the model grows: {cause}, so this XGBoost walks all trees in each. {remedy}."


def _merged_labels(loaded: Sequence[protocol.Loaded]) -> list[Any] | None:
    if any(reply.labels is None for reply in loaded):
        return None
    labels = {label for reply in loaded for label in reply.labels or ()}
    return sorted(labels) if len(labels) <= MAX_CLASSES else None


def _check_none_empty(divided: Sequence[protocol.Divided], rows: dict[str, int], is_sparse: bool) -> None:
    """XGBoost's copy of a matrix from the host to a GPU reads its first row without asking if there is one."""
    for name, count in rows.items():
        if not all(
            any(reply.counts[SETS.index(name)]) and all(reply.fold_rows + reply.fold_train_rows) for reply in divided
        ):
            other = "use --device cpu" if is_sparse else "install CuPy on the executors"
            raise DataError(
                f"The {name} set's {plural(count, 'row')} do not reach all {len(divided)} GPUs. "
                f"Use fewer --workers, or {other}."
            )


def _kind_of_split(holdouts: Holdouts, schema: Schema) -> SplitKind:
    if holdouts.by_time:
        return "time"
    if schema.is_keyed or schema.group:
        return "keys"
    return "rows" if holdouts.is_drawn else "given" if holdouts.names else "none"
