"""Scores or summarises a Spark DataFrame on the executors. Only the columns that are needed leave the JVM."""

# Spark reads a UDF's kind from its annotations, so they must stay real objects in this module.

import contextlib
import contextvars
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import xgboost
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster import detect
from ..cluster.answers import Answer, check_fit
from ..cluster.errors import explained
from ..cluster.facts import is_local
from ..cluster.hand_over import python_pool, sized_batches
from ..cluster.interruptible import interruptibly
from ..cluster.probing import known_answers
from ..cluster.rapids.conf import rapids_enabled
from ..cluster.session import check_running
from ..cluster.shipping import returned, ship
from ..core.databricks import databricks_runtime
from ..core.errors import ClusterError, DataError, ExecutorsUnfit, ParameterError
from ..core.notes import warn
from ..core.requirements import executor_packages
from ..core.text.names import Names, column_sql, quoted
from ..core.text.units import size
from ..data.keys import key_sql, known_hash_sql
from ..data.matching import matched
from ..devices import cuda_driver
from ..evaluation.summary import Summary
from ..inference.grouped_scorer import MOST_OPEN
from ..inference.outputs import Output, prediction_type
from ..inference.reasons import FIELDS
from ..inference.scorer import ScoringSpec, no_gpu
from ..schema.column_types import is_converted, spark_kind
from ..schema.columns import Feature, check_kind
from ..schema.encoder import UnseenValues
from ..schema.packed_columns import Packing, packed_places, packed_sql
from ..schema.structs import with_fields
from ..worker.scoring import count_unseen, score_arrow, score_pandas
from ..worker.summarising import SummarySpec, merge_partitions, summarise_partition
from .unseen_watch import watcher

# A Spark Connect server takes messages of up to 128 MiB.
MOST_THROUGH_CONNECT = 120 * 2**20
_WHERE = "the data to score"
# The columns that a model reads, each with what it is for, as in ``Predictor.inputs``.
Inputs = Sequence[tuple[Feature, str]]
_is_watched = contextvars.ContextVar("is_watched", default=True)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For a caller that checks the categories of all rows itself, so that scoring need not warn of them."""
    token = _is_watched.set(False)
    try:
        yield
    finally:
        _is_watched.reset(token)


def with_results(frame: DataFrame, wanted: Inputs, spec: ScoringSpec, warns: bool = True) -> tuple[DataFrame, str]:
    """Adds a column that holds the UDF's results as a struct. Returns the frame and that column's name.

    With a column UDF, the other columns never leave the JVM, so every type survives.
    """
    check_running(frame.sparkSession)
    # The RAPIDS plugin takes a UDF's operator over, and is not known to tell an arrow_udf from a pandas_udf.
    on_arrow = hasattr(F, "arrow_udf") and not rapids_enabled(frame.sparkSession)
    given, frame = len(frame.columns), with_fields(frame)
    inputs, fields, frame = _input_columns(frame, wanted, on_arrow), frame.columns[given:], _by_group(frame, spec)
    pool = _checked_pool(frame.sparkSession, spec.device)
    # pandas would make an object of each row's array, and reasons quote a value as its own type writes it.
    inputs, packing = _packed(frame, inputs, packed_places(spec.features) if on_arrow and not spec.reasons else ())
    spec = replace(spec, packing=packing)
    watch = watcher(frame.sparkSession, spec.features) if warns and _is_watched.get() else None
    result = f"_xgb_magics_{uuid.uuid4().hex[:8]}"
    # Spark would name the computed inputs col1 and so on, which could be the names of other inputs.
    inputs = [each if isinstance(each, str) else each.alias(f"{result}_{at}") for at, each in enumerate(inputs)]
    with python_pool(frame.sparkSession, pool):
        scored = frame.select("*", _udf(spec, on_arrow, watch)(F.struct(*inputs)).alias(result))
    return scored.drop(*(F.col(quoted(name)) for name in fields)) if fields else scored, result


def _by_group(frame: DataFrame, spec: ScoringSpec | None) -> DataFrame:
    """Brings each group's rows together, if there are more groups than a task keeps open."""
    if spec is None or spec.groups is None:
        return frame
    if detect.is_connect(frame.sparkSession) and len(spec.booster) > MOST_THROUGH_CONNECT:
        raise ClusterError(
            f"These models take {size(len(spec.booster))}, and Spark Connect carries {size(MOST_THROUGH_CONNECT)}. "
            "Score a pandas DataFrame, or use a session that has a SparkContext."
        )
    if len(spec.groups.keys) <= MOST_OPEN or frame.isStreaming:
        return frame
    keys = [quoted(frame.columns[Names(frame.columns).find(key.name, "--per")]) for key in spec.groups.columns]
    return frame.repartition(*keys).sortWithinPartitions(*keys)


