"""The live panel under a notebook cell, made of stock ipywidgets, and its change into plain HTML at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.display import display

from ..monitor.state import RunState
from . import panel

# The timeline moves ever less as a run goes on.
SLOWEST_LANES_SECONDS = 2.0


class Dashboard:
    """In the ``background`` the cell has returned, so the kernel is free to take a widget's click."""

    def __init__(self, stop: Callable[[], None], background: bool, look: panel.Look) -> None:
        self._stop = stop
        self._background = background
        self._look = look
        self._handle: Any = None
        self._lanes_due = 0.0
        self._buttons: list[Any] = []
        self._root: Any = None

    def update(self, state: RunState) -> None:
        if state.seconds >= self._lanes_due:
            self._slow = self._look.slow(state)
            self._lanes_due = state.seconds + min(state.seconds / 10, SLOWEST_LANES_SECONDS)
        body = self._look.live(state, self._slow)
        if self._handle is None:
            self._open(body)
        self._body.value = body
        self._update_footer(state)

    def close(self, state: RunState, keep: bool) -> None:
        # The text comes first, so that the result outlives a fault in the drawing.
        bundle = {"text/plain": self._look.summary(state) if keep else ""}
        try:
            if keep:
                bundle["text/html"] = self._look.final(state)
        finally:
            if self._handle is not None:
                self._handle.update(bundle, raw=True)
                # nbclient saves the last state of every widget, closed or not.
                self._body.value = ""
                _close(self._root)
            elif keep:
                display(bundle, raw=True)

    def _open(self, body: str) -> None:
        self._body = ipywidgets.HTML(body, layout={"margin": "0", "width": "100%"})
        sheet = ipywidgets.HTML(panel.render("style.html"), layout={"display": "none"})
        self._root = ipywidgets.VBox([sheet, self._body, self._make_footer()])
        # By hand, because ipywidgets 7 ignores display_id.
        view = {"version_major": 2, "version_minor": 0, "model_id": self._root.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": "Training. The result will be here."}
        self._handle = display(bundle, raw=True, display_id=True)

    def _make_footer(self) -> Any:
        self._controls = ipywidgets.HTML()
        if self._background:
            self._buttons = [ipywidgets.Button(description=self._look.stop_label, layout={"width": "auto"})]
            self._buttons[0].on_click(lambda _: self._stop())
        return ipywidgets.HBox([*self._buttons, self._controls], layout={"height": "36px", "overflow": "hidden"})

    def _update_footer(self, state: RunState) -> None:
        label = self._look.stop_label
        self._controls.value = panel.render(
            "controls.html", label=label, stopping=state.stopping, background=self._background
        )
        for button in self._buttons:
            button.disabled = state.stopping


def _close(widget: Any) -> None:
    for part in (widget, widget.layout, getattr(widget, "style", None)):
        if part is not None:
            part.close()
    for child in getattr(widget, "children", ()):
        _close(child)
