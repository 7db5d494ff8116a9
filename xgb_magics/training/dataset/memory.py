"""Estimates what the workers will need for their matrices, and decides whether those go to external memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xgboost

from ...cluster.facts import Cluster
from ...cluster.rapids.conf import runs_queries
from ...core.errors import ClusterError, ParameterError
from ...core.protocol import Loaded
from ...core.requirements import XGBOOST_PATCH, cupy_requirement, xgboost_release
from ...core.text.units import size
from ...devices.transfer import CUPY, HOST_ARRAYS, ROUTES
from ...schema.columns import Feature, dictionaries_of, dictionary_names, max_bin_of
from ...worker.matrix.builder import HOST_RATIO_SINCE
from ..events import Events
from ..params.validation import Settings
from ..workers.placement import Placement
from ..workers.restrictions import DISK_ENCRYPTION

NEARLY_FULL = 0.9
# Bytes, measured on the CPU. A value is a bin's number twice over, and that number is wider where any is missing.
DENSE_VALUE, MISSING_VALUE = 2.5, 6.0
# A row's label, place in the tree and final metrics, and its gradients and predictions for each output.
ROW, ROW_OUTPUT = 70, 24
# Batches in flight, the sketch, and a CPU's histograms.
FIXED = 150 * 2**20
# A bin of a GPU's histogram is two 64-bit sums, and by default XGBoost keeps the histograms of up to this many nodes.
HISTOGRAM_BIN, MOST_NODES = 16, 4096
# The shares of a GPU's spare memory for its part of an external matrix, and for each of the few pages in flight.
CACHED_SHARE, PAGE_SHARE = 1 / 2, 1 / 16
LEAST_PAGE = 32 * 2**20
# XGBoost keeps a matrix of one page on the GPU, whatever it is told. So a small one is cut into about this many.
LEAST_PAGES = 16
# Rows stay on a GPU only if they and the training together need at most this share of its free memory.
KEPT_SHARE = 3 / 4


@dataclass(frozen=True)
class MatrixShape:
    """The size of a matrix. ``row_size`` counts a row's values, of which a GPU's matrix makes ``gpu_row`` bytes.

    ``histograms`` is the bytes of a GPU's histograms, and ``kept`` the share of the rows that --downsample leaves.
    Where the data is ``shared``, each worker gets all rows.
    """

    row_size: int
    has_missing: bool
    outputs: int
    folds: int
    shared: bool
    histograms: float = 0.0
    gpu_row: float = 0.0
    is_sparse: bool = False
    kept: float = 1.0

    def matrix(self, rows: int, on_gpu: bool) -> float:
        on_host = self.row_size * (MISSING_VALUE if self.has_missing else DENSE_VALUE)
        return self.kept * rows * (self.gpu_row if on_gpu else on_host) * max(self.folds, 1)

    def beside_matrix(self, rows: int, on_gpu: bool) -> float:
        per_fold = self.kept * rows * (ROW + ROW_OUTPUT * self.outputs) + (self.histograms if on_gpu else 0)
        return FIXED + per_fold * max(self.folds, 1)


@dataclass(frozen=True)
class ExternalMemory:
    """A GPU's matrix has pages of ``page_bytes``, and the share ``host_ratio`` of each is in pinned host memory."""

    host_ratio: float = 1.0
    page_bytes: int | None = None
    batch_rows: int | None = None


@dataclass(frozen=True)
class MemoryPlan:
    """Where the workers keep their rows and matrices. Folds that are built in turn count as one in ``shape``."""

    shape: MatrixShape
    route: str
    external: ExternalMemory | None
    spills: bool
    keeps_uploads: bool


@dataclass(frozen=True)
class _Limit:
    rank: int
    need: float
    room: float
    remedy: str
    on_gpu: bool = False

    def __str__(self) -> str:
        what = "GPU memory" if self.on_gpu else "memory"
        return f"Worker {self.rank} needs about {size(self.need)} more {what}, and has {size(max(self.room, 0))}."


def histogram_bytes(booster: Mapping[str, Any], bins: int, outputs: int) -> float:
    """The histograms of one tree on a GPU. ``bins`` is the total over all features."""
    depth, leaves = int(booster.get("max_depth", 6)), int(booster.get("max_leaves", 0))
    # XGBoost's buffer doubles as it grows, so it ends up with room for the leaves too.
    by_shape = min(2 ** (min(depth, 30) + 1) if depth else math.inf, 2 * leaves or math.inf)
    nodes = min(by_shape, int(booster.get("max_cached_hist_node", MOST_NODES)))
    return float(
        nodes * bins * HISTOGRAM_BIN * (outputs if booster.get("multi_strategy") == "multi_output_tree" else 1)
    )


def bins_by_feature(
    features: Sequence[Feature], values: Sequence[int], loaded: Sequence[Loaded], max_bin: int
) -> list[int]:
    """``values`` counts each feature's values. Each category has a bin, whatever ``max_bin`` is."""
    reported = [reply.distinct_values for reply in loaded if reply.distinct_values]
    bins = []
    for feature, most, *counts in zip(features, values, *reported, strict=True):
        distinct = max((count or max_bin for count in counts), default=max_bin)
        bins.append(
            distinct if feature.categorical else min(feature.width * min(distinct, max_bin), feature.width + most)
        )
    return bins


