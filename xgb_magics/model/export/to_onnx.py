"""Exports a model as ONNX, and proves with onnxruntime that the graph scores as the model does."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from typing import Any

import numpy as np

from ...core.errors import ModelError, listing
from ...devices.contexts import off_gpu
from ...inference.calibration import calibrate
from ...inference.metadata import Metadata
from ...inference.outputs import outputs_of
from ...inference.predictor import Predictor
from ...inference.scorer import Scorer
from ...schema.columns import Array, as_float32
from ...schema.exposure import offset_of
from ...storage.folders import lasting_folder_at
from ...storage.outputs import ONNX

TOLERANCE = 1e-5
CHECKED_ROWS = 2000
_REGRESSIONS = ("squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror")
_LINKS = {
    **{f"reg:{name}": "Identity" for name in _REGRESSIONS},
    **dict.fromkeys(("binary:logistic", "binary:logitraw", "reg:logistic"), "Sigmoid"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "Exp"),
    "multi:softprob": "Softmax",
}


def write(predictor: Predictor, path: str | os.PathLike[str]) -> None:
    data = predictor.metadata
    if data.objective not in _LINKS:
        raise ModelError(
            f"ONNX covers classes, regression, counts and quantiles, and not {data.objective}. Serve it through MLflow."
        )
    if vectors := [feature.name for feature in data.features if feature.kind == "vector"]:
        raise ModelError(
            f"ONNX takes one value for each feature, and {listing(vectors)} holds vectors. Train on columns."
        )
    if parts := [feature.name for feature in data.features if feature.calendar]:
        raise ModelError(
            f"ONNX has no calendar, which {listing(parts)} needs. Serve the model through MLflow, or make those "
            "columns yourself."
        )
    outputs = ["unknown_text", *(output.name for output in outputs_of(predictor.spec("cpu")))]
    if taken := [feature.name for feature, _ in predictor.inputs if feature.name in outputs]:
        raise ModelError(f"The graph has an output {taken[0]!r}, and so can have no such input. Rename that column.")
    lasting_folder_at(os.path.dirname(path) or ".")
    ONNX.check(path)
    try:
        ONNX.write(path, _checked_graph(predictor))
    except ImportError as error:
        raise ModelError(
            f"to_onnx needs {error.name}, which is not installed. Run pip install onnx onnxruntime."
        ) from error


@off_gpu
def _checked_graph(predictor: Predictor) -> bytes:
    import onnxruntime

    from . import onnx_graph

    data, spec = predictor.metadata, predictor.spec("cpu")
    link = "Identity" if data.objective == "binary:logitraw" and not data.classes else _LINKS[data.objective]
    trees, outputs = list(onnx_graph.trees_of(predictor.booster)), outputs_of(spec)
    content = bytes(onnx_graph.build(predictor.booster, trees, data, link, outputs).SerializeToString())
    columns, matrix, margin = _made_up_rows(data, trees)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run([outputs[-1].name], columns)
    low = high = Scorer(spec, None).uncalibrated(matrix, margin)
    if data.calibration is not None:
        # A steep calibration magnifies the last bits of a float32.
        low, high = (calibrate(data.calibration, low[:, 1] + step) for step in (-1e-6, 1e-6))
        found = found[:, 1]
    scale = 1.0 if data.classes else np.maximum(np.abs(low), np.abs(low).mean()) + 1e-30
    # Each tree's sum is rounded to float32, in another order than XGBoost's. A log link turns that into a share.
    margins = np.abs(np.log(np.clip(low, 1e-30, None))).max() if link == "Exp" else 1.0
    tolerance = max(TOLERANCE, 2 * np.finfo(np.float32).eps * margins * math.sqrt(len(trees)))
    if not (worst := (np.maximum(low - found, found - high) / scale).max()) <= tolerance:
        raise ModelError(
            f"The ONNX graph differs from this model by up to {worst:.2g}, so it was not written. Serve the model "
            "through MLflow, and report this with your versions of XGBoost and onnxruntime."
        )
    return content


def _made_up_rows(data: Metadata, trees: list[dict[str, Any]]) -> tuple[dict[str, Any], Array, Array | None]:
    """Makes rows on both sides of the trees' splits, some with missing values and unseen categories.

    Returns them as the graph's inputs, and then as XGBoost's matrix and base margin.
    """
    random, splits = np.random.default_rng(0), defaultdict[int, list[float]](list)
    for tree in trees:
        for node, left in enumerate(tree["left_children"]):
            if left >= 0:
                splits[tree["split_indices"][node]].append(tree["split_conditions"][node])
    columns, encoded = {}, []
    for place, feature in enumerate(data.features):
        if feature.is_looked_up:
            values = [*feature.known_values, "\x01 unseen" if feature.kind == "text" else np.nan]
            picks = random.integers(-(len(values) // 10), len(values), CHECKED_ROWS).clip(-1) % len(values)
            columns[feature.name] = np.array(values, object if feature.kind == "text" else np.float64)[picks]
            encoded.append(np.where(picks < len(feature.known_values), picks, np.nan))
        else:
            at = np.array([value for value in splits[place] if abs(value) < 1e38] or [0], np.float32)
            drawn = random.choice(np.append(at, np.nextafter(at, np.float32(-np.inf))), CHECKED_ROWS).astype(np.float64)
            columns[feature.name] = np.where(random.random(CHECKED_ROWS) < 0.1, np.nan, drawn)
            encoded.append(as_float32(columns[feature.name], data.missing))
    margin = random.normal(size=(CHECKED_ROWS, len(data.margins))).astype(np.float32)
    columns |= dict(zip(data.margins, margin.T.astype(np.float64), strict=True))
    if data.intercept is not None:
        columns[data.margins[0]] = (exposure := np.exp(margin[:, 0])).astype(np.float64)
        margin = offset_of(exposure, True)[:, None] + np.float32(data.intercept)
    return columns, np.column_stack(encoded).astype(np.float32), margin if data.margins else None
