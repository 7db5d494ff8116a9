"""Makes a model's Summary of a Spark, pandas or cuDF DataFrame, to evaluate, check or calibrate it with."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd
import pyarrow as pa

from ..core.errors import DataError, ParameterError, listing, plural
from ..core.notes import WarningNote, warn
from ..core.text.names import Names, Words, words_of
from ..evaluation import calibration, findings
from ..evaluation.bands import MOST_BANDS
from ..evaluation.measures import SCORE, Measure
from ..evaluation.profile import Profile
from ..evaluation.report import drift_table
from ..evaluation.summary import Summary
from ..inference.calibration import Calibration
from ..inference.pandas_columns import columns_of
from ..inference.scorer import Scorer, ScoringSpec
from ..schema.column_types import kind_of, spark_kind
from ..schema.columns import Feature, as_text, from_pandas
from ..schema.cudf_frames import is_cudf_frame, is_in_memory, to_pandas
from ..schema.structs import with_fields
from ..worker.summarising import Period, SummarySpec, finish, summarise
from .boosters import predict_missing
from .gates import Gate

if TYPE_CHECKING:
    from .model import Model

# None stands for the training's column where the data has it, and False for none.
Weight = str | Literal[False] | None


@dataclass(frozen=True)
class CheckedData:
    """The findings of --check, under the names that an Evaluation has for them."""

    rows: int
    drift: pd.DataFrame
    warnings: list[str]


def names_in(data: Any) -> Names:
    return Names([str(name) for name in data.columns])


def find_columns(names: Names, given: Words, flag: str) -> tuple[str, ...]:
    return tuple(names.columns[index] for index in names.find_all(words_of(given, flag), flag))


def segment_words(given: Words) -> dict[str, tuple[str, int]]:
    """For each word of --by that has the form ``income:10``, its column and its number of bands."""
    words = (word for entry in words_of(given, "--by") for word in (entry, *Names(()).expand([entry])))
    return {found[0]: (found[1], int(found[2])) for word in words if (found := re.fullmatch(r"([^,]+):(\d+)", word))}


def find_segments(data: Any, given: Words) -> tuple[tuple[str, ...], dict[str, int]]:
    """The columns of --by, and the number of bands for those that have any. A real column's name wins."""
    names, banded, columns, bands = names_in(data), segment_words(given), list[str](), dict[str, int]()
    for word in dict.fromkeys(names.expand(words_of(given, "--by"))):
        column, count = banded[word] if word in banded and word not in names else (word, None)
        name = names.columns[place := names.find(column, "--by")]
        if name in columns and bands.get(name) != count:
            raise ParameterError(f"--by divides {name!r} in two ways. Keep one.")
        if count is not None:
            if not 2 <= count <= MOST_BANDS:
                raise ParameterError(f"--by {word} asks for {count:,} bands. Give from 2 to {MOST_BANDS}.")
            if _kind_in(data, place) != "number":
                raise DataError(f"--by {word} cuts a number into bands, and {name!r} is none. Use --by {column}.")
            bands[name] = count
        columns.append(name)
    return tuple(dict.fromkeys(columns)), bands


def _kind_in(data: Any, place: int) -> str | None:
    if not is_in_memory(data):
        return spark_kind(data.dtypes[place][1])
    column = from_pandas(_pandas_columns(data, [str(data.columns[place])], "--by")[0])
    return None if column is None else kind_of(column.type)


def measure_of(model: Model, metrics: Sequence[str] = ()) -> Measure:
    data = model.predictor.metadata
    params, centre = {**data.params, "objective": data.objective}, model.predictor.on_booster(predict_missing)
    return Measure(params, len(data.classes), len(data.outputs), tuple(metrics), tuple(centre))


