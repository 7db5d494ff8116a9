"""CSV files with a header, typed so that a column of numbers never becomes categories unnoticed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from ..cluster import jvm
from ..cluster.detect import is_connect
from ..core.columns import CsvConventions, KnownColumns
from ..core.errors import DataError, ParameterError, plural, shorten, suggestion
from ..core.text.names import is_named
from . import csv_types
from .csv_header import Header, find_header
from .csv_types import TEXT, Reading, Shapes

SAMPLE_LINES = 50
_MISSING = "'', 'NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'null', 'NULL'"
# Spark's options that say how a file is cut into lines, those that we have our own way for, and those of dates.
_OF_LINES = ("encoding", "charset", "linesep", "comment", "multiline")
_NOT_TAKEN = ("inferschema", "locale", "columnnameofcorruptrecord")
_FORMATS = {"dateformat": "date", "timestampformat": "timestamp"}
# These say what values mean, so a model's later files are read with them too.
_INHERITED = ("nullvalue", *_FORMATS)
# The options that PySpark's reader has no argument for.
_NO_ARGUMENTS = ("delimiter", "charset", "timestampNTZFormat", "timeZone", "emptyValue", "inputBufferSize")
_BROKEN = "_xgb_magics_broken"


@dataclass(frozen=True)
class ColumnUse:
    """What the columns are wanted for. ``codes`` and ``keys`` are the words of the flags that name such columns.

    With ``keeps_others``, a column that is not ``known`` stays as it is written.
    """

    known: KnownColumns = field(default_factory=KnownColumns)
    codes: Sequence[str] = ()
    keys: Sequence[str] = ()
    keeps_others: bool = False


@dataclass(frozen=True)
class CsvRows:
    """``doubts`` are by column. ``assumed`` is too, with the name "" for the whole file.

    ``hint`` is for when a column is not found.
    """

    frame: DataFrame
    doubts: dict[str, str]
    assumed: dict[str, str]
    conventions: CsvConventions
    hint: str


def read(spark: SparkSession, path: str, use: ColumnUse, given: Mapping[str, str]) -> CsvRows:
    """The ``given`` options beat ours, and those of a model's training."""
    earlier = use.known.csv or {}
    options = {**earlier.get("options", {}), **_checked(spark, given)}
    of_lines = {name: value for name, value in options.items() if name in _OF_LINES}
    lines = spark.read.options(sep="\x01", quote="", **of_lines).csv(path, "line string")
    header = find_header([row[0] or "" for row in lines.limit(SAMPLE_LINES).collect()], path, options)
    names, formats = header.names, {kind: options[name] for name, kind in _FORMATS.items() if name in options}
    kept = [index for index, name in enumerate(names) if use.keeps_others and not use.known.get(name)]
    text, shapes = _text(spark, path, header, options, formats, kept, len(lines.inputFiles()) > 1)

    # A column with no name is a row number that pandas or R wrote, or a trailing separator.
    named = {index: name for index, name in enumerate(names) if name}
    if garbled := next((name for index, name in named.items() if "garbled" in shapes[index]), None):
        raise DataError(
            f"Column {garbled!r} of {path!r} is not in UTF-8. Save it so, or add --read-option encoding=ISO-8859-1."
        )
    proven = csv_types.proven_ways(shapes)
    readings = {index: _reading(name, shapes[index], use, proven, header.separator) for index, name in named.items()}
    plain = text.select(*(_as_plain(f"c{index}", reading, formats) for index, reading in readings.items()))
    typed = plain.selectExpr(*(f"try_cast(c{index} AS {reading.type_name})" for index, reading in readings.items()))

    by_name = {named[index]: reading for index, reading in readings.items()}
    assumed = {name: reading.way for name, reading in by_name.items() if not reading.is_plain}
    hint = ""
    if header.above:
        first = shorten(header.separator.join(header.above[0]).rstrip(header.separator), 40)
        assumed[""] = hint = f"Skipped {plural(len(header.above), 'line')} above the header, from {first!r} on."
    elif any(re.fullmatch(csv_types.NUMBER, name) for name in names):
        hint = "The file's first line looks like data: add a header line, or --read-option header=false."
    conventions = {
        "options": {name: options[name] for name in _INHERITED if name in options},
        "columns": {name: reading.way for name, reading in by_name.items() if reading.way},
    }
    doubts = {name: reading.doubt for name, reading in by_name.items() if reading.doubt}
    return CsvRows(typed.toDF(*named.values()), doubts, assumed, conventions, hint and f" {hint}")


