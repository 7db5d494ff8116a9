"""A search's panel as HTML. The live one has a fixed height, and both it and the final one are bounded in size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from ...monitor.search import SearchState
from ...tuning.records import TrialState, thin
from ...tuning.space import USUAL
from .. import palette, text
from ..panel import Look, render
from ..sketch import Curve, Key, Path, Plot, curves_plot, polyline, time_ticks, value_axis
from ..timeline import evenly_spaced, usage_lanes
from . import text as search_text
from .text import score, value_text

EARLIER_CURVES = 30
LIVE_ROWS = 5
FINAL_ROWS = 10
MOST_COLUMNS = 8
MOST_DOTS = 300
_SHORT = {"min_child_weight": "min_child", "colsample_bytree": "colsample"}


def look(best_cell: Callable[[], str]) -> Look:
    return Look(
        search_text.progress_line,
        search_text.summary,
        search_text.share,
        _usage_html,
        live_html,
        lambda state: final_html(state, best_cell()),
        lambda state: "Stop and keep the best model" if state.best else "Stop",
    )


def _usage_html(state: SearchState) -> Markup:
    lanes = [lane for lane in usage_lanes(state, max(state.seconds, 0.1)) if lane.paths][:2]
    return Markup(render("usage.html", lanes=lanes))


def live_html(state: SearchState, lanes: Markup | None = None) -> str:
    failures = search_text.failures(state, state.earlier_trials)
    remarks = [*filter(None, [text.alert(state)]), *failures, *reversed(state.plain_notes)]
    warnings = [] if text.alert(state) else state.warnings[:1]
    return render(
        "search_live.html",
        tick=state.seconds // 5 if state.busy else None,
        share=search_text.share(state) if state.busy else 0,
        warnings=warnings,
        notes=[] if warnings else remarks[:1],
        more=max(len(remarks) + len(state.warnings) - 1, 0),
        lanes=lanes or _usage_html(state),
        **_shared(state, LIVE_ROWS),
    )


def final_html(state: SearchState, cell: str) -> str:
    names = list(dict.fromkeys(name for scores in state.metrics.values() for name in scores))[:12]
    return render(
        "search_final.html",
        warnings=state.warnings[: text.MOST_NOTES],
        notes=[*state.plain_notes[: text.MOST_NOTES], *search_text.failures(state)],
        metrics=[[name, *(score(scores.get(metric)) for metric in names)] for name, scores in state.metrics.items()],
        metric_names=["", *names],
        cell=cell,
        lanes=_usage_html(state),
        **_shared(state, FINAL_ROWS),
    )


def _shared(state: SearchState, rows: int) -> dict[str, Any]:
    """The values that the live and the final template share. The leaderboard has that many ``rows``."""
    ranked = state.ranked()
    latest, listed = state.latest if state.status == "running" else None, ranked[:rows]
    if latest is not None and all(trial is not latest for trial in listed):
        listed = [*ranked[: rows - 1], latest]
    compared = [*listed, *ranked[:50], *search_text.running(state)]
    names = state.varied(compared) or [name for trial in listed[:1] for name in trial.params if name in USUAL]
    columns = [name for name in names if name != "num_boost_round"][:MOST_COLUMNS]
    idle = state.status == "running" and not state.busy
    return {
        "badge": "idle" if idle else state.status,
        "title": state.title,
        "headline": search_text.outcome(state),
        "facts": search_text.facts(state),
        "curves": _curves(state, ranked),
        "history": _history(state),
        "header": ["Trial", state.metric or "Score", "Rounds", *(_SHORT.get(name, name) for name in columns)],
        "board": [_row(trial, columns, state, trial is latest) for trial in listed],
        "marked": next((place for place, trial in enumerate(listed) if trial is latest), None),
    }


def _row(trial: TrialState, columns: list[str], state: SearchState, is_latest: bool) -> list[str]:
    outcome = "" if trial.outcome == "complete" else trial.outcome
    marks = ["latest" if is_latest else "", "by hand" if trial.by_hand else "", outcome]
    value = score(trial.value)
    if is_latest and state.best and trial is not state.best:
        value += f" ({(trial.value or 0) - (state.best.value or 0):+.2g})"
    name, rounds = " · ".join(filter(None, [str(trial.number), *marks])), f"{trial.rounds_kept or trial.rounds:,}"
    return [name, value, rounds, *(value_text(trial.params.get(column)) for column in columns)]


def _curves(state: SearchState, ranked: list[TrialState]) -> Plot:
    running, best = search_text.running(state)[:8], state.best
    half = EARLIER_CURVES // 2
    latest = sorted(ranked, key=lambda trial: trial.number)[-half:]
    earlier = {trial.number: trial for trial in (*ranked[:half], *latest) if trial is not best}
    curves = [Curve("earlier", palette.GREY, trial.curve, "faint") for trial in earlier.values()]
    curves += [Curve("best", palette.BLUE, best.curve)] if best else []
    curves += [Curve("running", palette.ORANGE, thin(trial.curve)) for trial in running]
    last = max((curve.points[-1][0] for curve in curves if curve.points), default=0)
    # The first rounds are far from where trials differ, and would flatten the rest.
    late = []
    for curve in curves:
        late += [y for x, y in curve.points if math.isfinite(y) and (x > last / 8 or x == curve.points[-1][0])]
    if not late:
        return Plot("")
    low, high = min(late), max(late)
    inside = [replace(curve, points=[(x, y) for x, y in curve.points if low <= y <= high]) for curve in curves]
    plot = curves_plot(f"Valid {state.metric}", inside, last)
    return replace(plot, keys=list(dict.fromkeys(plot.keys)))


def best_so_far(state: SearchState) -> list[tuple[float, TrialState, float]]:
    """For each complete trial in the order that they ended: when, the trial, and the best value by then."""
    ended = [(0 if t.start is None else t.start + t.seconds, t) for t in state.trials if t.state == "complete"]
    ended.sort(key=lambda pair: pair[0])
    bests = itertools.accumulate((trial.value or 0.0 for _, trial in ended), max if state.maximize else min)
    return [(at, trial, best) for (at, trial), best in zip(ended, bests, strict=True)]


def _history(state: SearchState) -> Plot:
    steps = best_so_far(state)
    if not steps:
        return Plot("")
    # The axis ends soon after the last trial, and not now, as a panel may have been open for hours.
    end, values = max(steps[-1][0] * 1.08, 1), [trial.value or 0.0 for _, trial, _ in steps]
    low, high, y_ticks = value_axis(values)

    def place(at: float, value: float) -> tuple[float, float]:
        return at / end, (value - low) / (high - low)

    records = [(at, best) for at, trial, best in steps if trial.value == best][-MOST_DOTS:]
    untils = [*(at for at, _ in records[1:]), end]
    line = [place(x, best) for (at, best), until in zip(records, untils, strict=True) for x in (at, until)]
    dots = "".join(polyline([place(at, trial.value or 0.0)]) for at, trial, _ in evenly_spaced(steps, MOST_DOTS))
    return Plot(
        "Best over time",
        [Path(dots, palette.GREY, "dots"), Path(polyline(line), palette.BLUE)],
        [Key(palette.GREY, "complete trial", "dots")],
        time_ticks(end, 4),
        y_ticks,
    )
