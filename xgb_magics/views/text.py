"""A RunState in words: one line while it runs, and a summary when it has ended."""

from __future__ import annotations

from ..core.errors import listing, plural
from ..core.metrics import RANKED
from ..monitor.state import RunState


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def number(value: float) -> str:
    return (
        f"{value:.4f}"
        if 0.01 <= abs(value) < 1000 or value == 0
        else f"{value:,.0f}"
        if 1000 <= abs(value) < 1e9
        else f"{value:.3g}"
    )


def is_approximate(state: RunState, metric: str) -> bool:
    return metric in RANKED and len(state.workers) > 1


def latest_scores(state: RunState) -> str:
    """The last metric of each set, which for the validation set is the one that early stopping follows."""
    parts = []
    for name, scores in state.rounds[-1].scores.items():
        for metric, value in list(scores.items())[-1:]:
            parts.append(f"{name} {metric} {'≈' if is_approximate(state, metric) else ''}{number(value)}")
    return " · ".join(parts)


def activity(state: RunState) -> str:
    """What is going on before the first round and after the last."""
    if state.step == "Loading":
        late = [worker.rank for worker in state.workers if worker.phase == "loading"]
        waiting = f", waiting for worker {listing(late, 3)}" if 0 < len(late) < len(state.workers) else ""
        return f"Loading: {plural(sum(worker.rows for worker in state.workers), 'row')}{waiting}"
    absent = [worker.rank for worker in state.workers if worker.phase is None]
    if 0 < len(absent) < len(state.workers):
        return f"Waiting for worker {listing(absent, 3)} to start"
    active = [stage for stage in state.stages if stage.active]
    if active and not state.layout:
        return f"{state.step}: {sum(s.done for s in active):,} of {plural(sum(s.tasks for s in active), 'task')}"
    return state.step


def progress_line(state: RunState) -> str:
    if state.step != "Boosting" or not state.rounds:
        parts = [activity(state), duration(state.seconds)]
    else:
        parts = [f"Round {len(state.rounds):,} of {state.rounds_wanted:,}", latest_scores(state)]
        if (left := state.seconds_left()) is not None:
            parts += [f"{state.rate():.1f} rounds/s", f"{duration(left)} left"]
    if state.stopping:
        parts.append("stopping (interrupt again to stop at once)")
    return " · ".join(filter(None, parts))


def outcome(state: RunState) -> str:
    took, done = duration(state.seconds), len(state.rounds)
    if state.status == "failed":
        return f"Failed after {took}: {state.error}"
    if not state.rounds_kept:
        return f"Stopped after {took}, with no model to keep."
    rounds = plural(done, "round") if done == state.rounds_wanted else f"{done:,} of {state.rounds_wanted:,} rounds"
    verb = (
        "Stopped after"
        if state.status == "stopped"
        else "Trained"
        if done == state.rounds_wanted
        else "Stopped early after"
    )
    text = f"{verb} {rounds} in {took}."
    if state.rounds_kept < done:
        return f"{text} The model keeps the first {state.rounds_kept:,}, where it was best."
    return f"{text} The model keeps them." if state.status == "stopped" else text


def data_line(state: RunState) -> str:
    rows = ", ".join(f"{count:,} {name}" for name, count in state.rows.items())
    categorical = f" ({state.categorical:,} categorical)" if state.categorical else ""
    return f"Rows: {rows}. {plural(state.features, 'feature')}{categorical}." if rows else ""


def layout_line(state: RunState) -> str:
    routes = sorted({worker.route for worker in state.workers if worker.gpu is not None and worker.route})
    fed = f", fed through {' and '.join(routes)}" if routes else ""
    return " ".join([f"{state.layout}{fed}.", *state.reasons]) if state.layout else ""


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
    lines = [outcome(state), state.task, data_line(state), layout_line(state)]
    return "\n".join(filter(None, [*lines, *(f"Note: {note}" for note in state.notes), *metric_table(state)]))
