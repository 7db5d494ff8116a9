"""Text that a spreadsheet would run as a formula if it opened a CSV of it."""

from __future__ import annotations

import re
from collections.abc import Callable

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from ..core.column_types import spark_kind

# A number with a sign is none, and nor is a lone dash. Python and Java read this alike.
_FORMULA = r"^(?![-+]?[0-9.,]*([0-9][eE][-+]?[0-9]+)?$)\s*[-+=@]"


def counted(frame: DataFrame) -> tuple[DataFrame, Callable[[], int]]:
    """The same rows and, for once they have been written, what gives the number of such cells."""
    in_header = sum(bool(re.search(_FORMULA, name)) for name in frame.columns)
    plain, texts = _by_position(frame)
    if not texts:
        return frame, lambda: in_header
    cells = F.size(F.filter(F.array(*texts.values()), lambda text: text.rlike(_FORMULA)))
    observed = plain.observe(observation := Observation(), F.sum(cells).alias("cells"))
    return observed.toDF(*frame.columns), lambda: in_header + (observation.get["cells"] or 0)


def escaped(frame: DataFrame) -> DataFrame:
    plain, texts = _by_position(frame)
    safe = {
        name: F.when(text.rlike(_FORMULA), F.concat(F.lit("'"), text)).otherwise(text) for name, text in texts.items()
    }
    return plain.withColumns(safe).toDF(*(f"'{name}" if re.search(_FORMULA, name) else name for name in frame.columns))


def _by_position(frame: DataFrame) -> tuple[DataFrame, dict[str, Column]]:
    plain = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    return plain, {name: F.col(name) for name, type_name in plain.dtypes if spark_kind(type_name) == "text"}
