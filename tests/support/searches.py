"""The real search, on plain processes."""

import os
import time
from dataclasses import replace

from xgb_magics.api.cells import CellTemplate, Variable
from xgb_magics.api.search import Search
from xgb_magics.monitor.search import SearchMonitor, SearchState
from xgb_magics.training.dataset.splitting import Holdouts
from xgb_magics.tuning.requests import TrialRequest
from xgb_magics.tuning.space import check_space
from xgb_magics.tuning.study import open_storage
from xgb_magics.tuning.tuner import Options, Tuner

from .processes import on_forks, watched


def start_search(
    table, label, space, trials=None, *, timeout=None, candidates=(), workers=2, folds=0, test=0.0, seed=0,
    storage=None, backend=None, on_event=None, gap=None, **options
):  # fmt: skip
    """The search and its worker group. ``backend`` holds more arguments for that of the latter."""
    checked, settings = check_space(space, {"num_boost_round": 10}, bool(candidates), seed=seed)
    names = (*([] if folds else ["valid"]), *(["test"] if test else []))
    backend, settings = on_forks(table, label, workers, **(backend or {})), replace(settings, workers=workers)
    holdouts = Holdouts(names, 0 if folds else 0.25, test, folds, backend.source._schema.time is not None, gap)
    monitor = SearchMonitor(SearchState(label, 1, fold_count=folds))
    if on_event:
        watched(monitor, lambda _, event, state: on_event(event, state))
    open_ended = trials is None and timeout is None
    options = Options(storage=open_storage(storage), open_ended=open_ended, **{"yields": open_ended, **options})
    tuner = Tuner(backend, holdouts, settings, options, monitor.events, True)
    group = tuner._worker_group
    if not open_ended:
        tuner.request(TrialRequest(checked, trials, timeout, candidates))
    tuner.start()
    return Search(tuner, monitor, checked, CellTemplate(Variable("shop"), {"label": label}, False), open_ended), group


def run_search(*arguments, **options):
    return start_search(*arguments, **options)[0].wait()


def break_at_depth(rank):
    """In a worker: depth 3 raises on the last of two workers, and depth 4 kills it. Depth 6 outlasts that."""
    from xgb_magics.worker.boosting import fitter

    boost = fitter.boost

    def breaking(command, *rest):
        depth = command.params.get("max_depth")
        if depth in (3, 4) and (rank == 1 or fitter.collective.get_world_size() == 1):
            raise MemoryError("too deep") if depth == 3 else os._exit(9)
        if depth == 6:
            time.sleep(2)
        return boost(command, *rest)

    fitter.boost = breaking
