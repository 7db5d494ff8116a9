"""The tuning panel: a search's dashboard, with controls under it. A handler only queues a request."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import ipywidgets
from IPython.display import display

from ...core.errors import XGBMagicsError
from ...monitor.search import SearchState
from ...tuning.requests import MOST_TRIALS
from ...tuning.space import USUAL, Space
from ..dashboard import Dashboard
from ..panel import Look, render
from . import text
from .knobs import knobs_for

MOST_LISTED = 100


class Commands(Protocol):
    def train(self, params: Mapping[str, Any]) -> object: ...

    def search(self, trials: int | None, *, space: Mapping[str, Any] | None) -> object: ...

    def stop(self) -> None: ...

    def release(self) -> None: ...

    def cell(self, trial: int | None) -> str: ...


class Console(Dashboard):
    def __init__(self, commands: Commands, space: Space, look: Look) -> None:
        super().__init__(commands.stop, True, look)
        self._commands = commands
        # Here, where a fault is raised: in a drawing it would be swallowed, and leave no controls.
        self._knobs = knobs_for(space)
        self._state: SearchState | None = None
        self._listed: tuple[int, int] = (0, 0)
        self._relisting = False
        self._drawn: object = None
        self._saved: Any = None
        self._saved_trials = 0

    def update(self, state: Any) -> None:
        self._state = state
        # An idle panel has nothing new to draw, and may stay open for hours.
        seen = None if state.busy else (state.step, len(state.trials), len(state.notes))
        if seen is not None and seen == self._drawn:
            return
        self._drawn = seen
        super().update(state)
        self._list_trials(state)
        if not state.busy and state.best and self._saved_trials != len(state.trials):
            self._saved_trials = len(state.trials)
            # A notebook that is saved while the panel is open keeps no widget, but keeps this.
            title = "<summary>The results so far, as saved with the notebook</summary>"
            page = f"<details>{title}{self._look.final(state)}</details>"
            self._saved.update({"text/plain": text.best_line(state), "text/html": page}, raw=True)

    def close(self, state: Any, keep: bool) -> None:
        if self._saved is not None:
            self._saved.update({"text/plain": ""}, raw=True)
        super().close(state, keep)

    def _open(self, body: str) -> None:
        super()._open(body)
        self._saved = display({"text/plain": ""}, raw=True, display_id=True)

    def _make_footer(self) -> Any:
        commands = self._commands
        self._count = ipywidgets.BoundedIntText(20, min=1, max=MOST_TRIALS, layout={"width": "64px"})
        self._picker = ipywidgets.Dropdown(
            options=[("Load a trial", None)], layout={"width": "auto", "flex": "1 1 0", "min_width": "0"}
        )
        self._picker.observe(lambda change: self._load(change["new"]), "value")
        self._message = ipywidgets.HTML()
        self._stop_button = self._button("Stop", commands.stop, "End the trials after this round, and keep them")
        self._use_button = self._button(
            "Use this", self._use, "Show the cell that trains the picked trial, or the best"
        )
        actions = [
            self._button("Train this", self._train, "One trial with the values above", "primary"),
            self._button("Search", self._search, "That many trials over the ticked ranges", "primary"),
            self._count,
            ipywidgets.Label("trials"),
            self._stop_button,
            self._picker,
            self._use_button,
            self._button("Release", commands.release, "Score the test set, free the cluster and keep a summary"),
        ]
        rows = [
            *(knob.row for knob in self._knobs),
            ipywidgets.HBox(actions, layout={"margin": "6px 0 0"}),
            self._message,
        ]
        return ipywidgets.VBox(rows, layout={"max_width": "960px", "margin": "6px 0 0"})

    def _update_footer(self, state: Any) -> None:
        self._stop_button.disabled = state.stopping or not state.busy
        self._use_button.disabled = state.best is None

    def _button(self, label: str, action: Callable[[], object], tooltip: str, style: str = "") -> Any:
        def click(_: object) -> None:
            self._message.value = ""
            try:
                action()
            except XGBMagicsError as error:
                self._message.value = render("cell.html", words=str(error), cell="")

        button = ipywidgets.Button(description=label, tooltip=tooltip, button_style=style, layout={"width": "auto"})
        button.on_click(click)
        return button

    def _train(self) -> None:
        self._commands.train({knob.name: knob.value for knob in self._knobs})

    def _search(self) -> None:
        self._commands.search(self._count.value, space={knob.name: knob.wish for knob in self._knobs})

    def _use(self) -> None:
        cell = self._commands.cell(self._picker.value)
        which = "the best trial" if self._picker.value is None else f"trial {self._picker.value}"
        self._message.value = render(
            "cell.html", words=f"This trains {which}. Click it, copy it, and paste it into a cell.", cell=cell
        )

    def _load(self, number: int | None) -> None:
        trials = self._state.trials if self._state and not self._relisting else []
        for params in (trial.params for trial in trials if trial.number == number):
            for knob in self._knobs:
                knob.load(params.get(knob.name, USUAL[knob.name][1] if knob.name in USUAL else knob.value))

    def _list_trials(self, state: SearchState) -> None:
        ended = [trial for trial in state.trials if trial.state in ("complete", "pruned")]
        if self._listed == (len(ended), len(state.trials)):
            return
        self._listed, picked = (len(ended), len(state.trials)), self._picker.value
        ranked = sorted(ended, key=lambda trial: trial.rank(state.maximize))
        listed = ranked[:MOST_LISTED] + [trial for trial in ranked[MOST_LISTED:] if trial.number == picked]
        labels = [f"Trial {t.number}: {text.score(t.value)}{' (pruned)' * (t.state == 'pruned')}" for t in listed]
        # New options reset the choice, and taking it back must not undo what the user has changed since.
        self._relisting = True
        try:
            self._picker.options = [("Load a trial", None), *zip(labels, (t.number for t in listed), strict=True)]
            self._picker.index = next((i + 1 for i, trial in enumerate(listed) if trial.number == picked), 0)
        finally:
            self._relisting = False
