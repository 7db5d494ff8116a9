"""A category that a booster never saw counts as missing. Once it has a code, earlier trees must still treat it so."""

from __future__ import annotations

import itertools
import json
from typing import Any

import xgboost

from ...core.protocol import Build


def admit(booster: bytes, command: Build) -> bytes:
    """A split sends its listed categories to the right, so the new ones are listed wherever missing values go there."""
    places = itertools.accumulate(command.widths, initial=0)
    facts = zip(places, command.known, command.categories, strict=False)
    new = {place: range(known, len(values)) for place, known, values in facts if known < len(values)}
    if not new:
        return booster

    def extend(tree: dict[str, Any]) -> dict[str, Any]:
        listed: list[int] = []
        for index, node in enumerate(tree.get("categories_nodes", ())):
            own = tree["categories"][tree["categories_segments"][index] :][: tree["categories_sizes"][index]]
            own += () if tree["default_left"][node] else new.get(tree["split_indices"][node], ())
            tree["categories_segments"][index], tree["categories_sizes"][index] = len(listed), len(own)
            listed += own
        return {**tree, "categories": listed} if listed else tree

    model = json.loads(xgboost.Booster(model_file=bytearray(booster)).save_raw("json"), object_hook=extend)
    return bytes(xgboost.Booster(model_file=bytearray(json.dumps(model).encode())).save_raw("ubj"))
