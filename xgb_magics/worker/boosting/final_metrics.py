"""A run's final metrics and figures over all workers' rows, from the same summaries as an evaluation's."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import csr_matrix
from xgboost import collective

from ...core.errors import NotFinite, not_finite_message
from ...core.functions import Functions
from ...core.metrics import RANKED, levels
from ...evaluation.comparison import replicates_of
from ...evaluation.measures import Measure, ScoredRows, confusion_of, terms_of
from ...evaluation.metrics import class_figures, metrics_of
from ...evaluation.summary import Breakdown, Summary
from ...inference.scorer import probabilities_of_margins
from ...schema.columns import Array
from ..peers import Peers
from ..threads import in_threads
from .binned_margins import binned
from .built_in_metrics import score_sets
from .loop import function_inputs, function_scores

# A custom metric needs all predictions in one place. Past this many, it is the workers' mean.
MOST_GATHERED = 50_000_000
# Scores are summarised in blocks of this many, so that no wider copy of them all is made.
BLOCK_VALUES = 2**19
# A thread merges each of this many shares of the blocks. It is fixed, so that the sums do not depend on the threads.
SHARES = 16
RESIDUAL_BINS = 40
BUCKETS, REPLICATES = 64, 200
_ROW_INFO = ("label", "weight", "label_lower_bound", "label_upper_bound")


@dataclass
class FinalMetrics:
    """A set's metrics, complete only on the first worker. Tasks scored by XGBoost alone have no ``summary``."""

    metrics: dict[str, float]
    diagnostics: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    measure: Measure | None = None
    summary: Summary | None = None
    weight: float = 0.0
    watched: str = ""  # The metric that early stopping follows.


