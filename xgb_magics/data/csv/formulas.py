"""Escapes text that a spreadsheet would run as a formula when it opens a CSV."""

from __future__ import annotations

import re

from pyspark.sql import DataFrame

from ...core.text.names import sql_text
from ...schema.column_types import spark_kind

# A signed number is not a formula, and nor is a lone dash. Python and Java read this pattern alike.
_FORMULA = r"^(?![-+]?[0-9.,]*([0-9][eE][-+]?[0-9]+)?$)\s*[-+=@]"


def escaped(frame: DataFrame) -> DataFrame:
    """Puts ``'`` before each cell and column name that looks like a formula."""
    plain = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    values = [
        f"IF({name} RLIKE {sql_text(_FORMULA)}, concat(chr(39), {name}), {name})"
        if spark_kind(type_name) == "text"
        else name
        for name, type_name in plain.dtypes
    ]
    names = (f"'{name}" if re.search(_FORMULA, name) else name for name in frame.columns)
    return plain.selectExpr(*values).toDF(*names)