def judging_spec(
    model: Model, names: Names, measure: Measure, label: Words, weight: Weight, device: str
) -> SummarySpec:
    """Finds the label and weight columns. By default they are the training's, if the data has them."""
    if label is None and (model.label in names or model.label.split(", ")[0] in names):
        label = model.label
    if weight is None and (trained_with := model.predictor.metadata.weight) and trained_with in names:
        weight = trained_with
    labels = find_columns(names, label, "--label")
    weights = find_columns(names, None if weight is False else weight, "--weight")
    wanted = (1, 2) if measure.objective == "survival:aft" else (measure.outputs if measure.kind == "targets" else 1,)
    if labels and len(labels) not in wanted:
        raise ParameterError(
            f"This model is judged on {plural(wanted[-1], 'label')}, and --label has {listing(labels)}."
        )
    if len(weights) > 1:
        raise ParameterError(f"--weight takes one column, and has {listing(weights)}. Keep one.")
    return SummarySpec(model.predictor.spec(device), measure, labels, next(iter(weights), None))


def training_periods(*models: Model) -> list[Period]:
    """The periods of those models that were trained with --time. A date or a timestamp is in seconds."""
    stored = filter(None, ((model.predictor.metadata.recipe or {}).get("period") for model in models))
    return [
        (Feature(period["column"], period["kind"], zone=period["zone"]), period["first"], period["last"])
        for period in stored
    ]


def summary_of(model: Model, data: Any, spec: SummarySpec, baseline: Model | None = None) -> Summary:
    baseline_inputs = baseline.predictor.inputs if baseline else []
    of_baseline = [(time, "--time of a model") for time, *_ in spec.periods]
    of_baseline += [(feature, "a feature of the baseline") for feature, _ in baseline_inputs]
    labels = [(model.predictor.metadata.label_column(name), "the label") for name in spec.labels]
    wanted = model.predictor.inputs + labels
    wanted += [(Feature(spec.weight, "number"), "--weight")] if spec.weight else []
    data = with_fields(data, [column.name for column, _ in (*wanted, *of_baseline)])
    if not is_in_memory(data):
        from .spark_scoring import summarise_frame

        return summarise_frame(data, wanted, of_baseline, spec)
    columns = columns_of(data, wanted)
    keys = _pandas_columns(data, (*spec.group, *spec.by), "a segment or a group")
    if spec.group:
        groups = keys.groupby(list(range(len(spec.group))), sort=False, observed=True).ngroup()
        columns.append(pa.array(groups.where(groups >= 0), pa.int64(), from_pandas=True))
    columns += [_segment_column(keys[at], name) for at, name in enumerate(spec.by, len(spec.group))]
    if spec.cluster:
        units = _pandas_columns(data, spec.cluster, "--cluster-by")
        hashes = pd.util.hash_pandas_object(units.astype(str), index=False).to_numpy().view("int64")
        columns.append(pa.array(hashes, mask=units.isna().any(axis=1).to_numpy()))
    columns += columns_of(data, of_baseline)
    table = pa.table(columns, [str(index) for index in range(len(columns))])
    table = table.sort_by(str(len(wanted))) if spec.group else table
    return model.predictor.with_scorer(spec.scoring, _summary_of_table, table, spec)


def _pandas_columns(data: Any, wanted: Sequence[str], purpose: str) -> pd.DataFrame:
    """Takes those columns from a pandas or cuDF frame. They are named by their places, as a name may repeat."""
    names = names_in(data)
    chosen = data.iloc[:, [names.find(name, purpose) for name in wanted]]
    keys = (to_pandas(chosen) if is_cudf_frame(chosen) else chosen).set_axis(range(len(wanted)), axis=1)
    # Adding zero makes -0.0 the same key as 0.0.
    return pd.DataFrame({at: column + 0.0 if column.dtype.kind == "f" else column for at, column in keys.items()})


def _summary_of_table(scorer: Scorer, table: pa.Table, spec: SummarySpec) -> Summary:
    return finish(summarise(table.to_batches(), spec, scorer), spec, scorer)


def _segment_column(series: pd.Series, name: str) -> pa.Array:
    if (column := from_pandas(series)) is None:
        return as_text(series)
    if kind_of(column.type) == "vector":
        raise DataError(f"--by {name} holds arrays. Give a column of text, numbers or dates.")
    return column


