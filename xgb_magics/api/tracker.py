"""Logs a run or a search to MLflow when it has ended. A failure is a note or, under --register, an error."""

from __future__ import annotations

import math
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .. import __version__
from ..core.errors import KEPT_IN, ModelError, ParameterError, reason_of, shorten
from ..evaluation.report import Report
from ..model.export.to_mlflow import (
    PendingEvaluation,
    active_or_new_run,
    check_names,
    legal_key,
    log_figures,
    log_model,
    log_sources,
    register,
)
from ..model.model import Model
from ..model.registry import import_mlflow
from ..monitor import frames
from ..monitor.monitor import Monitor
from ..monitor.search import SearchState
from ..monitor.state import RunState
from ..training.events import Note, Reason
from ..training.work import Work
from ..views.search import panel
from ..views.text import warning_lines

TAG = "xgb_magics.version"
WARNINGS_TAG = "xgb_magics.warnings"
_DESCRIPTION = "mlflow.note.content"
_LONGEST_TAG = 4000
_STATUS = {"finished": "FINISHED", "complete": "FINISHED", "failed": "FAILED"}
# A metric's name, value, step, and seconds since the run began.
Point = tuple[str, float, int, float]


def start_tracking(wanted: bool | None, register: str | None, name: str) -> Tracker | None:
    """Starts an MLflow run if one is wanted. Call it on the user's thread, where MLflow keeps its active run."""
    if register is not None and wanted is False:
        raise ParameterError("--register needs MLflow. Leave --no-mlflow out.")
    if wanted is False or not (wanted or register is not None or _is_run_active()):
        return None
    check_names(mlflow := import_mlflow(), register)
    try:
        return Tracker(mlflow, register, name)
    except Exception as error:
        raise ParameterError(
            f"MLflow cannot start a run: {reason_of(error, 300)}. Correct that, or add --no-mlflow."
        ) from error


def _is_run_active() -> bool:
    return "mlflow" in sys.modules and import_mlflow(needs_logging=False).active_run() is not None


def log_evaluation(wanted: bool | None, report: Report, model: Model) -> str | None:
    """Logs to the active MLflow run or, if ``wanted``, a new one, and returns its id. The model keeps the figures."""
    figures = {**report.metrics, "rows": report.rows, "best_threshold": (report.best or {}).get("threshold", math.nan)}
    figures |= {f"{row.metric}-difference": row.difference for row in report.comparison.itertuples()}
    model.evaluations.append(
        evaluated := PendingEvaluation({key: figure for key, figure in figures.items() if math.isfinite(figure)})
    )
    if wanted is False or not (wanted or _is_run_active()):
        return None
    from ..views.evaluation.page import page

    try:
        mlflow = import_mlflow()
        with active_or_new_run(mlflow) as run:
            client, (run_id, name) = (
                mlflow.MlflowClient(),
                log_figures(mlflow, evaluated, run.info.run_id, model.mlflow_id),
            )
            model.evaluations[-1] = PendingEvaluation(evaluated.figures, (run_id, name))
            if report.warnings:
                client.set_tag(run_id, f"xgb_magics.{name}.warnings", "\n".join(report.warnings)[:_LONGEST_TAG])
            client.log_text(run_id, page(report), f"{name}.html")
    except Exception as error:  # noqa: BLE001
        report.notes.append(f"MLflow did not take the evaluation: {shorten(str(error), 300)}")
        return None
    report.notes.append(f"Logged to MLflow run {run_id}, as {name}.html.")
    return run_id


