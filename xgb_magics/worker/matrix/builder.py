"""Builds XGBoost's QuantileDMatrix from replayable batches, again whenever the folds or ``max_bin`` change."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import issparse

from ...core.protocol import Build
from ...core.requirements import xgboost_release
from ...devices.scratch import Scratch
from ...devices.transfer import Route
from ...schema.columns import Array, Feature, booster_types, input_starts
from ...schema.samples import Sample
from ..system.memory import release_freed_memory
from ..threads import in_threads
from . import continuation
from .curve_sample import sample
from .fold_categories import make_missing, unseen_codes
from .shard import BATCH_BYTES, Batch
from .split import firsts
from .store import Store
from .summary import stride_for, summarise

Matrices = dict[str, xgboost.DMatrix]
# Before this release of XGBoost, all of a GPU's external matrix is in the host's memory.
HOST_RATIO_SINCE = (3, 1)


class MatrixCache:
    """Holds a worker's batches by set, and the matrices that were last built from them."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self.route = Route()
        self.threads = 1  # For XGBoost.
        self.is_small = False
        self.readers = 1  # The threads that read batches ahead of XGBoost.
        self.start = b""  # The booster to continue from, if any.
        self.memory_bytes: float | None = None
        self._store, self._narrow_store = Store(), Store()
        # After ``narrow``: the full features with their sets, and the indices of the booster's inputs that are kept.
        self._whole: tuple[Sequence[Feature], dict[str, list[Batch]]] | None = None
        self.inputs: list[int] | None = None
        self._summary_rows: int | None = None
        self._known: dict[str, int] = {}
        self.fold_offsets: Sequence[float] = ()
        self._fold_shares: Sequence[float] = ()
        self.page_bytes: int | None = None
        self._host_ratio = 1.0
        self._scratch: Scratch | None = None
        self._replays: list[tuple[xgboost.DMatrix, BatchIter]] = []
        self.sets: dict[str, list[Batch]] = {}
        self._built_for: tuple[int, range] | None = None
        self._built: list[Matrices] = []
        self.is_corrected = False  # Whether the matrices have a base margin that corrects the scores of ``start``.
        self.keeps_uploads = False
        self.before_downsampling: Sample | None = None  # An even sample of all training rows, with all inputs.
        # Each batch's features on the GPU, by the batch's id.
        self.uploads: dict[int, Any] = {}

    def release_freed_memory(self) -> None:
        if not self.is_small:
            release_freed_memory()

    def avoid_disk(self) -> None:
        """Call before ``add``."""
        self._store, self.memory_bytes = Store(math.inf), math.inf

    def configure(self, command: Build, features: Sequence[Feature], start: bytes, route: Route) -> None:
        """Call before ``add``. With external memory, the rows are kept on the local disk, as are a CPU's matrices."""
        self.features, self.route = features, route
        self.start = continuation.with_new_categories(start, features, command.known)
        self._summary_rows, self._fold_shares = command.summary_rows, command.fold_shares
        self.keeps_uploads, self.fold_offsets = command.keeps_uploads, command.fold_offsets
        self._known = {feature.name: count for feature, count in zip(features, command.known, strict=False)}
        if command.external:
            self._store, self._scratch = Store(0), Scratch()
            self._host_ratio, self.page_bytes = command.host_ratio, command.page_bytes
            route.use_async_pool()

    def add(self, name: str, batches: Iterable[Batch], stores: bool) -> None:
        """Adds a set. With ``stores``, each batch is read once now, and later reads use a stored copy."""
        stored = functools.partial(_stored, self._store, None)
        self.sets[name] = list(in_threads(stored, batches, self.readers) if stores else batches)

    def narrow(self, places: Sequence[int]) -> None:
        """Keeps the features with those indices in the full list. Their columns are copied, so each pass reads less."""
        features, sets = self._whole = self._whole or (self.features, self.sets)
        self.features, is_all = [features[place] for place in places], len(places) == len(features)
        if is_all and self.inputs is None:
            return
        self._built_for, self._built, self._replays = None, [], []
        self.uploads.clear()
        self._narrow_store.close()
        self._narrow_store, self.sets, self.inputs = Store(self.memory_bytes), sets, None
        if not is_all:
            starts = input_starts(features)
            self.inputs = [at for place in places for at in range(starts[place], starts[place + 1])]
            stored = functools.partial(_stored, self._narrow_store, self.inputs)
            self.sets = {name: list(in_threads(stored, batches, self.readers)) for name, batches in sets.items()}

    def has(self, max_bin: int, folds: range) -> bool:
        return self._built_for == (max_bin, folds)

    def matrices(self, max_bin: int, folds: range) -> list[Matrices]:
        """With ``folds``, a training and a validation matrix for each. Without, one matrix for each set."""
        if not self.has(max_bin, folds):
            self._built_for, self._built, self._replays, self.is_corrected = None, [], [], False
            plans = [self._parts_of(fold) for fold in folds]
            plans = plans or [{name: BatchIter(self, batches) for name, batches in self.sets.items()}]
            shares = [self._fold_shares[fold] for fold in folds if self._fold_shares] or [1.0] * len(plans)
            self._built = [self._build(parts, share, max_bin) for parts, share in zip(plans, shares, strict=True)]
            self._built_for = (max_bin, folds)
            if self.is_corrected:
                self._correct_margins(self.start)
            self.route.release()
        return self._built

    def _parts_of(self, fold: int) -> dict[str, BatchIter]:
        rows = self.sets["train"]

        def training(inputs: list[int]) -> Iterator[Any]:
            def of(batch: Batch) -> Any:
                uploaded = self.uploads.get(id(batch))
                columns = batch.read()[:, inputs] if uploaded is None else self.route.fetch(uploaded[:, inputs])
                return columns[batch.part_of(fold, False)]

            return map(of, rows) if self.uploads else in_threads(of, rows, self.readers)

        unseen = unseen_codes(training, self.features, self._known)
        return {"train": BatchIter(self, rows, (fold, False)), "valid": BatchIter(self, rows, (fold, True), unseen)}

    def _build(self, parts: dict[str, BatchIter], share: float, max_bin: int) -> Matrices:
        options: dict[str, Any] = {"max_bin": max_bin, "nthread": self.threads, "enable_categorical": True}
        types, summary = booster_types(self.features), None
        splits_pages = self.route.gpu is not None and xgboost_release() >= HOST_RATIO_SINCE
        ratio: dict[str, Any] = {"cache_host_ratio": self._host_ratio} if splits_pages else {}

        def binned(part: BatchIter, bins: xgboost.DMatrix | None) -> xgboost.DMatrix:
            if part.cache_prefix is None:
                return xgboost.QuantileDMatrix(part, ref=bins, **options)
            return xgboost.ExtMemQuantileDMatrix(part, ref=bins, **options, **ratio)

        def binned_like(rows: Array | None) -> xgboost.DMatrix:
            bins = None if rows is None else xgboost.QuantileDMatrix(rows, feature_types=types, **options)
            return binned(parts["train"], bins)

        rows_a_batch = max(BATCH_BYTES // (4 * len(types)), 1)
        if self._summary_rows and (stride := stride_for(int(share * self._summary_rows), rows_a_batch, max_bin)):
            summary = summarise((data for data, _ in parts["train"].contents()), stride, max_bin, self.readers)
        train = binned_like(summary)
        if self.start:
            thresholds = continuation.thresholds_of(self.start, self.features, train, max_bin)
            is_misaligned = continuation.lacks_edges(thresholds, train)
            if is_misaligned and (rows := continuation.rows_for_bins(thresholds, train, types, max_bin)) is not None:
                del train
                train = binned_like(rows)
                is_misaligned = continuation.lacks_edges(thresholds, train)
            self.is_corrected |= is_misaligned

        built = {name: train if name == "train" else binned(part, train) for name, part in parts.items()}
        self._replays += zip(built.values(), parts.values(), strict=True)
        return built

    def label_error(self, matrix: xgboost.DMatrix) -> Array | None:
        """What the labels of one of the matrices have lost in float32, if anything."""
        return next(replay for built, replay in self._replays if built is matrix).label_error()

    def curve_sample(self, counts: list[int]) -> xgboost.DMatrix:
        batches = in_threads(lambda batch: (batch.read(), batch.info), self.sets["train"], self.readers)
        return sample(batches, counts, booster_types(self.features), self.threads)

    def refit(self, booster: xgboost.Booster, is_dart: bool) -> None:
        """Redoes the margins for ``booster``, if early stopping has cut or dart has reweighted earlier trees."""
        if not self.is_corrected:
            return
        earlier = xgboost.Booster(model_file=bytearray(self.start)).num_boosted_rounds()
        if is_dart or booster.num_boosted_rounds() < earlier:
            self._correct_margins(bytes(booster.save_raw("ubj")))

    def _correct_margins(self, booster: bytes) -> None:
        for matrix, replay in self._replays:
            continuation.correct_margins(matrix, replay.contents(), booster, self.route.device, self.threads)

    def cache_prefix(self) -> str | None:
        return None if self._scratch is None else self._scratch.prefix()

    def close(self) -> None:
        self._built, self._replays = [], []
        self.sets.clear()
        self.uploads.clear()
        self._whole = None
        self._store.close()
        self._narrow_store.close()
        if self._scratch is not None:
            self._scratch.close()


def _stored(store: Store, inputs: list[int] | None, batch: Batch) -> Batch:
    data = batch.read()
    if inputs is not None:
        data = data[:, inputs] if issparse(data) else data.take(inputs, axis=1)
    return replace(batch, read=functools.partial(store.read, store.append(data)))


class BatchIter(xgboost.DataIter):
    """Batches that XGBoost reads several times: to count, to sketch and to fill its matrix.

    ``part`` is a fold, and whether its validation rows or its training rows are wanted. ``unseen`` has
    the codes to make missing in those rows, by input.
    """

    def __init__(
        self,
        cache: MatrixCache,
        batches: Sequence[Batch],
        part: tuple[int, bool] | None = None,
        unseen: dict[int, Array] | None = None,
    ) -> None:
        self._threads = cache.readers
        self._route = cache.route
        self._part, self._validates = part, bool(part and part[1])
        self._unseen = unseen or {}
        self._offset = cache.fold_offsets[part[0]] if part and cache.fold_offsets else 0.0
        self._uploads = cache.uploads if cache.keeps_uploads and not unseen else None
        self._types = booster_types(cache.features)
        filled = [batch for batch in batches if len(batch.info["label"][self._chosen(batch)])]
        # There is always a batch, but no empty one beside others.
        self._batches = filled or batches[:1]
        # For a GPU, external memory is the host's, and XGBoost aborts on one with no rows. For a CPU it is the disk.
        on_gpu = cache.route.gpu is not None
        prefix = cache.cache_prefix() if filled or not on_gpu else None
        super().__init__(cache_prefix=prefix, on_host=on_gpu, min_cache_page_bytes=cache.page_bytes)
        self.reset()

    def contents(self) -> Iterator[tuple[Any, dict[str, Array]]]:
        """Each batch's features on the host, and its labels and weights."""
        return in_threads(lambda batch: self._content(batch, batch.read()), self._batches, self._threads)

    def label_error(self) -> Array | None:
        """The rounding error of a matrix's labels in float32, or None if they are exact."""
        errors = [batch.label_error[self._chosen(batch)] for batch in self._batches if batch.label_error is not None]
        return np.concatenate(errors) if errors else None

    def next(self, input_data: Callable[..., Any]) -> bool:
        if (content := next(self._remaining, None)) is None:
            return False
        input_data(data=content[0], feature_types=self._types, **content[1])
        return True

    def reset(self) -> None:
        self._remaining: Iterator[tuple[Any, dict[str, Array]]]
        if self._uploads is None:
            self._remaining = ((self._route.send(data), info) for data, info in self.contents())
        else:
            self._remaining = self._uploaded_once(self._uploads)

    def _uploaded_once(self, uploads: dict[int, Any]) -> Iterator[tuple[Any, dict[str, Array]]]:
        """A whole batch goes to the GPU when it is first needed, and a fold's rows are picked from it there."""
        absent = [batch for batch in self._batches if id(batch) not in uploads]
        arriving = in_threads(lambda batch: batch.read(), absent, self._threads)
        for batch in self._batches:
            if id(batch) not in uploads:
                uploads[id(batch)] = self._route.send(next(arriving))
            yield self._content(batch, uploads[id(batch)])

    def _content(self, batch: Batch, data: Any) -> tuple[Any, dict[str, Array]]:
        chosen = self._chosen(batch)
        info = (replace(batch, factor=None) if self._validates else batch).weighted(chosen)
        if self._offset:
            info["base_margin"] = info["base_margin"] + np.float32(self._offset)
        data = data if isinstance(chosen, slice) else data[chosen]
        make_missing(data, self._unseen)
        return data, _by_group(info) if "qid" in info else info

    def _chosen(self, batch: Batch) -> Any:
        part: Any = slice(None) if self._part is None else batch.part_of(*self._part)
        if batch.factor is None or self._validates:
            return part
        return batch.factor > 0 if self._part is None else part & (batch.factor > 0)


def _by_group(info: dict[str, Array]) -> dict[str, Array]:
    """Turns query ids into group sizes. XGBoost takes a weight for each group, so it gets the mean of the rows'."""
    starts = np.flatnonzero(firsts(info.pop("qid")))
    if not len(starts):
        return info
    info["group"] = np.diff(starts, append=len(info["label"]))
    if "weight" in info:
        info["weight"] = np.add.reduceat(info["weight"].astype(np.float64), starts) / info["group"]
    return info