def segment_orders(data: Any, by: Sequence[str]) -> dict[str, list[Any]]:
    """Returns the categories of each --by column that is an ordered pandas categorical, in their order."""
    if not isinstance(data, pd.DataFrame):
        return {}
    orders = {}
    for name in by:
        dtype = data.dtypes.iloc[names_in(data).find(name, "--by")]
        if getattr(dtype, "ordered", False):
            orders[name] = _segment_column(pd.Series(dtype.categories, dtype=dtype), name).to_pylist()
    return orders


def profile_of(model: Model, data: Any, device: str) -> Profile:
    summary = summary_of(model, data, SummarySpec(model.predictor.spec(device), makes_profile=True))
    if summary.profile is None:
        raise DataError("The --against data has no rows. Check the filters that made it.")
    return findings.with_unseen(summary.profile, summary, model.predictor.metadata.features)


def check_data(model: Model, data: Any, scoring: ScoringSpec, fail_on: Words, ignore_drift: Words) -> CheckedData:
    """Reads the data now, and warns of what has drifted. It raises CheckFailed for a finding that ``fail_on`` names."""
    metadata = model.predictor.metadata
    gate = Gate.of(model, fail_on, ignore_drift, metadata.profile is not None, has_baseline=False)
    summary = summary_of(model, data, SummarySpec(scoring, profile=metadata.profile))
    if gate.kinds and not summary.rows:
        raise DataError("The data to score has no rows, so it cannot pass --fail-on. Check the filters that made it.")
    notes = input_notes(model, summary, metadata.profile, "the data to score", "the training rows", gate.ignored)
    drift = (
        drift_table(summary, metadata.profile, metadata.features)
        if metadata.profile and summary.rows
        else pd.DataFrame()
    )
    checked = CheckedData(summary.rows, drift, [note for note in notes if isinstance(note, WarningNote)])
    gate.check(notes, checked)
    for note in notes:
        warn(note)
    if metadata.profile is None:
        warn("This model has no profile, so only its categories were checked. Use %xgb_evaluate with --against.")
    return checked


def input_notes(
    model: Model, summary: Summary, profile: Profile | None, where: str, reference: str, ignored: Collection[str]
) -> list[str]:
    """Returns the notes about drift, and about categories that match the model's badly."""
    features = model.predictor.metadata.features
    notes: list[str] = list(map(WarningNote, summary.unseen.warnings(features, where, ignored)))
    if profile is not None and summary.rows:
        splits = model.importances("weight")
        used = set(splits.index[splits > 0])
        notes += findings.drift_notes(summary, profile, features, used, ignored, model.classes or (), reference)
    return notes


def fit_calibration(
    model: Model, data: Any, method: str, label: str | None, weight: Weight, device: str
) -> Calibration:
    if method not in calibration.METHODS:
        raise ParameterError(f"The method must be auto, isotonic or platt, but is {method!r}.")
    spec = judging_spec(
        model, names_in(data := with_fields(data)), measure_of(model), label or model.label, weight, device
    )
    summary = summary_of(model, data, replace(spec, scoring=replace(spec.scoring, calibration=None)))
    findings.check_summary(summary, spec.labels[0], spec.scoring.classes)
    scores = summary.breakdowns[0].histograms[SCORE].weighed()
    rows, weights, positives, totals = scores.sums
    if not summary.breakdowns[0].sums["observed"].all():
        raise DataError(f"Calibrating needs both classes, and the label {spec.labels[0]!r} has one. Use more rows.")
    if method == "isotonic" or (method == "auto" and summary.class_rows.min() >= calibration.LEAST_FOR_ISOTONIC):
        return calibration.fit_isotonic(scores.lowest, weights, positives, rows)
    # Platt's smoothing counts rows, so the weights' own scale must not matter.
    scale = summary.rows / weights.sum()
    return calibration.fit_platt(totals / weights, weights * scale, positives * scale)
