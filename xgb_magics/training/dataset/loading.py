"""Has the workers load, divide and quantise their rows, merging what each of them finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...core import protocol
from ...core.columns import MAX_CLASSES, SETS, TEST, TRAIN, Feature, Schema, Value, dictionaries_of, max_bin_of
from ...core.errors import DataError, listing, plural
from ...core.log import log
from ...core.notes import RoutineNote, WarningNote
from ...core.requirements import cupy_requirement
from ...core.vectors import stays_sparse
from ...evaluation.samples import profile_rows
from ...model.storage import Metadata
from ...monitor.state import RunState
from ...worker.matrix.rebinning import MOST_REBINNED
from ...worker.system.transfer import HOST_ARRAYS, NO_CUPY, ROUTES
from ..params.constraints import by_position, check_names
from ..params.dry_run import dry_run
from ..params.task import TaskSpec, choose_task
from ..params.validation import Settings
from ..recovery import init_model
from ..workers.gpu_dry_run import command_for, dry_run_on_gpus
from ..workers.placement import Placement
from ..workers.pool import WorkerPool
from . import diagnosis, memory, stratify
from .categories import category_notes, held_out_warnings, with_categories
from .column_stats import check_rows, with_widths

TALL_ROWS, TALL_WIDTH = 1_000_000, 128


@dataclass(frozen=True)
class Holdouts:
    """The held-out sets that were asked for, and the fractions of those that are drawn."""

    names: tuple[str, ...] = ()
    valid: float = 0.0
    test: float = 0.0
    folds: int = 0


@dataclass(frozen=True)
class Dataset:
    """What the workers now hold. Where it is ``shared``, each has all of it and works alone.

    ``rows`` are counted by set. ``labels`` are the distinct ones, and ``fingerprint`` changes with any row, or the
    set or fold of one. Where it ``is_tall``, a sample is much faster to score than the training rows are.
    ``weight`` is the training rows' total.
    """

    features: tuple[Feature, ...]
    label: str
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

    def native(self, booster: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters as the workers take them."""
        return by_position(self.task.apply(booster), self.features)

    def metadata(self, settings: Settings) -> Metadata:
        task, params = self.task, settings.as_params(self.task.apply(settings.booster))
        facts = (task.classes, task.objective, settings.missing, params, task.outputs, self.schema.margins)
        return Metadata(
            self.features,
            self.label,
            *facts,
            self.schema.csv,
            self.schema.sources,
            self.schema.weight,
            self.schema.group,
        )


# Given the number of rows: whether each worker should get all of them.
Sharing = Callable[[int, memory.MatrixShape, Placement], bool]


def no_rows() -> DataError:
    return DataError("The data has no rows. Check the filters that made it.")


