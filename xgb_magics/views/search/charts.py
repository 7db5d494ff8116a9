"""A search's figures, as plain data that ``figures`` draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import optuna
import plotly.graph_objects as go

from ...core.errors import ParameterError
from ...core.log import swallowed
from ...monitor.search import SearchState
from ...tuning.records import TrialState
from ...tuning.space import USUAL
from ...tuning.study import quietly
from .. import palette
from ..charts import Chart, literal, ranked_bars, trace
from ..figures import figure_of
from .panel import best_so_far
from .text import score, value_text

MOST_LINES = 200


def search_figure(state: SearchState, study: optuna.Study | None, kinds: Sequence[str]) -> go.Figure:
    if state.best is None or study is None:
        raise ParameterError("This search has no complete trial to draw. Wait for one, or see its .trials.")
    builders = {
        "history": lambda: history(state),
        "importances": lambda: importances(state, study),
        "parallel": lambda: parallel(state),
    }
    return figure_of("search", builders, kinds)


def _hover(trial: TrialState, names: Sequence[str]) -> str:
    lines = [f"trial {trial.number}: {score(trial.value)}"]
    lines += [f"{name} = {value_text(trial.params.get(name))}" for name in names]
    return "<br>".join(literal(line, 60) for line in lines)


def history(state: SearchState) -> list[Chart]:
    names, traces = state.varied(state.trials), []
    for kind, colour, symbol in (("pruned", palette.GREY, "x-thin-open"), ("complete", palette.ORANGE, "circle")):
        if trials := [trial for trial in state.trials if trial.state == kind]:
            numbers, values = [trial.number for trial in trials], [trial.value for trial in trials]
            style = {"mode": "markers", "marker": {"color": colour, "symbol": symbol, "size": 8}}
            hover = [_hover(trial, names) for trial in trials]
            traces.append(trace(kind, numbers, values, colour, text=hover, hoverinfo="text") | style)
    steps = best_so_far(state)
    records = sorted((trial.number, best) for _, trial, best in steps if trial.value == best)
    records.append((state.trials[-1].number, steps[-1][2]))
    line = {"color": palette.BLUE, "shape": "hv", "width": 2}
    traces.append(trace("best so far", [n for n, _ in records], [best for _, best in records], palette.BLUE, line=line))
    return [Chart("History", traces, "trial", literal(state.metric))]


def importances(state: SearchState, study: optuna.Study) -> list[Chart]:
    """The parameters' importances by PED-ANOVA, which measures how the best trials' values differ from the others'.

    It needs only the trials' order, so pruned trials count too, ranked behind those that got further.
    """
    known = {trial.number: trial for trial in study.get_trials(deepcopy=False)}
    judged = sorted(state.ranked(), key=lambda trial: -trial.rounds if trial.state == "pruned" else -math.inf)
    shares: dict[str, float] = {}
    # It needs several trials that have parameters in common.
    with swallowed("Ranking the parameters", ValueError, RuntimeError, AssertionError, IndexError), quietly():
        ranked = optuna.create_study()
        for place, trial in enumerate(known[each.number] for each in judged):
            ranked.add_trial(optuna.create_trial(params=trial.params, distributions=trial.distributions, value=place))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        shares = optuna.importance.get_param_importances(ranked, evaluator=evaluator)
    return [ranked_bars("Importance of parameters", list(shares.items()), "share")] if shares else []


def parallel(state: SearchState) -> list[Chart]:
    """Parallel coordinates, as plain lines. plotly's ``parcoords`` needs WebGL, and cannot share a figure."""
    trials = state.ranked()[:MOST_LINES]
    # Stopping a trial changes its num_boost_round. So that gets an axis only if it differs between most trials.
    lengths = {trial.params["num_boost_round"] for trial in trials}
    names = [name for name in state.varied(trials) if name != "num_boost_round" or len(lengths) > len(trials) / 2]
    if not names:
        return []
    axes = {name: _axis(name, [trial.params.get(name) for trial in trials]) for name in names}
    axes[state.metric] = _axis(state.metric, [trial.value for trial in trials])
    traces, positions = [], list(range(len(axes)))
    groups = {"pruned": (palette.GREY, 0.3), "complete": (palette.SKY, 0.8), "best": (palette.RED, 1.0)}
    for kind, (colour, opacity) in groups.items():
        members = [index for index, t in enumerate(trials) if kind == ("best" if t is state.best else t.state)]
        x = [place for _ in members for place in (*positions, None)]
        y = [height for index in members for height in (*(heights[index] for heights, _ in axes.values()), None)]
        hover = [text for index in members for text in [_hover(trials[index], names)] * (len(axes) + 1)]
        if members:
            traces.append(trace(kind, x, y, colour, opacity=opacity, text=hover, hoverinfo="text"))
    marks = [(place, *mark) for place, (_, ends) in enumerate(axes.values()) for mark in ends]
    labels = {"type": "scatter", "mode": "text", "showlegend": False, "hoverinfo": "skip"}
    traces.append(labels | dict(zip(("x", "y", "text"), map(list, zip(*marks, strict=True)), strict=True)))
    titles = list(map(literal, axes))
    x_axis = {"tickvals": positions, "ticktext": titles, "range": [-0.4, len(axes) - 0.6], "tickangle": -35}
    return [Chart("Parallel coordinates", traces, x_axis, {"visible": False}, height=300, wide=True, below=30)]


def _axis(name: str, values: list[Any]) -> tuple[list[float], list[tuple[float, str]]]:
    """One of the parallel axes: each value's height from 0 to 1, and the axis's labels with their heights."""
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        levels = sorted(set(map(value_text, values)))
        heights = {level: index / max(len(levels) - 1, 1) for index, level in enumerate(levels)}
        labels = [(1.14 * height - 0.07, literal(level)) for level, height in heights.items()]
        return [heights[value_text(value)] for value in values], labels
    is_log = getattr(USUAL.get(name, (None,))[0], "log", False) and min(values) > 0
    scaled = [math.log(value) if is_log else value for value in values]
    low, span = min(scaled), max(scaled) - min(scaled) or 1
    labels = [(-0.07, value_text(min(values))), (1.07, value_text(max(values)))]
    return [(value - low) / span for value in scaled], labels
