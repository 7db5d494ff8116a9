"""The ETL for CPUs. It works on the files' lines, and so parses, shuffles and sorts far less than a reader would.

Twenty of the 27 features are the same in all of a loan's rows. They are parsed once, from its earliest line.
"""

from __future__ import annotations

import os

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster.errors import explained
from ..cluster.rapids.conf import session_has_plugin
from .columns import CATEGORIES, FEATURES, LABEL, MONTHLY, ORIGINATION, STATUS
from .etl import MONTHS_AHEAD, WORST_UNLABELLED, features
from .layouts import CURRENT
from .reader import checked_files, month_of, read_checked, trimmed


def read_features(spark: SparkSession, path: str | os.PathLike[str]) -> DataFrame:
    """The rows of ``features(read(spark, path))``, by the faster way for this session and these files.

    Args:
        spark: the session.
        path: a file, a folder or a pattern.

    Example:
        >>> loans = mortgage.read_features(spark, path)
    """
    name = os.fspath(path)
    groups = checked_files(spark, name)
    are_plain = all(shape.layout is CURRENT and not (shape.has_header or shape.has_quotes) for shape in groups)
    # The plugin reads CSV on the GPU, but not plain text.
    if not (groups and are_plain) or session_has_plugin(spark):
        return features(read_checked(spark, name, groups))
    with explained(f"{name!r} cannot be read"):
        lines = spark.read.text([file for some in groups.values() for file in some])
    return _unfolded(_loans(_months(lines)))


def _typed(name: str, text: str) -> str:
    value = f"nullif({text}, '')"
    return trimmed(name, value) if name in CATEGORIES else f"try_cast({value} AS {CURRENT.type_of(name)})"


def _months(lines: DataFrame) -> DataFrame:
    """Each line with its loan, its month and its monthly fields. A line is scanned once, up to the last of those."""
    frame, at = lines.selectExpr("value AS line", "value AS rest"), 1
    kept, fresh = ["line"], ["line"]
    for name in sorted(("loan_id", "period", *MONTHLY), key=CURRENT.positions.__getitem__):
        passed, at = f"substring_index(rest, '|', {CURRENT.positions[name] - at})", CURRENT.positions[name]
        # In bytes, because finding a character by its number would be another scan.
        rest = f"CAST(substring(CAST(rest AS binary), octet_length({passed}) + 2) AS string)"
        frame = frame.selectExpr(*fresh, f"{rest} AS rest")
        kept, fresh = [*kept, name], [*kept, f"substring_index(rest, '|', 1) AS {name}"]
    fields = [f"{_typed(name, name)} AS {name}" for name in ("loan_id", *MONTHLY)]
    period = "nullif(period, '') AS period", "try_cast(nullif(period, '') AS int) AS digits"
    dated = frame.selectExpr(*fresh).selectExpr("line", *fields, *period)
    # Arithmetic is quicker than the date parser, which gets only the values that are not plainly a month.
    is_month, month = "digits BETWEEN 10000 AND 129999", "make_date(digits % 10000, int(digits DIV 10000), 1)"
    return dated.withColumn("month", F.expr(f"IF({is_month}, {month}, {month_of('period', CURRENT)})"))


def _loans(months: DataFrame) -> DataFrame:
    """A row for each loan: its ``earliest`` line, its ``months`` with a balance, and which of those are ``bad``."""
    is_kept = F.col("month").isNotNull() & (F.col("current_actual_upb") != 0)
    marked = months.select(
        "loan_id",
        "line",
        "month",
        F.when(is_kept, F.struct("month", *MONTHLY)).alias("kept"),
        F.when(is_kept & (F.col(STATUS) > WORST_UNLABELLED), F.col("month")).alias("bad"),
    )
    return marked.groupBy("loan_id").agg(
        F.min_by("line", "month").alias("earliest"),
        F.collect_list("kept").alias("months"),
        F.collect_set("bad").alias("bad"),
    )


def _unfolded(loans: DataFrame) -> DataFrame:
    """A row for each loan and month again, with the origination fields and the label."""
    before = f"transform(bad, day -> transform(sequence(0, {MONTHS_AHEAD}), back -> add_months(day, -back)))"
    parsed = loans.withColumn("fields", F.split("earliest", r"\|")).selectExpr(
        "loan_id",
        "months",
        f"array_distinct(flatten({before})) AS labelled",
        *(f"{_typed(name, f'get(fields, {CURRENT.positions[name] - 1})')} AS {name}" for name in ORIGINATION),
    )
    rows = parsed.selectExpr("loan_id", "labelled", *ORIGINATION, "inline(months)")
    return rows.selectExpr("loan_id", "month", *FEATURES, f"IF(array_contains(labelled, month), 1, 0) AS {LABEL}")
