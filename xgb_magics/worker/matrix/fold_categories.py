"""Makes missing the categories that only a fold's validation rows have, as they are to a model in use.

The dictionaries are of all training rows. Left in, a code that the fold never saw would go one way at every split.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse
from xgboost import collective

from ...schema.columns import Array, Feature, dictionaries_of, indices
from ...schema.samples import Sample


def unseen_codes(
    training: Callable[[list[int]], Iterable[Any]], features: Sequence[Feature], known: Mapping[str, int]
) -> dict[int, Array]:
    """For each input that has any, the codes that are in no worker's training rows of the fold.

    ``training`` gives some inputs of this worker's training rows, in batches. ``known`` counts, by feature, the codes
    that a continued model already has. All workers must call it together.
    """
    seen = {
        place: np.arange(len(values) + 1) < known.get(feature.name, 0)
        for (place, values), feature in zip(dictionaries_of(features), features, strict=False)
        if feature.categorical
    }
    if not seen:
        return {}
    for columns in training(list(seen)):
        found = indices(Sample(columns, {}).values_of(range(len(seen))))
        for marks, codes in zip(seen.values(), found, strict=True):
            # A missing value has the index -1, for which there is a last entry.
            marks[codes] = True
        if all(marks[:-1].all() for marks in seen.values()):
            break
    anywhere = collective.allreduce(np.concatenate(list(seen.values())).astype(np.int32), collective.Op.MAX)
    by_input = np.split(anywhere, np.cumsum([len(marks) for marks in seen.values()])[:-1])
    unseen = {place: np.flatnonzero(marks[:-1] == 0) for place, marks in zip(seen, by_input, strict=True)}
    return {place: codes for place, codes in unseen.items() if len(codes)}


def make_missing(matrix: Any, unseen: Mapping[int, Array]) -> None:
    for place, codes in unseen.items():
        if issparse(matrix):
            matrix.data[(matrix.indices == place) & np.isin(matrix.data, codes)] = np.nan
        else:
            matrix[np.isin(matrix[:, place], codes), place] = np.nan
