"""Offers our Spark settings to ``%config``, since serverless compute refuses any setting that it does not know."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traitlets import All, Bool, Int, Unicode, observe
from traitlets.config import Configurable

from ..core.settings import OVERRIDES, PREFIX


def _setting(kind: Callable[..., Any], key: str, purpose: str) -> Any:
    return kind(None, allow_none=True, help=purpose).tag(config=True, key=key)


def _seconds(name: str, purpose: str) -> Any:
    return _setting(Int, f"{name}Seconds", f"Seconds {purpose}.")


class SettingsConfig(Configurable):
    """A trait that is set overrides the Spark setting named by its ``key``. None leaves the session's value."""

    driver_host = _setting(Unicode, "driver.host", "The address at which executors reach this machine.")
    read_parquet = _setting(Bool, "readParquet", "Whether pyarrow may read plain Parquet files.")
    ports = _setting(Unicode, "ports", "The ports that a firewall allows, such as 40000-40100.")
    allow_unencrypted_collective = _setting(
        Bool,
        "allowUnencryptedCollective",
        "Whether XGBoost's workers may talk in clear where Spark encrypts its network.",
    )
    idle_seconds = _seconds("idle", "for which idle workers stay warm")
    start_seconds = _seconds("start", "to wait for executors, and for room on them")
    arrival_seconds = _seconds("arrival", "from the first worker's start to the last one's")
    join_seconds = _seconds("join", "for the workers to reach each other")
    silence_seconds = _seconds("silence", "without a heartbeat, after which a worker counts as lost")
    link_seconds = _seconds("link", "for which a link between workers may stay broken")
    stall_seconds = _seconds("stall", "without any work, after which a run counts as stuck")
    replacement_seconds = _seconds("replacement", "to wait for an executor in place of a lost one")

    @observe(All)
    def _override(self, change: dict[str, Any]) -> None:
        if key := self.trait_metadata(change["name"], "key"):
            value = change["new"]
            if value is None:
                OVERRIDES.pop(PREFIX + key, None)
            else:
                OVERRIDES[PREFIX + key] = str(value).lower()
