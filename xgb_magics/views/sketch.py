"""The panels' charts, as SVG that needs no script. Shapes stretch with their box, and the labels are HTML.

So a chart fits any width, and its text survives where SVG is stripped. A plotly widget would send megabytes, and has
no static form.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..monitor.state import RoundState
from ..training.records import Fold

BOX = 1000


@dataclass(frozen=True)
class Path:
    d: str
    colour: str
    style: str = "line"


@dataclass(frozen=True)
class Tick:
    """A label on an axis. ``at`` is in percent of the box, from its left or its top."""

    at: float
    label: str


@dataclass(frozen=True)
class Key:
    """An entry in a legend."""

    colour: str
    label: str
    style: str = "line"


@dataclass(frozen=True)
class Plot:
    title: str
    paths: list[Path] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    x_ticks: list[Tick] = field(default_factory=list)
    y_ticks: list[Tick] = field(default_factory=list)


@dataclass(frozen=True)
class Curve:
    label: str
    colour: str
    points: Sequence[tuple[float, float]]
    style: str = "line"


def polyline(points: Iterable[tuple[float, float]]) -> str:
    """An SVG path through points from 0 to 1, with y upwards. A y that is not finite leaves a gap."""
    parts, down = [], False
    for x, y in points:
        if math.isfinite(y):
            # A stroke of no length still draws its cap, so a lone point shows.
            parts.append(f"{'L' if down else 'M'}{x * BOX:.0f} {(1 - y) * BOX:.0f}{'' if down else 'h0'}")
        down = math.isfinite(y)
    return "".join(parts)


def area(xs: Iterable[float], ys: Iterable[float]) -> str:
    """An SVG path that fills the area below a line. Each stretch of the line must end with a y that is not finite."""
    parts: list[str] = []
    stretch: list[tuple[float, float]] = []
    for x, y in zip(xs, ys, strict=True):
        if math.isfinite(y):
            stretch.append((x, y))
        elif stretch:
            parts.append(polyline([(stretch[0][0], 0), *stretch, (stretch[-1][0], 0)]) + "z")
            stretch = []
    return "".join(parts)


def box(left: float, right: float, top: float = 0.0, bottom: float = 1.0) -> str:
    """An SVG path for a rectangle. It has a minimum width, so that even the shortest event shows."""
    width = max((right - left) * BOX, 2)
    return f"M{min(left * BOX, BOX - width):.0f} {top * BOX:.0f}h{width:.0f}V{bottom * BOX:.0f}h-{width:.0f}z"


def round_values(low: float, high: float, most: int, least_step: float = 0.0) -> list[float]:
    """Values for ticks: the multiples of a step that is 1, 2 or 5 times a power of ten."""
    rough = max((high - low) / most, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def time_ticks(seconds: float, most: int) -> list[Tick]:
    unit, name = (1, "s") if seconds < 180 else (60, "min") if seconds < 3 * 3600 else (3600, "h")
    return [Tick(100 * value * unit / seconds, f"{value:g} {name}") for value in round_values(0, seconds / unit, most)]


def value_axis(values: Sequence[float]) -> tuple[float, float, list[Tick]]:
    """The low and high ends of an axis that holds the values with some room, and its ticks."""
    margin = max((max(values) - min(values)) * 0.06, max(map(abs, values)) * 1e-4) or 0.05
    low, high = min(values) - margin, max(values) + margin
    return low, high, [Tick(100 * (high - y) / (high - low), _tick_label(y)) for y in round_values(low, high, 5)]


def _tick_label(value: float) -> str:
    for unit, name in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if max(unit, 1e4) <= abs(value) < 1e15:
            return f"{value / unit:.5g}{name}"
    return f"{value:.6f}".rstrip("0") if 1e-6 <= abs(value) < 1e-4 else f"{value:.5g}"


def thinned(rounds: Sequence[RoundState], best: int | None, most: int) -> list[RoundState]:
    """About ``most`` rounds: evenly spaced, plus the first few, where curves are steep, the best and the last."""
    count = len(rounds)
    # A power of two, so that the points drawn do not change with every round.
    stride = 2 ** max(math.ceil(math.log2(max(count, 1) / most)), 0)
    early = (2**power for power in range(stride.bit_length()))
    wanted = {*range(stride, count, stride), *early, count, best or 1}
    return [rounds[number - 1] for number in sorted(wanted) if 0 < number <= count]


def fold_points(fold: Fold, metric: str, most: int) -> list[tuple[int, float]]:
    count = len(fold.curve)
    numbers = {*range(1, count, -(-count // most)), *(2**power for power in range(count.bit_length())), count}
    return [(number, fold.curve[number - 1][metric]) for number in sorted(numbers)]


def curves_plot(title: str, curves: Sequence[Curve], last_round: float, best: int | None = None) -> Plot:
    """A plot by round, from 0 to ``last_round``, with a vertical line at the ``best`` one."""
    keys = [Key(curve.colour, curve.label, curve.style) for curve in curves if curve.label]
    values = [value for curve in curves for _, value in curve.points if math.isfinite(value)]
    if not values:
        return Plot(title, keys=keys)
    low, high, y_ticks = value_axis(values)
    right = max(last_round, 2)
    paths = [_path(curve, 0, right, low, high) for curve in curves]
    if best is not None:
        paths.insert(0, Path(polyline([(best / right, 0), (best / right, 1)]), "currentColor", "marker"))
        keys.append(Key("currentColor", f"best round {best:,}", "marker"))
    x_ticks = [Tick(100 * x / right, f"{x:,.0f}") for x in round_values(0, right, 6, 1)]
    return Plot(title, paths, keys, x_ticks, y_ticks)


def xy_plot(title: str, curves: Sequence[Curve], x_labels: Mapping[float, str] | None = None) -> Plot:
    """A plot whose axes both fit the points. ``x_labels`` are ticks by their x, on the points' own scale.

    A curve with no label is left out of the legend.
    """
    keys = [Key(curve.colour, curve.label, curve.style) for curve in curves if curve.label]
    points = [point for curve in curves for point in curve.points if all(map(math.isfinite, point))]
    if not points:
        return Plot(title, keys=keys)
    low, high, y_ticks = value_axis([y for _, y in points])
    left, right, across = value_axis([x for x, _ in points])
    x_ticks = [Tick(100 - tick.at, tick.label) for tick in across]
    if x_labels is not None:
        x_ticks = [Tick(100 * (x - left) / (right - left), label) for x, label in x_labels.items()]
    return Plot(title, [_path(curve, left, right, low, high) for curve in curves], keys, x_ticks, y_ticks)


def _path(curve: Curve, left: float, right: float, low: float, high: float) -> Path:
    scaled = [((x - left) / (right - left), (y - low) / (high - low)) for x, y in curve.points if math.isfinite(x)]
    line = "".join(polyline([point]) for point in scaled) if curve.style == "dots" else polyline(scaled)
    return Path(line, curve.colour, curve.style)
