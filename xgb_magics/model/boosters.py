"""Operations on a booster. Those on its bytes are marked ``off_gpu``, so that the driver opens no GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xgboost

from ..devices.contexts import off_gpu
from ..inference.scorer import opened
from ..worker.boosting.loop import cut


@off_gpu
def named(booster: bytes, names: Sequence[str]) -> tuple[bytes, int]:
    """The booster with those names for its features, and its number of rounds."""
    trees = opened(booster)
    trees.feature_names = list(names)
    return bytes(trees.save_raw("ubj")), trees.num_boosted_rounds()


@off_gpu
def bare(booster: bytes) -> bytes:
    """The booster without its names and its best round, as the workers need it."""
    trees = opened(booster)
    trees.feature_names = None
    trees.set_attr(best_iteration=None, best_score=None)
    return bytes(trees.save_raw("ubj"))


@off_gpu
def without_last(booster: bytes, rounds: int) -> bytes:
    trees = opened(booster)
    return bytes(cut(trees, trees.num_boosted_rounds() - rounds).save_raw("ubj"))


def has_split(trees: xgboost.Booster, first_round: int) -> bool:
    return bool((trees[first_round:] if first_round else trees).get_score(importance_type="weight"))


def predict_missing(trees: xgboost.Booster) -> list[float]:
    """Returns the booster's prediction for a row of missing values."""
    found = trees.inplace_predict(np.full((1, trees.num_features()), np.nan), validate_features=False)
    return list(np.nan_to_num(found).ravel().tolist())


@off_gpu
def with_best_score(booster: bytes, score: float) -> bytes:
    """Sets the attribute that XGBoost's own early stopping sets."""
    trees = opened(booster)
    trees.set_attr(best_score=str(score))
    return bytes(trees.save_raw("ubj"))


def category_splits(tree: dict[str, Any]) -> Iterator[tuple[int, slice]]:
    """For a tree in XGBoost's JSON: each node that splits on categories, and its slice of ``tree["categories"]``."""
    for index, node in enumerate(tree.get("categories_nodes", ())):
        start = tree["categories_segments"][index]
        yield node, slice(start, start + tree["categories_sizes"][index])


def class_count(objective: str, outputs: int) -> int:
    """The number of classes of a booster with that many outputs. It is 0 unless the booster is a classifier."""
    if objective.startswith("multi:"):
        return outputs
    return 2 if objective.startswith("binary:") and outputs == 1 else 0
