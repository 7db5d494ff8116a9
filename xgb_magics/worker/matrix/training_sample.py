"""Evenly spaced training rows, taken while XGBoost reads them, for the model's profile and for its SHAP figures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...evaluation.samples import Sample, joined
from ..sharing import exchange
from .shard import Batch


class SampleTaker:
    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._parts: dict[int, Sample] | None = {}

    def watching(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        def watched(number: int, batch: Batch) -> Batch:
            def read() -> Any:
                matrix = batch.read()
                if self._parts is not None and number not in self._parts:
                    margins = {name: values for name, values in batch.info.items() if name == "base_margin"}
                    self._parts[number] = Sample(matrix, margins).take(np.arange(0, matrix.shape[0], self._stride))
                return matrix

            return replace(batch, read=read)

        return (watched(number, batch) for number, batch in enumerate(batches))

    def gather(self) -> Sample:
        """Of all workers, once each has read its batches. They must all call it."""
        assert self._parts is not None
        own, self._parts = [part for _, part in sorted(self._parts.items())], None
        return joined([Sample.from_bytes(content) for content in exchange(iter([joined(own).to_bytes()]))])
