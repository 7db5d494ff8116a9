"""The figures of a sample's SHAP values, for runs and for evaluations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.columns import Array, Feature, booster_types, input_names
from ..core.errors import shorten
from ..evaluation.attribution import Attribution, shown_values
from . import palette
from .charts import Chart, literal, ranked_bars, rows_axis

DRAWN_ROWS = 1000
SWARMS, DEPENDENCES, MOST_CATEGORIES = 12, 4, 12


@dataclass(frozen=True)
class Explained:
    """``outputs`` are the model's classes or outputs."""

    attribution: Attribution
    features: Sequence[Feature]
    outputs: Sequence[object]

    @property
    def unit(self) -> str:
        return (
            f"SHAP value for {literal(self.outputs[self.attribution.output], 20)}"
            if self.attribution.has_several
            else "SHAP value"
        )

    def strongest(self, count: int) -> list[tuple[str, bool, Array, Array, Array]]:
        """Each input's name, whether it is categorical, and its rows' values, those as shown, and contributions."""
        found, names, types = self.attribution, input_names(self.features), booster_types(self.features)
        places, values = found.places[:count], found.values[:count, :DRAWN_ROWS]
        columns = zip(places, values, shown_values(values, places, self.features), found.contributions, strict=False)
        return [
            (names[at], types[at] == "c", own, shown, parts[:DRAWN_ROWS])
            for at, own, shown, parts in columns
            if parts.any()
        ]


def shap_builders(explained: Explained | None) -> dict[str, Callable[[], list[Chart]]]:
    if explained is None:
        return {"shap": list, "dependence": list}
    return {"shap": lambda: overview(explained), "dependence": lambda: dependence(explained)}


def overview(explained: Explained) -> list[Chart]:
    found, names, traces = explained.attribution, input_names(explained.features), []
    sizes = [(names[place], found.mean_abs[place]) for place in found.places]
    strongest = explained.strongest(SWARMS)
    for row, (_, is_categorical, values, shown, parts) in enumerate(strongest):
        heights, is_ranked = row + _swarm(parts), ~np.isnan(values) & (not is_categorical)
        ordered = np.sort(values[is_ranked])
        ranks = (ordered.searchsorted(values[is_ranked]) + ordered.searchsorted(values[is_ranked], "right")) / (
            2 * len(ordered) or 1
        )
        scale = {
            "color": ranks.round(2).tolist(),
            "colorscale": [[0, palette.BLUE], [1, palette.RED]],
            "cmin": 0,
            "cmax": 1,
        }
        for own, colour in ((is_ranked, scale), (~is_ranked, {"color": palette.GREY})):
            traces.append(_dots(parts[own], heights[own], shown[own], "%{text}: %{x:.3g}", colour))
    y = rows_axis([literal(name) for name, *_ in strongest])
    x = {"title": f"{explained.unit} (red: high value, blue: low)", "zeroline": True, "zerolinecolor": palette.GREY}
    swarm = [Chart("SHAP value of each row", traces, x, y, 36 * len(strongest) + 10, wide=True)] if traces else []
    return [ranked_bars("Mean absolute SHAP value", sizes, "change in the margin", are_shares=False), *swarm]


def dependence(explained: Explained) -> list[Chart]:
    charts = []
    for name, is_categorical, values, shown, parts in explained.strongest(DEPENDENCES):
        title, colour = f"SHAP value by {literal(name, 30)}", {"color": palette.BLUE}
        if is_categorical:
            counts = Counter(shown.tolist())
            common = sorted(
                (value for value, _ in counts.most_common(MOST_CATEGORIES)), key=lambda v: -parts[shown == v].mean()
            )
            rows = np.array([common.index(value) if value in common else len(common) for value in shown])
            labels = [_label(value) for value in common] + ["all others"] * (len(counts) > len(common))
            dots = _dots(
                parts,
                rows + np.random.default_rng(0).uniform(-0.15, 0.15, len(rows)),
                shown,
                "%{text}: %{x:.3g}",
                colour,
            )
            y = rows_axis(labels)
            charts.append(Chart(title, [dots], {"title": explained.unit}, y, 24 * len(labels) + 10, wide=True))
        elif (known := ~np.isnan(values)).any():
            missing = "" if known.all() else f" (missing: {parts[~known].mean():+.2g})"
            dots = _dots(shown[known], parts[known], shown[known], "%{text}: %{y:.3g}", colour)
            charts.append(
                Chart(title, [dots], {"title": literal(shorten(name, 24)) + missing}, {"title": explained.unit}, 200)
            )
    return charts


def _label(value: Any) -> str:
    return (
        "missing" if value is None or value != value else literal(value if isinstance(value, str) else f"{value:.6g}")
    )


def _dots(x: Array, y: Array, shown: Array, hover: str, colour: dict[str, Any]) -> dict[str, Any]:
    points = {"x": x.tolist(), "y": y.round(4).tolist(), "text": list(map(_label, shown))}
    style = {"marker": {"size": 4, "opacity": 0.6, **colour}, "hovertemplate": f"{hover}<extra></extra>"}
    return {"type": "scatter", "mode": "markers", "showlegend": False, **points, **style}


def _swarm(values: Array) -> Array:
    """Offsets that spread the dots more where they are dense."""
    counts, edges = np.histogram(values.astype(np.float64), 50)
    density = counts[np.clip(edges.searchsorted(values) - 1, 0, 49)] / counts.max()
    return np.asarray(np.random.default_rng(0).uniform(-0.4, 0.4, len(values)) * np.sqrt(density))
