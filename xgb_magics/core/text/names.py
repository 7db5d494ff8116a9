"""Column names as users type them."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from numbers import Integral
from typing import Any

from ..errors import DataError, ParameterError, listing, shorten, suggestion

Words = str | Iterable[str] | None


class Names:
    """Finds a name among a table's columns: exactly, else ignoring case as Spark does."""

    def __init__(self, columns: Sequence[str], where: str = "the data", hint: str = "") -> None:
        self.columns = list(columns)
        self._where = where
        self._hint = hint
        self._folded: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            self._folded.setdefault(column.casefold(), []).append(index)

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._folded

    def find(self, name: str, purpose: str) -> int:
        alike = self._folded.get(name.casefold(), [])
        matches = [index for index in alike if self.columns[index] == name] or alike
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns of {self._where} are named {name!r}. Rename or drop one.")
        if not matches:
            remedy = self._quoting(name) or suggestion(name, self.columns)
            remedy = remedy or f" Its columns are {listing(self.columns, 12)}."
            raise DataError(f"There is no column {name!r} ({purpose}) in {self._where}.{remedy}{self._hint}")
        return matches[0]

    def find_all(self, names: Sequence[str], purpose: str) -> list[int]:
        return list(dict.fromkeys(self.find(name, purpose) for name in self.expand(names)))

    def expand(self, names: Sequence[str], but: Container[int] = ()) -> list[str]:
        """Expands entries that are no column's name as comma-separated names and patterns, such as ``bureau_*``.

        A struct's name stands for its fields. Patterns skip the columns whose indices are in ``but``.
        """
        found = []
        for part in (part for name in names for part in ([name] if name in self else _parts(name))):
            pattern, columns = part if "*" in part else f"{part}.*", () if part in self else enumerate(self.columns)
            found += [column for at, column in columns if at not in but and _matches(column, pattern)] or [part]
        return found

    def is_dropped(self, name: str, purpose: str, left_out: Sequence[str]) -> bool:
        """Whether the name is of a column that is ``left_out``. One of no column at all is an error."""
        if name not in self and name.partition("[")[0] not in Names(left_out) and name not in Names(left_out):
            remedy = self._quoting(name) or suggestion(name, self.columns) or " Correct the name, or remove it."
            raise ParameterError(f"There is no column {name!r} ({purpose}) in {self._where}.{remedy}")
        return name not in self

    def _quoting(self, name: str) -> str:
        """A hint for a name with spaces that was typed without quotes, and so arrived as several words."""
        whole = next((c for c in self.columns if " " in c and c.casefold().split()[:1] == [name.casefold()]), None)
        return "" if whole is None else f" If you mean {whole!r}, quote it."


def is_named(column: str, names: Sequence[str]) -> bool:
    """Whether ``names``, as ``Names.expand`` takes them, include the column."""
    return any(_matches(column, part) for name in names for part in (name, *_parts(name)))


def names_an_identifier(name: str) -> bool:
    return bool(re.search(r"(?i:(^|[\W_])(id|uuid|guid|key|identifier)$|^id[\W_])|[a-z](Id|ID|Key)$", name))


def _parts(name: str) -> list[str]:
    return list(filter(None, map(str.strip, name.split(","))))


def _matches(column: str, pattern: str) -> bool:
    """Matches without regard to case. Only ``*`` is a wildcard."""
    return fnmatch.fnmatchcase(column.casefold(), re.sub(r"[?\[]", r"[\g<0>]", pattern.casefold()))


def quoted(name: str) -> str:
    """The name in backticks, so that Spark takes dots and other special characters literally."""
    return "`" + name.replace("`", "``") + "`"


def column_sql(reference: str) -> str:
    """A ``quoted`` name or path for SQL text, in which Spark would replace ``${x}`` even between backticks."""
    return f"IDENTIFIER({sql_text(reference)})" if "${" in reference else reference


def sql_text(text: str) -> str:
    """A Spark SQL expression for a string constant. Hexadecimal works however the session treats escapes."""
    return f"CAST(X'{text.encode().hex()}' AS string)"


def abbreviated(names: Sequence[str], width: int = 40) -> list[str]:
    """Shortens long names in the middle. Names that would then be equal lose their common prefix instead."""
    head = (width - 1) // 2
    short = [name if len(name) <= width else f"{name[:head]}…{name[head + 1 - width :]}" for name in names]
    alike = defaultdict(set)
    for name, label in zip(names, short, strict=True):
        alike[label].add(name)

    def from_difference(name: str, others: set[str]) -> str:
        start = max(len(os.path.commonprefix([name, other])) for other in others - {name}) - 6  # noqa: RUF071
        return f"{name[:8]}…{shorten(name[max(start, 8) :], max(width - 9, 9))}"

    return [
        label if len(alike[label]) == 1 else from_difference(n, alike[label])
        for n, label in zip(names, short, strict=True)
    ]


def words_of(given: Words, flag: str) -> list[str]:
    """An option's names, which may be given as one or as a list. A frame made from an array has numbers for names."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "alias")
    words: list[Any] = [] if given is None else list(given) if is_list else [given]
    if odd := [word for word in words if not isinstance(word, str | Integral)]:
        raise ParameterError(f"{flag} takes a column's name, but got a {type(odd[0]).__name__}.")
    return list(map(str, words))
