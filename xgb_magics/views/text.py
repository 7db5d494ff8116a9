"""A RunState in words: one line while it runs, and a summary when it has ended."""

from __future__ import annotations

from ..core.errors import listing, plural, shorten
from ..core.metrics import RANKED
from ..core.text.units import duration, number
from ..monitor.advice import advise
from ..monitor.state import RunState
from .output import notebook_shell

MOST_NOTES = 12


def is_approximate(state: RunState, metric: str) -> bool:
    return metric in (*RANKED, *state.averaged) and len(state.workers) > 1


def watched_metric(state: RunState) -> str | None:
    """The last one, which is the one that early stopping follows."""
    return next(reversed(state.rounds[0].scores["train"]), None) if state.rounds else None


def live_value(state: RunState, metric: str, value: float) -> str:
    return ("≈" if is_approximate(state, metric) else "") + number(value)


def activity(state: RunState) -> str:
    """What is going on before the first round and after the last."""
    if state.step == "Loading":
        late = [worker.rank for worker in state.workers if worker.phase == "loading"]
        waiting = f", waiting for worker {listing(late, 3)}" if 0 < len(late) < len(state.workers) else ""
        return f"Loading: {plural(sum(worker.rows for worker in state.workers), 'row')}{waiting}"
    absent = [worker.rank for worker in state.workers if worker.phase is None]
    if 0 < len(absent) < len(state.workers):
        return f"Waiting for worker {listing(absent, 3)} to start"
    active = [stage for stage in state.stages if stage.end is None]
    if active and not state.layout:
        return f"{state.step}: {sum(s.done for s in active):,} of {plural(sum(s.tasks for s in active), 'task')}"
    return state.step


def headline(state: RunState, with_scores: bool = False) -> str:
    if state.step != "Boosting" or not state.rounds:
        return f"{activity(state)} · {duration(state.seconds)}"
    latest = state.rounds[-1]
    parts = [f"Round {latest.number:,} of {state.rounds_wanted:,}"]
    if with_scores and (metric := watched_metric(state)):
        parts += [f"{name} {metric} {live_value(state, metric, s[metric])}" for name, s in latest.scores.items()]
    if rate := state.rate():
        left = duration((state.rounds_wanted - latest.number) / rate)
        speed = f"{rate:,.1f} rounds/s" if rate >= 0.5 else f"{duration(1 / rate)} a round"
        parts += [speed, f"at most {left} left" if "early_stopping_rounds" in state.params else f"{left} left"]
    return " · ".join(parts)


def alert(state: RunState) -> str:
    if state.quiet or not (job := state.holding_up):
        return state.quiet
    if notebook_shell() and "xgb_magics" not in job:
        return f"A cell is waiting for these workers, with {job}. Stop them, or interrupt that cell"
    return f"{job} is waiting for these workers"


def share(state: RunState) -> float:
    return len(state.rounds) / state.rounds_wanted


def progress_line(state: RunState) -> str:
    stopping = "stopping (another interrupt loses the latest rounds)" * state.stopping
    return " · ".join(filter(None, [headline(state, with_scores=True), alert(state), stopping]))


def way_back(state: RunState) -> str:
    """For an output that may be saved, or shown on a reloaded page, and never be updated again."""
    named = f"`{shorten(state.name, 40)}` or " if state.name else ""
    return (
        f"{state.title} had not ended when this was written. To see it as it is now, evaluate {named}"
        "`xgb_magics.runs()[-1]` in its kernel."
    )


def outcome(state: RunState) -> str:
    took, done = duration(state.seconds), len(state.rounds)
    if state.status == "running":
        return headline(state)
    if state.status == "failed":
        return f"Failed after {took}: {state.error}"
    if not state.rounds_kept:
        return f"Stopped after {took}, with no model to keep."
    if done == state.rounds_wanted:
        verb, rounds = "Trained", plural(done, "round")
    else:
        verb, rounds = "Stopped early after", f"{done:,} of {state.rounds_wanted:,} rounds"
    text = f"{'Stopped after' if state.status == 'stopped' else verb} {rounds} in {took}."
    if state.rounds_kept < done:
        return f"{text} The model keeps the first {state.rounds_kept:,}, where it was best."
    return f"{text} Model kept." if state.status == "stopped" else text


def data_line(state: RunState) -> str:
    rows = ", ".join(f"{count:,} {name}" for name, count in state.rows.items())
    categorical = f" ({state.categorical:,} categorical)" if state.categorical else ""
    return f"Rows: {rows}. {plural(state.features, 'feature')}{categorical}.{_base_rate(state)}" if rows else ""


def _base_rate(state: RunState) -> str:
    if state.base_rate is None:
        return ""
    value, share = state.base_rate
    return f" Base rate: {100 * share:.3g}% of class {listing([value])}."


def warning_lines(state: RunState) -> list[str]:
    return [f"Warning: {shorten(warning, 600)}" for warning in state.warnings[:MOST_NOTES]]


def layout_line(state: RunState, whole: bool = False) -> str:
    """Unless ``whole``, without what an earlier run has said of this cluster."""
    routes = sorted({worker.route for worker in state.workers if worker.gpu is not None and worker.route})
    fed = f", fed through {' and '.join(routes)}" if routes else ""
    reasons = [reason for reason in state.reasons if whole or reason not in state.shown_before]
    return " ".join([f"{state.layout}{fed}.", *reasons]) if state.layout else ""


def metric_table(state: RunState) -> list[str]:
    if not state.metrics:
        return []
    metrics = list(state.metrics["train"])
    rows = [["", *metrics]] + [[name, *(number(s[m]) for m in metrics)] for name, s in state.metrics.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def summary(state: RunState) -> str:
    if state.status == "running":
        return progress_line(state)
    lines = [outcome(state), *warning_lines(state), state.task, data_line(state), layout_line(state)]
    lines += [f"Note: {shorten(note)}" for note in state.plain_notes[:MOST_NOTES]]
    lines += [f"Advice: {advice}" for advice in advise(state)]
    if top := state.importances[:5]:
        lines.append("Top features: " + ", ".join(f"{shorten(name, 40)} {share:.0%}" for name, share in top))
    return "\n".join(filter(None, [*lines, *metric_table(state)]))
