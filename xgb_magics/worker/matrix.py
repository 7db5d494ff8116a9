"""From batches in a replayable store to XGBoost's QuantileDMatrix."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import xgboost

from ..core.columns import Array, Feature, booster_types
from .shard import Batch
from .store import Store
from .transfer import Route


class Replay(xgboost.DataIter):
    """One set's batches. XGBoost reads them several times: to count, to sketch and to fill its matrix."""

    def __init__(self, batches: Iterable[Batch], store: Store, features: Sequence[Feature], route: Route) -> None:
        super().__init__()
        self._store = store
        self._route = route
        self._types = booster_types(features)
        self._names = [f"f{index}" for index in range(len(features))]
        self._batches: list[tuple[int, Array, Array | None]] = [
            (store.append(batch.features), batch.label, batch.weight) for batch in batches
        ]
        self._position = 0

    def next(self, input_data: Callable[..., Any]) -> bool:
        if self._position == len(self._batches):
            return False
        index, label, weight = self._batches[self._position]
        self._position += 1
        input_data(
            data=self._route.send(self._store.read(index)),
            label=label,
            weight=weight,
            feature_names=self._names,
            feature_types=self._types,
        )
        return True

    def reset(self) -> None:
        self._position = 0


def build_matrices(sets: dict[str, Replay], max_bin: int, threads: int) -> dict[str, xgboost.DMatrix]:
    """The training set comes first: held-out sets are cut at its quantiles."""
    matrices: dict[str, xgboost.DMatrix] = {}
    for name, replay in sets.items():
        matrices[name] = xgboost.QuantileDMatrix(
            replay, ref=matrices.get("train"), max_bin=max_bin, nthread=threads, enable_categorical=True
        )
    return matrices
