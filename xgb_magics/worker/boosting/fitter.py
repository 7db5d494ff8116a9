"""A worker's commands for training and evaluation: a model, a step of --select, a fold or a trial."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xgboost
from xgboost import collective

from ...core import protocol
from ...core.errors import NotFinite
from ...core.functions import Functions
from ...core.metrics import METRIC_PARAMS, mean_of
from ...schema.columns import booster_types, max_bin_of
from ..matrix.builder import Matrices, MatrixCache
from ..peers import Peers
from .built_in_metrics import for_xgboost
from .final_metrics import FinalMetrics, Judge
from .loop import Boosted, Report, boost
from .mean_score import with_true_mean
from .reporters import MeanReporter, Reporter

_NO_FOLDS = range(0)
_SCORING_PARAMS = ("eval_metric", "disable_default_eval_metric", *METRIC_PARAMS)


@dataclass
class Fitter:
    """Trains on the matrices in ``cache``. The worker sets ``classes`` and ``class_rows`` when it splits its rows."""

    cache: MatrixCache
    peers: Peers
    send: Callable[[protocol.Message], None]
    stop_requested: Callable[[], bool]
    functions: Functions
    centre: float | None  # As in WorkerSpec.
    classes: int = 0
    class_rows: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._params: dict[str, Any] = {}
        self.close()

    def close(self) -> None:
        """Frees the last booster, which the reporter also holds."""
        self._booster: xgboost.Booster | None = None
        self.fold_metrics: dict[str, FinalMetrics] = {}
        self.reporter = Reporter(self.send, snapshots=False)

    def narrow(self, command: protocol.Narrow) -> protocol.Done:
        self._booster = None
        self.cache.narrow(command.features)
        return protocol.Done()

    def train(self, command: protocol.Train) -> protocol.Trained:
        watched = ("train", "valid") if command.scores_each_round else (("valid",) if command.patience else ())
        self._booster, stopped = self._fit(command, _NO_FOLDS, *watched)
        return protocol.Trained(stopped, _saved(self._booster), self._booster.num_boosted_rounds())

    def train_step(self, command: protocol.TrainStep) -> protocol.StepTrained:
        folds = _NO_FOLDS if command.fold is None else range(command.fold, command.fold + 1)
        booster, stopped = self._fit(command, folds, "valid")
        (matrices,) = self._matrices(folds)
        found = {name: self._metrics(booster, matrices[name]) for name in ("train", "valid")}
        metric, metrics = found["valid"].watched, {name: final.metrics for name, final in found.items()}
        replicates = self._judge.replicates(booster, matrices["valid"], metric) if command.resamples else []
        return protocol.StepTrained(stopped, metric, metrics, replicates, _saved(booster))

    def train_fold(self, command: protocol.TrainFold) -> protocol.FoldTrained:
        booster, _ = self._fit(command, fold := range(command.fold, command.fold + 1), "valid")
        (matrices,) = self._matrices(fold)
        found = self.fold_metrics = {
            name: self._metrics(booster, matrix, command.diagnoses and name == "valid")
            for name, matrix in matrices.items()
        }
        metrics = {name: result.metrics for name, result in found.items()}
        diagnostics = found["valid"].diagnostics if _is_first_worker() else {}
        return protocol.FoldTrained(metrics, diagnostics, booster.num_boosted_rounds())

    def run_trial(self, command: protocol.RunTrial) -> protocol.TrialResult:
        try:
            return self._trial_in_turn(command) if command.in_turn else self._trial(command, range(command.folds))
        except NotFinite as error:
            # All workers raise this error together, so they can go on to the next trial.
            return protocol.TrialResult(math.nan, 0, False, error=str(error))

    def evaluate(self, command: protocol.Evaluate) -> protocol.Evaluated:
        if command.blob:
            self._params = command.params
            self._booster = xgboost.Booster(self._scoring_params, model_file=bytearray(command.blob))
        (matrices,) = self._matrices()
        self.send(protocol.Phase("evaluating"))
        last = list(matrices)[-1]
        # A booster from elsewhere has no cached predictions, and the training set is most of the rows.
        names = [name for name in matrices if not (command.blob and name == "train")]
        results = self.final_metrics(names, last)
        return protocol.Evaluated(
            {name: result.metrics for name, result in results.items()},
            {"set": last, **results[last].diagnostics} if _is_first_worker() and results else {},
            sorted({note for result in results.values() for note in result.notes}),
        )

    def final_metrics(self, names: Sequence[str], diagnosed: str = "") -> dict[str, FinalMetrics]:
        """The last booster's metrics on the named sets, and the data for figures on the set ``diagnosed``."""
        (matrices,) = self._matrices()
        assert self._booster is not None
        return {name: self._metrics(self._booster, matrices[name], name == diagnosed) for name in names}

    def _trial_in_turn(self, command: protocol.RunTrial) -> protocol.TrialResult:
        results, report = [], MeanReporter(self.send, command.folds)
        for fold in range(command.folds):
            results.append(self._trial(command, range(fold, fold + 1), report))
            if results[-1].stopped:
                return protocol.TrialResult(math.nan, 0, True)
        rounds = [each.rounds_kept for each in results if not each.undefined] or [0]
        kept = rounds[-1] if command.by_time else round(mean_of(rounds))
        undefined = [fold for each in results for fold in each.undefined]
        return protocol.TrialResult(mean_of(each.value for each in results), kept, False, undefined)

    def _trial(self, command: protocol.RunTrial, folds: range, report: Report | None = None) -> protocol.TrialResult:
        boosted = self._boost(command, folds, "valid", report=report)
        values = [
            self._metrics(booster, matrices["valid"]).metrics.get(command.metric, math.nan)
            for booster, matrices in zip(boosted.boosters, self._matrices(folds), strict=True)
        ]
        undefined = [fold + 1 for fold, value in zip(folds, values, strict=False) if math.isnan(value)]
        blob = b"" if folds else _saved(boosted.boosters[0])
        return protocol.TrialResult(mean_of(values), boosted.rounds, boosted.stopped, undefined, blob=blob)

    def _fit(self, command: protocol.Train, folds: range, *watch: str) -> tuple[xgboost.Booster, bool]:
        """Trains a single booster. Returns it, and whether a Stop cut the training short."""
        boosted = self._boost(command, folds, *watch)
        (booster,) = boosted.boosters
        is_dart = command.params.get("booster") == "dart" or bool(command.params.get("rate_drop"))
        self.cache.refit(booster, is_dart)
        return booster, boosted.stopped

    def _boost(self, command: protocol.Train, folds: range, *watch: str, report: Report | None = None) -> Boosted:
        self._params, self._booster = command.params, None
        matrices = self._matrices(folds)
        if command.samples_curve:
            matrices = [matrices[0] | {"curve": self.cache.curve_sample(self.class_rows)}]
        self.cache.release_freed_memory()
        self.send(protocol.Phase("boosting"))
        self.reporter = Reporter(self.send, command.snapshots)
        report = (report or self.reporter) if _is_first_worker() else lambda *_: None
        start = self.cache.start
        boosted = boost(
            command, matrices, watch, self._placement, report, self.stop_requested, self.functions, start, self.peers
        )
        # A fold's model only gives figures, and has not trained on all the rows that the sample is of.
        if (sample := self.cache.before_downsampling) is None or folds or not boosted.boosters[0].num_boosted_rounds():
            return boosted
        if (inputs := self.cache.inputs) is not None:
            sample = replace(sample, matrix=sample.matrix[:, inputs])
        types, params = booster_types(self.cache.features), self._scoring_params
        shifted = with_true_mean(boosted.boosters[0], matrices[0]["train"], sample, types, params)
        return replace(boosted, boosters=[shifted])

    def _matrices(self, folds: range = _NO_FOLDS) -> list[Matrices]:
        max_bin = max_bin_of(self._params)
        if not self.cache.has(max_bin, folds):
            self.send(protocol.Phase("building"))
        return self.cache.matrices(max_bin, folds)

    def _metrics(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, diagnose: bool = False) -> FinalMetrics:
        return self._judge.judge(booster, matrix, diagnose, self.cache.label_error(matrix))

    @property
    def _judge(self) -> Judge:
        params = self._params | self._placement
        return Judge(params, self.classes, self.functions, self.peers, self.cache.readers, self.centre)

    @property
    def _scoring_params(self) -> dict[str, Any]:
        """What a booster that is loaded from bytes needs to be scored here."""
        native = for_xgboost(self._judge.params)
        return {name: native[name] for name in _SCORING_PARAMS if name in native} | self._placement

    @property
    def _placement(self) -> dict[str, Any]:
        return {"device": self.cache.route.device, "nthread": self.cache.threads}


def _is_first_worker() -> bool:
    """Also true of a worker that trains alone, outside the collective."""
    return bool(collective.get_rank() == 0)


def _saved(booster: xgboost.Booster) -> bytes:
    return bytes(booster.save_raw("ubj")) if _is_first_worker() else b""
