"""--select: eliminates features in a few steps on the loaded workers, each with a narrower matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import protocol
from ..core.errors import DataError, ParameterError, listing, plural
from ..core.metrics import higher_is_better, mean_by_set, mean_of
from ..core.notes import WarningNote
from ..model.model import Model
from ..schema.columns import input_names, input_starts
from .control import Control
from .dataset.loading import Dataset
from .events import Events, MetricsComputed, ModelTrained, SelectionChanged
from .params.validation import RANKING, SURVIVAL, Settings
from .profiling import gains_of
from .records import SELECTING, Scores, SelectionStep
from .recovery.snapshot import SnapshotStore
from .workers.pool import WorkerPool

# The share of the features that a step keeps, while there are more than so many. Time goes with their number.
KEPT_SHARES = ((400, 0.3), (100, 0.5), (0, 0.7))
# A step is as good as the best within so many standard errors. Trees vary too, so the search goes further.
AS_GOOD, CLEARLY_WORSE = 2, 8


@dataclass(frozen=True)
class TrainedStep:
    """``kept`` has the indices of the step's features, the strongest first. ``replicates`` bootstrap its score."""

    record: SelectionStep
    kept: list[int]
    signed_score: float  # Higher is better.
    replicates: Sequence[float]
    metrics: Scores
    model: Model


def select_features(
    pool: WorkerPool, dataset: Dataset, settings: Settings, snapshots: SnapshotStore, events: Events, control: Control
) -> Dataset | None:
    """Leaves the workers with the chosen features. After a stop, returns None; ``snapshots`` has the best model."""
    _check(dataset, settings)
    if snapshots.selected_on != dataset.fingerprint:
        snapshots.steps, snapshots.selected_on = [], dataset.fingerprint
    steps: list[TrainedStep] = snapshots.steps
    control.is_boosting = True
    while kept := _next(steps, len(dataset.features), settings.select):
        events.step(SELECTING)
        events.emit(SelectionChanged([step.record for step in steps], len(kept)))
        step, is_stopped = _train(pool, dataset, settings, kept, steps, control)
        if not (is_stopped and steps):
            steps.append(step)
        snapshots.model = (best := _choice(steps, None)).model
        events.emit(MetricsComputed(best.metrics))
        if is_stopped or control.stop.is_set():
            events.emit(SelectionChanged([replace(step.record, is_chosen=step is best) for step in steps], 0))
            of_fold = ", from its last fold" if dataset.folds else ""
            events.note(stopped_warning(dataset, f"its best step so far{of_fold}"))
            return None
    chosen = _choice(steps, settings.select)
    # What follows is short, and a stop during it leaves the chosen step's model.
    snapshots.model, control.is_boosting = chosen.model, False
    events.emit(MetricsComputed(chosen.metrics))
    events.emit(ModelTrained(chosen.model.rounds, []))
    events.emit(SelectionChanged([replace(step.record, is_chosen=step is chosen) for step in steps], 0))
    test = "The test rows have not." if "test" in dataset.rows else "For a fair score, add --test."
    dropped = [feature.name for at, feature in enumerate(dataset.features) if at not in chosen.kept]
    events.note(
        f"Kept {len(chosen.kept):,} of {plural(len(dataset.features), 'feature')}{_why(steps, chosen, settings)}. "
        f"The validation rows have guided that, so their score is now optimistic. {test}",
        *([f"Dropped {listing(dropped, 8)}. run.selection has each step's."] if dropped else []),
    )
    return narrowed(pool, dataset, chosen.kept)


def stopped_warning(dataset: Dataset, which: str) -> WarningNote:
    test = " The test rows were not scored: evaluate the model on them." if "test" in dataset.rows else ""
    return WarningNote(
        f"The selection was stopped. The model is that of {which}, and its validation score is optimistic.{test}"
    )


def _why(steps: Sequence[TrainedStep], chosen: TrainedStep, settings: Settings) -> str:
    """Says why the step with the best score was passed over, if it was."""
    if (best := _choice(steps, None)).signed_score == chosen.signed_score:
        return ""
    if settings.select == "auto":
        return f", the fewest that score within {AS_GOOD} standard errors of the best step, with {len(best.kept):,}"
    return f", as --select asks, although {len(best.kept):,} scored better"


