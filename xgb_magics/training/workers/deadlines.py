"""How long a run waits for each thing, and the Spark settings that change it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields

from ...cluster.facts import BOOT_SECONDS
from ...core.errors import ParameterError
from ...core.settings import PREFIX


@dataclass(frozen=True)
class Deadlines:
    """The deadlines in seconds. docs/recovery.md says what each is for."""

    idle: float = 900
    start: float = BOOT_SECONDS
    arrival: float = 300
    join: float = 120
    silence: float = 30
    link: float = 50
    stall: float = 1800
    replacement: float = 20

    @classmethod
    def read(cls, setting_of: Callable[[str, str], object]) -> Deadlines:
        values = {}
        for each in fields(cls):
            value = str(setting_of(setting(each.name), str(each.default)))
            least = 0 if each.name in ("idle", "replacement") else 2
            if not value.isdecimal() or not least <= int(value) <= 10**8:
                raise ParameterError(
                    f"{setting(each.name)} must be a whole number of seconds from {least} on, but is {value!r}."
                )
            values[each.name] = int(value)
        return cls(**values)


def setting(name: str) -> str:
    return f"{PREFIX}{name}Seconds"
