"""One worker's rows: received in any order, given back in a canonical one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, vstack

from ...core.columns import MAX_CATEGORIES, MAX_CLASSES, SETS, TRAIN, Array, Schema, Value, code_table, indices
from ...core.errors import DataError
from ...core.protocol import Build, Divided, Loaded, LowestDraws, SampleDraws, Split
from ...core.vectors import MAX_WIDTH, stays_sparse, widen
from ..ingest.block import LABEL, EncodedBlock, canonical_order
from . import split
from .gpu_sizes import GpuSizes
from .store import Store

BATCH_BYTES = 32 * 2**20
_NO_HASHES = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Batch:
    """``info`` has a value for each row, under the name that XGBoost takes it by."""

    features: Any
    info: dict[str, Array]
    fold: Array | None = None


def too_many_categories(name: str) -> DataError:
    return DataError(
        f"Column {name!r} has more than {MAX_CATEGORIES:,} distinct values, too many for categories. "
        "If it is an identifier, leave it out with --exclude."
    )


class Shard:
    """Call ``add`` for each block, then ``seal``, ``sample_draws`` (for fractions), ``split`` and ``batches``."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._width = len(schema.features)
        self._store = Store()
        # For each block, where the store has its features, and where each of its vectors.
        self._places: list[tuple[int, dict[int, int]]] = []
        self._entries = 0
        self._gpu_sizes = GpuSizes()
        self._starts = [0]
        self._parts: list[dict[str, Array]] = []
        self._stats: Counter[str] = Counter()
        # Until the driver sends the merged dictionaries, values are numbered as they arrive.
        self._seen: dict[str, dict[Value, int]] = {
            str(index): {} for index, feature in enumerate(schema.features) if feature.categorical
        }
        self._categorical = [int(column) for column in self._seen]
        self._seen[LABEL] = {}
        self._rows: dict[str, Array] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def add(self, data: bytes) -> None:
        block = EncodedBlock.from_bytes(data)
        for column, values in block.dictionaries.items():
            seen = self._seen[column]
            for value in values:
                seen.setdefault(value, len(seen))
            if len(seen) > MAX_CATEGORIES:
                raise too_many_categories(
                    self._schema.label if column == LABEL else self._schema.features[int(column)].name
                )
            block.codes(column)[:] = code_table(values, seen)[indices(block.codes(column))]
        self._stats.update(block.stats)
        vectors = {index: self._store.append(entries) for index, entries in block.vectors.items()}
        self._places.append((self._store.append(block.features), vectors))
        self._entries += sum(entries.nnz for entries in block.vectors.values())
        self._gpu_sizes.add(block)
        self._parts.append(block.rows)
        self._starts.append(len(self) + len(block.features))

    def seal(self) -> Loaded:
        """Puts the per-row vectors in canonical order; ``origin`` then says where each row's features rest."""
        numbers = (*self._schema.label_columns, *self._schema.margin_columns, "weight")
        parts = self._parts or [dict.fromkeys(numbers, np.empty(0)) | dict.fromkeys(("hash", "group"), _NO_HASHES)]
        self._parts = []
        self._rows = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
        origin = canonical_order(self._rows, in_runs=True)
        for name, vector in self._rows.items():
            self._rows[name] = vector[origin]
        self._rows["origin"] = origin
        self._rows.setdefault("role", np.zeros(len(self), np.int8))
        return Loaded(len(self), self._distinct_labels(), dict(self._stats), int(self._rows["hash"].sum()))

    def with_gpu_sizes(self, loaded: Loaded) -> Loaded:
        distinct = self._gpu_sizes.distinct_values()
        for index in self._categorical if distinct else ():
            distinct[index] = len(self._seen[str(index)])
        return replace(loaded, longest_row=self._gpu_sizes.longest_row, distinct_values=distinct)

    def sample_draws(self, command: SampleDraws) -> LowestDraws:
        free = self._rows["role"] == TRAIN
        strata = self._class_indices(command.classes)[free]
        draws = self._draws(free, command.seed)
        return LowestDraws(split.lowest_draws(draws, strata, len(command.classes) or 1, command.size))

    def split(self, command: Split) -> Divided:
        role, fold = self._rows["role"], np.zeros(len(self), np.int8)
        if command.valid or command.test or command.folds:
            free = role == TRAIN
            draws = self._draws(free, command.seed)
            role[free] = split.assign(draws, command)
            if command.folds:
                fold[free] = split.assign_folds(draws, command)
                self._rows["fold"] = fold
        strata = self._class_indices(command.classes)
        self._rows[LABEL] = (strata if command.classes else self._rows[LABEL]).astype(np.float32)
        members = [role == index for index in range(len(SETS))]
        weight, place = self._rows.get("weight"), role + 4 * fold.astype(np.int16)
        group = self._rows["group"] if self._schema.group else np.arange(len(self))
        return Divided(
            counts=[np.bincount(strata[m], minlength=len(command.classes) or 1).tolist() for m in members],
            weights=[float(m.sum() if weight is None else weight[m].sum()) for m in members],
            categories=self._training_categories(),
            fold_rows=np.bincount(fold[members[TRAIN]], minlength=len(command.folds)).tolist(),
            fingerprint=int((self._rows["hash"] * (2 * place + 1).astype(np.uint64)).sum()),
            cut_groups=len(split.distinct(group[split.firsts(place) & ~split.firsts(group)])),
        )

    def batches(self, role: int, command: Build) -> Iterator[Batch]:
        """One set's rows under the final codes, with no group cut. There is always a batch, if only an empty one."""
        tables = {
            index: code_table(list(self._seen[str(index)]), {v: c for c, v in enumerate(command.categories[index])})
            for index in self._categorical
        }
        members = np.flatnonzero(self._rows["role"] == role)
        size = self._batch_rows(0 if stays_sparse(command.missing) else sum(command.widths) - self._width)
        size = min(size, command.batch_rows or size)
        cuts = np.arange(size, len(members), size)
        if self._schema.group:
            groups = self._rows["group"][members]
            cuts = np.setdiff1d(np.searchsorted(groups, groups[cuts]), [0])
        for chosen in np.split(members, cuts):
            features, vectors = self._gather(self._rows["origin"][chosen])
            for index, table in tables.items():
                features[:, index] = table[indices(features[:, index])]
            fold = self._rows["fold"][chosen] if "fold" in self._rows else None
            yield Batch(
                widen(features, vectors, command.widths, command.missing), self._info(chosen, command.bounds), fold
            )

    def blocks(self) -> Iterator[bytes]:
        """Between ``seal`` and ``split``: all rows, as another shard's ``add`` takes them."""
        coded = [column for column in self._seen if column != LABEL or self._schema.label_type == "text"]
        dictionaries = {column: list(self._seen[column]) for column in coded}
        size = self._batch_rows(0)
        for start in range(0, len(self), size):
            rows = {name: vector[start : start + size] for name, vector in self._rows.items()}
            features, vectors = self._gather(rows.pop("origin"))
            yield EncodedBlock(features, rows, dictionaries, {}, vectors).to_bytes()

    def close(self) -> None:
        self._store.close()
        self._rows.clear()

    def _batch_rows(self, more_columns: int) -> int:
        return max(BATCH_BYTES // (4 * (self._width + more_columns) + 8 * self._entries // max(len(self), 1)), 1)

    def _info(self, chosen: Array, bounds: bool) -> dict[str, Array]:
        def side_by_side(names: Sequence[str]) -> Array:
            columns = [self._rows[name][chosen].astype(np.float32, copy=False) for name in names]
            return columns[0] if len(columns) == 1 else np.column_stack(columns)

        schema, labels = self._schema, self._schema.label_columns
        info = {"label": side_by_side(labels[:1] if bounds else labels)}
        if bounds:
            upper = np.nan_to_num(side_by_side(labels[-1:]), nan=np.inf, posinf=np.inf)
            info |= {"label_lower_bound": info["label"], "label_upper_bound": upper}
        if schema.weight:
            info["weight"] = self._rows["weight"][chosen]
        if schema.margins:
            info["base_margin"] = side_by_side(schema.margin_columns)
        if schema.group:
            info["qid"] = self._rows["group"][chosen]
        return info

    def _gather(self, origins: Array) -> tuple[Array, dict[int, csr_matrix]]:
        # Each block is in that order too, so a batch needs one short stretch of each.
        features = np.empty((len(origins), self._width), dtype=np.float32)
        pieces = {index: [csr_matrix((0, MAX_WIDTH), dtype=np.float32)] for index in self._schema.vectors}
        places = np.argsort(origins)
        ascending = origins[places]
        bounds = np.searchsorted(ascending, self._starts)
        for block in np.flatnonzero(np.diff(bounds)).tolist():
            span = slice(bounds[block], bounds[block + 1])
            rows = ascending[span] - self._starts[block]
            stretch, (dense, vectors) = (int(rows[0]), int(rows[-1]) + 1), self._places[block]
            features[places[span]] = self._store.read(dense, *stretch).take(rows - rows[0], axis=0)
            for index, place in vectors.items():
                pieces[index].append(self._store.read(place, *stretch)[rows - rows[0]])
        return features, {index: vstack(own, format="csr")[np.argsort(places)] for index, own in pieces.items()}

    def _draws(self, free: Array, seed: int) -> Array:
        if "key" in self._rows:
            return split.key_draws(self._rows["key"][free], seed)
        return split.row_draws(self._rows["hash"][free], seed)

    def _distinct_labels(self) -> list[Value] | None:
        labels: list[Value] = list(self._seen[LABEL])
        if self._schema.label_type != "text":
            labels = split.distinct(self._rows[LABEL])[: MAX_CLASSES + 1].tolist()
        return labels if len(labels) <= MAX_CLASSES else None

    def _class_indices(self, classes: Sequence[Value]) -> Array:
        if not classes:
            return np.zeros(len(self), dtype=np.int16)
        if self._schema.label_type == "text":
            table = code_table(list(self._seen[LABEL]), {value: code for code, value in enumerate(classes)})
            return table[indices(self._rows[LABEL])].astype(np.int16)
        return np.searchsorted(np.array(classes, dtype=np.float64), self._rows[LABEL]).astype(np.int16)

    def _training_categories(self) -> list[list[Value]]:
        """A value met only in held-out rows is left out, so that it counts as missing, as in scoring."""
        categories: list[list[Value]] = [[] for _ in range(self._width)]
        if not self._categorical:
            return categories
        trains = np.zeros(len(self), dtype=bool)
        trains[self._rows["origin"]] = self._rows["role"] == TRAIN
        used = {index: np.zeros(len(self._seen[str(index)]) + 1, dtype=bool) for index in self._categorical}
        for (dense, _), start, stop in zip(self._places, self._starts, self._starts[1:], strict=False):
            features = self._store.read(dense)[trains[start:stop]]
            for index, marks in used.items():
                marks[indices(features[:, index])] = True
        for index, marks in used.items():
            categories[index] = [value for value, code in self._seen[str(index)].items() if marks[code]]
        return categories
