"""A row of controls for one parameter: its value, and whether and where to search it."""

from __future__ import annotations

import math
from typing import Any

import ipywidgets
import numpy as np

from ...core.ranges import Choice, Range
from ...tuning.space import USUAL, Dimension, Space
from .text import value_text

STOPS = 40


def knobs_for(space: Space) -> list[Knob]:
    """The ranges, then what is pinned and has a usual range to offer."""
    pinned = [name for name in USUAL if name not in space.ranges and (name in space.fixed or name == "num_boost_round")]
    spans = {**space.ranges, **{name: USUAL[name][0] for name in pinned}}
    return [Knob(name, span, space.starting_value(name), name in space.ranges) for name, span in spans.items()]


class Knob:
    """A slider moves in steps, but a value that was loaded into it stays exact until the slider is moved."""

    def __init__(self, name: str, span: Dimension, value: Any, searched: bool) -> None:
        self.name = name
        self._span = span
        self._exact: Any = None
        self._shown: Any = None
        wide = {"width": "auto", "flex": "1 1 0", "min_width": "0"}
        self._search = ipywidgets.Checkbox(searched, description="search", indent=False, layout={"width": "74px"})
        if isinstance(span, Choice):
            self._value = ipywidgets.Dropdown(options=[(str(each), each) for each in span.values], layout=wide)
            self._range = ipywidgets.Label(", ".join(map(str, span.values)), layout=dict(wide))
        else:
            reach = _reach(name, span)
            self._value = _slider(reach, wide)
            stops = [(value_text(stop), stop) for stop in _stops(reach, span)]
            self._range = ipywidgets.SelectionRangeSlider(options=stops, value=(span.low, span.high), layout=dict(wide))
        self._range.disabled = not searched
        self._search.observe(lambda change: setattr(self._range, "disabled", not change["new"]), "value")
        self.load(value)
        label = ipywidgets.Label(name, layout={"width": "132px"})
        self.row = ipywidgets.HBox([label, self._value, self._search, self._range])
        self.row.add_class("xgbm-knob")

    @property
    def value(self) -> Any:
        value = self._value.value
        if value == self._shown or isinstance(self._span, Choice):
            return self._exact if value == self._shown else value
        return round(value) if self._span.whole else float(f"{value:.3g}")

    @property
    def wish(self) -> Any:
        """For a search: its range, or the value that it is pinned at."""
        if not self._search.value:
            return self.value
        if isinstance(self._span, Choice):
            return self._span
        low, high = self._range.value
        return Range(low, high, self._span.log, self._span.whole)

    def load(self, value: Any) -> None:
        control = self._value
        if isinstance(self._span, Choice):
            if all(value != each for _, each in control.options):
                control.options = [*control.options, (str(value), value)]
            control.value = value
        elif isinstance(value, int | float):
            position = value if not self._span.log else math.log10(value) if value > 0 else control.min
            control.min, control.max = min(control.min, position), max(control.max, position)
            control.value = value
        self._exact, self._shown = value, control.value


def _reach(name: str, span: Range) -> Range:
    """The user's range, and the usual one where that is wider."""
    usual = USUAL.get(name, (span, None))[0]
    if not isinstance(usual, Range) or (span.log and usual.low <= 0):
        return span
    low, high = min(span.low, usual.low), max(span.high, usual.high)
    return Range(math.ceil(low), math.floor(high), span.log, True) if span.whole else Range(low, high, span.log)


def _slider(reach: Range, layout: dict[str, str]) -> Any:
    options: dict[str, Any] = {"layout": dict(layout), "continuous_update": False}
    if reach.log:
        low, high = math.log10(reach.low), math.log10(reach.high)
        form = ".0f" if reach.whole else ".3"
        return ipywidgets.FloatLogSlider(
            min=low, max=high, step=(high - low) / 100 or 1, readout_format=form, **options
        )
    if reach.whole:
        return ipywidgets.IntSlider(min=reach.low, max=reach.high, **options)
    step = 10.0 ** math.floor(math.log10((reach.high - reach.low) / 50 or 1))
    return ipywidgets.FloatSlider(min=reach.low, max=reach.high, step=step, readout_format=".3", **options)


def _stops(reach: Range, span: Range) -> list[float]:
    grid = (np.geomspace if reach.log else np.linspace)(reach.low, reach.high, STOPS + 1)
    stops = {round(stop) if reach.whole else float(f"{stop:.2g}") for stop in grid}
    inside = {value_text(stop): stop for stop in stops if reach.low <= stop <= reach.high}
    ends = {span.low, span.high}
    return sorted(ends | {stop for label, stop in inside.items() if label not in map(value_text, ends)})
