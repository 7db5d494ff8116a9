"""``%xgb_predict`` and the command ``predict``: scores a DataFrame, a table or a path, and writes the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster.errors import explained
from ..cluster.interruptible import interruptibly
from ..core.errors import DataError, ParameterError, listing
from ..core.log import swallowed
from ..core.text.names import quoted
from ..data import tables
from ..data.csv import formulas
from ..data.csv.reader import ColumnUse
from ..data.request import ReadOptions, read_options
from ..data.sources import check_is_data, is_frame, open_source
from ..inference.outputs import outputs_of
from ..model.model import Model
from ..model.spark_scoring import check_categories
from ..model.summaries import CheckedData, check_data
from ..schema.columns import KnownColumns
from ..storage import files
from ..storage.shared_disks import SHARED_FOLDER, is_one_machine, not_shared, target_on_driver
from ..views.output import say
from .inputs import Data, session_for
from .pipelines import as_pipeline

_OF_POSITIVE = {
    "score_col": "{0!r} is the probability of class {1}.",
    "threshold": "From a probability of {0} on, class {1} is predicted.",
}


def predict(
    model: Any,
    data: Data,
    *,
    format: str | None = None,
    read_option: ReadOptions = None,
    to_table: str | None = None,
    table_mode: str | None = None,
    will_write: bool = False,
    on_check: Callable[[CheckedData], None] = lambda _: None,
    **options: Any,
) -> Any:
    """``Model.transform``, with its ``options``, that also takes a run or a path, and a table name or a path.

    With ``to_table`` the result is written there, and is that table. Rows that are written, here or by a caller that
    ``will_write`` them, have their categories checked.
    """
    scorer = (pipeline := as_pipeline(model)).model
    check_is_data(data)
    reading = read_options(read_option, [data])
    if table_mode is not None and to_table is None:
        raise ParameterError("--table-mode says how --to-table writes. Add that, or remove this.")
    if len(scorer.classes or ()) == 2 and (meant := [key for key in _OF_POSITIVE if options.get(key) is not None]):
        positive = listing(scorer.predictor.metadata.classes[1:])
        say(" ".join(_OF_POSITIVE[key].format(options[key], positive) for key in meant))
    if is_frame(data) and to_table is None and not pipeline.stages:
        return scorer.transform(data, **options)
    if to_table is not None:
        _check_is_shared(session_for([data]), to_table)
    # In a CSV, all else stays as it was written: an identifier keeps its leading zeros.
    known = KnownColumns(tuple(feature for feature, _ in scorer.predictor.inputs), scorer.predictor.metadata.csv)
    source = open_source(session_for([data]), data, format, ColumnUse(known, keeps_others=not pipeline.stages), reading)
    for column in source.doubts:
        source.trust(column, "The model needs it so.")
    for note in source.assumptions(source.frame.columns, "the data to score"):
        say(note)
    frame, features = pipeline.prepared(source.frame), scorer.predictor.metadata.features
    gates = [options.pop(name, None) for name in ("fail_on", "ignore_drift")]
    is_checked = bool(options.pop("check", False) or any(gates))
    scored = scorer.transform(frame, **options)
    if pipeline.stages:
        scored = scored.drop(*(name for name in frame.columns if name not in source.frame.columns))
    if is_checked:
        on_check(check_data(scorer, frame, scorer.predictor.spec(options.get("device", "auto")), *gates))
    elif table_mode == "append" or (will_write and to_table is None) or (to_table and pipeline.stages):
        check_categories(frame, features)
    if to_table is None:
        return scored
    table = interruptibly(scored.sparkSession, "writing", lambda: _write_table(scored, to_table, table_mode))
    # A new table is quicker to read than its rows are to compute again.
    if not (is_checked or table_mode == "append" or pipeline.stages):
        check_categories(table, features)
    return table


def _write_table(scored: DataFrame, name: str, mode: str | None) -> DataFrame:
    spark = scored.sparkSession
    if scored.isStreaming:
        raise ParameterError("--to-table cannot write a stream. Score it, then call its writeStream.toTable.")
    with explained(f"The table {name!r} was not written"):
        exists = spark.catalog.tableExists(name)
        if exists and spark.catalog.getTable(name).tableType in ("TEMPORARY", "VIEW"):
            raise DataError(f"{name!r} is a view, which cannot be written. Name another table.")
        if exists and mode is None:
            raise DataError(
                f"The table {name!r} already exists. Add --table-mode overwrite or append, or name another."
            )
        layout = _layout(spark, name, mode) if exists else {}
        if exists and mode == "overwrite" and layout["format"] != "delta":
            # Spark drops a plain table before it computes the new rows, so a bad one among them would cost it.
            scored = scored.localCheckpoint()
        # An executor that was not asked beforehand may write to a disk of its own. Counting scores no row.
        rows = scored.count() if _may_be_private(spark, name) else 0
        before = spark.table(name).count() if rows and exists and mode == "append" else 0
        scored.write.saveAsTable(name, mode=mode or "errorifexists", **layout)
        table = spark.table(name)
        if rows and (found := table.count() - before) < rows:
            raise DataError(f"The table {name!r} has {found:,} of the {rows:,} rows that were written. {SHARED_FOLDER}")
        if not rows and table.isEmpty() and not scored.isEmpty():
            raise DataError(f"The table {name!r} has none of the rows that were written. {SHARED_FOLDER}")
        return table


def _may_be_private(spark: SparkSession, table: str) -> bool:
    return not is_one_machine(spark) and _location(spark, table).startswith("file:")


def _check_is_shared(spark: SparkSession, table: str) -> None:
    location = _location(spark, table)
    if location.startswith("file:") and target_on_driver(spark, unquote(location)):
        raise not_shared(location, f"the table {table!r} would have no rows")


def _location(spark: SparkSession, name: str) -> str:
    """Returns the location of the table or, for a new one, of its database. It is empty if that is not known."""
    with swallowed("Asking for a table's location"):
        if spark.catalog.tableExists(name):
            return tables.describe(spark, name).get("Location", "")
        return spark.catalog.getDatabase(name.rpartition(".")[0] or spark.catalog.currentDatabase()).locationUri or ""
    return ""


def _layout(spark: SparkSession, name: str, mode: str | None) -> dict[str, Any]:
    """A table's format and partitioning, which Spark's writer would otherwise refuse or replace."""
    facts = tables.describe(spark, name)
    partitions = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    layout = {"format": facts.get("Provider"), "partitionBy": partitions or None}
    return layout | ({"format": "delta", "overwriteSchema": mode == "overwrite"} if tables.is_delta(facts) else {})


def write_scores(scored: DataFrame, model: Model, path: str, escape_formulas: bool = True, **options: Any) -> None:
    """Writes what ``predict`` gave for these ``options``.

    A CSV holds no arrays, so there each class or output gets a column, and reasons are JSON.
    """
    if files.format_by_name(path) != "csv":
        files.write(scored, path)
        return
    parts: list[Any] = model.classes or model.outputs or []
    spec = model.predictor.spec("cpu", shap=options.get("shap", False), reasons=options.get("reasons"))
    added = len(outputs_of(spec, score=options.get("score_col")))
    for name, type_name in scored.dtypes[-added:]:
        if type_name.startswith("array<struct"):
            scored = scored.withColumn(name, F.to_json(quoted(name)))
        elif type_name.startswith("array"):
            each = [F.col(quoted(name))[index].alias(f"{name}_{part}") for index, part in enumerate(parts)]
            scored = scored.select("*", *each).drop(name)
    files.write(formulas.escaped(scored) if escape_formulas else scored, path)
