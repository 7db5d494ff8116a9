"""Scores rows and summarises them: the same code in Spark's tasks and in the user's process."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import DataError
from ..evaluation.attribution import attribute
from ..evaluation.bands import fine_bins
from ..evaluation.comparison import BUCKETS, SEGMENT_BUCKETS
from ..evaluation.effects import EFFECT_ROWS, MOST_EFFECTS, Effect, effect_of
from ..evaluation.findings import shifts_of
from ..evaluation.measures import Measure, ScoredRows, Terms, confusion_of, terms_of
from ..evaluation.metrics import headline_place
from ..evaluation.partial import partial_curves
from ..evaluation.profile import Profile, count_bins, headline, make_profile
from ..evaluation.summary import Breakdown, Summary, weight_exponent
from ..inference.scorer import Scorer, ScoringSpec
from ..schema.categories import Codes
from ..schema.columns import Array, Feature, factorize, numbers
from ..schema.exposure import LOG_LINKS
from ..schema.label_ranges import ODD_LABELS, REFUSED
from ..schema.packed_columns import Packing
from ..schema.samples import Sample, profile_rows
from .batches import regrouped
from .ingest.ascii import byte_column, from_ascii, pickled_row, to_ascii
from .ingest.chunks import blocks_of, chunks_of
from .ingest.hashing import scramble
from .scoring import kept_scorer, task_scorer
from .task import Task

# A model's --time column, and the first and the last time of its training rows.
Period = tuple[Feature, float, float]
# The distinct values, with None for null and NaN; each row's index among them; and the shift of any fine bins.
Segments = tuple[list[Hashable], Array, int | None]


@dataclass(frozen=True)
class SummarySpec:
    """What to compute from scored rows.

    The input columns are those of ``scoring``, and then one for each of ``labels``, ``weight``, ``group`` and ``by``.
    With a ``baseline``, a hash of any ``cluster`` columns follows, then the time for each of ``periods``,
    and then the baseline's input. From Spark they arrive by their ``packing``.
    """

    scoring: ScoringSpec
    measure: Measure | None = None  # Without one, no metrics are computed.
    labels: tuple[str, ...] = ()
    weight: str | None = None
    group: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    profile: Profile | None = None  # The profile that the rows are compared with, for drift.
    explained_rows: int = 0  # How many sampled rows get SHAP values.
    makes_profile: bool = False  # Whether to make a profile from a sample instead.
    baseline: ScoringSpec | None = None
    cluster: tuple[str, ...] = ()
    periods: tuple[Period, ...] = ()
    bands: Mapping[str, int] = field(default_factory=dict)  # The columns of ``by`` that are cut into so many bands.
    monotone: Mapping[int, int] = field(default_factory=dict)  # The signs of the constraints, by the inputs' places.
    packing: Packing = field(default_factory=Packing)

    @property
    def sample_rows(self) -> int:
        most = profile_rows(self.scoring.row_size)
        return most if self.makes_profile else max(self.explained_rows, min(most, EFFECT_ROWS) if self.profile else 0)


def summarise(batches: Iterable[pa.RecordBatch], spec: SummarySpec, scorer: Scorer, partition: int = 0) -> Summary:
    """Scores and summarises the rows. Those of one ranking group must be next to each other."""
    # Not a plain seed: data that was itself drawn with that one would give a sample of one kind of row.
    summary, random = Summary(), np.random.default_rng([partition, *b"sample"])
    baseline = None if spec.baseline is None else kept_scorer(spec.baseline, scorer.gpu, scorer.threads)
    for table in _tables(batches, spec, scorer.rows_at_once(spec.scoring)):
        columns = [
            column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            for column in spec.packing.unpack(table.columns)
        ]
        with np.errstate(all="ignore"):
            summary.merge(_summary_of_rows(columns, spec, scorer, baseline, random), spec.sample_rows)
    return summary


def finish(summary: Summary, spec: SummarySpec, scorer: Scorer) -> Summary:
    """Replaces the summary's sample by what is computed from it: a profile, explanations or the effects of drift."""
    if (sample := summary.sample) is None:
        return summary
    if spec.makes_profile:
        return replace(summary, sample=None, profile=profile_of(scorer, sample))
    if spec.explained_rows:
        rows = sample.take(np.arange(min(spec.explained_rows, len(sample))))
        contributions = scorer.explain(rows.matrix, rows.columns.get("base_margin"))
        place = 0 if spec.measure is None else headline_place(summary.breakdowns[0], spec.measure, bool(spec.labels))
        summary.attribution = attribute(rows, contributions, spec.scoring.features, place)

        def predict(rows: Sample) -> Array:
            return spec.scoring.calibrated(scorer.scores_of(rows)).reshape(len(rows), -1)[:, place]

        summary.partial = list(partial_curves(rows, spec.scoring.features, summary.attribution, spec.monotone, predict))
    if spec.profile is not None:
        summary.effects = _effects(summary, sample, spec.profile, spec.scoring, scorer)
    return replace(summary, sample=None)


