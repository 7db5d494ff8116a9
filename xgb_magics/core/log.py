"""The package's logger. It logs at debug level, except for the warnings of a run that shows no progress."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger("xgb_magics")


@contextlib.contextmanager
def swallowed(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Logs and suppresses errors of those ``kinds`` (by default all), around a step that may fail harmlessly."""
    caught = kinds or (Exception,)
    try:
        yield
    except caught:
        log.debug("%s failed.", what, exc_info=True)