def scores_in(result: str, spec: ScoringSpec) -> Column:
    return F.array(*(f"{result}.score{at}" for at in range(spec.spread))) if spec.spread else F.col(f"{result}.scores")


def score_frame(
    frame: DataFrame, wanted: Inputs, spec: ScoringSpec, outputs: Sequence[Output], warns: bool
) -> DataFrame:
    scored, result = with_results(frame, wanted, spec, warns)
    parts, width = F.col(f"{result}.shap"), spec.margin_width

    def value(output: Output) -> Column:
        if output.role == "shap":
            return parts[output.place] if width == 1 else F.slice(parts, output.place * width + 1, width)
        if output.role == "reasons":
            return F.arrays_zip(*(f"{result}.{name}" for name in FIELDS)).cast(output.type)
        if output.role == "score":
            return F.col(f"{result}.score1")
        is_class = output.role == "prediction" and spec.classes
        return F.col(f"{result}.prediction") if is_class else scores_in(result, spec)

    return scored.select("*", *(value(output).alias(output.name) for output in outputs)).drop(result)


def _input_columns(frame: DataFrame, wanted: Inputs, on_arrow: bool = True) -> list[Any]:
    """Converts each wanted column to the scorer's form. One that is ready is its name, which is quicker."""
    names, types, fields_of = Names(frame.columns), frame.dtypes, frame.schema.fields
    inputs: list[Any] = []
    for feature, purpose in wanted:
        name, type_name = types[index := names.find(feature.name, purpose)]
        check_kind(feature, spark_kind(type_name), type_name, _WHERE)
        if is_converted(feature.kind):
            inputs.append(matched(F.col(quoted(name)), fields_of[index], feature, _WHERE, warn))
        elif type_name == "void" or type_name.startswith("timestamp"):
            inputs.append(F.col(quoted(name)).cast("date" if feature.kind == "date" else "double"))
        elif type_name == "bigint" and feature.categorical and not on_arrow:
            # pandas turns integers into floats where there is a null, which would merge large codes.
            inputs.append(F.col(quoted(name)).cast("decimal(20,0)"))
        else:
            inputs.append(quoted(name))
    return inputs


def _packed(frame: DataFrame, columns: Sequence[Any], numbers: Sequence[int]) -> tuple[list[Any], Packing]:
    """The columns as they leave the JVM. Those at the places ``numbers`` go in one array."""
    in_array, types = set(numbers), {quoted(name): type_name for name, type_name in frame.dtypes}
    # A model and its baseline read mostly the same columns.
    keys = [(column, at in in_array) if isinstance(column, str) else (at, False) for at, column in enumerate(columns)]
    distinct = dict(zip(keys, columns, strict=True))
    places = {key: place for place, key in enumerate(distinct)}
    names = {places[key]: column for key, column in distinct.items() if key[1]}
    array = (
        [F.expr(packed_sql([*map(column_sql, names.values())], [types[name] for name in names.values()]))]
        if names
        else []
    )
    others = [column for (_, is_in_array), column in distinct.items() if not is_in_array]
    return array + others, Packing(tuple(names), tuple(map(places.__getitem__, keys)))


def _numbered(frame: DataFrame, columns: Sequence[Any]) -> DataFrame:
    return frame.select(*columns).toDF(*(f"c{place}" for place in range(len(columns))))


def _checked_pool(spark: SparkSession, device: str) -> str | None:
    """Refuses unfit executors now, and not with a traceback from whichever later cell first runs the UDF.

    That a model was trained says nothing about the executors' packages, as it may have been trained on the driver.
    Returns the pool of Python workers to score in, which is needed only where tasks may hide GPUs.
    """
    is_on_gpu, is_connect = device == "cuda", detect.is_connect(spark)
    if not (is_on_gpu or is_connect) and is_local(str(spark.sparkContext.master)):
        return None if cuda_driver.library() is None else device
    try:
        with explained("The executors cannot be checked"):
            answers = interruptibly(spark, "check", lambda: known_answers(spark, asks_again=is_on_gpu and is_connect))
    except ExecutorsUnfit as error:
        answers = [Answer(str(error))]
    if problem := next((answer.problem for answer in answers if answer.problem), None):
        pip = "In this notebook, run %pip" if databricks_runtime() else "On every executor, run pip"
        packages = " ".join([*executor_packages(), f"xgboost=={xgboost.__version__}"])
        raise ClusterError(
            f"A Spark DataFrame is scored on the executors. {re.sub(r' (Install|Mend) .*', '', problem)} "
            f"{pip} install {packages}. Or score a pandas DataFrame, which needs no executor."
        )
    if is_on_gpu:
        check_fit(answers)
        if not (fewest := min(answers, key=lambda answer: answer.gpus)).gpus:
            raise no_gpu(fewest.no_gpu_reason)
    return device if not is_on_gpu and any(answer.gpus or answer.is_unusable for answer in answers) else None


