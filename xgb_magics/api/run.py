"""``Run``, the result of ``train``, while it goes on and afterwards."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..evaluation.attribution import attribute
from ..inference.scorer import Scorer
from ..model.model import Model
from ..monitor import frames
from ..monitor.advice import advise
from ..monitor.monitor import Monitor
from ..monitor.state import RunState
from ..schema.samples import Sample
from ..storage.outputs import PAGE
from ..training.controller import Controller
from ..training.per_group.controller import GroupsController
from ..training.records import Status
from ..views import panel, text
from ..views.live import View, open_view
from .waiting.handle import Handle

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Run(Handle[RunState]):
    """What ``train`` returns.

    Example:
        >>> run = xgb_magics.train(loans, "defaulted", valid=0.2)
        >>> run.metrics["valid"], run.model
    """

    def __init__(self, controller: Controller | GroupsController, monitor: Monitor[RunState]) -> None:
        super().__init__(controller, monitor)
        self._controller = controller

    @property
    def status(self) -> Status:
        """``running``, ``finished``, ``stopped`` or ``failed``."""
        return self._state.status

    @property
    def model(self) -> Model | None:
        """None until boosting has ended. A run that was stopped or failed has the trees that it had got to, if any."""
        return self._controller.model

    @property
    def params(self) -> dict[str, Any]:
        """The parameters as used, under XGBoost's native names."""
        return {**self._state.params, **self._controller.settings.functions.as_params()}

    @property
    def best_round(self) -> int | None:
        """The round, counted from 1, with the best validation metric. Of folds, it is their mean."""
        return self._state.best_round

    @property
    def notes(self) -> list[str]:
        """What was chosen for the user and why, and anything worth a second look."""
        state = self._state
        return list(filter(None, [state.task, *self._new_reasons(), *state.notes]))

    @property
    def advice(self) -> list[str]:
        """What the measurements say is worth changing, each with its setting."""
        return [str(advice) for advice in advise(self._state)]

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round: ``round``, ``seconds`` and a column such as ``valid-logloss`` for each curve."""
        return frames.history(self._state)

    @property
    def folds(self) -> pd.DataFrame:
        """A row for each fold: ``fold``, ``rows``, ``train_rows``, ``rounds``, any times, and each metric."""
        return frames.folds(self._state)

    @property
    def selection(self) -> pd.DataFrame:
        """Under ``select``, a row for each step: ``features``, the metric, those ``dropped``, and ``chosen``."""
        return frames.selection(self._state)

    @property
    def groups(self) -> pd.DataFrame:
        """Under ``per``, a row for each group that has ended: its key, rows, rounds, metrics, seconds and any error."""
        return frames.groups(self._state)

    @property
    def timings(self) -> pd.DataFrame:
        """A row for each Spark stage and each phase of each worker, in seconds since the run began."""
        return frames.timings(self._state)

    def plot(self, *kinds: str) -> go.Figure:
        """A plotly figure of everything that this run has, or of the kinds named.

        Args:
            *kinds: ``curves``, ``roc``, ``precision_recall``, ``confusion``, ``residuals``, ``importances``,
                ``timeline`` and ``utilisation``. ``shap`` and ``dependence`` explain up to 1,000 training rows, and
                are drawn only when named.

        Example:
            >>> run.plot("curves", "roc").show()
        """
        from ..views.figures import kinds_in, run_figure
        from ..views.shap_charts import Explained

        model, state = self.model, self._state
        if model is None or not state.sample or not any(kind in ("shap", "dependence") for kind in kinds_in(kinds)):
            return run_figure(state, kinds)
        sample, predictor = Sample.from_bytes(state.sample), model.predictor
        contributions = predictor.with_scorer(predictor.spec("cpu", shap=True), Scorer.explain, sample.matrix, None)
        outputs, features = model.classes or model.outputs or (), predictor.metadata.features
        place = state.classes.index(state.base_rate[0]) if state.base_rate else len(outputs) // 2
        return run_figure(state, kinds, Explained(attribute(sample, contributions, features, place), features, outputs))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the panel and all figures as one page that needs no network.

        Args:
            path: the file to write.

        Example:
            >>> run.to_html("report.html")
        """
        from ..views.figures import report

        PAGE.write(path, report(self._state).encode())

    def wait(self, timeout: float | None = None) -> Run:
        """Blocks until the run has ended, and raises its error if it failed.

        An interrupt stops the run and keeps the trees. A second one forces the stop.

        Args:
            timeout: the most seconds to wait.

        Example:
            >>> model = xgb_magics.train(loans, "defaulted", background=True).wait().model
        """
        self._wait(self._controller.done, timeout=timeout)
        return self

    def _log_warnings(self) -> None:
        """A run with no number is one of the check's, whose data is odd on purpose."""
        if self._state.number:
            super()._log_warnings()

    def _live_view(self) -> View:
        return open_view(False, self.stop, True)

    def __repr__(self) -> str:
        return text.summary(self._state)

    def _repr_html_(self) -> str:
        return panel.final_html(self._state)
