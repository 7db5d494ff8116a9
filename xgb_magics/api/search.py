"""A search for parameters, while it goes on and afterwards."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.errors import ParameterError
from ..model.model import Model
from ..monitor import frames
from ..monitor.search import SearchState, TrialState
from ..tuning.requests import TrialRequest
from ..tuning.space import Space, check_space, check_values
from ..tuning.tuner import Tuner
from ..tuning.winner import final_params
from ..views.search import panel, text
from .cells import Recipe
from .handle import Handle

if TYPE_CHECKING:
    import optuna
    import plotly.graph_objects as go


class Search(Handle):
    """What ``tune`` returns."""

    _state: SearchState

    def __init__(self, tuner: Tuner, space: Space, recipe: Recipe, open_ended: bool) -> None:
        super().__init__(tuner)
        self._tuner = tuner
        self._space = space
        self._recipe = recipe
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
        return list(filter(None, [state.task, state.mode, *state.reasons, *state.notes]))

    def cell(self, trial: int | None = None) -> str:
        """The ``%%xgb_train`` cell that reproduces a trial: by default, the best."""
        number = self.best_trial if trial is None else trial
        found = next((each for each in self._state.trials if each.number == number), None)
        if found is None:
            raise ParameterError(
                f"This search has no {'complete trial' if trial is None else f'trial {trial}'}. See its .trials."
            )
        return self._recipe.cell(self._params_of(found), found.workers)

    def plot(self, *kinds: str) -> go.Figure:
        """A plotly figure of ``history``, ``importances`` and ``parallel``, or of the kinds named."""
        from ..views.search.charts import search_figure

        return search_figure(self._state, self.study, kinds)

    def train(self, params: Mapping[str, Any]) -> Search:
        """The panel's "Train this": queues one trial. A parameter with a range that it leaves out is drawn."""
        return self._request(TrialRequest(self._space, 1, None, [check_values(params)], by_hand=True))

    def search(
        self, trials: int | None = None, *, timeout: float | None = None, space: Mapping[str, Any] | None = None
    ) -> Search:
        """The panel's "Search". ``space`` pins parameters or changes their ranges. With no limit, stop it yourself."""
        changed = self._space
        if space:
            check_values(dict.fromkeys(space, 0))
            changed, _ = check_space(space, {**changed.fixed, **changed.ranges}, has_candidates=True)
        return self._request(TrialRequest(changed, trials, timeout))

    def release(self) -> None:
        """Stops, scores the test set, lets the workers go, and turns the panel into its summary."""
        self._state.stopping = self._state.busy
        self._tuner.release()

    def wait(self, timeout: float | None = None) -> Search:
        """Blocks until the search has ended or is idle, or for ``timeout`` seconds. Raises its error if it failed."""
        self._wait(self._tuner.rested, timeout=timeout)
        return self

    def _params_of(self, trial: TrialState) -> dict[str, Any]:
        return final_params(trial, self._state.folds) | self._tuner.settings.functions.as_params()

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