def gpu_row_bytes(features: Sequence[Feature], bins: Sequence[int], longest_row: int, has_missing: bool) -> float:
    """A GPU pads every row to the longest, and gives each value the bits that number its bin.

    If some row has all its values, bins are numbered within their feature, and otherwise across all features.
    """
    if longest_row < sum(feature.width for feature in features):
        return longest_row * sum(bins).bit_length() / 8
    most = max(-(-count // feature.width) for feature, count in zip(features, bins, strict=True))
    return longest_row * max((most + has_missing - 1).bit_length(), 1) / 8


def check_gpu_bins(cluster: Cluster, features: Sequence[Feature], booster: Mapping[str, Any]) -> None:
    """XGBoost 3.0.0 to 3.0.2 abort in the first round unless one feature's histogram fits in a GPU's shared memory."""
    if xgboost.__version__ not in ("3.0.0", "3.0.1", "3.0.2") or not (most := cluster.shared_memory // HISTOGRAM_BIN):
        return
    counts = zip(dictionary_names(features), (len(values) for _, values in dictionaries_of(features)), strict=True)
    causes = [f"{name!r} has {count:,} categories" for name, count in counts if count > most]
    causes += [f"max_bin is {max_bin_of(booster):,}"] if max_bin_of(booster) > most else []
    if causes:
        raise ClusterError(
            f"On these GPUs, XGBoost {xgboost.__version__} fails on a feature of over {most:,} bins, and {causes[0]}. "
            f'Run pip install "{XGBOOST_PATCH}" on every node and where the notebook runs, or use --device cpu.'
        )


def plan(
    loaded: Sequence[Loaded],
    shape: MatrixShape,
    placement: Placement,
    settings: Settings,
    avoids_disk: bool,
    events: Events,
) -> MemoryPlan:
    # On the host and on a GPU, XGBoost sketches with different collective calls, so all take one route.
    route = HOST_ARRAYS if shape.is_sparse else min((reply.route for reply in loaded), key=ROUTES.index)
    estimate = Estimate(loaded, shape, route, placement)
    if shape.folds > 1 and (settings.ran_out_of_memory or not estimate.fits()):
        events.note(
            f"The {shape.folds} folds do not fit in memory together, so each trial builds them in turn, which is "
            "slower. Each fold then stops early by itself."
        )
        estimate = replace(estimate, shape=replace(shape, folds=1))
    if avoids_disk:
        estimate.check_rows_fit()
    elif external := estimate.choose_external(settings.external_memory, events, settings.ran_out_of_memory):
        return MemoryPlan(estimate.shape, route, external, spills=True, keeps_uploads=False)
    spills = not avoids_disk and estimate.must_spill()
    return MemoryPlan(estimate.shape, route, None, spills, estimate.rows_fit_on_gpu())


@dataclass(frozen=True)
class Estimate:
    """Compares what each worker will need with the memory that it has reported."""

    loaded: Sequence[Loaded]
    shape: MatrixShape
    route: str
    placement: Placement

    def choose_external(self, requested: bool | None, events: Events, ran_out: bool) -> ExternalMemory | None:
        """Returns None to train in memory, and notes any tight limit. ``ran_out`` says that an earlier try ran out."""
        on_gpu, limits = self.placement.on_gpu, self._limits()
        obstacle = self._gpu_obstacle() if on_gpu else ""
        if requested and obstacle:
            raise ParameterError(f"--external-memory on GPUs {obstacle}. Leave it out, or use --device cpu.")
        # A GPU's external memory is the host's, so it relieves only the GPU.
        tight = _tightest(limit for limit in limits if limit.on_gpu == on_gpu)
        if obstacle or not (bool(ran_out or tight) if requested is None else requested):
            if tight:
                other = f"External memory {obstacle}." if obstacle else "Or leave --no-external-memory out."
                events.note(f"{tight} It may be killed: {tight.remedy}. {other}")
            elif elsewhere := _tightest(limits):
                events.note(f"{elsewhere} It may be killed: {elsewhere.remedy}.")
            elif ran_out and requested is None:
                events.note(f"It trains in memory again, since external memory on GPUs {obstacle}.")
            return None

        # Where the estimate has proved wrong, or the user has asked for it, none of the matrix stays on the GPU.
        external = self._divide_cache(all_on_host=ran_out or not tight) if on_gpu else ExternalMemory()
        if still := _tightest(self._limits(external)):
            events.note(f"{still} It uses external memory, and may still be killed: {still.remedy}.")
        elif tight:
            events.note(f"{tight} So it uses external memory, which is slower. To train in memory, {tight.remedy}.")
        elif requested:
            events.reason("External memory, as requested.")
        else:
            events.note("It uses external memory, which is slower, since a worker ran out of memory.")
        return external

    def fits(self) -> bool:
        return _tightest(self._limits()) is None

    def rows_fit_on_gpu(self) -> bool:
        """Whether every worker's GPU has room for its rows as float32, beside all that training needs."""
        rows, limits = self._rows(), [limit for limit in self._limits() if limit.on_gpu]
        fitting = [each.need + 4 * self.shape.row_size * rows[each.rank] <= KEPT_SHARE * each.room for each in limits]
        return self.route == CUPY and len(fitting) == len(self.loaded) and all(fitting)

    def must_spill(self) -> bool:
        """Whether a worker needs the memory that it has kept rows in."""
        limits = (limit for limit in self._limits() if not limit.on_gpu)
        return any(limit.need + self.loaded[limit.rank].held > NEARLY_FULL * limit.room for limit in limits)

    def check_rows_fit(self) -> None:
        """Where no row may rest on a disk, a worker needs room for its rows beside its matrix."""
        held = self._per_worker([reply.held for reply in self.loaded])
        limits = (replace(limit, need=limit.need + held[limit.rank]) for limit in self._limits() if not limit.on_gpu)
        if tight := _tightest(limits):
            raise ClusterError(f"{tight} As {DISK_ENCRYPTION} is on, its rows cannot go to its disk: {tight.remedy}.")

    def _gpu_obstacle(self) -> str:
        if self.shape.is_sparse:
            return "cannot take sparse vectors"
        return "" if self.route == CUPY else f'needs CuPy on the executors (pip install "{cupy_requirement()}")'

    def _rows(self) -> list[int]:
        return self._per_worker([reply.rows for reply in self.loaded])

    def _per_worker(self, amounts: list[int]) -> list[int]:
        return [sum(amounts)] * len(amounts) if self.shape.shared else amounts

    def _divide_cache(self, all_on_host: bool) -> ExternalMemory:
        """Goes by what is free on the fullest GPU. XGBoost would go by a GPU's size, part of which the ETL may hold."""
        shape, most_rows = self.shape, max(self._rows())
        known = zip(self._rows(), (reply.gpu_room for reply in self.loaded), strict=True)
        spare = min((room - shape.beside_matrix(rows, True) for rows, room in known if room is not None), default=0)
        matrix, spare = shape.matrix(most_rows, True), max(spare, 0)
        page = min(max(PAGE_SHARE * spare, LEAST_PAGE), matrix / max(shape.folds, 1) / LEAST_PAGES)
        cached = 0 if all_on_host or xgboost_release() < HOST_RATIO_SINCE else CACHED_SHARE * spare / matrix
        return ExternalMemory(max(1.0 - cached, 0.0), int(page), math.ceil(most_rows / LEAST_PAGES))

    def _limits(self, external: ExternalMemory | None = None) -> list[_Limit]:
        """Each limit of each worker once its rows are spilled. Workers on one machine or executor share it equally."""
        shape, workers, cluster = self.shape, self.placement.hellos, self.placement.cluster
        on_host, on_executor = (Counter(getattr(worker, name) for worker in workers) for name in ("host", "executor"))
        pinned = external.host_ratio if external and self.route == CUPY else 0.0
        found, held = [], Counter[str]()
        for worker, reply in zip(workers, self.loaded, strict=True):
            held[worker.host] += reply.held
        for worker, reply, rows in zip(workers, self.loaded, self._rows(), strict=True):
            sharing, on_gpu = on_executor[worker.executor], shape.matrix(rows, True)
            # Rows that go straight to a GPU leave only their labels and predictions on the host.
            matrix = pinned * on_gpu if external or self.route == CUPY else shape.matrix(rows, False)
            need = shape.beside_matrix(rows, False) + matrix
            resident, machine, of_process = reply.resident - reply.held, reply.machine_room, reply.own_room
            overhead = f"set spark.executor.memoryOverhead={math.ceil(1.3 * (need + resident) * sharing / 2**30)}g"
            rooms = {
                overhead: cluster.python_memory and cluster.python_memory / sharing - resident,
                "add machines, or lower Spark's heap": machine and (machine + held[worker.host]) / on_host[worker.host],
                "raise spark.executor.pyspark.memory, or add workers": None
                if of_process is None
                else of_process + reply.held,
            }
            found += [_Limit(worker.rank, need, room, how) for how, room in rooms.items() if room is not None]
            if reply.gpu_room is not None:
                need = shape.beside_matrix(rows, True) + (1 - pinned) * on_gpu
                found.append(_Limit(worker.rank, need, reply.gpu_room, _gpu_remedy(shape, need, cluster.conf), True))
        return found


def _tightest(limits: Iterable[_Limit]) -> _Limit | None:
    passed = [limit for limit in limits if limit.need > NEARLY_FULL * limit.room]
    return max(passed, key=lambda limit: limit.need / max(limit.room, 1), default=None)


def _gpu_remedy(shape: MatrixShape, need: float, conf: Mapping[str, str]) -> str:
    if runs_queries(conf) and conf.get("spark.rapids.memory.gpu.pool", "").upper() != "NONE":
        return "set spark.rapids.memory.gpu.pool=NONE"
    # Every worker has all the histograms, so more GPUs would not shrink those.
    return "lower max_depth or max_bin" if shape.histograms * max(shape.folds, 1) > need / 2 else "add GPUs"
