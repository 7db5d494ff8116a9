"""The schemas of Parquet files, read from their footers, and one schema that holds them all."""

from __future__ import annotations

import fnmatch
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileInfo
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from ..core.errors import DataError, shorten
from .filesystems import in_python
from .listings import FileListing

# Under this key of a Parquet file, Spark keeps its own schema, which knows the vectors of Spark ML.
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_THREADS, _FILES_AT_ONCE = 16, 256


@dataclass
class Alike:
    """Files with one schema. ``unreadable`` says, by column, what Spark's reader cannot take, with the remedy."""

    footer: pq.FileMetaData
    addresses: list[str] = field(default_factory=list)

    @property
    def schema(self) -> pa.Schema:
        columns = {column.path: column for column in map(self.footer.schema.column, range(self.footer.num_columns))}
        found = self.footer.schema.to_arrow_schema()
        is_int96 = [field.name in columns and columns[field.name].physical_type == "INT96" for field in found]
        types = (pa.timestamp("us", "UTC") if old else field.type for field, old in zip(found, is_int96, strict=True))
        return pa.schema(zip(found.names, types, strict=True), self.footer.metadata)

    @property
    def unreadable(self) -> dict[str, str]:
        found = {field.name: _obstacle(field.type) for field in self.schema}
        return {name: obstacle for name, obstacle in found.items() if obstacle}


def footer_of(listing: FileListing, file: FileInfo) -> pq.FileMetaData:
    try:
        length = int.from_bytes(listing.ending(file, 8)[:4], "little")
        return pq.read_metadata(pa.BufferReader(b"PAR1" + listing.ending(file, length + 8)))
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{file.path!r} is no whole Parquet file ({shorten(str(error), 80)}). Move it out of that folder."
        ) from error


def by_schema(listing: FileListing, names: str) -> list[Alike]:
    """Sorts the files whose ``names`` match that pattern by their schemas. It keeps one footer for each schema."""
    wanted = re.compile("|".join(map(fnmatch.translate, in_python(names))))
    files = [file for file in listing.files() if file.size and wanted.match(file.base_name)]
    found: list[Alike] = []
    with ThreadPoolExecutor(_THREADS) as threads:
        for part in (files[at : at + _FILES_AT_ONCE] for at in range(0, len(files), _FILES_AT_ONCE)):
            for file, footer in zip(part, threads.map(lambda entry: footer_of(listing, entry), part), strict=True):
                alike = next((files for files in reversed(found) if files.footer.schema.equals(footer.schema)), None)
                if alike is None:
                    found.append(alike := Alike(footer))
                alike.addresses.append(listing.address_of(file.path))
    return found


def pandas_index(metadata: Mapping[bytes, bytes] | None) -> list[str]:
    """The columns in which pandas has stored a frame's index."""
    stored = json.loads((metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    return [name for name in stored if isinstance(name, str)]


def unified(
    schemas: Iterable[tuple[str, pa.Schema]], is_key: Callable[[str], bool]
) -> tuple[pa.Schema, dict[str, str]]:
    """Every column of those files in the narrowest type that holds all its values, and why some have no such type."""
    found: dict[str, tuple[str, pa.Field]] = {}
    conflicts: dict[str, str] = {}
    for file, column in ((file, column) for file, schema in schemas for column in schema):
        kind = as_in_spark(column.type)
        first_file, first = found.setdefault(column.name.casefold(), (file, pa.field(column.name, kind)))
        if (wider := _wider(first.type, kind, is_key(column.name))) is None:
            conflicts.setdefault(
                first.name,
                f"is of type {first.type} in {first_file!r}, and {kind} in {file!r}. Write it in one type, or read "
                "those files apart and cast it",
            )
        elif wider != first.type:
            found[column.name.casefold()] = (file, first.with_type(wider))
    return pa.schema(field for _, field in found.values()), conflicts


def _wider(one: pa.DataType, other: pa.DataType, is_key: bool) -> pa.DataType | None:
    if one == other or pa.null() in (one, other):
        return other if pa.types.is_null(one) else one
    # Spark casts a struct by the places of its fields, and not by their names.
    if "struct<" in str(one):
        return None
    try:
        both = [pa.schema([pa.field("", each)]) for each in (one, other)]
        wider = pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
    # pandas writes whole numbers as floats wherever one is missing, and a float would merge long keys.
    return pa.int64() if is_key and pa.types.is_floating(wider) and pa.int64() in (one, other) else wider


def in_spark(schema: pa.Schema, metadata: Sequence[Mapping[bytes, bytes] | None]) -> StructType:
    """A schema in Spark's types. What Spark has stored in the files' ``metadata`` adds vectors and their names."""
    stored = (json.loads((of_file or {}).get(SPARK_SCHEMA, '{"fields": []}')) for of_file in reversed(metadata))
    known = {field.name: field for each in stored for field in StructType.fromJson(each)}
    nested = {field.name for field in schema if pa.types.is_nested(field.type)}
    plain = from_arrow_schema(schema, True)
    return StructType([known.get(field.name, field) if field.name in nested else field for field in plain])


def as_in_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return as_in_spark(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    if pa.types.is_duration(kind):
        return pa.int64()
    if pa.types.is_fixed_size_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(kind.value_type)
    if pa.types.is_time(kind) or pa.types.is_large_string(kind):
        return pa.string()
    return pa.float32() if pa.types.is_float16(kind) else kind


def _obstacle(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return "has times in nanoseconds, which Spark cannot read. Write the files with coerce_timestamps='us'"
    if pa.types.is_time(kind):
        return "has times of day, which Spark cannot read. Write them as text or as seconds"
    if pa.types.is_float16(kind):
        return "is of type float16, which Spark cannot read. Write it as float32"
    inside = [kind.field(place).type for place in range(kind.num_fields)]
    return next(filter(None, map(_obstacle, inside)), "")
