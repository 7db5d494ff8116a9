"""Training rows sorted by a small model's predictions. Boosting is faster where neighbours take the same paths."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xgboost

from ...core.columns import Array
from .shard import Batch

SAMPLE_ROWS, TREES, BINS = 30_000, 8, 32
# On one thread, so that the order does not depend on the worker's.
_PARAMS = {"max_depth": 4, "eta": 0.5, "min_child_weight": 50, "max_bin": BINS, "nthread": 1}


def alike_together(batches: Iterable[Batch], threads: int) -> Iterator[Batch]:
    """The same dense batches, each sorted within itself. The first is a fair sample, since rows lie by their hash."""
    pilot = None
    for batch in batches:
        features = batch.read()
        if len(features) < 2:
            yield batch
            continue
        if pilot is None:
            # XGBoost's collective belongs to a thread. On another, this worker trains alone.
            with ThreadPoolExecutor(1, "xgb-magics-pilot") as apart:
                pilot = apart.submit(_fit, features, batch.info["label"]).result()
            pilot.set_param({"nthread": threads})
        order = np.argsort(pilot.inplace_predict(features), kind="stable")
        info = {name: values[order] for name, values in batch.info.items()}
        yield Batch(
            functools.partial(features.take, order, axis=0), info, None if batch.fold is None else batch.fold[order]
        )


def _fit(features: Array, label: Array) -> xgboost.Booster:
    stride = -(-len(features) // SAMPLE_ROWS)
    label = label[::stride]
    first = label.reshape(len(label), -1)[:, 0]
    # Ranks suit every objective's labels, however large.
    ranks = np.searchsorted(np.sort(first), first) / len(first)
    matrix = xgboost.QuantileDMatrix(features[::stride], ranks, max_bin=BINS, nthread=1)
    return xgboost.train(_PARAMS, matrix, TREES)
