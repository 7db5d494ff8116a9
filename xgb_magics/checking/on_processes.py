"""The check without Spark: the real run, with workers as processes on this machine."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ..cluster.answers import Answer, ask_this_machine
from ..core import protocol
from ..core.functions import Function
from ..data.in_memory import arrow_input
from ..model.model import Model
from ..monitor.listener import events_into
from ..monitor.state import RunState
from ..training.controller import Controller
from ..training.dataset.splitting import Holdouts
from ..training.events import Events
from ..training.group import WorkerGroup
from ..training.launch import Backend, RunContext
from ..training.launchers.processes import ProcessLauncher, this_machine
from ..training.params.validation import Settings, check_params, with_safeguards
from ..training.sources.memory import MemorySource
from .data import VALID, Job
from .target import StartedRun, Target

_HOLDOUTS = Holdouts(("valid",))


class ProcessTarget(Target):
    place = "Without Spark, on this machine"

    def __init__(self, device: str, workers: int | None) -> None:
        answers = ask_this_machine()
        self._slots = max(workers or 2, answers[0].gpus)
        super().__init__(this_machine(self._slots), answers, device, workers)

    def ask_again(self) -> Sequence[Answer]:
        return ask_this_machine()

    def start(self, job: Job) -> StartedRun:
        settings = self._settings(job)
        state = RunState(job.label, settings.rounds)
        controller = Controller(self._backend(job), _HOLDOUTS, settings, events_into(state))
        controller.start()
        return controller, state

    def search(self, job: Job, candidates: Sequence[Mapping[str, Any]]) -> list[float]:
        """Runs only the workers' side of a side-by-side search, since the driver's side needs Optuna."""
        settings = replace(self._settings(job), side_by_side="on")
        with contextlib.closing(WorkerGroup(self._backend(job), _HOLDOUTS, True, RunContext(Events()))) as group:
            dataset, metric = group.open(settings, lambda *_: True), job.params["eval_metric"]
            trials = [dataset.native({**settings.booster, **candidate}) for candidate in candidates]
            commands = [protocol.RunTrial(params, settings.rounds, None, None, metric, 0) for params in trials]
            return [group.launch.pool.ask(command, protocol.TrialResult)[-1].value for command in commands]

    def transform(self, model: Model, rows: pd.DataFrame, shap: bool) -> pd.DataFrame:
        return model.transform(rows, device=self.layout.device, shap=shap)

    def _settings(self, job: Job) -> Settings:
        # The workers have this package, so the function can go by its name.
        function = job.objective and Function(job.objective.__name__, pickle.dumps(job.objective), native=True)
        params, workers = {**job.params, "obj": function}, self.layout.workers
        settings = check_params(
            params, workers=workers, device=self.training_device, has_valid=True, start=job.init_model
        )
        return with_safeguards(settings, job.external_memory, retries=0)

    def _backend(self, job: Job) -> Backend:
        rows = arrow_input(job.table, job.label, job.features, role=job.table[VALID].to_numpy(), group=job.group)
        return Backend(MemorySource(*rows), ProcessLauncher(self._slots))