def load(
    pool: WorkerPool,
    placement: Placement,
    schema: Schema,
    holdouts: Holdouts,
    settings: Settings,
    state: RunState,
    sharing: Sharing | None = None,
) -> Dataset:
    placement.show(state)
    if on_gpu := placement.on_gpu:
        state.step = "Checking the GPUs"
        dry_run_on_gpus(pool, placement, command_for(schema, settings.booster), settings.side_by_side)
    state.step = "Loading"
    loaded = pool.ask_each(placement.loads, protocol.Loaded)
    if not (rows := sum(reply.rows for reply in loaded)):
        raise no_rows()
    stats: Counter[str] = sum((Counter(reply.stats) for reply in loaded), Counter())
    check_rows(stats, schema)
    state.fingerprint = sum(reply.fingerprint for reply in loaded) % 2**64
    labels = _merged_labels(loaded)
    task = choose_task(schema, labels, stats, settings)
    features = with_widths(stats, schema, rows, settings.missing)
    check_names(settings.booster, features, schema.left_out)
    dry_run(task.apply(settings.booster), features)
    state.task, state.classes = task.description, task.classes

    widths, is_sparse = [feature.width for feature in features], schema.vectors and stays_sparse(settings.missing)
    shape = _shape_of(loaded, stats, features, task, settings, holdouts.folds)
    shared = sharing is not None and sharing(rows, shape, placement)
    shape = replace(shape, shared=shared)
    # On the host and on a GPU, XGBoost sketches with different collective calls, so all take one route.
    route = HOST_ARRAYS if is_sparse else min((reply.route for reply in loaded), key=ROUTES.index)
    _explain_route(loaded, placement, state)
    wish, ran_out = settings.external_memory, settings.ran_out_of_memory
    external = memory.decide(loaded, shape, route, wish, placement, state, ran_out)
    if shared and pool.size > 1:
        state.step = "Copying the rows to every worker"
        pool.join()
        pool.ask(protocol.Share(), protocol.Loaded)
    divided = _divide(pool, task, holdouts, settings.seed)[: 1 if shared else None]
    state.rows = sets = _check_sets(divided, () if settings.init_model else task.classes, holdouts, schema, state)
    _check_groups(divided, schema)
    _check_folds(divided, holdouts.folds)
    features = with_categories(features, divided, settings.missing)
    state.notes.extend(diagnosis.merged_features(features, loaded))
    state.notes.extend(() if task.classes else diagnosis.rounded_labels(schema, loaded))
    state.notes.extend(diagnosis.uneven_split({"valid": holdouts.valid, "test": holdouts.test}, sets, schema, divided))
    state.notes.extend(category_notes(features, sets["train"]))
    if settings.init_model:
        features = init_model.merge_features(features, settings.init_model, state.notes.append)
    state.notes.extend(held_out_warnings(features, schema, divided, sets))
    state.features, state.categorical = sum(widths), sum(f.categorical + len(f.coded) for f in features)
    state.base_rate = _base_rate(divided, task.classes)

    if on_gpu and route == HOST_ARRAYS:
        _check_none_empty(divided, sets, bool(is_sparse))
    state.step = "Building the matrix"
    if not shared and pool.size > 1:
        pool.join()
    categories: list[list[Any]] = [list(own) for _, own in dictionaries_of(features)]
    max_bin = max_bin_of(settings.booster)
    known = [
        len(own) for _, own in dictionaries_of(settings.init_model._metadata.features if settings.init_model else ())
    ]
    usual_rows = sets["train"] // len(divided) if not (on_gpu or is_sparse) else 0
    build = protocol.Build(
        categories,
        list(sets),
        max_bin,
        route,
        folds=holdouts.folds,
        widths=widths,
        missing=settings.missing,
        bounds=task.has_bounds,
        external=external is not None,
        known=known,
        # A sketch of weighted rows is XGBoost's own.
        usual_rows=0 if schema.weight else usual_rows,
        spills=external is not None or memory.must_spill(loaded, shape, route, placement),
        sample_stride=-(-sets["train"] // profile_rows(shape.row_size)),
        **asdict(external or memory.ExternalMemory()),
    )
    log.debug("The workers build by %s from %s, with %s.", route, shape, external or "the matrix in memory")
    if pool.ask(build, protocol.Built)[0].is_slowed:
        state.notes.append(_slowed(schema, sum(widths)))
    fingerprint = sum(reply.fingerprint for reply in divided) % 2**64
    is_tall = usual_rows >= TALL_ROWS and sum(widths) <= TALL_WIDTH
    facts = (labels, fingerprint, shared, stats, is_tall, sets, holdouts.folds, placement)
    return Dataset(features, ", ".join(schema.labels), task, schema, *facts, sum(r.weights[TRAIN] for r in divided))


def _shape_of(
    loaded: Sequence[protocol.Loaded],
    stats: Counter[str],
    features: Sequence[Feature],
    task: TaskSpec,
    settings: Settings,
    folds: int,
) -> memory.MatrixShape:
    rows, width = sum(reply.rows for reply in loaded), sum(feature.width for feature in features)
    entries = [stats[f"entries:{index}"] for index, feature in enumerate(features) if feature.kind == "vector"]
    is_sparse = entries and stays_sparse(settings.missing)
    outputs = max(len(task.classes) * (len(task.classes) > 2), len(task.outputs), 1)
    values = [stats[f"entries:{index}"] if feature.kind == "vector" else rows for index, feature in enumerate(features)]
    bins = memory.total_bins(features, values, loaded, max_bin_of(settings.booster))
    return memory.MatrixShape(
        # A sparse entry takes a place beside its value.
        row_size=len(features) + 2 * sum(entries) // rows if is_sparse else width,
        has_missing=bool(stats["missing"] or (entries and settings.missing is not None)),
        outputs=outputs,
        folds=folds,
        shared=False,
        histograms=memory.histogram_bytes(settings.booster, bins, outputs),
        padded_row=memory.padded_row_bytes(max(1, *(reply.longest_row for reply in loaded)), bins) if is_sparse else 0,
    )


def _explain_route(loaded: Sequence[protocol.Loaded], placement: Placement, state: RunState) -> None:
    """CuPy is optional, so only one that is there and fails gets a note."""
    for worker, reply in zip(placement.hellos, loaded, strict=True):
        if problem := reply.route_problem:
            text = (
                f"The matrix is built on CPUs, which is slower: on {worker.host}, {problem}. "
                f'On the executors, pip install "{cupy_requirement()}".'
            )
            state.reasons.append(RoutineNote(text)) if problem == NO_CUPY else state.notes.append(text)
            return


def _slowed(schema: Schema, inputs: int) -> str:
    cause = "--base-margin is given" if schema.margins else "the earlier trees do not fit the bins of these rows"
    remedy = "Use XGBoost 3.4" if schema.margins or inputs > MOST_REBINNED else "Raise max_bin, or use XGBoost 3.4"
    return f"Rounds will slow down as the model grows: {cause}, so this XGBoost walks all trees in each. {remedy}."


def _check_groups(divided: Sequence[protocol.Divided], schema: Schema) -> None:
    if cut := sum(reply.cut_groups for reply in divided):
        raise DataError(
            f"The split would cut {plural(cut, 'group')} of {schema.group!r}. Let --valid, --test and --split-by "
            "depend on the group alone, or hold out a fraction."
        )


def _merged_labels(loaded: Sequence[protocol.Loaded]) -> list[Any] | None:
    if any(reply.labels is None for reply in loaded):
        return None
    labels = {label for reply in loaded for label in reply.labels or ()}
    return sorted(labels) if len(labels) <= MAX_CLASSES else None


def _divide(pool: WorkerPool, task: TaskSpec, holdouts: Holdouts, seed: int) -> list[protocol.Divided]:
    classes = list(task.classes)
    pins: list[list[int]] = []
    folds: list[list[int]] = []
    if holdouts.valid or holdouts.test or holdouts.folds:
        size = stratify.sample_size(len(classes))
        surveys = pool.ask(protocol.SampleDraws(classes, seed, size), protocol.LowestDraws)
        samples = [sorted(set().union(*draws))[:size] for draws in zip(*(s.draws for s in surveys), strict=True)]
        pins = stratify.choose_pins(samples, size, holdouts.valid, holdouts.test)
        if holdouts.folds:
            drawn = {draw for draws in samples for draw in draws if draw >= (1 - holdouts.test) * protocol.DRAW_RANGE}
            folds = stratify.deal_folds(samples, drawn - set(pins[TRAIN]) | set(pins[TEST]), holdouts.folds)
    return pool.ask(protocol.Split(classes, seed, holdouts.valid, holdouts.test, pins, folds), protocol.Divided)


def _check_folds(divided: Sequence[protocol.Divided], folds: int) -> None:
    if folds and not all(any(reply.fold_rows[fold] for reply in divided) for fold in range(folds)):
        raise DataError(
            f"--folds {folds} leaves a fold empty: the data has too few rows or --split-by keys. Use fewer."
        )


def _check_sets(
    divided: Sequence[protocol.Divided], classes: Sequence[Value], holdouts: Holdouts, schema: Schema, state: RunState
) -> dict[str, int]:
    """The number of rows in each set."""
    rows = {}
    for role, name in enumerate(SETS):
        if role != TRAIN and name not in holdouts.names:
            continue
        by_class = [sum(counts) for counts in zip(*(reply.counts[role] for reply in divided), strict=True)]
        rows[name] = sum(by_class)
        if not rows[name]:
            if role == TRAIN:
                raise DataError(
                    "No row is left to train on. Check the data, and hold out less with --valid and --test."
                )
            few = (
                "the data has too few rows, groups or --split-by keys"
                if getattr(holdouts, name)
                else "it is empty or matches none"
            )
            raise DataError(f"--{name} holds no rows: {few}. Change it, or leave it out.")
        if not sum(reply.weights[role] for reply in divided):
            raise DataError(f"The weight {schema.weight!r} is 0 in every {name} row. Give some rows a weight.")
        absent = [value for value, count in zip(classes, by_class, strict=False) if not count]
        if absent and role == TRAIN:
            present = [value for value in classes if value not in absent]
            raise DataError(
                f"The held-out rows have labels that no training row has: {listing(absent)}; training has "
                f"{listing(present)}. Spell them the same in {schema.label!r}, or filter those rows out."
            )
        if absent:
            state.notes.append(
                WarningNote(f"The {name} set has no row of class {listing(absent)}, so its metrics cannot judge that.")
            )
    return rows


def _check_none_empty(divided: Sequence[protocol.Divided], rows: dict[str, int], is_sparse: bool) -> None:
    """XGBoost's copy of a matrix from the host to a GPU reads its first row without asking if there is one."""
    for name, count in rows.items():
        if not all(any(reply.counts[SETS.index(name)]) and all(reply.fold_rows) for reply in divided):
            other = "use --device cpu" if is_sparse else "install CuPy on the executors"
            raise DataError(
                f"The {name} set's {plural(count, 'row')} do not reach all {len(divided)} GPUs. "
                f"Use fewer --workers, or {other}."
            )


def _base_rate(divided: Sequence[protocol.Divided], classes: Sequence[Value]) -> tuple[Value, float] | None:
    """The positive class, or of more than two the commonest, and its share of the training rows."""
    if not classes:
        return None
    counts = [sum(own) for own in zip(*(reply.counts[TRAIN] for reply in divided), strict=True)]
    place = 1 if len(classes) == 2 else counts.index(max(counts))
    return classes[place], counts[place] / sum(counts)
