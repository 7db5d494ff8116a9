"""CSV files with a header, typed so that a column of numbers never becomes categories unnoticed."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from ..cluster import jvm
from ..core.errors import DataError, ParameterError, plural, shorten, suggestion

_SEPARATORS = ",;\t|"
_MISSING = "'', 'NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'null', 'NULL'"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Spark's options that say how a file is cut into lines, those that we have our own way for, and those of dates.
_OF_LINES = ("encoding", "charset", "linesep", "comment", "multiline")
_NOT_TAKEN = ("inferschema", "locale", "columnnameofcorruptrecord")
_FORMATS = {"dateformat": "date", "timestampformat": "timestamp"}
_BROKEN = "_xgb_magics_broken"
# What a value looks like; the first match counts. A "gap" is missing among numbers, but a word among words.
_SHAPES = {
    "bigint": "[-+]?[0-9]{1,18}",
    "double": "[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)",
    "gap": "[-?.]|none",
    "boolean": "true|false",
    "date": "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "timestamp_ntz": "[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}[0-9:.]*",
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


def read(
    spark: SparkSession, path: str, keep_text: Callable[[str], bool], given: Mapping[str, str]
) -> tuple[DataFrame, dict[str, str], str]:
    """The rows, doubts by column, and a hint for when a column is not found. The ``given`` options beat ours."""
    options = _checked(spark, given)
    of_lines = {name: value for name, value in options.items() if name in _OF_LINES}
    lines = spark.read.options(sep="\x01", quote="", **of_lines).csv(path, "line string")
    separator, header = _header([row[0] or "" for row in lines.limit(50).collect()], path, options)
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
    formats = {kind: options[name] for name, kind in _FORMATS.items() if name in options}

    # Line by line first: only then can Spark read a large file in parallel.
    for multiline in (False, True):
        text = _cleaned(reader.options(multiLine=multiline).options(**options).csv(path), len(header))
        *shapes, broken = _profile(text, len(header), formats)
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
    for index in (index for index in named if types[index] in formats):
        own = F.try_to_timestamp(F.col(f"c{index}"), F.lit(formats[types[index]]))
        text = text.withColumn(f"c{index}", F.coalesce(own, F.expr(f"try_cast(c{index} AS timestamp)")))
    typed = text.selectExpr(*(f"try_cast(c{index} AS {types[index]})" for index in named))
    doubts = {header[i]: doubt for i in named if not keep_text(header[i]) and (doubt := _doubt(shapes[i]))}
    if garbled := next((header[index] for index in named if "garbled" in shapes[index]), None):
        raise DataError(
            f"Column {garbled!r} of {path!r} is not in UTF-8. Save it so, or add --read-option encoding=ISO-8859-1."
        )
    headless = any(re.fullmatch(_SHAPES["double"], name) for name in header)
    hint = (
        " The file's first line looks like data: add a header line, or --read-option header=false." if headless else ""
    )
    return typed.toDF(*(header[index] for index in named)), doubts, hint


def _checked(spark: SparkSession, given: Mapping[str, str]) -> dict[str, str]:
    """By their names in lower case. Spark itself passes over one that is misspelt."""
    known = jvm.csv_options(spark) if given else []
    known += ["pathGlobFilter", "recursiveFileLookup", "modifiedAfter", "modifiedBefore"]
    for name in given:
        if name.lower() in _NOT_TAKEN:
            raise ParameterError(f"--read-option {name} has no effect, as we find each column's type. Remove it.")
        if name.lower() not in map(str.lower, known):
            raise ParameterError(
                f"Spark's CSV reader has no option {name!r}.{suggestion(name, known) or ' Remove it.'}"
            )
    return {"sep" if name.lower() == "delimiter" else name.lower(): value for name, value in given.items()}


def _header(lines: list[str], path: str, options: Mapping[str, str]) -> tuple[str, list[str]]:
    lines = [line.lstrip("\ufeff") for line in lines if line.lstrip("\ufeff").strip()]
    if not lines:
        raise DataError(f"{path!r} is empty. It needs a header line and rows.")
    if "\0" in lines[0] or "\ufffd" in lines[0]:
        raise DataError(
            f"{path!r} is not text in UTF-8. Save it as CSV in UTF-8, or give its --format or --read-option encoding."
        )

    def fields(line: str, separator: str) -> list[str]:
        # Spark's separator may be several characters long, and Python's may not.
        line = line.replace(separator.replace("\\t", "\t"), "\x01")
        rows = csv.reader(
            [line], delimiter="\x01", quotechar=options.get("quote", '"')[:1] or None, skipinitialspace=True
        )
        return [name.replace("\x01", separator).strip() for name in next(rows)]

    separators = [options["sep"]] if options.get("sep") else _SEPARATORS
    separator = max(separators, key=lambda candidate: len(fields(lines[0], candidate)))
    header = fields(lines[0], separator)
    if options.get("header", "true").lower() == "false":
        return separator, [f"_c{index}" for index in range(len(header))]
    widest = max(len(fields(line, candidate)) for line in lines[:5] for candidate in separators)
    if sum(map(bool, header)) <= 1 and widest > 2:
        raise DataError(
            f"{path!r} starts with {shorten(lines[0], 60)!r}, which is not a header but a title or the like. "
            "Remove the lines above the column names."
        )
    return separator, header


def _cleaned(raw: DataFrame, width: int) -> DataFrame:
    """Columns ``c0, c1, ...`` with null for what is missing, and without empty rows."""
    names = [f"c{index}" for index in range(width)]
    values = [f"IF(trim({name}) IN ({_MISSING}), NULL, trim({name})) AS {name}" for name in names]
    return raw.toDF(*names, _BROKEN).where(f"concat_ws('', {', '.join(names)}) != ''").selectExpr(*values, _BROKEN)


def _profile(text: DataFrame, width: int, formats: Mapping[str, str]) -> list[dict[str, _Seen]]:
    """The shapes found in each column, and last in the broken rows. One job, however many columns."""
    shape = F.lit("text")
    for name, pattern in reversed(_SHAPES.items()):
        shape = F.when(F.col("col").rlike(f"(?is)^({pattern})$"), name).otherwise(shape)
    for name, pattern in formats.items():
        shape = F.when(F.try_to_timestamp(F.col("col"), F.lit(pattern)).isNotNull(), name).otherwise(shape)
    cells = text.selectExpr("posexplode(array(*))").where("col IS NOT NULL")
    shapes: list[dict[str, _Seen]] = [{} for _ in range(width + 1)]
    for position, name, rows, example in cells.groupBy("pos", shape).agg(F.count("*"), F.min("col")).collect():
        shapes[position][name] = _Seen(rows, example)
    return shapes


def _type(shapes: dict[str, _Seen]) -> str:
    found = set(shapes) - {"gap"}
    if not found:
        return "string" if shapes else "double"
    for family in (("double", "bigint"), ("timestamp", "timestamp_ntz", "date"), ("boolean",)):
        if found <= set(family):
            return next(name for name in family if name in found)
    return "string"


def _doubt(shapes: dict[str, _Seen]) -> str | None:
    words = sum(shapes[name].rows for name in ("text", "boolean") if name in shapes)
    figures = sum(seen.rows for name, seen in shapes.items() if name != "gap") - words
    if _type(shapes) != "string" or figures <= words:
        return None
    order = ("text", "formatted", "boolean", "date", "timestamp_ntz", "timestamp", "garbled")
    odd = next(shapes[name] for name in order if name in shapes)
    remedy = "Write numbers as 1234.5 and dates as 2024-12-31"
    if re.fullmatch(r"[-+]?[\d.]*\d,\d+", odd.example):
        remedy = "That is a decimal comma or a thousands separator: write numbers as 1234.5"
    elif re.search(r"\d[/.]\d+[/.]\d|[a-zA-Z]{3}.*\d\d", odd.example):
        remedy += ", or add --read-option dateFormat=dd/MM/yyyy with their pattern"
    example = shorten(odd.example, 40)
    return f"looks like numbers or dates, but has {plural(odd.rows, 'value')} such as {example!r}. {remedy}"
