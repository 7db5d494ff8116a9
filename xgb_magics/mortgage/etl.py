"""From raw monthly rows to features and a label, with one shuffle and one sort, and no UDF."""

from __future__ import annotations

import datetime

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from ..core.errors import DataError, listing
from .columns import FEATURES, LABEL, MONTHLY, ORIGINATION, STATUS

MONTHS_AHEAD = 11
WORST_UNLABELLED = 3


def features(raw: DataFrame) -> DataFrame:
    """``loan_id``, ``month``, the 27 features and ``delinquency_12``, for the months with a balance.

    The label is 1 when the loan is more than 3 months behind in such a month, from this one through the next
    eleven. Origination fields are those of the loan's earliest row.

    Args:
        raw: what ``read`` returns.

    Example:
        >>> loans = mortgage.features(mortgage.read(spark, path))
    """
    _need(raw, ("loan_id", "month", *FEATURES), "mortgage.read")
    index = F.year("month") * 12 + F.month("month")
    has_balance = F.col("current_actual_upb") != 0
    # Latest month first: the next bad month is then a running minimum, and no row is visited twelve times.
    history = Window.partitionBy("loan_id").orderBy(F.col("index").desc_nulls_first())
    whole = history.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    marked = raw.select(
        "loan_id",
        "month",
        *MONTHLY,
        index.alias("index"),
        F.struct(*ORIGINATION).alias("origination"),
        F.when(has_balance & (F.col(STATUS) > WORST_UNLABELLED), index).alias("bad"),
    )
    ahead = marked.select(
        "loan_id",
        "month",
        *MONTHLY,
        F.last("origination").over(whole).alias("first"),
        (F.min("bad").over(history) - F.col("index")).alias("until_bad"),
    )
    columns = [name if name in MONTHLY else f"first.{name}" for name in FEATURES]
    label = F.when(F.col("until_bad") <= MONTHS_AHEAD, 1).otherwise(0).alias(LABEL)
    # Without ANSI mode, a month that cannot be read is null.
    return ahead.where(has_balance & F.col("month").isNotNull()).select("loan_id", "month", *columns, label)


def for_training(loans: DataFrame, last_month: datetime.date | None = None) -> DataFrame:
    """The rows whose label is both complete and still to be predicted.

    It leaves out the data's last 11 months, whose twelve months have not passed, and rows that are already more
    than 3 months behind.

    Args:
        loans: what ``features`` returns.
        last_month: the data's last. Unless it is given, a Spark job finds it.

    Example:
        >>> rows = mortgage.for_training(loans)
    """
    _need(loans, ("month", STATUS, LABEL), "mortgage.features")
    last_month = last_month or loans.select(F.max("month")).collect()[0][0]
    if last_month is None:
        raise DataError("No month of these loans has a balance, so there is nothing to train on. Check the files.")
    year, month = divmod(last_month.year * 12 + last_month.month - 1 - MONTHS_AHEAD, 12)
    status = F.col(STATUS)
    return loans.where(
        (F.col("month") <= datetime.date(year, month + 1, 1)) & (status.isNull() | (status <= WORST_UNLABELLED))
    )


def _need(frame: DataFrame, columns: tuple[str, ...], maker: str) -> None:
    if lacking := [name for name in columns if name not in getattr(frame, "columns", ())]:
        raise DataError(
            f"This takes the DataFrame that {maker} gives, but {listing(lacking, 3)} is not among its columns."
        )
