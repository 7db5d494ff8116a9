"""The data that the user has named, the roles of its columns, and the rows to hold out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Real
from typing import Any, Literal

import numpy as np

from ..core.errors import ParameterError, whole_number
from ..core.protocol import MOST_FOLDS
from ..core.text.names import words_of
from ..options import COLUMN, COLUMN_OR_NONE, ROWS, Option, data_options, pairs_of
from ..schema.columns import KnownColumns, Value
from ..schema.times import Gap

Ordered = Mapping[str, Iterable[str]] | str | Iterable[str] | None
ReadOptions = Mapping[str, Any] | str | Iterable[str] | None


@dataclass(frozen=True)
class DataRequest:
    """The data and the roles of its columns, as the user has named them.

    ``columns`` holds the names given to each option that takes columns. ``zone`` replaces the session's time zone, if
    it is set. ``earlier`` are the columns of the model that the run continues.
    """

    data: object
    columns: Mapping[str, tuple[str, ...]]
    valid: object = None
    test: object = None
    file_format: str | None = None
    folds: int = 0
    read_option: Mapping[str, str] = field(default_factory=dict)
    zone: str = ""
    earlier: KnownColumns = field(default_factory=KnownColumns)
    gap: Gap | None = None
    positive: Value | None = None
    ordered: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    refit: bool = False

    @classmethod
    def of(
        cls,
        data: object,
        *,
        valid: object = None,
        test: object = None,
        format: str | None = None,
        folds: int | None = None,
        read_option: ReadOptions = None,
        gap: str | float | timedelta | None = None,
        positive: Value | None = None,
        ordered: Ordered = None,
        refit: bool | None = None,
        **columns: str | Iterable[str] | Literal[False] | None,
    ) -> DataRequest:
        """Checks the arguments of ``train`` and ``tune``. ``columns`` are their keywords that name columns."""
        options = {option.name: option for option in data_options()}
        names = {name: _names(given, options[name]) for name, given in columns.items() if given is not None}
        if not names.get("label"):
            raise ParameterError("--label names no column. Give the one to predict.")
        folds = 0 if folds is None else whole_number(folds, "--folds", 2, MOST_FOLDS)
        positive = positive.item() if isinstance(positive, np.generic) else positive
        if not isinstance(positive, Value | None):
            raise ParameterError(f"--positive takes one of the label's values, but got a {type(positive).__name__}.")
        reading = read_options(read_option, [data, valid, test])
        parsed_gap = None if gap is None else Gap.of(gap)
        valid, test = (
            Gap.of(rows, flag) if names.get("time") and is_span(rows) else rows
            for flag, rows in (("--valid", valid), ("--test", test))
        )
        return cls(
            data, names, valid, test, format, folds, reading,
            gap=parsed_gap, positive=positive, ordered=_orders(ordered), refit=bool(refit and not folds),
        )  # fmt: skip

    @property
    def folding(self) -> dict[str, Any]:
        """The options ``folds``, ``gap`` and ``refit``, where they are given."""
        options = {"folds": self.folds, "gap": self.gap and str(self.gap), "refit": self.refit}
        return {name: value for name, value in options.items() if value}

    def names(self, option: str) -> tuple[str, ...]:
        return self.columns.get(option, ())

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the columns whose values are names, and not amounts."""
        named = (name for option in ("categorical", "split_by", "group", "per") for name in self.names(option))
        return (*named, *self.ordered)

    def given(self) -> dict[Option, Any]:
        """The values of the options that name columns or held-out rows, where they are given."""
        values = {o: getattr(self, o.name) if o.kind is ROWS else self.names(o.name) or None for o in data_options()}
        return {option: value for option, value in values.items() if value is not None}

    @property
    def title(self) -> str:
        return ", ".join(self.names("label"))


def canonical(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags with each fraction in one spelling, so that 20% and 0.2 identify the same run."""
    numbers = {o.flag: _as_number(flags.get(o.flag)) for o in data_options() if o.kind is ROWS}
    return {**flags, **{flag: f"{number:.12g}" for flag, number in numbers.items() if number and 0 < number < 1}}


def is_span(value: object) -> bool:
    """Whether --valid or --test, beside --time, gives a length of time: one with a unit, or a number from 1 on."""
    if isinstance(value, str) and re.fullmatch(r"\d*\.?\d+ ?(s|min|h|d|w|mo|y)", value):
        return True
    return isinstance(value, timedelta) or (not str(value).endswith("%") and (_as_number(value) or 0) >= 1)


def fraction_of(value: object, name: str) -> float:
    """The fraction that ``value`` gives for the option ``name``, or 0 if it is not a number."""
    if (number := _as_number(value)) is not None and not 0 < number < 1:
        raise ParameterError(f"--{name} as a fraction must lie between 0 and 1, such as 0.2, but is {number}.")
    return float(number or 0)


def _as_number(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"-?[\d.]*\d(e-\d+)?%?", value) and value.count(".") < 2:
        return float(value[:-1]) / 100 if value.endswith("%") else float(value)
    return value if isinstance(value, Real) else None


def read_options(given: ReadOptions, sources: Iterable[object]) -> dict[str, str]:
    """Parses --read-option, which is a dict or words such as ``sep=;``. One of the ``sources`` must be a name."""
    if given and not any(isinstance(source, str | os.PathLike) for source in sources):
        raise ParameterError("--read-option is for a path or a table, and the data is a DataFrame. Remove it.")
    return pairs_of(given, "--read-option", "sep=';'")


def _orders(given: Ordered) -> dict[str, tuple[str, ...]]:
    """Parses --ordered, which is a dict or words such as ``grade=A,B,C``."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [str(word).partition("=")[::2] for word in ([given] if isinstance(given, str) else given or ())]
    orders = {}
    for name, values in pairs:
        listed = [each.strip() for each in values.split(",")] if isinstance(values, str) else values
        order = tuple(listed) if isinstance(listed, Iterable) and not isinstance(listed, set) else ()
        if len(order) < 2 or not all(isinstance(each, str) and each for each in order) or len(set(order)) < len(order):
            raise ParameterError(
                f"--ordered takes a column and its distinct texts from the lowest on, such as grade=A,B,C, but got "
                f"{values!r} for {name!r}."
            )
        orders[str(name)] = tuple(map(str, order))
    return orders


def _names(given: Any, option: Option) -> tuple[str, ...]:
    if given is False and option.kind is COLUMN_OR_NONE:
        return ()
    return tuple(words_of([given] if option.kind is COLUMN or option.kind is COLUMN_OR_NONE else given, option.flag))
