"""Locks on a folder: among this process's threads and, on a file system that has ``flock``, among processes.

filelock does not serve here. It cannot lock a folder, so loading a model would have to write beside it. And where
``flock`` is missing, it leaves a marker after a crash that keeps a new driver from resuming the run.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator

from ..core.log import log, swallowed

_locks: dict[tuple[str, str], threading.Lock] = {}


class Taken(Exception):
    """Someone else holds the lock."""


@contextlib.contextmanager
def among_threads(purpose: str, address: str, wait: bool) -> Iterator[None]:
    lock = _locks.setdefault((purpose, address), threading.Lock())
    if not lock.acquire(blocking=wait):
        raise Taken
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def among_processes(path: str, wait: bool, flags: int = os.O_RDONLY) -> Iterator[None]:
    """Locks a file or a folder. The lock ends with the process, so none is ever left behind."""
    with contextlib.ExitStack() as held:
        try:
            held.callback(os.close, descriptor := os.open(path, flags, 0o666))
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Taken from None
        except OSError:
            log.debug("%s is not locked against other processes.", path, exc_info=True)
        else:
            # A forked child has the descriptor too, so closing ours may not be enough.
            held.callback(_unlock, descriptor)
        yield


def _unlock(descriptor: int) -> None:
    with swallowed("Unlocking a folder", OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
