"""Scores Arrow columns with a booster, on a CPU or a GPU. Spark's tasks and the user's process run the same code."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from scipy.sparse import issparse

from ..core.errors import ClusterError, ModelError, is_out_of_memory, xgboost_reason
from ..core.log import log
from ..core.requirements import xgboost_release
from ..devices.gpus import claim_gpu, ordinal_of, usable_gpus
from ..devices.reuse import end_process_after_task
from ..devices.transfer import Route
from ..schema.columns import Array, Feature, Value, booster_types, dictionaries_of
from ..schema.encoder import Encoder, UnseenValues
from ..schema.packed_columns import Packing
from ..schema.samples import Sample
from ..schema.vectors import stays_sparse
from .calibration import Calibration, calibrate, logistic
from .groups import Groups
from .reasons import strongest

# See ``ScoringSpec.spread``.
MOST_SPREAD = 32
# Bounds on the values that are worked on at once. A GPU's is higher, since each prediction uploads the whole model.
CPU_CELLS, GPU_CELLS = 2**22, 2**25
GPU_ROWS = 500_000
# Before XGBoost 3.3, a GPU gives wrong SHAP values for a feature with more categories than one word has bits.
_MOST_EXPLAINED_CATEGORIES, _EXPLAINS_ALL_SINCE = 32, (3, 3)


@dataclass(frozen=True)
class ScoringSpec:
    """A model and the options to score with, in the form that travels to executors.

    The input has a column for each feature, and then one for each of ``margins``. ``outputs`` counts the quantiles or
    targets, and is 0 for a single one. With ``raw``, a classifier gives its margins too.
    """

    booster: bytes = field(repr=False)
    features: tuple[Feature, ...]
    missing: float | None
    objective: str
    classes: tuple[Value, ...]
    device: str
    margins: tuple[str, ...] = ()
    outputs: int = 0
    threshold: float | None = None
    shap: bool = False
    calibration: Calibration | None = None
    reasons: int = 0
    raw: bool = False
    groups: Groups | None = None
    fallback: ScoringSpec | None = None  # The model for the rows that have no group.
    intercept: float | None = None  # As in Metadata.
    # For --toward: the sign of the contributions to keep, or 0 for all; and of more classes, the one to explain.
    toward: int = 0
    explained_class: int | None = None
    # How a UDF's input arrives. It makes no difference to the Scorer.
    packing: Packing = field(default_factory=Packing, compare=False)

    @property
    def inputs(self) -> int:
        """The number of columns that scoring reads."""
        count = len(self.features) + len(self.margins)
        if self.groups is None:
            return count
        return count + len(self.groups.columns) + (self.fallback.inputs if self.fallback else 0)

    @property
    def vector_columns(self) -> list[int]:
        """The places of the columns of vectors among all that scoring reads. A fallback model's columns come last."""
        places = [place for place, feature in enumerate(self.features) if feature.kind == "vector"]
        if (fallback := self.fallback) is None:
            return places
        return places + [self.inputs - fallback.inputs + place for place in fallback.vector_columns]

    @property
    def margin_width(self) -> int:
        """How many margins a row has."""
        return (len(self.classes) if self.objective.startswith("multi:") else self.outputs) or 1

    @property
    def row_size(self) -> int:
        """About how many values a row of XGBoost's input has."""
        widths = [feature.width for feature in self.features]
        return sum(min(width, 256) for width in widths) if stays_sparse(self.missing) else sum(widths)

    @property
    def contributions_per_row(self) -> int:
        return (sum(feature.width for feature in self.features) + 1) * self.margin_width

    @property
    def spread(self) -> int:
        """How many probabilities or outputs the UDF returns as a column each. With 0, it returns them as one array.

        pandas would make an object of each row's array, which takes longer than the trees do.
        """
        count = len(self.classes) or self.outputs
        return count if count <= MOST_SPREAD else 0

    def choose(self, scores: Array) -> Array:
        """Returns the index of each row's predicted class."""
        if self.threshold is None:
            return np.asarray(scores.argmax(axis=1))
        return (scores[:, 1] >= self.threshold).astype(int)

    def calibrated(self, scores: Array) -> Array:
        if self.calibration is None:
            return scores
        positive = calibrate(self.calibration, scores[:, 1])
        return np.column_stack([1 - positive, positive])


def opened(booster: bytes) -> xgboost.Booster:
    try:
        return xgboost.Booster(model_file=bytearray(booster))
    except xgboost.core.XGBoostError as error:
        raise ModelError(
            f"XGBoost {xgboost.__version__} cannot read this model: {xgboost_reason(error)} Upgrade XGBoost."
        ) from error


