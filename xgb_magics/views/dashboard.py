"""The live panel under a notebook cell, made of stock ipywidgets, and its change into plain HTML at the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets
from IPython.display import display

from ..monitor.state import RunState
from . import panel, text

_HINT = '<span style="font-size:12px;opacity:.72">{}</span>'


class Dashboard:
    """``clickable`` says that the cell has returned, so the kernel is free to take a click."""

    def __init__(self, stop: Callable[[], None], clickable: bool) -> None:
        self._stop = stop
        self._clickable = clickable
        self._handle: Any = None
        self._widgets: list[Any] = []

    def update(self, state: RunState) -> None:
        if self._handle is None:
            self._open(state)
            return
        self._body.value = panel.live_html(state)
        self._show_controls(state)

    def close(self, state: RunState, keep: bool) -> None:
        # The text comes first, so that the result outlives a fault in the drawing.
        bundle = {"text/plain": text.summary(state) if keep else ""}
        try:
            if keep:
                bundle["text/html"] = panel.final_html(state)
        finally:
            if self._handle is not None:
                self._handle.update(bundle, raw=True)
                # nbclient saves the last state of every widget, closed or not.
                self._body.value = ""
            elif keep:
                display(bundle, raw=True)
            for widget in self._widgets:
                for part in (widget, widget.layout, getattr(widget, "style", None)):
                    if part is not None:
                        part.close()
            self._widgets.clear()

    def _open(self, state: RunState) -> None:
        self._body = ipywidgets.HTML(panel.live_html(state), layout={"margin": "0", "width": "100%"})
        self._button = ipywidgets.Button(description="Stop and keep the model", icon="stop", layout={"width": "auto"})
        self._button.on_click(lambda _: self._stop())
        self._hint = ipywidgets.HTML()
        controls = ipywidgets.HBox([self._button, self._hint], layout={"height": "34px"})
        sheet = ipywidgets.HTML(panel.style(), layout={"display": "none"})
        root = ipywidgets.VBox([sheet, self._body, controls])
        self._widgets = [root, sheet, self._body, controls, self._button, self._hint]
        # A front end counts its views in this trait, over the route that a click takes. If the count
        # arrives while the cell runs, so will a click. On other hosts it waits behind the cell.
        self._hint._view_count = 0
        self._show_controls(state)
        view = {"version_major": 2, "version_minor": 0, "model_id": root.model_id}
        bundle = {
            "application/vnd.jupyter.widget-view+json": view,
            "text/plain": "Training. The result will appear here.",
        }
        self._handle = display(bundle, raw=True, display_id=True)

    def _show_controls(self, state: RunState) -> None:
        works = self._clickable or bool(self._hint._view_count)
        self._button.layout.display = None if works else "none"
        self._button.disabled = state.stopping
        if state.stopping:
            hint = "Stopping after this round." + ("" if self._clickable else " Interrupt to stop at once.")
        else:
            hint = "" if works else "Interrupt the kernel to stop and keep the model."
        self._hint.value = _HINT.format(hint)
