"""Spark's column types, by name, so that nothing here needs pyspark."""

from __future__ import annotations

from .columns import Feature, Kind
from .errors import DataError

INTEGERS = ("tinyint", "smallint", "int", "bigint")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*INTEGERS, "float", "double", "decimal", "boolean", "void"), "number"),
    **dict.fromkeys(("string", "char", "varchar"), "text"),
    "date": "date",
}
_WORDS = {"number": "numbers", "text": "text", "date": "dates"}


def spark_kind(type_name: str) -> Kind | None:
    """``type_name`` is as in ``DataFrame.dtypes``: ``decimal(10,2)``, ``string collate UTF8_LCASE``."""
    return _KINDS.get(type_name.split("(")[0].split(" ")[0])


def check_kind(feature: Feature, kind: Kind | None, type_name: str, where: str) -> None:
    """Refuses a column that would otherwise be read as all missing, or as something else."""
    day_as_time = feature.kind == "date" and type_name.startswith("timestamp")
    if kind != feature.kind and type_name != "void" and not day_as_time:
        raise DataError(
            f"Column {feature.name!r} holds {_WORDS[feature.kind]} in the training data, but is of type "
            f"{type_name} in {where}. Cast it to match."
        )
