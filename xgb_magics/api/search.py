"""``Search``, the result of ``tune``, while it goes on and afterwards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.errors import ParameterError
from ..model.model import Model
from ..monitor import frames
from ..monitor.monitor import Stopping
from ..monitor.search import SearchMonitor, SearchState
from ..tuning.records import TrialState
from ..tuning.requests import TrialRequest
from ..tuning.space import Space, check_space, check_values
from ..tuning.tuner import Tuner
from ..tuning.winner import final_params
from ..views.live import View, open_view
from ..views.search import panel, text
from .cells import CellTemplate
from .waiting.handle import Handle

if TYPE_CHECKING:
    import optuna
    import plotly.graph_objects as go


class Search(Handle[SearchState]):
    """What ``tune`` returns.

    Example:
        >>> search = xgb_magics.tune(loans, "defaulted", valid=0.2, trials=40)
        >>> search.best_params, search.model
    """

    _METRICS_COME = "The best model is scored once, when the search ends: call release() and wait(), or press Release."

    def __init__(
        self, tuner: Tuner, monitor: SearchMonitor, space: Space, template: CellTemplate, open_ended: bool
    ) -> None:
        super().__init__(tuner, monitor)
        self._tuner = tuner
        self._space = space
        self._template = template
        self._open_ended = open_ended

    @property
    def status(self) -> str:
        """``running``, ``finished``, ``stopped`` or ``failed``; or ``idle`` while its panel waits for you."""
        state = self._state
        return "idle" if state.status == "running" and self._tuner.rested.is_set() else state.status

    @property
    def metric(self) -> str:
        """What trials are scored on. Empty until the data is loaded."""
        return self._state.metric

    @property
    def best_trial(self) -> int | None:
        """The number of the best trial that ran to its end."""
        return self._state.best.number if self._state.best else None

    @property
    def best_value(self) -> float | None:
        """The best trial's score."""
        return self._state.best.value if self._state.best else None

    @property
    def best_params(self) -> dict[str, Any]:
        """All of the best trial's parameters, under XGBoost's native names, as ``train`` takes them."""
        return self._params_of(self._state.best) if self._state.best else {}

    @property
    def model(self) -> Model | None:
        """The best trial's own model; after folds, one trained on all of them. None until there is one."""
        return self._tuner.model

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial: ``number``, ``state``, ``value``, ``rounds``, ``seconds``, and its parameters."""
        return frames.trials(self._state, self._space.ranges)

    @property
    def study(self) -> optuna.Study | None:
        """Optuna's study. None until the data is loaded."""
        return self._tuner.study.optuna if self._tuner.study else None

    @property
    def notes(self) -> list[str]:
        """What was chosen for the user and why, and anything worth a second look."""
        state = self._state
        return list(filter(None, [state.task, state.mode, *self._new_reasons(), *state.notes]))

    def cell(self, trial: int | None = None) -> str:
        """The ``%%xgb_train`` cell that reproduces a trial.

        Args:
            trial: its number. By default, the best.

        Example:
            >>> print(search.cell())
        """
        number = self.best_trial if trial is None else trial
        found = next((each for each in self._state.trials if each.number == number), None)
        if found is None:
            raise ParameterError(
                f"This search has no {'complete trial' if trial is None else f'trial {trial}'}. See its .trials."
            )
        return self._template.cell(self._params_of(found), found.workers)

    def plot(self, *kinds: str) -> go.Figure:
        """A plotly figure of the search.

        Args:
            *kinds: ``history``, ``importances`` and ``parallel``. By default, all.

        Example:
            >>> search.plot("history").show()
        """
        from ..views.search.charts import search_figure

        return search_figure(self._state, self.study, kinds)

    def train(self, params: Mapping[str, Any]) -> Search:
        """Queues one trial, as the panel's Train this button does.

        Args:
            params: its parameters. One with a range that is left out is drawn.

        Example:
            >>> search.train({"max_depth": 4, "eta": 0.1}).wait()
        """
        return self._request(TrialRequest(self._space, 1, None, [check_values(params)], by_hand=True))

    def search(
        self, trials: int | None = None, *, timeout: float | None = None, space: Mapping[str, Any] | None = None
    ) -> Search:
        """Queues more trials, as the panel's Search button does. With no limit, stop it yourself.

        Args:
            trials: how many.
            timeout: the most seconds, from the first trial.
            space: pins parameters, or changes their ranges.

        Example:
            >>> search.search(20, space={"max_depth": 6}).wait()
        """
        changed = self._space
        if space:
            check_values(dict.fromkeys(space, 0))
            changed, _ = check_space(space, {**changed.fixed, **changed.ranges}, has_candidates=True)
            changed = replace(changed, is_usual=self._space.is_usual)
        return self._request(TrialRequest(changed, trials, timeout))

    def release(self) -> None:
        """Stops, scores the test set, lets the workers go, and turns the panel into its summary.

        Example:
            >>> search.release()
        """
        self._monitor.apply(Stopping(self._state.busy))
        self._tuner.release()

    def wait(self, timeout: float | None = None) -> Search:
        """Blocks until the search has ended or is idle, and raises its error if it failed.

        Args:
            timeout: the most seconds to wait.

        Example:
            >>> search.wait().best_params
        """
        self._wait(self._tuner.rested, timeout=timeout)
        return self

    def _params_of(self, trial: TrialState) -> dict[str, Any]:
        return final_params(trial, self._state.fold_count) | self._tuner.settings.functions.as_params()

    def _cell_with(self, values: Mapping[str, Any]) -> str:
        """Returns the cell for any values, which need not be those of a trial."""
        params = {**self._space.fixed, **values, "eval_metric": self.metric or self._space.fixed.get("eval_metric")}
        trial = TrialState(-1, {name: value for name, value in params.items() if value is not None})
        workers = self._state.trials[-1].workers if self._state.trials else len(self._state.workers) or 1
        return self._template.cell(self._params_of(trial), workers)

    def _live_view(self) -> View:
        if not self._open_ended:
            return open_view(False, self.stop, True, panel.look(self._best_cell))
        from ..views.search.console import Console

        return Console(self, self._space, panel.look(self._best_cell))

    def _request(self, request: TrialRequest) -> Search:
        if not self._open_ended or self._tuner.done.is_set():
            raise ParameterError("This search takes no more trials. Run %%xgb_tune again; with --storage it continues.")
        self._interrupts.forget()
        self._tuner.request(request)
        return self

    def __repr__(self) -> str:
        return text.summary(self._state)

    def _repr_html_(self) -> str:
        return panel.final_html(self._state, self._best_cell())

    def _best_cell(self) -> str:
        return self.cell() if self._state.best else ""
