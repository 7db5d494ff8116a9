"""Monotone and interaction constraints by column name, as XGBoost takes them: by position."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.columns import Feature, booster_types, input_names
from ...core.errors import DataError, ParameterError
from ...core.text.names import Names

CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


def check_constraints(booster: Mapping[str, Any]) -> None:
    monotone, groups = (booster.get(name, "") for name in CONSTRAINTS)
    signs = monotone.values() if isinstance(monotone, dict) else monotone
    if not isinstance(monotone, str | list | dict) or not (
        isinstance(signs, str) or all(s in (-1, 0, 1) for s in signs)
    ):
        raise ParameterError(
            f"monotone_constraints must be a list or a dict of 1, 0 and -1, such as {{'age': 1}}, but is {monotone!r}."
        )
    if not isinstance(groups, str) and not (isinstance(groups, list) and all(isinstance(g, list) for g in groups)):
        raise ParameterError(
            f"interaction_constraints must be a list of lists, such as [['age', 'income']], but is {groups!r}."
        )


def by_position(booster: Mapping[str, Any], features: Sequence[Feature]) -> dict[str, Any]:
    """A vector's name stands for all its entries."""
    params = dict(booster)
    monotone, groups = (booster.get(name) for name in CONSTRAINTS)
    if not isinstance(monotone, dict) and not isinstance(groups, list):
        return params
    owners = [feature.name for feature in features for _ in range(feature.width)]
    places: dict[str, list[int]] = {}
    for place, pair in enumerate(zip(owners, input_names(features), strict=True)):
        for name in set(pair):
            places.setdefault(name, []).append(place)
    names = Names(list(places), "the features")

    def find(name: str, purpose: str) -> list[int]:
        try:
            return places[names.columns[names.find(name, purpose)]]
        except DataError as error:
            raise ParameterError(str(error)) from None

    if isinstance(monotone, dict):
        signs = {place: int(sign) for name, sign in monotone.items() for place in find(name, CONSTRAINTS[0])}
        types = booster_types(features)
        if unordered := next((owners[place] for place, sign in signs.items() if sign and types[place] == "c"), None):
            raise ParameterError(f"{unordered!r} holds categories, which have no order to be monotone in. Take it out.")
        params[CONSTRAINTS[0]] = [signs.get(place, 0) for place in range(len(owners))]
    if isinstance(groups, list):
        params[CONSTRAINTS[1]] = [
            [place for each in group for place in (find(each, CONSTRAINTS[1]) if isinstance(each, str) else [each])]
            for group in groups
        ]
    return params
