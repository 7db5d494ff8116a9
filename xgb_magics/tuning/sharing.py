"""Decides whether trials run side by side, each on one worker that has all the rows, or in turn on all workers."""

from __future__ import annotations

from ..core.errors import plural
from ..core.text.units import amount
from ..training.dataset.memory import MatrixShape
from ..training.workers.placement import Placement

# About 2 GB of rows on a worker's disk, and at most half that in its matrices.
MOST_VALUES = 500_000_000
# A row's label, gradients and predictions weigh about as much as this many features.
ROW_OVERHEAD = 16


def decide_sharing(
    requested: str, rows: int, shape: MatrixShape, placement: Placement, trials: int | None
) -> tuple[bool, str]:
    """Returns whether they run side by side, and a sentence that tells the user why."""
    workers, container = len(placement.loads), placement.cluster.python_memory
    values = rows * (shape.row_size + ROW_OVERHEAD) * max(shape.folds, 1)
    most = min(MOST_VALUES, container // 8) if container else MOST_VALUES
    if workers == 1:
        return False, "Trials run in turn on the one worker."
    if requested != "auto":
        shared, why = requested == "on", "as you asked"
    elif values > most:
        shared, why = False, f"as {amount(values)} values are more than one worker's {amount(most)}"
    elif trials is not None and trials < workers:
        shared, why = False, f"as there {'is' if trials == 1 else 'are'} only {plural(trials, 'trial')}"
    else:
        shared, why = True, "as the data fits one"
    how = (
        f"{workers} trials run side by side, one on each worker" if shared else f"Each trial uses all {workers} workers"
    )
    return shared, f"{how}, {why}. --side-by-side {'off' if shared else 'on'} changes that."
