"""Column names as users type them."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import DataError, listing, suggestion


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
            remedy = suggestion(name, self.columns) or f" Its columns are {listing(self.columns, 12)}."
            raise DataError(f"There is no column {name!r} ({purpose}) in {self._where}.{remedy}{self._hint}")
        return matches[0]

    def find_all(self, names: Sequence[str], purpose: str) -> list[int]:
        """Each entry is a column's name or, failing that, several names joined by commas."""
        single = [
            part
            for name in names
            for part in ([name] if name in self else filter(None, map(str.strip, name.split(","))))
        ]
        return list(dict.fromkeys(self.find(name, purpose) for name in single))


def quoted(name: str) -> str:
    """The name as Spark must see it to take dots and the like literally."""
    return "`" + name.replace("`", "``") + "`"
