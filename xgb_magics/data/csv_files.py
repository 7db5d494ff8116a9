"""CSV files with a header, typed so that a column of numbers never becomes categories unnoticed."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from ..core.errors import DataError, plural, shorten

_SEPARATORS = ",;\t|"
_MISSING = "'', 'NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'null', 'NULL'"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_BROKEN = "_xgb_magics_broken"
# What a value looks like; the first match counts. A "gap" is missing among numbers, but a word among words.
_SHAPES = {
    "bigint": "[-+]?[0-9]{1,18}",
    "double": "[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)",
    "gap": "[-?.]|none",
    "boolean": "true|false",
    "date": "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "timestamp": "[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}[0-9:.+Z-]*",
    "formatted": "|".join(
        [
            r"[^\p{L}\p{Nd}<>]{0,3}\p{Nd}[\p{Nd}.,/:_’'\h-]*(e[-+]?[0-9]+|[^\p{L}\p{Nd}+]{0,3})",
            rf"[0-9]{{1,2}}[ -]{_MONTH}[ ,-]+[0-9]{{2,4}}",
            rf"{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}",
        ]
    ),
    "garbled": ".*\\ufffd.*",
}


@dataclass(frozen=True)
class _Seen:
    rows: int
    example: str


def read(spark: SparkSession, path: str, keep_text: Callable[[str], bool]) -> tuple[DataFrame, dict[str, str], str]:
    """The rows, doubts by column, and a hint for when a column is not found."""
    lines = spark.read.text(path)
    separator, header = _header([row[0] for row in lines.limit(50).collect()], path)
    # Files of one folder are checked against each other's header, where it is fit to be a schema.
    compare = len(lines.inputFiles()) > 1 and all(header) and len(set(header)) == len(header)
    fields = header if compare else [f"c{index}" for index in range(len(header))]
    reader = spark.read.options(
        header=True,
        sep=separator,
        escape='"',
        enforceSchema=not compare,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnNameOfCorruptRecord=_BROKEN,
    ).schema(StructType([StructField(name, StringType()) for name in [*fields, _BROKEN]]))

    # Line by line first: only then can Spark read a large file in parallel.
    for multiline in (False, True):
        text = _cleaned(reader.csv(path, multiLine=multiline), len(header))
        *shapes, broken = _profile(text, len(header))
        if not broken:
            break
    else:
        raise DataError(
            f"{path!r} has {plural(sum(seen.rows for seen in broken.values()), 'row')} without the header's "
            f"{len(header)} fields, such as {shorten(next(iter(broken.values())).example, 60)!r}. Fix or remove them."
        )

    # A column with no name is a row number that pandas or R wrote, or a trailing separator.
    named = [index for index, name in enumerate(header) if name]
    types = {index: "string" if keep_text(header[index]) else _type(shapes[index]) for index in named}
    typed = text.selectExpr(*(f"try_cast(c{index} AS {types[index]})" for index in named))
    doubts = {header[i]: doubt for i in named if not keep_text(header[i]) and (doubt := _doubt(shapes[i]))}
    if garbled := next((header[index] for index in named if "garbled" in shapes[index]), None):
        raise DataError(f"Column {garbled!r} of {path!r} is not in UTF-8. Save the file as UTF-8.")
    headless = any(re.fullmatch(_SHAPES["double"], name) for name in header)
    hint = " The file's first line looks like data: add a header line." if headless else ""
    return typed.toDF(*(header[index] for index in named)), doubts, hint


def _header(lines: list[str], path: str) -> tuple[str, list[str]]:
    lines = [line.lstrip("\ufeff") for line in lines if line.lstrip("\ufeff").strip()]
    if not lines:
        raise DataError(f"{path!r} is empty. It needs a header line and rows.")
    if "\0" in lines[0] or "\ufffd" in lines[0]:
        raise DataError(f"{path!r} is not text in UTF-8. Save it as CSV in UTF-8, or give its --format.")

    def fields(line: str, separator: str) -> list[str]:
        return [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]

    separator = max(_SEPARATORS, key=lambda candidate: len(fields(lines[0], candidate)))
    header = fields(lines[0], separator)
    widest = max(len(fields(line, candidate)) for line in lines[:5] for candidate in _SEPARATORS)
    if sum(map(bool, header)) <= 1 and widest > 2:
        raise DataError(
            f"{path!r} starts with {shorten(lines[0], 60)!r}, which is not a header. "
            "Remove the lines above the column names."
        )
    return separator, header


def _cleaned(raw: DataFrame, width: int) -> DataFrame:
    """Columns ``c0, c1, ...`` with null for what is missing, and without empty rows."""
    names = [f"c{index}" for index in range(width)]
    values = [f"IF(trim({name}) IN ({_MISSING}), NULL, trim({name})) AS {name}" for name in names]
    return raw.toDF(*names, _BROKEN).where(f"concat_ws('', {', '.join(names)}) != ''").selectExpr(*values, _BROKEN)


def _profile(text: DataFrame, width: int) -> list[dict[str, _Seen]]:
    """The shapes found in each column, and last in the broken rows. One job, however many columns."""
    shape = F.lit("text")
    for name, pattern in reversed(_SHAPES.items()):
        shape = F.when(F.col("col").rlike(f"(?is)^({pattern})$"), name).otherwise(shape)
    cells = text.selectExpr("posexplode(array(*))").where("col IS NOT NULL")
    shapes: list[dict[str, _Seen]] = [{} for _ in range(width + 1)]
    for position, name, rows, example in cells.groupBy("pos", shape).agg(F.count("*"), F.min("col")).collect():
        shapes[position][name] = _Seen(rows, example)
    return shapes


def _type(shapes: dict[str, _Seen]) -> str:
    found = set(shapes) - {"gap"}
    if not found:
        return "string" if shapes else "double"
    widest = {"bigint": "double", "date": "timestamp"}
    if len(found) == 2:
        found = {widest.get(name, name) for name in found}
    return found.pop() if len(found) == 1 and not found & {"text", "formatted", "garbled"} else "string"


def _doubt(shapes: dict[str, _Seen]) -> str | None:
    words = sum(shapes[name].rows for name in ("text", "boolean") if name in shapes)
    figures = sum(seen.rows for name, seen in shapes.items() if name != "gap") - words
    if _type(shapes) != "string" or figures <= words:
        return None
    odd = next(
        shapes[name] for name in ("text", "formatted", "boolean", "date", "timestamp", "garbled") if name in shapes
    )
    return (
        f"looks like numbers or dates, but has {plural(odd.rows, 'value')} such as {shorten(odd.example, 40)!r}. "
        "Write numbers as 1234.5 and dates as 2024-12-31"
    )
