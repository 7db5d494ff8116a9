"""A training run, while it goes on and afterwards."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..core.errors import ParameterError
from ..model.filesystem import folder_at, is_remote
from ..model.model import Model
from ..monitor import frames
from ..monitor.advice import advise
from ..monitor.state import Status
from ..training.controller import Controller
from ..views import panel, text
from ..views.live import View, open_view
from .handle import Handle

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Run(Handle):
    """What ``train`` returns.

    Example:
        >>> run = xgb_magics.train(loans, "defaulted", valid=0.2)
        >>> run.metrics["valid"], run.model
    """

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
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
        return self._state.params | self._controller.settings.functions.as_params()

    @property
    def best_round(self) -> int | None:
        """The round, counted from 1, with the best validation metric."""
        return self._state.best_round

    @property
    def notes(self) -> list[str]:
        """What was chosen for the user and why, and anything worth a second look."""
        state = self._state
        return list(filter(None, [state.task, *state.reasons, *state.notes]))

    @property
    def advice(self) -> list[str]:
        """What the measurements say is worth changing, each with its setting."""
        return [str(advice) for advice in advise(self._state)]

    @property
    def history(self) -> pd.DataFrame:
        """A row for each round: ``round``, ``seconds`` and a column such as ``valid-logloss`` for each curve."""
        return frames.history(self._state)

    @property
    def timings(self) -> pd.DataFrame:
        """A row for each Spark stage and each phase of each worker, in seconds since the run began."""
        return frames.timings(self._state)

    def plot(self, *kinds: str) -> go.Figure:
        """A plotly figure of everything that this run has, or of the kinds named.

        Args:
            *kinds: ``curves``, ``roc``, ``precision_recall``, ``confusion``, ``residuals``, ``importances``,
                ``timeline`` and ``utilisation``.

        Example:
            >>> run.plot("curves", "roc").show()
        """
        from ..views.figures import run_figure

        return run_figure(self._state, kinds)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the panel and all figures as one page that needs no network.

        Args:
            path: the file to write.

        Example:
            >>> run.to_html("report.html")
        """
        from ..views.figures import report

        page = report(self._state)
        try:
            if is_remote(path):
                folder, _, name = os.fspath(path).rpartition("/")
                folder_at(f"{folder}/").write({name: page.encode()})
            else:
                Path(path).expanduser().write_text(page, encoding="utf-8")
        except OSError as error:
            raise ParameterError(
                f"{os.fspath(path)!r} cannot be written: {error.strerror or error}. Choose another path."
            ) from error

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