def profile_of(scorer: Scorer, sample: Sample, held_out: Sample | None = None, is_keyed: bool = False) -> Profile:
    scores, other = scorer.scores_of(sample), scorer.scores_of(held_out) if held_out else None
    return make_profile(sample, scores, other, scorer.spec.features, scorer.booster, len(scorer.spec.classes), is_keyed)


def _effects(
    summary: Summary, sample: Sample, profile: Profile, spec: ScoringSpec, scorer: Scorer
) -> dict[int, Effect]:
    """The effect on the scores of each input that has shifted by more than chance explains."""
    real = [place for place, shift in shifts_of(summary, profile, spec.features).items() if shift.is_unusual]
    entries = {entry["place"]: (entry, counts) for entry, counts in zip(profile["inputs"], summary.bins, strict=False)}
    rows, choose = sample.take(np.arange(min(EFFECT_ROWS, len(sample)))), spec.choose if spec.classes else None

    def scores(rows: Sample) -> Array:
        return spec.calibrated(scorer.scores_of(rows))

    with np.errstate(all="ignore"):
        return {place: effect_of(*entries[place], rows, scores, choose) for place in real[:MOST_EFFECTS]}


def summarise_partition(batches: Iterable[pa.RecordBatch], spec: SummarySpec, task: Task) -> Iterator[pa.RecordBatch]:
    """The body of the first ``mapInArrow``. Only ``merge_partitions``, in the same query, unpickles its output."""
    try:
        with task_scorer(spec.scoring, task) as scorer:
            chunks = chunks_of(to_ascii(pickle.dumps(summarise(batches, spec, scorer, task.partition))))
    except DataError as error:
        # The error is returned, since Spark would retry a failed task and print pages about it.
        chunks = chunks_of(to_ascii(pickle.dumps(error)))
    partitions = pa.array([task.partition] * len(chunks), pa.int32())
    yield pa.RecordBatch.from_arrays([partitions, byte_column(chunks, True)], ["partition", "chunk"])


def merge_partitions(batches: Iterable[pa.RecordBatch], spec: SummarySpec, task: Task) -> Iterator[pa.RecordBatch]:
    """The body of the second ``mapInArrow``, which has one task. It gives one Summary, or a DataError."""
    summary = Summary()
    try:
        for part in (pickle.loads(from_ascii(block)) for block in blocks_of(batches)):
            if isinstance(part, DataError):
                raise part
            summary.merge(part, spec.sample_rows)
    except DataError as error:
        yield pickled_row(error)
        return
    with task_scorer(spec.scoring, task) as scorer:
        yield pickled_row(finish(summary, spec, scorer))


def _tables(batches: Iterable[pa.RecordBatch], spec: SummarySpec, rows: int) -> Iterator[pa.Table]:
    """Regroups batches into larger tables, since each costs a merge of the histograms. No ranking group is cut."""
    held = None
    for arrived in regrouped(batches, lambda _: rows):
        table = arrived if held is None else pa.concat_tables([held, arrived])
        if spec.group:
            place = spec.packing.place_of(spec.scoring.inputs + len(spec.labels) + bool(spec.weight))
            groups = table.column(place).fill_null(0).to_numpy()
            last = int((groups == groups[-1]).argmax())
            table, held = table.slice(0, last), table.slice(last)
        if len(table):
            yield table
    if held is not None:
        yield held


