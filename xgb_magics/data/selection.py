"""Picks the columns that a run reads and marks each row's set, in one query that is run once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ..cluster.errors import explained
from ..core.column_types import INTEGERS, check_kind, spark_kind
from ..core.columns import SETS, TEST, TRAIN, VALID, Feature, Schema
from ..core.errors import DataError, ParameterError, listing, shorten
from ..core.log import log
from ..worker.ingest.parquet import Scan
from .conversions import entry_names
from .holdout import interpret
from .projection import Positions, locate, project
from .request import DataRequest
from .scans import keeps_order, plain_scan
from .sources import Source, open_source


@dataclass(frozen=True)
class Selection:
    frame: DataFrame
    schema: Schema
    notes: tuple[str, ...]
    # The files that hold the rows and, unless all of their rows are taken as they are, which ones and for which set.
    scan: Scan | None = None
    picks: DataFrame | None = None


def select(spark: SparkSession, request: DataRequest) -> Selection:
    source = open_source(spark, request.data, request.file_format, options=request.read_option)
    names = source.names("the data")
    labels = names.find_all(request.names("label"), "--label") or [names.find(request.title, "--label")]
    groups = names.find_all(request.names("group"), "--group")
    margins = names.find_all(request.names("base_margin"), "--base-margin")
    weight = next((names.find(name, "--weight") for name in request.names("weight")), None)
    keys = names.find_all(request.names("split_by"), "--split-by")
    # Test first: a row that both conditions match belongs to it.
    asked = {TEST: request.test, VALID: request.valid}
    holdouts = {role: interpret(value, role, source) for role, value in asked.items() if value is not None}

    taken = dict.fromkeys(keys, "--split-by") | dict.fromkeys(groups, "--group")
    taken |= {held.flag: f"--{SETS[role]}" for role, held in holdouts.items() if held.flag is not None}
    taken |= dict.fromkeys(margins, "--base-margin") | ({} if weight is None else {weight: "--weight"})
    taken |= dict.fromkeys(labels, "--label")
    positions = Positions(_feature_positions(source, request, taken), labels, weight, keys, groups, margins)
    schema = _schema(source, request, positions)

    notes = []
    marks = [held.marks for held in holdouts.values() if held.marks is not None]
    by_fraction = request.folded or any(held.fraction for held in holdouts.values())
    if keys and not by_fraction:
        notes.append("--split-by only divides a --valid or --test fraction. Here it just groups the rows, for speed.")
    with explained("The data cannot be prepared"):
        roles = F.coalesce(*marks, F.lit(TRAIN))
        frame = project(source.frame.select("*", roles), positions, schema, f"c{len(names.columns)}", bool(keys), TRAIN)
        for role, held in holdouts.items():
            if held.data is not None:
                frame = frame.union(_held_rows(spark, held.data, role, request, schema, "key" in frame.columns, notes))
    by_spark = Selection(frame, schema, tuple(notes))
    if any(held.data is not None for held in holdouts.values()) or not (scan := _scan(source.frame, positions, schema)):
        return by_spark
    if not (scan.is_filtered or keys or groups or marks):
        return replace(by_spark, scan=scan)
    try:
        picks = locate(source.frame, positions, roles)
    except AnalysisException:
        log.debug("Spark reads the rows, as it hides where they lie. On Spark 3.5, an alias does that.")
        return by_spark
    with explained("The data cannot be prepared"):
        if keeps_order(picks):
            return replace(by_spark, scan=scan, picks=picks)
    log.debug("Spark reads the rows, as a condition may shuffle them.")
    return by_spark


def _scan(frame: DataFrame, positions: Positions, schema: Schema) -> Scan | None:
    places = {f"f{place}": index for place, index in enumerate(positions.features)}
    places |= zip(schema.label_columns + schema.margin_columns, positions.labels + positions.margins, strict=True)
    places |= {} if positions.weight is None else {"weight": positions.weight}
    names = frame.columns
    return plain_scan(frame, {column: names[index] for column, index in places.items()})


def _feature_positions(source: Source, request: DataRequest, taken: dict[int, str]) -> list[int]:
    names = source.names("the data")
    excluded = set(names.find_all(request.names("exclude"), "--exclude"))
    if "features" not in request.columns:
        wanted = [index for index in range(len(names.columns)) if index not in taken]
    else:
        wanted = names.find_all(request.names("features"), "--features")
    positions = [index for index in wanted if index not in excluded]
    for index in positions:
        if index in taken:
            raise ParameterError(
                f"Column {names.columns[index]!r} is given to {taken[index]}, so it cannot be a feature. "
                "Take it out of --features."
            )
        names.find(names.columns[index], "a feature")  # Refuses a name that two columns share.
    if not positions:
        raise DataError("No column is left to be a feature. Check --features and --exclude.")
    return positions


def _schema(source: Source, request: DataRequest, positions: Positions) -> Schema:
    types = source.frame.dtypes
    marked = set(source.names("the data").find_all(request.names("categorical"), "--categorical"))
    if stray := sorted(marked - {*positions.features, *positions.labels}):
        raise ParameterError(
            f"--categorical names {listing([types[index][0] for index in stray])}, which is not a feature. "
            "Take it out of --categorical, or make it a feature."
        )
    features, refused = [], []
    for index in positions.features:
        name, type_name = types[index]
        if (kind := spark_kind(type_name)) is None:
            refused.append(f"{name!r} ({shorten(type_name, 30)})")
            continue
        if index not in marked:
            source.trust(name, "Or use --categorical to read it as categories, or --exclude to leave it out.")
        if kind == "vector" and index in marked:
            raise ParameterError(f"{name!r} holds vectors, which cannot be categories. Take it out of --categorical.")
        is_categorical = kind == "text" or index in marked or name in source.categorical
        entries = entry_names(source.frame.schema[index].metadata) if kind == "vector" else ()
        zone = (request.zone or _session_zone(source.frame)) if kind == "timestamp" else ""
        features.append(Feature(name, kind, is_categorical, entries=entries, zone=zone))
    if refused:
        raise DataError(
            "Features must be numbers, booleans, dates, timestamps, strings, vectors or arrays of numbers, unlike "
            f"{shorten(', '.join(refused), 200)}. Cast them to one of those, or leave them out with --exclude."
        )

    def number(index: int, role: str) -> str:
        name, type_name = types[index]
        source.trust(name, f"Then it can be the {role}.")
        if spark_kind(type_name) != "number":
            raise DataError(f"The {role} {name!r} is of type {type_name}. Cast it to a number.")
        return name

    first, *others = positions.labels
    label, label_type = types[first]
    if first not in marked:
        source.trust(label, "Or use --categorical to read it as classes.")
    return Schema(
        tuple(features),
        number(first, "label") if others else label,
        _label_type(label, label_type),
        weight=None if positions.weight is None else number(positions.weight, "weight"),
        label_is_categorical=first in marked or label in source.categorical,
        more_labels=tuple(number(index, "label") for index in others),
        margins=tuple(number(index, "base margin") for index in positions.margins),
        group=", ".join(types[index][0] for index in positions.groups) or None,
        types=tuple(types[index][1] for index in (*positions.features, *positions.margins)),
    )


def _session_zone(frame: DataFrame) -> str:
    return str(frame.sparkSession.conf.get("spark.sql.session.timeZone"))


def _label_type(name: str, type_name: str) -> Literal["text", "boolean", "integer", "float"]:
    kind = spark_kind(type_name)
    if kind == "text":
        return "text"
    if kind != "number":
        remedy = "Give each target a column of its own" if kind == "vector" else "Cast it to a number or a string"
        raise DataError(f"The label {name!r} is of type {type_name}. {remedy}.")
    return "boolean" if type_name == "boolean" else "integer" if type_name in INTEGERS else "float"


def _held_rows(
    spark: SparkSession, data: object, role: int, request: DataRequest, schema: Schema, keyed: bool, notes: list[str]
) -> DataFrame:
    where = f"the --{SETS[role]} data"
    label = Feature(schema.label, "text" if schema.label_type == "text" else "number")
    text = {column.name.casefold() for column in (*schema.features, label) if column.kind == "text"}
    source = open_source(spark, data, request.file_format, lambda name: name.casefold() in text, request.read_option)
    names, types = source.names(where), source.frame.dtypes

    def find(column: Feature, purpose: str) -> int:
        index = names.find(column.name, purpose)
        name, type_name = types[index]
        if column.kind != "text":
            source.trust(name, f"This is in {where}.")
        check_kind(column, spark_kind(type_name), type_name, where)
        return index

    weight = None
    if schema.weight is not None and schema.weight in names:
        weight = find(Feature(schema.weight, "number"), "--weight")
    elif schema.weight is not None:
        notes.append(f"There is no column {schema.weight!r} in {where}, so its rows all weigh the same.")
    features = [find(feature, "a feature") for feature in schema.features]
    labels = [find(replace(label, name=name), "--label") for name in schema.labels]
    margins = [find(Feature(name, "number"), "--base-margin") for name in schema.margins]
    positions = Positions(features, labels, weight, [], names.find_all(request.names("group"), "--group"), margins)
    return project(source.frame, positions, schema, str(role), keyed, role)
