"""Makes a trained model's drift profile from the first worker's sample, and finds its strongest inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ..core import protocol
from ..core.errors import ModelError
from ..evaluation.attribution import default_sample_rows
from ..evaluation.repeats import Repeats
from ..model.model import Model
from ..schema.columns import dictionaries_of, input_starts
from .dataset.loading import Dataset
from .records import InputState
from .workers.pool import WorkerPool

SHAP_ROWS, SHAP_CELLS = 1000, 2**18
MOST_SUSPECTS, LEAST_SHARE = 15, 0.01


def profiled(pool: WorkerPool, model: Model, suspects: Sequence[int] = ()) -> tuple[Model, protocol.Profiled]:
    """Returns the model with its drift profile. ``suspects`` are the indices of inputs that may be identifiers."""
    booster, data = model.predictor.raw, model.predictor.metadata
    rows = min(SHAP_ROWS, default_sample_rows(len(booster)), max(SHAP_CELLS // len(model.predictor.names), 20))
    command = protocol.MakeProfile(data.objective, list(data.classes), len(data.outputs), rows, list(suspects), booster)
    (reply,) = pool.ask_each([command], protocol.Profiled)
    return Model(booster, replace(data, profile=reply.profile), model.rounds), reply


def gains_of(model: Model) -> pd.Series:
    """Each input's total gain or, for trees that have none, its number of splits."""
    try:
        return model.importances()
    except ModelError:
        return model.importances("weight")


def strongest_inputs(model: Model, shares: Sequence[tuple[str, float]]) -> dict[int, InputState]:
    """Returns the inputs with the most gain by their indices, the strongest first."""
    features, found = model.predictor.metadata.features, {}
    starts = input_starts(features)
    categories = dict(dictionaries_of(features))
    for name, share in (each for each in shares[:MOST_SUSPECTS] if each[1] >= LEAST_SHARE):
        place = model.predictor.names.index(name)
        feature = features[sum(start <= place for start in starts) - 1]
        values = categories.get(place, ())
        spells_dates = bool(values) and all(re.match(r"\d{4}-\d\d-\d\d", str(value)) for value in values[:20])
        found[place] = InputState(
            name, feature.name, share, feature.kind in ("date", "timestamp") or spells_dates, len(values)
        )
    return found


def merged_identifiers(dataset: Dataset) -> list[InputState]:
    """Finds identifiers whose values float32 merges. They get no gain, but other features repeat with them."""
    return [
        InputState(
            feature.name, feature.name, 0.0, False, 0, Repeats(index, dataset.stats[f"pairs:{index}"] / equal, 0, None)
        )
        for index, feature in enumerate(dataset.features)
        if index in dataset.merged and (equal := dataset.stats[f"equal pairs:{index}"])
    ]