def _summary_of_rows(
    columns: Sequence[pa.Array], spec: SummarySpec, scorer: Scorer, baseline: Scorer | None, random: np.random.Generator
) -> Summary:
    inputs, others, count = columns[: spec.scoring.inputs], iter(columns[spec.scoring.inputs :]), len(columns[0])
    summary, (matrix, margin) = Summary(count), scorer.encode(inputs)
    labels = [_label(next(others), place, spec, summary) for place in range(len(spec.labels))]
    if spec.scoring.objective == "survival:aft" and len(labels) == 2:
        summary.faults["below the first", spec.labels[1]] += int(np.count_nonzero(labels[1] < labels[0]))
    weight = np.ones(count)
    if spec.weight:
        weight = numbers(next(others))
        weight = _counting_faults(weight, ~np.isfinite(weight) | (weight < 0), ("weight", spec.weight), summary)
    if spec.sample_rows:
        of_rows = {"draw": random.random(count), "weight": weight} | ({} if margin is None else {"base_margin": margin})
        summary.sample = Sample(matrix, of_rows).lowest_draws(spec.sample_rows)
    summary.weight_exponent = weight_exponent(weight)
    weight = np.ldexp(weight, -summary.weight_exponent)
    summary.unseen = scorer.unseen(inputs)
    if spec.makes_profile:
        return summary
    scores = _finite_scores(scorer.uncalibrated(matrix, margin), summary)
    if spec.profile is not None:
        compared = headline(scores, len(spec.scoring.classes))
        summary.bins, summary.score_sum = count_bins(spec.profile, Sample(matrix, {}), compared), compared.sum()
        summary.class_sums = scores.sum(axis=0) if len(spec.scoring.classes) > 2 else 0.0
    if spec.measure is None:
        return summary
    groups = None
    if spec.group:
        summary.faults["group", ", ".join(spec.group)] += (column := next(others)).null_count
        groups = column.fill_null(0).to_numpy()
    unscored = ScoredRows(
        scores,
        weight,
        np.column_stack(labels) if labels else None,
        group=groups,
        exposure=_exposure(margin, spec.scoring),
    )
    rows = _scored(unscored, scorer, spec.scoring, scores, (matrix, margin))
    if labels and rows.chosen is not None:
        summary.class_rows = np.bincount(labels[0].astype(np.intp), weight > 0, len(spec.scoring.classes))
        summary.confusion = confusion_of(rows)
    terms = terms_of(rows, spec.measure)
    parts = {"": _segments(pa.nulls(count))}
    parts |= {
        name: fine_bins(numbers(next(others))) if name in spec.bands else _segments(next(others)) for name in spec.by
    }
    summary.breakdowns = [
        Breakdown.of(by, values, places, rows, terms, spec.measure, 1, shift)
        for by, (values, places, shift) in parts.items()
    ]
    if baseline is not None:
        units = _resampling_units(next(others) if spec.cluster else None, groups, count, random)
        is_trained_on = np.zeros(count, bool)
        for (_, first, last), times in zip(spec.periods, map(numbers, others), strict=False):
            is_trained_on |= (first <= times) & (times <= last)
        summary.trained_rows = int(is_trained_on.sum())
        encoded = baseline.encode(list(others))
        their_scores = _finite_scores(baseline.uncalibrated(*encoded), summary)
        theirs = _scored(unscored, baseline, baseline.spec, their_scores, encoded)
        if spec.scoring.classes != baseline.spec.classes:
            theirs = _in_order_of(theirs, [baseline.spec.classes.index(value) for value in spec.scoring.classes])
        summary.compared = _compared(
            parts, units, (rows, terms), (theirs, terms_of(theirs, spec.measure)), spec.measure
        )
    return summary


