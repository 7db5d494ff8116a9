"""Real signals at chosen moments, which a test through a kernel meets only by chance."""

import itertools
import signal
import sys
import threading
import types

import pytest

from xgb_magics.api.waiting import interrupts
from xgb_magics.api.waiting.handle import Handle
from xgb_magics.monitor.monitor import Monitor
from xgb_magics.monitor.state import RunState


def interrupt():
    signal.raise_signal(signal.SIGINT)


def nothing():
    pass


class Work:
    """Ends when it is stopped, or after three drawings. It is its own view."""

    def __init__(self, starting=nothing, drawing=nothing, closing=nothing):
        self.starting, self.drawing, self.closing = starting, drawing, closing
        self.monitor, self.error = Monitor(RunState("y", 1)), None
        self.checked, self.done = threading.Event(), threading.Event()
        self.stops, self.drawings, self.closed = [], 0, False

    def start(self):
        self.checked.set()
        self.starting()

    def stop(self, force):
        self.stops.append(force)
        self.done.set()

    def update(self, state):
        self.drawing()
        self.drawings += 1
        if self.drawings == 3:
            self.done.set()

    def close(self, state, keep):
        self.closing()
        self.closed = True


class Followed(Handle):
    status = model = _live_view = None

    def _repr_html_(self):
        return ""


def escapes(work, background=False):
    """Follows the work, and says whether the caller got a KeyboardInterrupt."""
    before = signal.getsignal(signal.SIGINT)
    try:
        Followed(work, work.monitor)._start(work, background)
    except KeyboardInterrupt:
        return True
    finally:
        assert signal.getsignal(signal.SIGINT) is before
    return False


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time between interrupts passes only when a test says so."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(interrupts, "time", clock)
    monkeypatch.setattr("xgb_magics.api.waiting.painter.DRAW_SECONDS", 0)
    monkeypatch.setattr("xgb_magics.api.waiting.painter.SLOWEST_DRAW_SECONDS", 0)
    return clock


def stops_after_an_interrupt_at(line):
    """Counts lines from the start of the work to the end of its last drawing. None past that."""
    lines, sent = itertools.count(), []

    def trace(frame, event, _):
        if event == "line" and work.checked.is_set() and not work.closed and next(lines) == line:
            sent.append(True)
            interrupt()
        return trace

    work, tracer = Work(), sys.gettrace()
    sys.settrace(trace)
    try:
        escaped = escapes(work)
    finally:
        sys.settrace(tracer)
    assert not escaped
    assert work.closed
    assert work.stops == [False] or work.drawings == 3
    return work.stops if sent else None


def test_an_interrupt_on_any_line_stops_the_work_and_lets_the_cell_finish():
    outcomes = list(itertools.takewhile(lambda s: s is not None, map(stops_after_an_interrupt_at, itertools.count())))
    assert outcomes.count([False]) > 30
    # Only an interrupt that comes as the work ends has nothing left to stop.
    assert outcomes == sorted(outcomes, reverse=True)


@pytest.mark.parametrize(
    ("gaps", "stops", "escaped"),
    [
        ([0], [False], False),
        ([0, 0.2, 0.2], [False], False),
        ([0, 1.5], [True], False),
        ([0, 1.5, 0.2], [True], False),
        ([0, 1.5, 1.5], [True], True),
    ],
)
def test_interrupts_a_second_apart_stop_then_force_then_leave_a_drawing_that_hangs(clock, gaps, stops, escaped):
    def drawing():
        for gap in gaps:
            clock.now += gap
            interrupt()

    work = Work(drawing=drawing)
    assert (escapes(work), work.stops, work.closed) == (escaped, stops, True)


def test_a_double_click_does_not_cost_the_last_drawing():
    work = Work(drawing=interrupt, closing=interrupt)
    assert (escapes(work), work.stops, work.closed) == (False, [False], True)


def test_an_interrupt_as_a_background_run_starts_leaves_none_running_unnamed():
    work = Work(starting=interrupt)
    assert (escapes(work, background=True), work.stops) == (False, [False])
