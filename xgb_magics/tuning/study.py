"""Optuna's side of a search: sampling, pruning and storage. The stored format is in docs/formats.md."""

from __future__ import annotations

import contextlib
import contextvars
import logging
import math
import os
import re
import socket
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import optuna
import psutil
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.trial import TrialState as State

from ..core.errors import ParameterError, shorten
from ..core.log import log
from ..core.protocol import TRIAL_STRIDE
from ..core.ranges import Choice, Range
from ..training.params.validation import Settings
from .metric import TuningMetric
from .records import TrialState
from .space import Dimension
from .untried import Untried, UntriedSampler

KEY = "xgb_magics"
FORMAT_VERSION = 1
KERNEL_ENDED = "Its kernel ended."
RANDOM_TRIALS = 8
# At each rung of the pruning, one trial in this many goes on, to this many times the rounds.
REDUCTION = 3
_STATES: dict[Any, State] = {"complete": State.COMPLETE, "pruned": State.PRUNED, "failed": State.FAIL}
_STORED = ("params", "by_hand", "curve", "rounds_kept", "workers", "seconds", "error")
MOST_TRIES = 10
_CONFLICT = re.compile(
    r"already exists|unique constraint|duplicate|is locked|alembic|no longer compatible", re.IGNORECASE
)

Result = TypeVar("Result")

_is_quiet = contextvars.ContextVar("_is_quiet", default=False)
for _handler in logging.getLogger("optuna").handlers:
    _handler.addFilter(lambda _: not _is_quiet.get())


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silences Optuna's logs and warnings for our own calls.

    The warning filters are never removed, since restoring the earlier ones would race with the user's threads.
    """
    warnings.filterwarnings("ignore", ".*constant_liar", module="optuna|xgb_magics")
    for kind in (optuna.exceptions.ExperimentalWarning, FutureWarning):
        warnings.filterwarnings("ignore", category=kind, module=r"xgb_magics\.(tuning|views)")
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def _retrying(step: Callable[[], Result]) -> Result:
    """Retries a step that failed because another process created the same tables or rows at the same moment."""
    for _ in range(MOST_TRIES - 1):
        try:
            return step()
        except Exception as error:
            if not _CONFLICT.search(f"{error} {error.__cause__}"):
                raise
            log.debug("Another process has changed the study's storage.", exc_info=True)
            time.sleep(0.05 + os.urandom(1)[0] / 1000)
    return step()


def open_storage(storage: object) -> optuna.storages.BaseStorage | None:
    """Opens what --storage names: a database's URL, or the path of a SQLite file."""
    if storage is None or isinstance(storage, optuna.storages.BaseStorage):
        return storage
    if not isinstance(storage, str | os.PathLike):
        raise ParameterError(f"--storage takes a path or a database's URL, but got a {type(storage).__name__}.")
    name = os.fspath(storage)
    try:
        if "://" not in name:
            path = Path(name).expanduser().absolute()
            path.parent.mkdir(parents=True, exist_ok=True)
            name = f"sqlite:///{path}"
        return _retrying(lambda: optuna.storages.RDBStorage(name))
    except Exception as error:
        reason = shorten(str(error).partition("\n")[0], 200).rstrip(".")
        raise ParameterError(
            f"--storage cannot be opened: {reason}. Give a SQLite file on a local disk, or a database's URL."
        ) from error


def _is_reported(number: int) -> bool:
    """Whether the pruner gets that round's score: 5, 10, ... 30, 40, 50, 60, 80, 100, 120, 160, ... in every trial."""
    return number % (TRIAL_STRIDE << max(math.ceil(math.log2(number / 30)), 0)) == 0


