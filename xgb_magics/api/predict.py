"""Scoring whatever the user names as data with whatever the user names as a model."""

from __future__ import annotations

import os
from typing import Any

import xgboost
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster.errors import explained
from ..core.columns import KnownColumns
from ..core.errors import DataError, ModelError, ParameterError, plural
from ..core.notes import warn
from ..core.text.names import quoted
from ..data import files, formulas, tables
from ..data.csv_files import ColumnUse
from ..data.request import ReadOptions, read_options
from ..data.sources import check_is_data, is_frame, open_source
from ..model.filesystem import is_remote
from ..model.importing import is_foreign
from ..model.model import Model, load_model
from ..model.registry import is_in_mlflow
from ..model.spark_scoring import check_categories
from ..views.output import say
from .handle import Handle
from .inputs import Data, session_for


def holds_model(value: object) -> bool:
    return isinstance(value, Handle | Model | xgboost.Booster) or hasattr(type(value), "get_booster")


def as_model(value: object) -> Model:
    if isinstance(value, str | os.PathLike):
        if is_remote(value) and not is_in_mlflow(value):
            # The data needs one anyway, and it has the user's credentials.
            session_for([])
        return load_model(value)
    if isinstance(value, Handle):
        if value.model is None:
            remedies = {"running": "Wait for it with .wait().", "idle": "Train a trial first."}
            remedy = remedies.get(value.status, "Train again.")
            raise ModelError(f"This run has no model: its status is {value.status!r}. {remedy}")
        return value.model
    if is_foreign(value):
        return Model.from_booster(value)
    if isinstance(fitted := getattr(value, "model", None), Model):
        return fitted
    if not isinstance(value, Model):
        raise ModelError(
            f"The model must be a Run, a Search, a Model, a Booster or a path, but is a {type(value).__name__}."
        )
    return value


def predict(
    model: Any,
    data: Data,
    *,
    format: str | None = None,
    read_option: ReadOptions = None,
    to_table: str | None = None,
    table_mode: str | None = None,
    **options: Any,
) -> Any:
    """``Model.transform``, with its ``options``, that also takes a run or a path, and a table name or a path.

    With ``to_table`` the result is written there, and is that table.
    """
    scorer = as_model(model)
    check_is_data(data)
    reading = read_options(read_option, [data])
    if table_mode is not None and to_table is None:
        raise ParameterError("--table-mode says how --to-table writes. Add that, or remove this.")
    if is_frame(data) and to_table is None:
        return scorer.transform(data, **options)
    # In a CSV, all else stays as it was written: an identifier keeps its leading zeros.
    known = KnownColumns(tuple(feature for feature, _ in scorer._inputs), scorer._metadata.csv)
    source = open_source(session_for([data]), data, format, ColumnUse(known, keeps_others=True), reading)
    for column in source.doubts:
        source.trust(column, "The model needs it so.")
    for note in source.assumptions(source.frame.columns, "the data to score"):
        say(note)
    if to_table is None:
        return scorer.transform(source.frame, **options)
    # The rows are scored at once, so they are checked. A new table is quicker to read than they are to compute again.
    checks_source = options.pop("check", False) or (table_mode == "append" and not source.frame.isStreaming)
    table = _write_table(scorer.transform(source.frame, check=checks_source, **options), to_table, table_mode)
    if not checks_source:
        check_categories(table, scorer._metadata.features)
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
        scored.write.saveAsTable(name, mode=mode or "errorifexists", **layout)
        return spark.table(name)


def _layout(spark: SparkSession, name: str, mode: str | None) -> dict[str, Any]:
    """A table's format and partitioning, which Spark's writer would otherwise refuse or replace."""
    facts = tables.describe(spark, name)
    partitions = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    layout = {"format": facts.get("Provider"), "partitionBy": partitions or None}
    return layout | ({"format": "delta", "overwriteSchema": mode == "overwrite"} if tables.is_delta(facts) else {})


def write_scores(scored: DataFrame, model: Model, path: str, shap: bool = False, escape_formulas: bool = False) -> None:
    """A CSV holds no arrays, so there each class or output gets a column."""
    if files.format_by_name(path) != "csv":
        files.write(scored, path)
        return
    parts: list[Any] = model.classes or model.outputs or []
    added = (2 if model.classes else 1) + (len(model._shap_columns()) if shap else 0)
    for name in [name for name, type_name in scored.dtypes[-added:] if type_name.startswith("array")]:
        each = [F.col(quoted(name))[index].alias(f"{name}_{part}") for index, part in enumerate(parts)]
        scored = scored.select("*", *each).drop(name)
    if escape_formulas:
        files.write(formulas.escaped(scored), path)
        return
    counted, count = formulas.counted(scored)
    files.write(counted, path)
    if cells := count():
        warn(
            f"A spreadsheet would run {plural(cells, 'cell')} of {path!r} as a formula, since they start with "
            "=, +, - or @. Add --escape-formulas to put ' before each."
        )
