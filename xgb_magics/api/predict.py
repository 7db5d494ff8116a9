"""``%xgb_predict`` and the command ``predict``: scores a DataFrame, a table or a path, and writes the result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..core.errors import ParameterError, listing
from ..core.text.names import quoted
from ..data.csv import formulas
from ..data.request import ReadOptions, read_options
from ..data.sources import check_is_data, is_frame, open_source
from ..data.table_writer import TableWriter
from ..inference.outputs import outputs_of
from ..model.model import Model
from ..model.spark_scoring import check_categories, unwatched
from ..model.summaries import CheckedData, check_data
from ..schema.column_use import ColumnUse
from ..schema.columns import KnownColumns
from ..storage import files
from ..views.output import say
from .inputs import Data, session_for
from .pipelines import Pipeline, as_pipeline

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
    to_path: str | None = None,
    escape_formulas: bool = True,
    on_check: Callable[[CheckedData], None] = lambda _: None,
    **options: Any,
) -> Any:
    """``Model.transform``, with its ``options``, that also takes a run or a path, and a table name or a path.

    With ``to_table`` the result is written there, and is that table. ``to_path`` names a new file or folder for it.
    Both are checked first, and if one cannot be written, neither is.
    """
    scorer = (pipeline := as_pipeline(model)).model
    check_is_data(data)
    reading = read_options(read_option, [data])
    if table_mode is not None and to_table is None:
        raise ParameterError("--table-mode says how --to-table writes. Add that, or remove this.")
    _say_which_class(scorer, options)
    if is_frame(data) and to_table is None and to_path is None and not pipeline.stages:
        return scorer.transform(data, **options)
    spark = session_for([data])
    writer = None if to_table is None else TableWriter(spark, to_table, table_mode)
    if to_path is not None:
        files.check_new(spark, to_path)
    given = _opened(spark, data, pipeline, format, reading)
    frame, features = pipeline.prepared(given), scorer.predictor.metadata.features
    gates = [options.pop(name, None) for name in ("fail_on", "ignore_drift")]
    is_checked = bool(options.pop("check", False) or any(gates))
    with unwatched() if is_checked or writer or to_path else contextlib.nullcontext():
        scored = scorer.transform(frame, **options)
    if pipeline.stages:
        scored = scored.drop(*(name for name in frame.columns if name not in given.columns))
    if is_checked:
        on_check(check_data(scorer, frame, scorer.predictor.spec(options.get("device", "auto")), *gates))
    writes_file = functools.partial(_write_scores, columns=scored.columns, model=scorer, options=options)

    @contextlib.contextmanager
    def alongside(rows: DataFrame) -> Iterator[None]:
        # A draft table is quicker to read than its rows are to compute again.
        if not is_checked:
            check_categories(frame if pipeline.stages else rows, features)
        if to_path is not None:
            writes_file(rows, to_path, escape_formulas)
        with files.taken_back_on_failure(spark, to_path) if to_path else contextlib.nullcontext():
            yield

    if writer is not None:
        return writer.write(scored, alongside)
    with alongside(scored) if to_path else contextlib.nullcontext():
        return scored


def _say_which_class(model: Model, options: dict[str, Any]) -> None:
    if len(model.classes or ()) == 2 and (meant := [key for key in _OF_POSITIVE if options.get(key) is not None]):
        positive = listing(model.predictor.metadata.classes[1:])
        say(" ".join(_OF_POSITIVE[key].format(options[key], positive) for key in meant))


def _opened(spark: SparkSession, data: Data, pipeline: Pipeline, file_format: str | None, options: Any) -> DataFrame:
    # In a CSV, all else stays as it was written: an identifier keeps its leading zeros.
    predictor = pipeline.model.predictor
    known = KnownColumns(tuple(feature for feature, _ in predictor.inputs), predictor.metadata.csv)
    source = open_source(spark, data, file_format, ColumnUse(known, keeps_others=not pipeline.stages), options)
    for column in source.doubts:
        source.trust(column, "The model needs it so." if known.get(column) else "The result would have to keep it.")
    for note in source.assumptions(source.frame.columns, "the data to score"):
        say(note)
    return source.frame


def _write_scores(
    rows: DataFrame, path: str, escape_formulas: bool, columns: list[str], model: Model, options: dict[str, Any]
) -> None:
    """A CSV holds no arrays, so there each class or output gets a column, and reasons are JSON."""
    # A table has its partition columns last.
    scored = rows if rows.columns == columns else rows.select(*map(quoted, columns))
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
