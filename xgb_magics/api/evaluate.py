"""``xgb_magics.evaluate``. It needs no Spark for data that is in memory."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ..core.errors import ClusterError, ParameterError, listing, plural
from ..core.requirements import needing_spark
from ..core.text.names import Names, Words, words_of
from ..core.text.redaction import hidden_in_text
from ..evaluation import attribution, findings
from ..evaluation.comparison import sign_of
from ..evaluation.measures import Measure
from ..evaluation.report import Report, join_bands
from ..evaluation.summary import MOST_SEGMENTS
from ..evaluation.tables import check_cost
from ..model import making, summaries
from ..model.gates import Gate
from ..model.model import Model
from ..model.summaries import Weight
from ..options import documented
from ..schema.columns import DataSource
from ..schema.cudf_frames import is_in_memory
from ..schema.exposure import LOG_LINKS
from ..schema.structs import with_fields
from ..training.params.dry_run import default_metric
from ..worker.summarising import SummarySpec
from .evaluation import Evaluation
from .pipelines import Pipeline, as_pipeline
from .tracker import log_evaluation

if TYPE_CHECKING:
    from ..data.request import ReadOptions
    from .inputs import Data


@documented("evaluate")
def evaluate(
    model: Any,
    data: Data,
    *,
    by: Words = None,
    cost: Mapping[str, float] | str | None = None,
    weight: Weight = None,
    label: Words = None,
    group: Words = None,
    against: Data | None = None,
    shap: bool | int = True,
    device: str = "auto",
    format: str | None = None,
    read_option: ReadOptions = None,
    mlflow: bool | None = None,
    baseline: Any = None,
    cluster_by: Words = None,
    fail_on: Words = None,
    ignore_drift: Words = None,
) -> Evaluation:
    """Judges a model on data in one pass, where the data is. Without a label column, it gives scores and drift.

    Args:
        model: a Run, a Search, a Model, a Booster, a PipelineModel, a saved model's folder, or an MLflow address.
        data: a Spark, pandas or cuDF DataFrame, a table name, a SQL query or a path.

    Example:
        >>> result = xgb_magics.evaluate(run, next_quarter, by="month", cost={"fn": 20, "fp": 1})
        >>> result.metrics["auc"], result.best_threshold
    """
    began, pipeline, costs = time.monotonic(), as_pipeline(model), check_cost(cost)
    model, compared = pipeline.model, None if baseline is None else as_pipeline(baseline)
    if against is not None and model.predictor.groups is not None:
        raise ParameterError("--against measures the drift for one model. Give a group's, with model[key].")
    has_profile = against is not None or model.predictor.metadata.profile is not None
    gate = Gate.of(model, fail_on, ignore_drift, has_profile, compared is not None)
    _check_comparable(model, compared.model if compared else None, label, cluster_by)
    if costs is not None:
        model.predictor.require_two_classes("--cost")
    sample_rows, measure, notes = _sample_rows(model, shap), _measure(model), list[str]()
    if sample_rows and model.predictor.lack_of_shap:
        sample_rows, notes = 0, [model.predictor.lack_of_shap]
    keys = {
        "--by": by,
        "--group": model.predictor.metadata.group if group is None else group,
        "--cluster-by": cluster_by,
    }
    reading = (pipeline, compared, label, keys, format, read_option, [data, against], notes)
    (frame, described), reference = _open(data, *reading), None if against is None else _open(against, *reading)
    grouped = (each.model.predictor.metadata.key_columns for each in (pipeline, compared or pipeline))
    by = (
        [key.name for key in max(grouped, key=len) if len(key.categories) <= MOST_SEGMENTS]
        if by is None and compared is not None
        else by
    )
    other, frame = compared.beside(frame) if compared else (None, frame)
    names = summaries.names_in(frame := with_fields(pipeline.prepared(frame)))
    spec = summaries.judging_spec(model, names, measure, label, weight, device)
    groups, (segments, bands) = _groups(model, names, group, spec), summaries.find_segments(frame, by)
    profile = model.predictor.metadata.profile
    profile = profile if reference is None else summaries.profile_of(model, pipeline.prepared(reference[0]), device)
    spec = replace(spec, group=groups, by=segments, profile=profile, explained_rows=sample_rows)
    spec = replace(spec, bands=bands, monotone=making.monotone_signs(model.predictor.metadata))
    if other is not None:
        names.find((spec.labels or [model.label])[0], "the label, which --baseline needs")
        units = summaries.find_columns(names, cluster_by, "--cluster-by")
        periods = tuple(period for period in summaries.training_periods(model, other) if period[0].name in names)
        spec = replace(spec, baseline=other.predictor.spec(device), cluster=units, periods=periods)
    summary = summaries.summary_of(model, frame, spec, other)
    is_labelled, metadata = not findings.has_no_labels(summary, spec.labels), model.predictor.metadata
    title = ", ".join(spec.labels) or model.label
    findings.check_summary(summary, title, metadata.classes, allows_null=not is_labelled and other is None)
    report = Report(
        title, summary.rows, measure, metadata.features, metadata.classes, metadata.outputs, is_labelled, cost=costs
    )
    report.threshold, report.has_intercept = metadata.threshold, metadata.intercept is not None
    reference_name = "the training rows" if against is None else "the --against data"
    report.notes = summaries.input_notes(model, summary, profile, "the data", reference_name, gate.ignored)
    report.orders = summaries.segment_orders(frame, segments)
    join_bands(summary, bands)
    report.add_scores(summary)
    if profile is not None:
        report.add_drift(summary, profile, against is None)
    if summary.attribution is not None:
        report.add_explanations(summary.attribution, summary.partial)
    report.notes += [*_limits(model, spec, is_labelled, costs is not None), *notes]
    report.facts = _facts(model, spec, f"{plural(summary.rows, 'row')} of {described}", reference and reference[1])
    report.recipe, report.split, report.monotone = (
        making.recipe_rows(metadata),
        making.split_rows(metadata),
        spec.monotone,
    )
    if compared is not None:
        report.baseline_cut = 0.5 if compared.model.threshold is None else compared.model.threshold
        report.add_comparison(summary)
        report.facts |= {"Baseline": _named(baseline, compared.model), "Resampled by": ", ".join(spec.cluster) or "row"}
    report.seconds = time.monotonic() - began
    result = Evaluation(report, log_evaluation(mlflow, report, model))
    is_refused = (row := report.deciding) is not None and (sign_of(row) < 0 or math.isnan(row["low"]))
    gate.check(report.notes, result, result.verdict if is_refused else "")
    return result


def _named(given: Any, model: Model) -> str:
    """Describes a model, after the address or the run by which the user gave it."""
    described = repr(model).strip("<>")
    if isinstance(given, str | os.PathLike):
        return f"{hidden_in_text(os.fspath(given))} ({described})"
    return f"{given._state.title} ({described})" if hasattr(given, "_state") else described


def _check_comparable(model: Model, baseline: Model | None, label: Words, cluster_by: Words) -> None:
    if baseline is None and cluster_by is not None:
        raise ParameterError(
            "--cluster-by says what the comparison with --baseline resamples. Add that, or remove this."
        )
    if baseline is None:
        return
    ours, theirs = (summaries.measure_of(each) for each in (model, baseline))
    if "survival:cox" in (ours.objective, theirs.objective):
        raise ParameterError(
            "--baseline cannot resample the likelihood of survival:cox. Evaluate each model by itself."
        )
    if (ours.kind, ours.outputs, ours.levels) != (theirs.kind, theirs.outputs, theirs.levels):
        raise ParameterError(
            f"The model is for {ours.kind} ({ours.objective}), and the baseline for {theirs.kind} ({theirs.objective}) "
            "or for other outputs. Give one that predicts the same."
        )
    if set(model.classes or ()) != set(baseline.classes or ()):
        raise ParameterError(
            f"The model has the classes {listing(model.classes or ())}, and the baseline "
            f"{listing(baseline.classes or ())}. Give one with the same."
        )
    if label is None and model.label.lower() != baseline.label.lower():
        raise ParameterError(
            f"The model predicts {model.label!r}, and the baseline {baseline.label!r}. If those mean the same, name "
            "the column with --label."
        )


def _sample_rows(model: Model, shap: object) -> int:
    most = attribution.affordable_rows(len(model.predictor.names), model.predictor.spec("cpu").margin_width)
    if isinstance(shap, bool):
        return min(attribution.default_sample_rows(len(model.predictor.raw)), most) if shap else 0
    if not (isinstance(shap, Integral) and 0 <= int(shap) <= most):
        raise ParameterError(f"--shap takes a number of rows, up to {most:,} for this model, but got {shap!r}.")
    return int(shap)


def _measure(model: Model) -> Measure:
    """Returns what to measure, with the metrics that the model was trained to watch."""
    measure, watched = summaries.measure_of(model), model.params.get("eval_metric")
    if not watched and not measure.classes:
        kept = ("objective", "tweedie", "quantile", "expectile", "lambdarank")
        watched = default_metric({name: value for name, value in measure.params.items() if name.startswith(kept)})
    return replace(measure, metrics=(watched,) if isinstance(watched, str) else tuple(watched or ()))


def _open(
    data: Any,
    pipeline: Pipeline,
    compared: Pipeline | None,
    label: Words,
    keys: Mapping[str, Words],
    file_format: str | None,
    options: ReadOptions,
    given: list[Any],
    notes: list[str],
) -> tuple[Any, str]:
    """Returns the frame, and a description of where it is from."""
    model = pipeline.model
    if is_in_memory(data) and not (options or pipeline.stages or (compared and compared.stages)):
        return data, "a DataFrame in memory"
    with needing_spark(ClusterError):
        from ..data.request import read_options
        from ..data.sources import check_is_data, open_source
        from ..schema.column_use import ColumnUse
        from .inputs import session_for

    check_is_data(data)
    reading, known = read_options(options, given), model.predictor.metadata.known_columns()
    of_baseline = (
        [feature for feature, _ in compared.model.predictor.inputs if not known.get(feature.name)] if compared else []
    )
    renamed = map(model.predictor.metadata.label_column, Names(()).expand(words_of(label, "--label")))
    named = {flag: words_of(given, flag) for flag, given in keys.items()}
    known = replace(known, columns=(*known.columns, *of_baseline, *renamed))
    use = ColumnUse(known, [name for of_flag in named.values() for name in of_flag], segments=named["--by"])
    source = open_source(session_for(given), data, file_format, use, reading)
    for column in filter(known.get, source.doubts):
        source.trust(column, "The model needs it so.")
    for column in filter(use.is_key, source.unreadable):
        source.trust(column, "Then it can be a key.")
    notes += source.assumptions(filter(known.get, source.frame.columns), "the data")
    described = hidden_in_text(os.fspath(data)) if isinstance(data, str | os.PathLike) else "a Spark DataFrame"
    return source.frame, _sources(*source.lineage()) or described


def _groups(model: Model, names: Names, group: Words, spec: SummarySpec) -> tuple[str, ...]:
    if not model.predictor.metadata.objective.startswith("rank:"):
        if group is not None:
            raise ParameterError("--group is for a ranking model, which this is not. For segments, use --by.")
        return ()
    if not spec.labels:
        return ()
    if not (
        groups := summaries.find_columns(names, model.predictor.metadata.group if group is None else group, "--group")
    ):
        raise ParameterError("A ranking is judged within each query. Name the query's column with --group.")
    return groups


def _limits(model: Model, spec: SummarySpec, is_labelled: bool, has_cost: bool) -> list[str]:
    """Notes on what was left out."""
    assert spec.measure is not None
    notes, metadata = [], model.predictor.metadata
    if not is_labelled:
        cause = (
            f"The label {spec.labels[0]!r} is null in every row"
            if spec.labels
            else f"The data has no column {model.label!r}"
        )
        left = "there are only scores and drift" + (", and --cost cannot choose a threshold" if has_cost else "")
        notes.append(f"{cause}, so {left}. If another column has the labels, name it with --label.")
    elif left_out := spec.measure.left_out + re.findall(r"[^][, ]+", metadata.params.get("custom_metric", "")):
        notes.append(f"{listing(left_out)} cannot be computed here, and is left out.")
    if len(metadata.margins) == 1 and metadata.objective in LOG_LINKS:
        of = (
            f"unit of {metadata.margins[0]!r}"
            if metadata.intercept is not None
            else f"unit of exp({metadata.margins[0]})"
        )
        notes.append(f"Calibration, gains and lift are of the rate for each {of}, and weigh the rows by that.")
    if spec.profile is None and metadata.groups is None:
        notes.append("This model has no profile of its training rows. For drift, name those rows with --against.")
    return notes


def _sources(sources: tuple[DataSource, ...], derivation: str) -> str:
    names = ", ".join(name if version is None else f"{name}@v{version}" for _, name, version in sources)
    return names + (f", {derivation}" if names and derivation else "")


def _facts(model: Model, spec: SummarySpec, data: str, against: str | None) -> dict[str, str]:
    metadata = model.predictor.metadata
    trained_on, rows = _sources(metadata.sources, metadata.derivation), (metadata.recipe or {}).get("rows", 0)
    length = plural(model.rounds, "round") if metadata.groups is None else plural(len(metadata.groups["keys"]), "group")
    facts = {
        "Data": data,
        "Evaluated": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        "Weight": spec.weight,
        "Group": ", ".join(spec.group),
        "Model": f"{metadata.objective}, {length}, {plural(len(model.predictor.names), 'feature')}",
        "Classes": listing(metadata.classes, 20),
        "Outputs": ", ".join(metadata.outputs),
        "Base margin" if metadata.intercept is None else "Exposure": ", ".join(metadata.margins),
        "Calibration": model.calibration,
        "Threshold": None if metadata.threshold is None else repr(metadata.threshold),
        "Trained on": trained_on and (f"{plural(rows, 'row')} of " if rows else "") + trained_on,
        "Drift against": spec.profile and f"{spec.profile['rows']:,} rows of {against or 'the training data'}",
    }
    return {name: str(value) for name, value in facts.items() if value}