@dataclass(frozen=True)
class Judge:
    """Computes a booster's final metrics. Every worker must make the same calls."""

    params: Mapping[str, Any]
    classes: int
    functions: Functions = field(default_factory=Functions)
    peers: Peers = field(default_factory=Peers)
    threads: int = 1
    centre: float | None = None

    def judge(
        self, booster: xgboost.Booster, matrix: xgboost.DMatrix, diagnose: bool, label_error: Array | None = None
    ) -> FinalMetrics:
        """The run's own metrics and the usual ones for its task; with ``diagnose``, also what figures need.

        ``label_error`` is what the matrix's labels have lost in float32. The usual metrics are of the exact labels.
        """
        result = FinalMetrics(dict(computed := score_sets(booster, {"set": matrix}, self.params)["set"]))
        queries = len(matrix.get_uint_info("group_ptr")) - 1
        result.weight = float(matrix.get_weight().sum(dtype=np.float64)) or (
            queries if queries > 0 else matrix.num_row()
        )
        if not self.params["objective"].startswith(("rank:", "survival:")):
            score, label = self._scores(booster, matrix, label_error)
            if len(levels(self.params)) <= 1:
                self._add_usual(result, score, label, matrix.get_weight(), diagnose)
        if self.functions.metrics:
            result.metrics |= (computed := self._function_scores(booster, matrix, result.notes))
        result.watched = next(reversed(computed), "")
        return result

    def replicates(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, metric: str) -> list[float]:
        """Bootstrap values of the metric, on the first worker. It resamples ranges of rows, so that keys stay whole."""
        score, label = self._scores(booster, matrix, None)
        measure = self._measure(label, (metric,))
        summary = self._summary(measure, score, label, matrix.get_weight(), False, BUCKETS)
        weights = np.random.default_rng(0).poisson(1.0, (REPLICATES, BUCKETS)).astype(np.float64)
        found = replicates_of(summary.breakdowns[0], 0, weights, measure) if summary.rows else {}
        return list(found.get(metric, np.zeros(REPLICATES)).tolist())

    def _measure(self, label: Array, metrics: tuple[str, ...]) -> Measure:
        highest = () if self.classes else over_workers(label.max(axis=0, initial=-np.inf), collective.Op.MAX)
        centre = tuple(highest) if self.centre is None else (self.centre,)
        outputs = 0 if self.classes else max(label.shape[1], len(levels(self.params)))
        return Measure(self.params, self.classes, outputs if outputs > 1 else 0, metrics, centre, self.classes)

    def _scores(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, error: Array | None) -> tuple[Array, Array]:
        # Margins tell rows apart whose probabilities are all 1 in float32, and a hinge model has no other score.
        rows, score = matrix.num_row(), booster.predict(matrix, output_margin=bool(self.classes))
        score = score.reshape(rows, -1 if rows else 1)
        is_finite = np.isfinite(score)
        broken_here = 0 if is_finite.all() else rows - np.count_nonzero(is_finite.all(axis=1))
        if broken := over_workers([broken_here], collective.Op.SUM)[0]:
            raise NotFinite(not_finite_message(int(broken)))
        label = matrix.get_label().reshape(rows, self.params.get("num_target", 1))
        return score, label if error is None else np.add(label, error, dtype=np.float64)

    def _add_usual(self, result: FinalMetrics, score: Array, label: Array, weight: Array, diagnose: bool) -> None:
        measure = self._measure(label, tuple(name for name in RANKED if name in result.metrics))
        if self.classes and score.shape[1] == 1:
            margin, classes, weight = binned(score[:, 0], label[:, 0], weight, self.threads)
            score, label = margin[:, None], classes[:, None]
        summary = self._summary(measure, score, label, weight, diagnose and bool(self.classes))
        if diagnose and measure.kind == "regression":
            result.diagnostics = {"residuals": _residuals(label[:, 0], score[:, 0], weight, self.threads)}
        if summary.rows:
            result.measure, result.summary = measure, summary
            result.metrics |= usual_metrics(summary, measure)
            if diagnose and self.classes:
                result.diagnostics = class_figures(summary, measure)

    def _summary(
        self, measure: Measure, score: Array, label: Array, weight: Array, has_curves: bool, buckets: int = 1
    ) -> Summary:
        size = max(BLOCK_VALUES // max(self.classes, score.shape[1]), 1)

        def summarise(start: int) -> Summary:
            span = slice(start, start + size)
            scores, count = score[span].astype(np.float64), len(score[span])
            scores = probabilities_of_margins(scores) if self.classes else scores
            weights = weight[span].astype(np.float64) if len(weight) else np.ones(count)
            chosen = scores.argmax(axis=1) if self.classes else None
            rows = ScoredRows(scores, weights, label[span].astype(np.float64), chosen)
            # Only an unnamed breakdown keeps the extra histograms that curves need.
            by, segments = "" if has_curves else "set", np.arange(start, start + count) * buckets // len(score)
            with np.errstate(all="ignore"):
                breakdown = Breakdown.of(by, [None], segments, rows, terms_of(rows, measure), measure, buckets)
            return Summary(count, [breakdown], confusion=confusion_of(rows), weight_exponent=0)

        starts = range(0, len(score), size)
        shares = [starts[first::SHARES] for first in range(min(SHARES, len(starts)))]
        of_worker = _merged(in_threads(lambda share: _merged(map(summarise, share)), shares, self.threads))
        if self.peers.size == 1:
            return of_worker
        return _merged(map(Summary.from_bytes, self.peers.gather(of_worker.to_bytes())))

    def _function_scores(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, notes: list[str]) -> dict[str, float]:
        predictions = function_inputs(booster, matrix, self.functions)
        if self.peers.size > 1 and over_workers([predictions.size], collective.Op.SUM)[0] > MOST_GATHERED:
            notes.append(f"Past {MOST_GATHERED:,} predictions, a metric that is a function is the workers' mean.")
        elif self.peers.size > 1:
            info: dict[str, Any] = {name: matrix.get_float_info(name) for name in _ROW_INFO}
            groups, message = np.diff(matrix.get_uint_info("group_ptr")), io.BytesIO()
            np.savez(message, predictions=predictions, group=groups, **info)
            parts = [dict(np.load(io.BytesIO(part))) for part in self.peers.gather(message.getvalue(), to_all=True)]
            whole = {key: np.concatenate([part[key] for part in parts if len(part["predictions"])]) for key in parts[0]}
            predictions = whole.pop("predictions")
            whole["label"] = whole["label"].reshape(len(predictions), -1)
            matrix = xgboost.DMatrix(csr_matrix((len(predictions), 1)), **{k: v for k, v in whole.items() if len(v)})
        return function_scores(predictions, matrix, self.functions, self.peers)


def usual_metrics(summary: Summary, measure: Measure) -> dict[str, float]:
    """The metrics that every run of this task gets, and exact AUCs in place of XGBoost's means over workers."""
    usual = {"binary": (*RANKED, "accuracy"), "multiclass": ("accuracy",)}.get(measure.kind, ("rmse", "mae", "r2"))
    found = metrics_of(summary.breakdowns[0], 0, measure, 0, True)
    return {name: found[name] for name in (*measure.metrics, *usual)}


def over_workers(values: Any, operation: collective.Op) -> Array:
    values = np.asarray(values, np.float64)
    return np.reshape(collective.allreduce(values, operation), values.shape)


def _merged(parts: Iterable[Summary]) -> Summary:
    whole = Summary()
    for part in parts:
        whole.merge(part, 0)
    return whole


def _residuals(label: Array, predicted: Array, weight: Array, threads: int) -> dict[str, Any]:
    """A weighted 2D histogram of residuals (label minus prediction) by prediction, with the bins' centres."""
    blocks = [slice(start, start + BLOCK_VALUES) for start in range(0, len(label), BLOCK_VALUES)]

    def axes(rows: slice) -> tuple[Array, Array]:
        return np.subtract(label[rows], predicted[rows], dtype=np.float64), predicted[rows]

    found = in_threads(lambda rows: [[-values.min(), values.max()] for values in axes(rows)], blocks, threads)
    ends = np.reshape(list(found), (-1, 2, 2)).max(axis=0, initial=-np.inf)
    lows, highs = (over_workers(ends, collective.Op.MAX) * [-1, 1]).T
    widths = np.where(highs > lows, highs - lows, 1) / RESIDUAL_BINS

    def count(rows: slice) -> Array:
        residual, prediction = (
            ((values - low) / width).astype(np.intp).clip(0, RESIDUAL_BINS - 1)
            for values, low, width in zip(axes(rows), lows, widths, strict=True)
        )
        cells = residual * RESIDUAL_BINS + prediction
        return np.bincount(cells, weight[rows] if len(weight) else None, RESIDUAL_BINS**2)

    counts = over_workers(sum(in_threads(count, blocks, threads), np.zeros(RESIDUAL_BINS**2)), collective.Op.SUM)
    centres = (lows[:, None] + (np.arange(RESIDUAL_BINS) + 0.5) * widths[:, None]).tolist()
    return {"residual": centres[0], "predicted": centres[1], "counts": counts.reshape(RESIDUAL_BINS, -1).tolist()}