def _checked(spark: SparkSession, given: Mapping[str, str]) -> dict[str, str]:
    """By their names in lower case. Spark itself passes over one that is misspelt."""
    if is_connect(spark):
        known = [*list(inspect.signature(spark.read.csv).parameters)[2:], *_NO_ARGUMENTS]
    else:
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


def _text(
    spark: SparkSession,
    path: str,
    header: Header,
    options: Mapping[str, str],
    formats: Mapping[str, str],
    kept: Sequence[int],
    has_many_files: bool,
) -> tuple[DataFrame, list[Shapes]]:
    """Columns ``c0, c1, ...`` of text, and their shapes. All but the ``kept`` are trimmed, and null where missing."""
    width, names = len(header.fields), header.names
    columns = [f"c{index}" for index in range(width)]
    cleaned = [f"IF(trim({name}) IN ({_MISSING}), NULL, trim({name})) AS {name}" for name in columns]
    as_written = set(kept)
    values = [columns[index] if index in as_written else value for index, value in enumerate(cleaned)]
    # Spark compares each file's header with the schema, and logs any difference. So it gets the names, if they fit one.
    fits = names == header.fields and all(names) and len(set(map(str.lower, names))) == width and not header.above
    fits |= options.get("header", "true").lower() == "false"
    schema = StructType([StructField(name, StringType()) for name in [*(names if fits else columns), _BROKEN]])
    # Line by line first: only then can Spark read a large file in parallel.
    for multiline, trims in [
        (m, t) for m in (False, True) for t in (False, True) if t or (kept and not header.is_spaced)
    ]:
        reader = spark.read.schema(schema).options(
            header=fits,
            sep=header.separator,
            escape='"',
            enforceSchema=not has_many_files,
            ignoreLeadingWhiteSpace=trims,
            ignoreTrailingWhiteSpace=trims,
            columnNameOfCorruptRecord=_BROKEN,
            multiLine=multiline,
        )
        raw = reader.options(**{name: value for name, value in options.items() if fits or name != "header"}).csv(path)
        raw = raw.toDF(*columns, _BROKEN)
        rows = (raw if fits else _below(raw, header, path, has_many_files)).where(
            f"trim(concat_ws('', {', '.join(columns)})) != ''"
        )
        *shapes, broken = csv_types.profile(rows.selectExpr(*cleaned, _BROKEN), width + 1, formats)
        if not broken:
            return rows.selectExpr(*values), shapes
    raise DataError(
        f"{path!r} has {plural(sum(seen.rows for seen in broken.values()), 'row')} without the header's "
        f"{width} fields, such as {shorten(next(iter(broken.values())).example, 60)!r}. Fix or remove them."
    )


def _below(raw: DataFrame, header: Header, path: str, has_many_files: bool) -> DataFrame:
    """Without the header and the lines above it, which Spark has read as rows."""
    width = len(header.fields)
    record = F.concat_ws("\x01", *(F.coalesce(F.trim(f"c{index}"), F.lit("")) for index in range(width)))
    *above, names = (
        "\x01".join([text.strip() for text in own[:width]] + [""] * (width - len(own)))
        for own in (*header.above, header.fields)
    )
    if has_many_files:
        files = raw.select(F.col("_metadata.file_path").alias("file"), (record == names).alias("is_header"))
        if other := files.groupBy("file").agg(F.max("is_header").alias("has_it")).where("NOT has_it").first():
            raise DataError(f"{other[0]!r} has another header than other files of {path!r}. Make them alike.")
    return raw.where(~record.isin(names, *above))


def _reading(name: str, shapes: Shapes, use: ColumnUse, proven: set[str], separator: str) -> Reading:
    known = use.known.get(name)
    if (known and known.kind == "text") or (use.keeps_others and not known):
        return TEXT
    if known and set(shapes) <= {"gap"}:
        return Reading({"date": "date", "timestamp": "timestamp"}.get(known.kind, "double"))
    is_code = is_named(name, use.codes)
    if not known and (is_code or is_named(name, use.keys)):
        return csv_types.read_as_code(shapes, keeps_padding=is_code)
    earlier = (use.known.csv or {}).get("columns", {}).get(known.name if known else name, "")
    return csv_types.read_as_value(shapes, proven, earlier, separator)


def _as_plain(name: str, reading: Reading, formats: Mapping[str, str]) -> Column:
    text = F.col(name)
    if not reading.is_plain:
        text = csv_types.AS_PLAIN[reading.way](text)
    elif reading.type_name in formats:
        own = F.try_to_timestamp(text, F.lit(formats[reading.type_name]))
        text = F.coalesce(own, F.expr(f"try_cast({name} AS timestamp)"))
    return text.alias(name)
