"""Scoring columns with a booster: the same code in Spark's tasks and in the user's process."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from threadpoolctl import threadpool_limits

from ..core.columns import Array, Encoder, Feature, Value, booster_types
from ..core.errors import ClusterError
from .gpus import claim_gpu, ordinal_of, usable_gpus
from .task import Task
from .transfer import Route


@dataclass(frozen=True)
class ScoringSpec:
    booster: bytes = field(repr=False)
    features: tuple[Feature, ...]
    missing: float | None
    objective: str
    classes: tuple[Value, ...]
    device: str


def probabilities(output: Array, objective: str, classes: int) -> Array:
    """A booster's output as one column for each class."""
    if objective.startswith("multi:"):
        return output.reshape(-1, classes).astype(np.float64)
    positive = output.reshape(-1).astype(np.float64)
    if objective == "binary:logitraw":
        positive = np.exp(-np.logaddexp(0, -positive))
    return np.column_stack([1 - positive, positive])


def no_gpu(reason: str | None) -> ClusterError:
    return ClusterError(f"Scoring with --device cuda needs a GPU, but {reason}. Use --device cpu.")


def choose_gpu(device: str, addresses: Sequence[str] = (), partition: int = 0) -> int | None:
    """The GPU that Spark assigned. Where it assigns none, tasks spread over those they can see."""
    if device == "cpu":
        return None
    gpus = usable_gpus()
    if not gpus.uuids:
        if device == "cuda":
            raise no_gpu(gpus.reason)
        return None
    if addresses:
        return ordinal_of(addresses[0], gpus.uuids, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return partition % len(gpus.uuids) if device == "cuda" else claim_gpu(gpus.uuids)


class Scorer:
    def __init__(self, spec: ScoringSpec, gpu: int | None, threads: int = 0) -> None:
        self._spec = spec
        self._route = Route(gpu)
        self._encoder = Encoder(spec.features, spec.missing)
        self._booster = xgboost.Booster(model_file=bytearray(spec.booster))
        self._booster.set_param({"nthread": threads})
        self._on_device = False

    def close(self) -> None:
        self._route.release()

    def score(self, columns: Sequence[pa.Array]) -> Array:
        """A value for each row or, with classes, a row of probabilities."""
        spec = self._spec
        matrix = self._encoder.encode(columns)
        output = self._predict(matrix) if len(matrix) else np.empty(0)
        if spec.classes:
            return probabilities(output, spec.objective, len(spec.classes))
        return output.reshape(-1).astype(np.float64)

    def _predict(self, matrix: Array) -> Array:
        try:
            return self._predict_on_device(matrix)
        except Exception:
            # A GPU that nobody insisted on may be full. The CPU gives the same answer.
            if self._route.gpu is None or self._spec.device != "auto":
                raise
        self._route, self._on_device = Route(), False
        return self._predict_on_device(matrix)

    def _predict_on_device(self, matrix: Array) -> Array:
        if not self._on_device:
            self._route, self._on_device = Route.to(self._route.gpu), True
            self._booster.set_param({"device": self._route.device})
        if self._route.gpu is not None and self._route.cupy is None:
            # In-place prediction needs the data on the booster's device; from a DMatrix XGBoost copies it.
            types = booster_types(self._spec.features)
            on_host = xgboost.DMatrix(matrix, feature_types=types, enable_categorical=True)
            return self._booster.predict(on_host, validate_features=False)
        return self._route.fetch(self._booster.inplace_predict(self._route.send(matrix), validate_features=False))


def score_arrow(structs: Iterable[pa.StructArray], spec: ScoringSpec, task: Task) -> Iterator[pa.StructArray]:
    """The body of the scoring UDF: features in, ``prediction`` (and ``probability``) out."""
    scorer = Scorer(spec, choose_gpu(spec.device, task.gpu_addresses, task.partition), task.cpus)
    with threadpool_limits(task.cpus, "openmp"), contextlib.closing(scorer):
        classes = pa.array(spec.classes)
        for struct in structs:
            output = scorer.score(struct.flatten())
            if not spec.classes:
                yield pa.StructArray.from_arrays([pa.array(output)], ["prediction"])
                continue
            offsets = np.arange(len(output) + 1, dtype=np.int32) * len(classes)
            columns = [classes.take(output.argmax(axis=1)), pa.ListArray.from_arrays(offsets, output.ravel())]
            yield pa.StructArray.from_arrays(columns, ["prediction", "probability"])


def score_pandas(frames: Iterable[Any], spec: ScoringSpec, task: Task) -> Iterator[Any]:
    """The same for Spark before 4.1, whose column UDFs speak only pandas."""

    def struct(frame: Any) -> pa.StructArray:
        columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
        return pa.StructArray.from_arrays(columns, [str(index) for index in range(len(columns))])

    for scored in score_arrow(map(struct, frames), spec, task):
        yield pa.RecordBatch.from_struct_array(scored).to_pandas()