def probabilities(output: Array, objective: str, classes: int) -> Array:
    """A booster's output as one column for each class."""
    if objective.startswith("multi:"):
        return output.reshape(-1, classes).astype(np.float64)
    positive = output.reshape(-1).astype(np.float64)
    if objective == "binary:logitraw":
        positive = logistic(positive)
    return np.column_stack([1 - positive, positive])


def probabilities_of_margins(margins: Array) -> Array:
    if margins.shape[1] == 1:
        return probabilities(margins, "binary:logitraw", 2)
    powers = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class Results:
    """The scores of a batch of rows. The other fields are None unless the ScoringSpec asks for them."""

    scores: Array
    margins: Array | None = None
    contributions: Array | None = None
    reasons: pa.Array | None = None


def no_gpu(reason: str | None) -> ClusterError:
    return ClusterError(f"Scoring with --device cuda needs a GPU, but {reason}. Use --device cpu.")


def choose_gpu(device: str, addresses: Sequence[str] = (), partition: int | None = None) -> int | None:
    """Returns the GPU that Spark assigned or, where it assigns none, any that is visible. None stands for the CPU.

    A GPU's free memory decides how many processes may keep a CUDA context on it. A further one scores on the CPU or,
    under --device cuda, ends after its task. No process may keep a context on a GPU in exclusive mode, since that would
    lock the next run's worker out.
    """
    if device == "cpu":
        return None
    gpus = usable_gpus()
    if not gpus.uuids:
        if device == "cuda":
            raise no_gpu(gpus.reason)
        return None
    # Outside a task, the user's own CuPy and cuDF are on the first GPU, and must stay there.
    ordinals = [0] if partition is None else list(range(gpus.count))
    if addresses:
        assigned = ordinal_of(addresses[0], gpus.uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
        if assigned is None and device == "cuda":
            raise no_gpu(f"Spark assigned the GPU {addresses[0]!r}, which CUDA does not see")
        ordinals = [] if assigned is None else [assigned]
    if not gpus.exclusive and (claimed := claim_gpu(tuple(gpus.uuids[ordinal] for ordinal in ordinals))) is not None:
        return ordinals[claimed]
    if device != "cuda":
        return None
    if partition is not None:
        end_process_after_task()
    return ordinals[(partition or 0) % len(ordinals)]


class Scorer:
    def __init__(self, spec: ScoringSpec, gpu: int | None, threads: int = 0) -> None:
        self.spec, self.gpu, self.threads = spec, gpu, threads
        self._route = Route()
        with self._falling_back_to_cpu(gpu):
            # This comes before loading the booster, which would otherwise open GPU 0.
            self._route = Route.to(gpu)
        self._encoder = Encoder(spec.features, spec.missing)
        self.booster = xgboost.Booster(model_file=bytearray(spec.booster))
        self.booster.set_param({"nthread": threads})
        self._device = "cpu"
        most = max(len(categories) for _, categories in dictionaries_of(spec.features))
        self._gpu_explains = xgboost_release() >= _EXPLAINS_ALL_SINCE or most <= _MOST_EXPLAINED_CATEGORIES

    def rows_at_once(self, spec: ScoringSpec) -> int:
        cells = (
            spec.row_size + 8 * spec.margin_width + 8 * spec.reasons + (spec.contributions_per_row if spec.shap else 0)
        )
        return max(CPU_CELLS // cells if self._route.gpu is None else min(GPU_CELLS // cells, GPU_ROWS), 1)

    @property
    def is_on_gpu(self) -> bool:
        return self._route.gpu is not None

    def close(self) -> None:
        self._route.release()

    def encode(self, columns: Sequence[pa.Array]) -> tuple[Any, Array | None]:
        return self._encoder.with_margin(columns, self.spec.margins, self.spec.intercept)

    def uncalibrated(self, matrix: Any, margin: Array | None) -> Array:
        """Returns a score for each row or, with classes or several outputs, a row of scores."""
        spec = self.spec
        output = self._on_best_device(self._predict, matrix, margin) if matrix.shape[0] else np.empty(0)
        if spec.classes:
            return probabilities(output, spec.objective, len(spec.classes))
        return output.reshape((-1, spec.outputs) if spec.outputs else -1).astype(np.float64)

    def scores_of(self, sample: Sample) -> Array:
        return self.uncalibrated(sample.matrix, sample.columns.get("base_margin"))

    def margins(self, matrix: Any, margin: Array | None) -> Array:
        predict = functools.partial(self._predict, raw=True)
        output = self._on_best_device(predict, matrix, margin) if matrix.shape[0] else np.empty(0)
        return np.reshape(output, (-1, self.spec.margin_width)).astype(np.float64)

    def unseen(self, columns: Sequence[pa.Array]) -> UnseenValues:
        self._encoder.count_unseen(columns, unseen := UnseenValues())
        return unseen

    def explain(self, matrix: Any, margin: Array | None) -> Array:
        """Returns SHAP values of the margin, indexed by row, by input with the bias last, and by output."""

        def contributions(matrix: Any, margin: Array | None) -> Array:
            on_host = self._on_host(matrix, margin)
            return self.booster.predict(on_host, pred_contribs=True, strict_shape=True, validate_features=False)

        if not matrix.shape[0]:
            return np.empty((0, matrix.shape[1] + 1, self.spec.margin_width))
        found = self._on_best_device(contributions, matrix, margin, on_gpu=self._gpu_explains)
        return found.transpose(0, 2, 1).astype(np.float64)

    def results(self, columns: Sequence[pa.Array], spec: ScoringSpec) -> Results:
        matrix, margin = self.encode(columns)
        margins = self.margins(matrix, margin) if spec.raw else None
        uncalibrated = self.uncalibrated(matrix, margin) if margins is None else probabilities_of_margins(margins)
        scores = spec.calibrated(uncalibrated)
        if not (spec.shap or spec.reasons):
            return Results(scores, margins)
        kept, reasons, size = [], [], max(CPU_CELLS // spec.contributions_per_row, 1)
        for start in range(0, max(len(scores), 1), size):
            rows = slice(start, start + size)
            parts = self.explain(matrix[rows], None if margin is None else margin[rows])
            if spec.shap:
                kept.append(parts)
            if spec.reasons:
                toward, values = _towards_prediction(parts, scores[rows], spec), [column[rows] for column in columns]
                reasons.append(strongest(toward, spec.reasons, spec.toward, spec.features, values, matrix[rows]))
        contributions = np.concatenate(kept) if kept else None
        return Results(scores, margins, contributions, pa.concat_arrays(reasons) if reasons else None)

    @contextlib.contextmanager
    def _falling_back_to_cpu(self, gpu: int | None) -> Iterator[None]:
        """Under --device auto, a failure on the GPU, which may be full, is logged and the CPU takes over."""
        try:
            yield
        except Exception as error:
            if gpu is not None and self.spec.device != "auto" and is_out_of_memory(error):
                raise ClusterError(
                    f"GPU {gpu} ran out of memory in scoring. Under --device cuda, every task that runs at once opens "
                    "it, and takes 0.5 GiB or more. Use --device auto, under which the tasks that it has no room "
                    "for score on the CPU, or free the GPU."
                ) from error
            if gpu is None or self.spec.device != "auto":
                raise
            log.debug("Scoring on the GPU failed, so it goes on with the CPU.", exc_info=True)
            self._route = Route()

    def _on_best_device(self, predict: Callable[..., Array], *inputs: Any, on_gpu: bool = True) -> Array:
        if on_gpu and self._route.gpu is not None:
            with self._falling_back_to_cpu(self._route.gpu):
                self._move(self._route.device)
                return predict(*inputs)
        self._move("cpu")
        return predict(*inputs)

    def _move(self, device: str) -> None:
        if device != self._device:
            self._device = device
            self.booster.set_param({"device": device})

    def _on_host(self, matrix: Any, margin: Array | None) -> xgboost.DMatrix:
        types = booster_types(self.spec.features)
        return xgboost.DMatrix(matrix, base_margin=margin, feature_types=types, enable_categorical=True)

    def _predict(self, matrix: Any, margin: Array | None, raw: bool = False) -> Array:
        if margin is not None or (self._route.gpu is not None and (self._route.cupy is None or issparse(matrix))):
            # In-place prediction needs the data on the booster's device, and under dart adds a base margin wrongly.
            return self.booster.predict(self._on_host(matrix, margin), output_margin=raw, validate_features=False)
        sent, kind = self._route.send(matrix), "margin" if raw else "value"
        return self._route.fetch(self.booster.inplace_predict(sent, predict_type=kind, validate_features=False))


def _towards_prediction(contributions: Array, scores: Array, spec: ScoringSpec) -> Array:
    """Each input's contribution to the positive class or, of more than two, to the explained or predicted one."""
    if len(spec.classes) == spec.margin_width == 2:
        return np.asarray(contributions[:, :-1, 1] - contributions[:, :-1, 0])
    if spec.explained_class is not None:
        return contributions[:, :-1, spec.explained_class]
    return contributions[np.arange(len(scores)), :-1, spec.choose(scores) if spec.margin_width > 1 else 0]
