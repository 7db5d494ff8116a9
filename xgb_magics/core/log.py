"""The package's logger. It writes at debug level, but for the warnings of a run that has no progress shown."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger("xgb_magics")


@contextlib.contextmanager
def swallowed(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """For a step that the work can do without. With no ``kinds``, any error is logged and goes no further."""
    caught = kinds or (Exception,)
    try:
        yield
    except caught:
        log.debug("%s failed.", what, exc_info=True)
