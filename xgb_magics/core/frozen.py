"""``Frozen``: the base class of messages and events, each of which is a frozen dataclass."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    # Only type checkers read it, and Python has it only from 3.11 on.
    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