def narrowed(pool: WorkerPool, dataset: Dataset, kept: Sequence[int]) -> Dataset:
    pool.ask(protocol.Narrow(places := sorted(kept)), protocol.Done)
    others = tuple(feature.name for feature in dataset.features)
    schema = replace(dataset.schema, left_out=dataset.schema.left_out + others)
    return replace(dataset, features=tuple(dataset.features[at] for at in places), schema=schema, merged=frozenset())


def _check(dataset: Dataset, settings: Settings) -> None:
    settings.check_direction()
    if len(dataset.features) == 1:
        raise DataError("--select chooses among columns, and there is one. Give a vector's entries as columns.")
    if settings.select == "auto" and (dataset.task.objective in (*RANKING, *SURVIVAL) or settings.functions.metrics):
        raise ParameterError(
            "--select auto cannot tell the noise of a ranking's or a survival model's score, or of a metric that is a "
            "function. Give a number of features."
        )


def _next(steps: Sequence[TrainedStep], features: int, wanted: int | str | None) -> list[int]:
    """Returns the next step's features, or none once a step is clearly worse or has as few as are wanted."""
    if not steps:
        return list(range(features))
    last, least = steps[-1].kept, wanted if isinstance(wanted, int) else 1
    if len(last) <= least or (wanted == "auto" and not _is_within(CLEARLY_WORSE, steps[-1], _choice(steps, None))):
        return []
    share = next(share for above, share in KEPT_SHARES if len(last) > above)
    return last[: max(min(math.ceil(share * len(last)), len(last) - 1), least)]


def _choice(steps: Sequence[TrainedStep], wanted: int | str | None) -> TrainedStep:
    """Returns the step that --select asks for or, if ``wanted`` is None, the step with the best score."""
    best = max(steps, key=lambda step: step.signed_score)
    if wanted == "auto":
        return next(step for step in reversed(steps) if _is_within(AS_GOOD, step, best))
    return best if wanted is None else steps[-1]


def _is_within(standard_errors: int, step: TrainedStep, best: TrainedStep) -> bool:
    differences = np.subtract(step.replicates, best.replicates)
    noise = np.std(differences[np.isfinite(differences)]) if np.isfinite(differences).any() else 0
    return bool(best.signed_score - step.signed_score <= standard_errors * noise)


def _train(
    pool: WorkerPool,
    whole: Dataset,
    settings: Settings,
    kept: list[int],
    earlier: Sequence[TrainedStep],
    control: Control,
) -> tuple[TrainedStep, bool]:
    dataset, replies = narrowed(pool, whole, kept), []
    for fold in range(dataset.folds) or [None]:
        command = protocol.TrainStep(
            dataset.native(settings.booster), *settings.length, fold, settings.select == "auto"
        )
        replies.append(pool.ask(command, protocol.StepTrained, stop=control.stop)[0])
        if replies[-1].stopped:
            break
    metric, models = replies[0].metric, [Model(reply.blob, dataset.metadata(settings)) for reply in replies]
    metrics = mean_by_set([reply.metrics for reply in replies])
    if math.isnan(value := metrics["valid"][metric]):
        raise DataError(
            f"--select follows {metric}, which is undefined on the validation rows. Use another eval_metric."
        )
    gains = sum((_gains(model) for model in models), np.zeros(len(kept)))
    ranked = [sorted(kept)[place] for place in np.argsort(-gains, kind="stable")]
    dropped = [whole.features[at].name for at in (earlier[-1].kept[len(kept) :] if earlier else ())]
    signed_score = value if (higher_is_better(metric) if settings.maximize is None else settings.maximize) else -value
    replicates = [mean_of(values) for values in zip(*(reply.replicates for reply in replies), strict=True)]
    step = TrainedStep(
        SelectionStep(len(kept), metric, value, dropped), ranked, signed_score, replicates, metrics, models[-1]
    )
    return step, replies[-1].stopped


def _gains(model: Model) -> np.ndarray:
    """Returns each feature's share of the gain. A vector gets the sum over its entries."""
    gains, features = gains_of(model), model.predictor.metadata.features
    starts = input_starts(features)[:-1]
    return np.asarray(np.add.reduceat(gains[input_names(features)].to_numpy(), starts) / (gains.sum() or 1))
