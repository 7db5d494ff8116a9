"""A model's contributions in the form that the shap package draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.errors import ParameterError
from ..evaluation.attribution import shown_values
from ..schema.columns import Array, Feature, input_names
from ..schema.samples import Sample


def explanation_of(matrix: Any, contributions: Array, features: Sequence[Feature], outputs: Sequence[object]) -> Any:
    """Makes a ``shap.Explanation``. ``contributions`` are as ``Scorer.explain`` returns them."""
    try:
        import shap
    except ImportError as error:
        raise ParameterError("to_shap needs the shap package, which is not installed. Run pip install shap.") from error
    places = list(range(matrix.shape[1]))
    values, is_single = Sample(matrix, {}).values_of(places), contributions.shape[2] == 1
    contributions = contributions[:, :, 0] if is_single else contributions
    return shap.Explanation(
        contributions[:, :-1],
        base_values=contributions[:, -1],
        data=values.T,
        display_data=np.array(shown_values(values, places, features), object).T,
        feature_names=input_names(features),
        output_names=None if is_single else list(map(str, outputs)),
    )