def _exposure(margin: Array | None, spec: ScoringSpec) -> Array | None:
    if margin is None or margin.shape[1] > 1 or spec.objective not in LOG_LINKS:
        return None
    return np.asarray(np.exp(margin[:, 0].astype(np.float64) - (spec.intercept or 0)))


def _finite_scores(scores: Array, summary: Summary) -> Array:
    if (is_broken := ~np.isfinite(scores)).any():
        summary.faults["score", ""] += int(is_broken.reshape(len(scores), -1).any(axis=1).sum())
        return np.where(is_broken, 0.5, scores)
    return scores


def _scored(rows: ScoredRows, scorer: Scorer, spec: ScoringSpec, scores: Array, encoded: tuple[Any, Any]) -> ScoredRows:
    scores = spec.calibrated(scores).reshape(len(scores), -1)
    margin = scorer.margins(*encoded)[:, 0] if spec.objective == "binary:hinge" and spec.classes else None
    return replace(rows, score=scores, chosen=spec.choose(scores) if spec.classes else None, margin=margin)


def _in_order_of(rows: ScoredRows, places: list[int]) -> ScoredRows:
    """Reorders the baseline's scores. ``places`` has the baseline's index of each of the model's classes."""
    margin = None if rows.margin is None else -rows.margin
    return replace(rows, score=rows.score[:, places], chosen=np.argsort(places)[rows.chosen], margin=margin)


def _resampling_units(keys: pa.Array | None, groups: Array | None, count: int, random: np.random.Generator) -> Array:
    """Each row's bootstrap unit: a hash of its key or its query, or else a random number, even for equal rows."""
    hashes = random.integers(0, 2**63, count) if groups is None else groups.astype(np.int64)
    if keys is not None:
        hashes = np.where(keys.is_null().to_numpy(zero_copy_only=False), hashes, keys.fill_null(0).to_numpy())
    return scramble(hashes.view(np.uint64))


def _compared(
    parts: Mapping[str, Segments],
    units: Array,
    ours: tuple[ScoredRows, Terms],
    theirs: tuple[ScoredRows, Terms],
    measure: Measure,
) -> list[Breakdown]:
    found = []
    for by, (values, places, shift) in parts.items():
        buckets = SEGMENT_BUCKETS if by else BUCKETS
        cells = places.astype(np.intp) * buckets + (units % np.uint64(buckets)).astype(np.intp)
        found.append(Breakdown.of(by, values, places, *theirs, measure, 1, shift))
        found += [Breakdown.of(by, values, cells, *scored, measure, buckets, shift) for scored in (ours, theirs)]
    return found


def _label(column: pa.Array, place: int, spec: SummarySpec, summary: Summary) -> Array:
    name, classes = spec.labels[place], spec.scoring.classes
    if not classes:
        values = numbers(column)
        # The upper bound of a censored survival time is null or infinite.
        if place == 1 and spec.scoring.objective == "survival:aft":
            return values
        # XGBoost's own metrics check a ranking's labels.
        for odd in ("null", *(() if spec.group else REFUSED.get(spec.scoring.objective, ()))):
            if odd in ODD_LABELS:
                values = _counting_faults(values, ODD_LABELS[odd](values), (odd, name), summary)
        return _counting_faults(values, np.isinf(values), ("infinite", name), summary)
    positions, found = factorize(column)
    codes = Codes(name, classes).table(found)
    summary.unknown_classes.count(0, positions, found, codes)
    return _counting_faults(np.nan_to_num(codes)[positions], positions < 0, ("null", name), summary)


def _counting_faults(values: Array, are_wrong: Array, fault: tuple[str, str], summary: Summary) -> Array:
    """Counts the wrong values in the summary, so that the driver can refuse them, and replaces them by 1."""
    summary.faults[fault] += int(np.count_nonzero(are_wrong))
    return np.where(are_wrong, 1.0, values)


def _segments(column: pa.Array) -> Segments:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.null_count == len(column):
        return [None], np.zeros(len(column), np.intp), None
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, pa.scalar(0, column.type)))
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), None