class Study:
    """Wraps an Optuna study. Its ``identity`` is a digest of the rows, their split and the metric."""

    def __init__(
        self,
        storage: optuna.storages.BaseStorage | None,
        name: str | None,
        identity: str,
        target: TuningMetric,
        settings: Settings,
        prune: bool,
    ) -> None:
        ours: dict[str, Any] = {"format_version": FORMAT_VERSION, "identity": identity, "metric": target.name}
        with quietly():
            options: dict[str, Any] = {"study_name": name or f"xgb_magics-{identity}", "load_if_exists": True}
            direction: Any = "maximize" if target.maximize else "minimize"
            self.optuna = _retrying(lambda: optuna.create_study(storage=storage, direction=direction, **options))
            earlier = self.optuna.get_trials(deepcopy=False)
            # A study that continues must not draw its first trials again.
            self._seed = seed = (settings.seed + 7919 * len(earlier)) % 2**32
            self._random = optuna.samplers.RandomSampler(seed + 1 if seed < 2**32 - 1 else 0)
            self._tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
        stored = self.optuna.user_attrs.get(KEY, {} if earlier else ours)
        self._check(stored, ours)
        if edited := settings.functions.edited_since(stored.get("functions", {})):
            raise ParameterError(
                f"The study {self.optuna.study_name!r} holds scores from when the function {edited[0]} had other code, "
                "or captured other values. Give another --study."
            )
        ours |= {"functions": digests} if (digests := settings.functions.digests) else {}
        # The first rung is stored with the study, so that trials of any length are compared at the same rounds.
        rung = stored.get("first_rung", min(max(settings.rounds // 50, 1), 6) * TRIAL_STRIDE)
        _retrying(lambda: self.optuna.set_user_attr(KEY, ours | {"first_rung": rung}))
        self.optuna.pruner = (
            optuna.pruners.SuccessiveHalvingPruner(rung, REDUCTION) if prune else optuna.pruners.NopPruner()
        )
        self.optuna.sampler = self._tpe
        self._known = {name: each for trial in earlier for name, each in trial.distributions.items()}
        self._last_failed = False
        self.others = 0 if storage is None else len(optuna.get_all_study_names(storage)) - 1

    def _check(self, stored: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
        name = self.optuna.study_name
        if stored.get("format_version", 0) > FORMAT_VERSION:
            raise ParameterError(f"The study {name!r} was stored by a newer xgb_magics. Upgrade xgb_magics.")
        if stored.get("identity") != ours["identity"]:
            raise ParameterError(
                f"The study {name!r} holds scores from other rows, another split or another metric, which cannot be "
                "compared with these. Give another --study, or none."
            )

    def earlier_trials(self) -> list[TrialState]:
        """The stored trials that have ended. One that was left running by a process that has died is failed first."""
        trials = []
        for trial in self.optuna.get_trials(deepcopy=False):
            stored, state = trial.user_attrs.get(KEY), trial.state
            if stored is None:
                continue
            if state == State.RUNNING and _is_abandoned(trial, *stored["process"]):
                state, stored = State.FAIL, stored | {"error": KERNEL_ENDED}
                self.optuna.tell(trial.number, state=state)
            if state.is_finished():
                known = TrialState(trial.number, **{name: stored[name] for name in _STORED})
                known.planned_rounds = stored.get("planned_rounds", 0)
                known.state = next(name for name, value in _STATES.items() if value == state)
                known.value, known.curve = trial.value, [(n, float(value)) for n, value in known.curve]
                trials.append(known)
        return trials

    def ask(
        self, ranges: Mapping[str, Dimension], given: Mapping[str, Any], untried: Untried
    ) -> tuple[optuna.Trial, dict[str, Any]]:
        """Starts a trial that has the ``given`` values, and ``untried`` values for the other ranges."""
        wanted = {name: each for name, span in ranges.items() if (each := _distribution(span, given.get(name)))}
        aliases = {name: self._alias(name, each) for name, each in wanted.items()}
        if fixed := {aliases[name]: given[name] for name in wanted if name in given}:
            self.optuna.enqueue_trial(fixed)
        # TPE never learns of failures, and would go back to the same unexplored place for ever.
        usual = self.optuna.sampler = self._random if self._last_failed else self._tpe
        if untried.is_finite:
            drawn = {aliases[name]: wanted[name] for name in untried.names}
            self.optuna.sampler = UntriedSampler(usual, untried, drawn, self._seed)
        with quietly():
            trial = self.optuna.ask({aliases[name]: each for name, each in wanted.items()})
        self.optuna.sampler = usual
        return trial, {name: trial.params[alias] for name, alias in aliases.items()} | dict(given)

    def record(self, trial: optuna.Trial, state: TrialState) -> None:
        stored = {name: getattr(state, name) for name in (*_STORED, "planned_rounds")}
        trial.set_user_attr(KEY, stored | {"process": [socket.gethostname(), os.getpid()]})

    def should_prune(self, trial: optuna.Trial, number: int, value: float, rounds: int) -> bool:
        if not _is_reported(number):
            return False
        trial.report(value, number)
        return number < rounds and trial.should_prune()

    def tell(self, trial: optuna.Trial, state: TrialState) -> None:
        self.record(trial, state)
        self._last_failed = state.state == "failed"
        self.optuna.tell(trial, state.value if state.state == "complete" else None, _STATES[state.state])

    def _alias(self, name: str, distribution: BaseDistribution) -> str:
        """The parameter's name in Optuna. One whose scale or choices change is renamed, as Optuna would refuse it."""
        alias, count = name, 1
        while True:
            try:
                check_distribution_compatibility(self._known.setdefault(alias, distribution), distribution)
            except ValueError:
                count += 1
                alias = f"{name} ({count})"
            else:
                return alias


def _is_abandoned(trial: optuna.trial.FrozenTrial, host: str, pid: int) -> bool:
    if host == socket.gethostname():
        return not psutil.pid_exists(pid)
    return trial.datetime_start is not None and (datetime.now() - trial.datetime_start).days >= 1


def _distribution(span: Dimension, value: Any) -> BaseDistribution | None:
    """Optuna's distribution for a range, widened to hold ``value``. None if it cannot hold that value."""
    if isinstance(span, Choice):
        return CategoricalDistribution(span.values) if value is None or value in span.values else None
    try:
        span = span if value is None else Range(min(span.low, value), max(span.high, value), span.log, span.whole)
    except (ParameterError, TypeError):
        return None
    if span.whole:
        return IntDistribution(int(span.low), int(span.high), log=span.log)
    return FloatDistribution(span.low, span.high, log=span.log)
