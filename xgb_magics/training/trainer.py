"""A whole run from top to bottom: select, plan, pack, load, boost and evaluate, in one retry loop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..core.errors import TrainingError, WorkerLost, plural
from ..schema.columns import Schema
from .control import Control
from .dataset.loading import Dataset
from .events import Delays, Events, Recording
from .fit import Fitted, fit
from .group import WorkerGroup
from .params.validation import Settings
from .recovery.snapshot import RowsChanged, SnapshotStore
from .remote import fit_remotely


@dataclass(frozen=True)
class HeldData:
    """The dataset that workers hold, with the title and the events of the run that loaded it."""

    dataset: Dataset
    title: str
    events: Recording


def train(
    group: WorkerGroup,
    settings: Settings,
    snapshots: SnapshotStore,
    events: Events,
    control: Control,
    *,
    warm: HeldData | None,
    approve: Callable[[Schema], None],
    checked: threading.Event,
) -> tuple[Fitted, HeldData | None]:
    """Trains, and restarts the workers from the latest of the ``snapshots`` after a loss.

    ``warm`` is what the group's workers already hold. ``approve`` may refuse the columns, as a checkpoint does.
    ``checked`` is set once the columns, the parameters and the cluster have been checked. It also returns
    what the workers hold, if they could serve another run as they are.
    """
    losses: list[WorkerLost] = []
    while True:
        # After a loss, the workers load as if they were to continue the latest snapshot's model.
        load_settings = snapshots.resumed(after_losses(settings, losses))
        loaded, warm = warm, None
        try:
            with group.blaming_stopped_spark():
                schema = group.select() if loaded is None else loaded.dataset.schema
                approve(schema)
                if loaded is None:
                    with events.recorded() as recording:
                        plan = group.plan(schema, load_settings)
                        checked.set()
                        plan = group.pack(plan, load_settings)
                        if not plan.cluster.reaches_us:
                            fitted = fit_remotely(group, plan, load_settings, settings, snapshots, events)
                            return fitted, None
                        loaded = HeldData(group.load(plan, load_settings), events.title, recording)
                checked.set()
                fitted = fit(group.launch.pool, loaded.dataset, settings, snapshots, events, control)
                # Workers that were started with this run's trees are of no use to the next run.
                return fitted, loaded if load_settings.init_model is settings.init_model else None
        except RowsChanged:
            snapshots.clear()
            events.note(
                "The rows came out different the second time, so the run started again from round 1. To keep them the "
                "same, save the data as Parquet."
            )
        except WorkerLost as loss:
            _check_may_retry(loss, losses, settings.retries)
            losses.append(loss)
            where = f"after round {snapshots.latest.done:,}" if snapshots.latest else "from the start"
            events.note(f"Restarted {where} ({len(losses)} of {settings.retries}). {_sentence(loss)}")
        control.is_boosting = False
        snapshots.rewind(events)
        events.step("Recovering")
        events.emit(Delays())
        group.close()
        control.check()


def after_losses(settings: Settings, losses: Sequence[WorkerLost]) -> Settings:
    """Workers that ran out of memory come back with external memory, unless the user has decided on that."""
    return replace(settings, ran_out_of_memory=True) if any(loss.out_of_memory for loss in losses) else settings


def _check_may_retry(loss: WorkerLost, earlier: Sequence[WorkerLost], retries: int) -> None:
    # Errors for lack of memory differ in the bytes that they name.
    if earlier and (
        (earlier[-1].out_of_memory and loss.out_of_memory) or (loss.reason and loss.reason == earlier[-1].reason)
    ):
        remedy = " Add workers, or lower max_depth or max_bin." if loss.out_of_memory else ""
        raise TrainingError(f"{_sentence(loss)} That happened twice in a row.{remedy}") from loss.__cause__
    if len(earlier) == retries:
        tried = f" The run was restarted {plural(len(earlier), 'time')}; --retries sets how often."
        raise TrainingError(_sentence(loss) + (tried if earlier else "")) from loss.__cause__


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."
