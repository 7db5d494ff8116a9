"""A CSV column's type, from the shapes of its values. Where they can be read in two ways, it gets a doubt instead."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ..core.errors import plural, shorten

# The ways to write numbers and dates. Models store these words.
POINT, COMMA = "a decimal point", "a decimal comma"
DAY_FIRST, MONTH_FIRST = "the day first", "the month first"
YEAR_FIRST, MONTH_NAMED = "the year first", "the month's name"

NUMBER = "[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_LEAD, _SPACE = "[-+]?[1-9][0-9]{0,2}", r"[\h’']"
_CURRENCY = r"(?<=^|^[-+])[$€£¥]\h?(?=[0-9])|(?<=[0-9])\h?[$€£¥]$"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?)"
)
_TIME = "([ T][0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?)?"
_PART, _ABOVE_12, _YEAR = "[0-9]{1,2}", "(1[3-9]|[23][0-9])", f"[0-9]{{4}}{_TIME}"
# What a value looks like; the first match counts. A "gap" is missing among numbers, but a word among words.
_SHAPES = {
    "bigint": "[-+]?[0-9]{1,18}",
    "1.234": f"{_LEAD}[.][0-9]{{3}}",
    "double": NUMBER,
    "gap": "[-?.]|none",
    "boolean": "true|false",
    "text": r"[^\p{Nd}\ufffd]*",
    "date": "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "timestamp_ntz": "[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}[0-9:.]*",
    "timestamp": "[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}[0-9:.+Z-]*",
    "1,234": f"{_LEAD},[0-9]{{3}}",
    "1 234": f"{_LEAD}({_SPACE}[0-9]{{3}})+",
    "1,234.5": f"{_LEAD}((,[0-9]{{3}})+|({_SPACE}[0-9]{{3}})+)([.][0-9]+)?",
    "1.234,5": f"([-+]?[0-9]+|{_LEAD}([.][0-9]{{3}})+|{_LEAD}({_SPACE}[0-9]{{3}})+)(,[0-9]+)?(e[-+]?[0-9]+)?",
    "y/m/d": f"[0-9]{{4}}[/.-]{_PART}[/.-]{_PART}{_TIME}",
    "d/m/y": f"{_ABOVE_12}[/.-]{_PART}[/.-]{_YEAR}",
    "m/d/y": f"{_PART}[/.-]{_ABOVE_12}[/.-]{_YEAR}",
    "d.m.y": f"{_PART}[.]{_PART}[.]{_YEAR}",
    "?/?/y": f"{_PART}[/-]{_PART}[/-]{_YEAR}",
    "d mon y": f"({_PART}[ -]{_MONTH}[ ,-]+|{_MONTH} {_PART},? ){_YEAR}",
    "formatted": "|".join(
        [
            r"[^\p{L}\p{Nd}<>]{0,3}\p{Nd}[\p{Nd}.,/:_’'\h-]*(e[-+]?[0-9]+|[^\p{L}\p{Nd}+]{0,3}|[ap]m)",
            f"{_PART}[ -]{_MONTH}[ ,-]+[0-9]{{2,4}}",
            f"{_MONTH} {_PART},? [0-9]{{4}}",
        ]
    ),
    "garbled": ".*\\ufffd.*",
}
# A number that would not be written so again: 007, +1, 1.10, 1e3, or one with more digits than a double holds.
_PADDED = r"^(\+|-?0[0-9])|[eE]|[.][0-9]+0$|^-?[.]|[.]$|^(?=.*[.]).{18}|[0-9]{19}"
_FAMILIES = (("double", "1.234", "bigint"), ("timestamp", "timestamp_ntz", "date"), ("boolean",))
_EITHER_NUMBER = {"bigint", "1.234", "1,234", "1 234"}
# For each way of writing: the shapes that prove it, and the others that it allows.
_WAYS: dict[str, tuple[set[str], set[str]]] = {
    POINT: ({"double", "1,234.5"}, _EITHER_NUMBER),
    COMMA: ({"1.234,5"}, _EITHER_NUMBER),
    DAY_FIRST: ({"d/m/y"}, {"d.m.y", "?/?/y"}),
    MONTH_FIRST: ({"m/d/y"}, {"d.m.y", "?/?/y"}),
    YEAR_FIRST: ({"y/m/d"}, {"date", "timestamp_ntz"}),
    MONTH_NAMED: ({"d mon y"}, set()),
}


def _with_month_named(text: Column) -> Column:
    name = F.lower(F.regexp_extract(text, "[a-zA-Z]{3}", 0))
    month = ((F.position(name, F.lit("janfebmaraprmayjunjulaugsepoctnovdec")) + 2) / 3).cast("int").cast("string")
    year, day, time = (F.regexp_extract(text, part, 1) for part in ("([0-9]{4})", "([0-9]+)", "[0-9]{4}(.*)"))
    return F.concat(F.concat_ws("-", year, month, day), time)


_PARTS = "^([0-9]+)[/.-]([0-9]+)[/.-]([0-9]+)"
# From each way of writing to the one that Spark casts.
AS_PLAIN: dict[str, Callable[[Column], Column]] = {
    POINT: lambda text: F.regexp_replace(text, f"{_CURRENCY}|,|{_SPACE}", ""),
    COMMA: lambda text: F.translate(F.regexp_replace(text, f"{_CURRENCY}|[.]|{_SPACE}", ""), ",", "."),
    DAY_FIRST: lambda text: F.regexp_replace(text, _PARTS, "$3-$2-$1"),
    MONTH_FIRST: lambda text: F.regexp_replace(text, _PARTS, "$3-$1-$2"),
    YEAR_FIRST: lambda text: F.regexp_replace(text, _PARTS, "$1-$2-$3"),
    MONTH_NAMED: _with_month_named,
}
# The shapes of dates, each with a way to check that a value is a day of the calendar.
_DATES = {"y/m/d": YEAR_FIRST, "m/d/y": MONTH_FIRST, "d mon y": MONTH_NAMED}
_DATES |= dict.fromkeys(("d/m/y", "d.m.y", "?/?/y"), DAY_FIRST) | dict.fromkeys(_FAMILIES[1], YEAR_FIRST)


@dataclass(frozen=True)
class Seen:
    rows: int
    example: str
    is_padded: bool
    has_time: bool
    currencies: list[str]


Shapes = dict[str, Seen]


@dataclass(frozen=True)
class Reading:
    """``way`` is how the values are written. Unless the column ``is_plain``, they are rewritten before the cast."""

    type_name: str
    way: str = ""
    is_plain: bool = True
    doubt: str = ""


TEXT = Reading("string")


def profile(text: DataFrame, width: int, formats: Mapping[str, str]) -> list[Shapes]:
    """The shapes found in each of that many columns. One job, however many there are."""
    written, value = F.col("col"), F.col("value")
    tests = [(name, F.try_to_timestamp(value, F.lit(pattern)).isNotNull()) for name, pattern in formats.items()][::-1]
    for name, pattern in _SHAPES.items():
        test = value.rlike(f"(?is)^({pattern})$")
        tests.append(
            (name, test & F.try_to_timestamp(AS_PLAIN[_DATES[name]](value)).isNotNull() if name in _DATES else test)
        )
    shape = F.when(tests[0][1], tests[0][0])
    for name, test in tests[1:]:
        shape = shape.when(test, name)
    cells = text.selectExpr("posexplode(array(*))").where("col IS NOT NULL")
    cells = cells.withColumn("value", F.regexp_replace(written, _CURRENCY, ""))
    currencies = F.collect_set(F.when(written != value, F.regexp_extract(written, "[$€£¥]", 0)))
    facts = (F.count("*"), F.min(written), F.max(value.rlike(_PADDED)), F.max(value.contains(":")), currencies)
    shapes: list[Shapes] = [{} for _ in range(width)]
    for position, name, *seen in cells.groupBy("pos", shape.otherwise("text")).agg(*facts).collect():
        shapes[position][name] = Seen(*seen)
    return shapes


def proven_ways(columns: Iterable[Shapes]) -> set[str]:
    """Those that some value of a file settles."""
    found = [set(shapes) - {"gap"} for shapes in columns]
    return {way for way, (proof, others) in _WAYS.items() for own in found if own & proof and own <= proof | others}


def read_as_code(shapes: Shapes, keeps_padding: bool) -> Reading:
    """Text, unless all values are plainly of one type. With ``keeps_padding``, 01 and 001 stay text too."""
    type_name = _plain_type(shapes)
    is_padded = type_name in ("bigint", "double") and any(seen.is_padded for n, seen in shapes.items() if n != "gap")
    return TEXT if keeps_padding and is_padded else Reading(type_name)


def read_as_value(shapes: Shapes, in_file: Collection[str], in_training: str, separator: str) -> Reading:
    """``in_file`` are the ways that the file's columns prove, and ``in_training`` is this column's earlier way."""
    found, plain = set(shapes) - {"gap"}, _plain_type(shapes)
    ways = [way for way, (proof, others) in _WAYS.items() if found <= proof | others]
    if plain != "string" and found - {"bigint"} != {"1.234"}:
        return Reading(plain, POINT if "double" in found else "")
    if len(_currencies(shapes)) > 1 and ways:
        return Reading("string", doubt=f"has amounts in {' and '.join(_currencies(shapes))}. Convert them to one")
    if not found or not ways:
        return Reading(plain, doubt=_doubt(shapes))
    if len(ways) > 1:
        # Between commas, 1.234 is a fraction whatever the other columns hold.
        by_file = [POINT] if plain == "double" and separator == "," else [way for way in ways if way in in_file]
        by_custom = [DAY_FIRST] if found == {"d.m.y"} else [POINT] if "1,234" not in found and POINT in ways else []
        is_contested = len(by_file) > 1 and found != {"bigint"}
        ways = (
            by_file if len(by_file) == 1 else [in_training] if in_training in ways else by_custom * (not is_contested)
        )
    if not ways:
        return Reading("string", doubt=_ambiguity(shapes))
    if ways[0] in (POINT, COMMA):
        return Reading("double", ways[0], is_plain=ways == [POINT] and plain == "double")
    return Reading("timestamp_ntz" if any(seen.has_time for seen in shapes.values()) else "date", ways[0], False)


def _currencies(shapes: Shapes) -> list[str]:
    return sorted({sign for seen in shapes.values() for sign in seen.currencies})


def _plain_type(shapes: Shapes) -> str:
    if not (found := set(shapes) - {"gap"}):
        return "string" if shapes else "double"
    for family in () if _currencies(shapes) else _FAMILIES:
        if found <= set(family):
            return next(name for name in family if name in found).replace("1.234", "double")
    return "string"


def _ambiguity(shapes: Shapes) -> str:
    if "?/?/y" in shapes or "d.m.y" in shapes:
        example = (shapes.get("?/?/y") or shapes["d.m.y"]).example
        return (
            f"has dates such as {example!r}, and none shows whether the day or the month comes first. "
            "Add --read-option dateFormat=dd/MM/yyyy with their pattern"
        )
    example = (shapes.get("1,234") or shapes.get("1.234") or shapes["1 234"]).example
    return (
        f"has numbers such as {example!r}, and none shows whether that is a decimal mark or a thousands separator. "
        "Write numbers as 1234.5"
    )


def _doubt(shapes: Shapes) -> str:
    """For text that is mostly numbers or dates."""
    words = sum(shapes[name].rows for name in ("text", "boolean") if name in shapes)
    if sum(seen.rows for name, seen in shapes.items() if name != "gap") <= 2 * words:
        return ""
    others = sorted(set(shapes) - {"gap"}, key=lambda name: (name not in ("text", "formatted"), shapes[name].rows))
    odd, remedy = shapes[others[0]], "Write numbers as 1234.5 and dates as 2024-12-31"
    if re.search(r"\d[/.]\d+[/.]\d|[a-zA-Z]{3}.*\d\d", odd.example):
        remedy += ", or add --read-option dateFormat=dd/MM/yyyy with their pattern"
    example = shorten(odd.example, 40)
    return f"looks like numbers or dates, but has {plural(odd.rows, 'value')} such as {example!r}. {remedy}"