class Tracker:
    """The user's active run takes the first training. Later ones get child runs, as parameters cannot be changed."""

    def __init__(self, mlflow: Any, register: str | None, name: str) -> None:
        self._mlflow, self._client, self._register = mlflow, mlflow.MlflowClient(), register
        active = mlflow.active_run()
        self._is_ours = active is None or TAG in self._client.get_run(active.info.run_id).data.tags
        if self._is_ours:
            with mlflow.start_run(run_name=name or None, nested=active is not None) as active:
                pass
            self._client.update_run(active.info.run_id, status="RUNNING")
        self.run_id: str = active.info.run_id
        self._experiment = active.info.experiment_id
        self._client.set_tag(self.run_id, TAG, __version__)

    def finish(self, work: Work, monitor: Monitor[RunState], params: Mapping[str, Any], model: Model | None) -> None:
        monitor.apply(Reason(f"MLflow run {self.run_id}."))
        state, fingerprint = monitor.state, monitor.state.fingerprint or 0
        steps: dict[str, Callable[[], object]] = {
            "the parameters and metrics": lambda: self._log(
                self.run_id, state, {**state.flags, **params}, _points(state)
            ),
            "the warnings": lambda: self._log_warnings(state),
            "the trials": lambda: self._log_trials(state),
            "the dataset": lambda: log_sources(self._mlflow, model, self.run_id, fingerprint) if model else None,
            "the model": lambda: self._log_model(monitor, model) if model else None,
            "the report": lambda: self._log_report(monitor.state),
            "the status": lambda: self._end(self.run_id, state.status) if self._is_ours else None,
        }
        for what, step in steps.items():
            try:
                step()
            except Exception as error:  # noqa: BLE001
                said = (
                    str(error)
                    if isinstance(error, ModelError)
                    else f"MLflow did not take {what}: {shorten(str(error), 300)}"
                )
                monitor.apply(Note(said, goes_on_top=True))
                if what == "the model" and self._register and work.error is None:
                    work.error = ModelError(f"{said.rstrip('.')}. The model is {KEPT_IN}.")

    def _log(self, run_id: str, state: RunState, params: Mapping[str, Any], points: Iterable[Point]) -> None:
        entities, taken = self._mlflow.entities, self._client.get_run(run_id).data.params
        named = {legal_key(name.lstrip("-")): shorten(str(value), 500) for name, value in params.items()}
        self._client.log_batch(
            run_id,
            [
                entities.Metric(legal_key(name), value, int((state.began_at + at) * 1000), step)
                for name, value, step, at in points
                if math.isfinite(value)
            ],
            # MLflow cannot change a parameter, so those that the user has logged are left as they are.
            [entities.Param(name, value) for name, value in named.items() if name not in taken],
            synchronous=True,
        )

    def _log_warnings(self, state: RunState) -> None:
        """Logs the warnings as a tag, and at the top of the run's page unless the user has described the run."""
        if text := _warnings(state):
            self._client.set_tag(self.run_id, WARNINGS_TAG, text)
            if _DESCRIPTION not in self._client.get_run(self.run_id).data.tags:
                # MLflow reads it as Markdown, in which an indented line stays text.
                self._client.set_tag(self.run_id, _DESCRIPTION, textwrap.indent(text, "    "))

    def _log_trials(self, state: RunState) -> None:
        for trial in state.trials if isinstance(state, SearchState) else ():
            if trial.start is None:
                continue
            assert isinstance(state, SearchState)
            tags = {"mlflow.parentRunId": self.run_id, "state": trial.state, "error": trial.error}
            began = state.began_at + trial.start
            child = self._client.create_run(self._experiment, int(began * 1000), tags, f"trial {trial.number}")
            points = [(f"valid-{state.metric}", value, number, trial.start) for number, value in trial.curve]
            points += [] if trial.value is None else [("value", trial.value, 0, trial.start + trial.seconds)]
            self._log(child.info.run_id, state, trial.params, points)
            self._end(child.info.run_id, trial.state, began + trial.seconds)

    def _log_model(self, monitor: Monitor[RunState], model: Model) -> None:
        address, state = log_model(self._mlflow, model, self.run_id), monitor.state
        if not self._register:
            return
        if state.status == "finished":
            said = f"Registered as {register(self._mlflow, address, self._register, warned=_warnings(state))}."
        else:
            why = "was stopped" if state.status == "stopped" else "failed"
            said = f"The model is logged and not registered, as the run {why} before its end."
        monitor.apply(Note(said, goes_on_top=True))

    def _log_report(self, state: RunState) -> None:
        from ..views.figures import report

        page = panel.final_html(state, "") if isinstance(state, SearchState) else report(state)
        self._client.log_text(self.run_id, page, "report.html")
        self._client.log_text(self.run_id, frames.timings(state).to_csv(index=False), "timings.csv")
        if len(folds := frames.folds(state)):
            self._client.log_text(self.run_id, folds.to_csv(index=False), "folds.csv")

    def _end(self, run_id: str, status: str, at: float | None = None) -> None:
        self._client.set_terminated(run_id, _STATUS.get(status, "KILLED"), int((at or time.time()) * 1000))


def _warnings(state: RunState) -> str:
    return "\n".join(warning_lines(state))[:_LONGEST_TAG]


def _points(state: RunState) -> Iterator[Point]:
    for entry in state.rounds:
        for name, scores in entry.scores.items():
            yield from ((f"{name}-{metric}", value, entry.number, entry.at) for metric, value in scores.items())
    figures = {f"final-{name}-{metric}": v for name, scores in state.metrics.items() for metric, v in scores.items()}
    figures |= {f"rows-{name}": count for name, count in state.rows.items()} | {"seconds": state.seconds}
    for phase, spans in frames.timings(state).groupby("phase"):
        by_place = spans.groupby("where")["seconds"].sum()
        # Stages follow each other, and workers run at once.
        figures[f"seconds-{phase}"] = by_place.sum() if by_place.index[0].startswith("stage") else by_place.max()
    yield from ((name, float(value), 0, state.seconds) for name, value in figures.items())