def check_categories(frame: DataFrame, features: Sequence[Feature]) -> None:
    """Reads only the categorical columns, and warns of those that match the model's categories badly."""
    if frame.isStreaming or not (coded := [feature for feature in features if feature.is_looked_up]):
        return
    frame = with_fields(frame)
    rows = _numbered(frame, _input_columns(frame, [(feature.source, "a feature of the model") for feature in coded]))
    unseen = UnseenValues()
    with explained("The data to score cannot be checked"):
        counts = rows.mapInArrow(ship(count_unseen, coded), "result string")
        for (found,) in interruptibly(frame.sparkSession, "checking categories", counts.collect):
            unseen.merge(returned(found))
    for message in unseen.warnings(coded, _WHERE):
        warn(message)


def summarise_frame(frame: DataFrame, wanted: Inputs, of_baseline: Inputs, spec: SummarySpec) -> Summary:
    """Makes a Summary of each partition, and merges those in one task.

    ``wanted`` has the model's inputs, the labels and the weight. The other columns follow in the order of SummarySpec.
    """
    if frame.isStreaming:
        raise ParameterError("This reads all rows now, which a stream does not have. Give a batch of them instead.")
    check_running(frame.sparkSession)
    columns, names, types = _input_columns(frame, wanted), Names(frame.columns), frame.dtypes

    def exact(keys: Sequence[str]) -> list[str]:
        return [key_sql(column_sql(quoted(name)), types[names.find(name, "a key")][1]) for name in keys]

    columns += [F.expr(known_hash_sql(exact(spec.group)))] if spec.group else []
    for name in spec.by:
        if spark_kind(type_name := types[names.find(name, "--by")][1]) in (None, "vector"):
            raise DataError(f"--by {name} is of type {type_name}. Give a column of text, numbers or dates.")
        columns.append(F.col(quoted(name)).cast("string") if type_name == "void" else F.expr(*exact([name])))
    columns += [F.expr(known_hash_sql(exact(spec.cluster)))] if spec.cluster else []
    spark, packed = frame.sparkSession, packed_places(spec.scoring.features)
    packed += [len(columns) + place for place in packed_places(spec.baseline.features)] if spec.baseline else []
    columns += _input_columns(frame, of_baseline)
    sent, packing = _packed(frame, columns, () if rapids_enabled(spark) else packed)
    spec = replace(spec, packing=packing)
    values = None if any(feature.kind == "vector" for feature, _ in (*wanted, *of_baseline)) else len(columns)
    pool = _checked_pool(spark, spec.scoring.device)
    with explained("The data cannot be evaluated"):
        rows = _by_group(frame, spec.scoring if spec.scoring.groups else spec.baseline)
        if spec.group:
            rows = rows.repartition(columns[len(wanted)]).sortWithinPartitions(columns[len(wanted)])
        rows = _numbered(rows, sent)
        with python_pool(spark, pool):
            parts = rows.mapInArrow(ship(summarise_partition, spec), "partition int, chunk string")
            merging = parts.repartition(1).sortWithinPartitions("partition")
            merged = merging.mapInArrow(ship(merge_partitions, spec), "result string")
        with sized_batches(frame, values):
            found = interruptibly(spark, "evaluation", merged.collect)
    summary: Summary | DataError = returned(found[0][0]) if found else Summary()
    if isinstance(summary, DataError):
        raise summary
    return summary


def _udf(spec: ScoringSpec, on_arrow: bool, watch: Any) -> Any:
    scores = [f"score{index} double" for index in range(spec.spread)]
    returns = ", ".join(scores) or ("scores array<double>" if spec.classes or spec.outputs else "scores double")
    if spec.classes:
        returns = f"prediction {prediction_type(spec)}, {returns}"
    returns += (", margins array<double>" if spec.raw else "") + (", shap array<double>" if spec.shap else "")
    returns += "".join(f", {name} array<{kind}>" for name, kind in FIELDS.items() if spec.reasons)
    functions: Any = F
    if on_arrow:
        score = ship(score_arrow, spec)

        def xgb_predict(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            yield from score(batches, report=watch and watch.add)

        return functions.arrow_udf(xgb_predict, returns)
    on_pandas = ship(score_pandas, spec)

    def xgb_predict_pandas(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        yield from on_pandas(batches, report=watch and watch.add)

    return functions.pandas_udf(xgb_predict_pandas, returns)
