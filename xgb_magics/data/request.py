"""The data that the user has named, the roles of its columns, and the rows to hold out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataRequest:
    """``zone`` is the one that timestamps are read in, if not the session's."""

    data: object
    label: str | tuple[str, ...]
    features: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    valid: object = None
    test: object = None
    split_by: Sequence[str] = ()
    file_format: str | None = None
    folded: bool = False
    group: Sequence[str] = ()
    base_margin: Sequence[str] = ()
    read_option: Mapping[str, str] = field(default_factory=dict)
    zone: str = ""

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def title(self) -> str:
        return ", ".join(self.labels)
