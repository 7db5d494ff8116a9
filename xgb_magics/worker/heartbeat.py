"""Tells the driver each second that a worker lives, whatever its main thread is doing."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from ..core.channel import Channel, ChannelError
from ..core.protocol import Beat

BEAT_SECONDS = 1.0
# Of one core. The heartbeat and the sampler stay far below it.
WORKING_SHARE = 0.05


@contextlib.contextmanager
def beating(channel: Channel) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        spent = time.process_time()
        with contextlib.suppress(ChannelError):
            while not ended.wait(BEAT_SECONDS):
                before, spent = spent, time.process_time()
                channel.send(Beat(spent - before > WORKING_SHARE * BEAT_SECONDS))

    threading.Thread(target=beat, name="xgb-magics-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
