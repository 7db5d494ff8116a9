"""Rows that keep their values. XGBoost scores them about twice as fast as binned ones, at 8 bytes a value."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import xgboost

from ...core.columns import Array


def unbinned(batches: Iterable[tuple[Array, dict[str, Array]]], types: list[str], threads: int) -> xgboost.DMatrix:
    rows, infos = zip(*batches, strict=True)
    joined = {name: np.concatenate([info[name] for info in infos]) for name in infos[0]}
    return xgboost.DMatrix(
        np.concatenate(rows), feature_types=types, enable_categorical=True, nthread=threads, **joined
    )
