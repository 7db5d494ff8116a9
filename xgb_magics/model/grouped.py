"""``GroupedModel``: a model for each group, which scores each row with the model of the row's group."""

from __future__ import annotations

import datetime
import decimal
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.errors import DataError, ParameterError, plural
from ..inference.groups import NO_GROUP, NULL, Groups, key_text, packed
from ..inference.metadata import Metadata, document_of, stored_feature
from ..schema.columns import Feature, dictionaries_of, with_dictionaries
from .model import Model

Key = tuple[Any, ...]


class GroupedModel(Model):
    """What ``train`` gives with ``per``. It scores, saves and logs as a ``Model`` does, and ``model[key]`` is one.

    Example:
        >>> model = xgb_magics.train(sales, "units", per="store").model
        >>> model.transform(next_week), model["Oslo"].importances()
    """

    @property
    def per(self) -> list[str]:
        """The columns whose values say which group a row is in."""
        return [column.name for column in self._groups.columns]

    def with_fallback(self, other: Model) -> GroupedModel:
        """A new model, in which ``other`` scores the rows of groups that have no model.

        Args:
            other: a Model of the same task, such as one that was trained on all groups.

        Example:
            >>> model = run.model.with_fallback(xgb_magics.train(sales, "units").model)
        """
        check_fallback(other, self.classes or (), self.outputs or ())
        raw, data = other.predictor.raw, self.predictor.metadata
        groups = {**(data.groups or {}), "fallback": document_of(raw, other.predictor.metadata)}
        return GroupedModel(self.predictor.raw[: self._groups.offsets[-1]] + packed(raw), replace(data, groups=groups))

    def __getitem__(self, key: Any) -> Model:
        groups, data = self._groups, self.predictor.metadata
        values = key if isinstance(key, tuple) else (key,)
        try:
            number = groups.number_of(list(map(_as_category, values))) if len(values) == len(self.per) else NO_GROUP
        except (DataError, TypeError) as error:
            raise KeyError(
                f"{key!r:.80} is no key of {', '.join(self.per)}. The first is {next(iter(self))!r}."
            ) from error
        if number == NO_GROUP:
            raise KeyError(f"There is no model for {', '.join(self.per)} {key_text(values)}.")
        lists = zip(dictionaries_of(data.features), groups.codes[number], strict=True)
        features = with_dictionaries(data.features, [[known[code] for code in codes] for (_, known), codes in lists])
        intercept = groups.intercepts[number] if groups.intercepts else None
        trees = groups.booster_of(self.predictor.raw, number)
        return Model(trees, replace(data, features=features, groups=None, recipe=None, intercept=intercept))

    def __iter__(self) -> Iterator[Any]:
        keys = map(self._groups.key_of, range(len(self)))
        return (key if len(key) > 1 else key[0] for key in keys)

    def __len__(self) -> int:
        return len(self._groups.keys)

    def __repr__(self) -> str:
        fallback = ", and a fallback" if (self.predictor.metadata.groups or {}).get("fallback") else ""
        what = f"{self.predictor.metadata.objective}, {plural(len(self), 'group')} by {', '.join(self.per)}{fallback}"
        return f"<GroupedModel of {self.label!r}: {what}>"

    @property
    def _groups(self) -> Groups:
        assert self.predictor.groups is not None
        return self.predictor.groups


def check_fallback(other: Model, classes: Sequence[Any], outputs: Sequence[str]) -> None:
    if type(other) is not Model:
        raise ParameterError(f"A fallback is a Model, such as run.model, but this is a {type(other).__name__}.")
    if (other.classes or [], other.outputs or [], other.threshold) != (list(classes), list(outputs), None):
        raise ParameterError(
            "A fallback must have the same classes or outputs, in the same order, and no threshold of its own."
        )


def joined_model(
    shared: Metadata,
    columns: Sequence[Feature],
    groups: Mapping[Key, tuple[bytes, Sequence[Feature], int, float | None]],
) -> GroupedModel:
    """Joins each group's packed trees, features, rounds and intercept. ``columns`` are those of the key."""
    keys = sorted(groups, key=lambda key: [(value is None, value) for value in key])
    trees, features, rounds, intercepts = zip(*(groups[key] for key in keys), strict=True)
    by_group = [[values for _, values in dictionaries_of(of_group)] for of_group in features]
    categories = [_numbered(itertools.chain(*lists)) for lists in zip(*by_group, strict=True)]
    plain = [list(map(_as_category, key)) for key in keys]
    values = [_numbered(value for value in column if value is not None) for column in zip(*plain, strict=True)]
    stored = {
        "columns": [
            stored_feature(replace(column, categories=tuple(known)))
            for column, known in zip(columns, values, strict=True)
        ],
        "keys": [[known.get(value, NULL) for known, value in zip(values, key, strict=True)] for key in plain],
        "offsets": list(itertools.accumulate(map(len, trees), initial=0)),
        "codes": [
            [list(map(known.get, each)) for known, each in zip(categories, of_group, strict=True)]
            for of_group in by_group
        ],
        "fallback": None,
        "rounds": max(rounds),
    }
    if intercepts[0] is not None:
        stored, shared = stored | {"intercepts": list(intercepts)}, replace(shared, intercept=0.0)
    all_features = with_dictionaries(features[0], list(map(list, categories)))
    return GroupedModel(b"".join(trees), replace(shared, features=all_features, groups=stored))


def _numbered(values: Any) -> dict[Any, int]:
    return {value: code for code, value in enumerate(sorted(set(values)))}


def _as_category(value: Any) -> Any:
    """Converts a value of a key to the form that is stored: None for any null, and days since 1970 for a date."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, datetime.date):
        return value.toordinal() - datetime.date(1970, 1, 1).toordinal()
    if isinstance(value, decimal.Decimal):
        return int(value) if value == int(value) else float(value)
    return value
