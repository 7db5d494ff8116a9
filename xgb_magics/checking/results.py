"""How a case ends, and the ``Check`` that holds the outcomes."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Literal

import pandas as pd

from ..core.text.redaction import hidden_in_text
from ..core.text.units import duration

_TEXT_WIDTH = 120


class _CaseEnded(Exception):
    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


class CaseFailed(_CaseEnded):
    """Ends a case. Without a ``remedy``, the case's usual one is shown."""


class CaseSkipped(_CaseEnded):
    """Ends a case that cannot run here. The ``remedy`` would let it."""


@dataclass(frozen=True)
class Outcome:
    """``found`` is what a case that passed has seen. Secrets in any of its texts are hidden."""

    check: str
    status: Literal["passed", "failed", "skipped"]
    found: str = ""
    cause: str = ""
    remedy: str = ""
    seconds: float = 0.0

    def __post_init__(self) -> None:
        for name in ("found", "cause", "remedy"):
            object.__setattr__(self, name, hidden_in_text(getattr(self, name)))


class Check:
    """What ``check`` returns. ``str(result)`` is its text, with versions and no secrets, for a bug report.

    Example:
        >>> result = xgb_magics.check()
        >>> result.ok, result.table
    """

    def __init__(self, outcomes: Sequence[Outcome], where: str, versions: Mapping[str, str], no_gpu: str) -> None:
        self._outcomes = list(outcomes)
        self._where = where
        self._versions = ", ".join(f"{name} {version}" for name, version in versions.items())
        self._gpu_line = f"The GPU was not checked: {hidden_in_text(no_gpu)}. All ran on CPUs." if no_gpu else ""

    @property
    def ok(self) -> bool:
        """Whether nothing failed. A case that was skipped has not."""
        return all(outcome.status != "failed" for outcome in self._outcomes)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each case: ``check``, ``status``, ``found`` if it passed, ``cause``, ``remedy`` and ``seconds``."""
        return pd.DataFrame(map(astuple, self._outcomes), columns=[each.name for each in fields(Outcome)])

    @property
    def _headline(self) -> str:
        counts = Counter(outcome.status for outcome in self._outcomes)
        listed = ", ".join(f"{counts[status]} {status}" for status in ("failed", "passed", "skipped") if counts[status])
        return f"{listed}, in {duration(sum(outcome.seconds for outcome in self._outcomes))}."

    def __repr__(self) -> str:
        lines = list(filter(None, [f"xgb_magics check: {self._headline}", self._gpu_line, self._where]))
        lines += [*textwrap.wrap(f"{self._versions}.", _TEXT_WIDTH, break_on_hyphens=False), ""]
        width = max((len(outcome.check) for outcome in self._outcomes), default=0)
        for outcome in self._outcomes:
            status = outcome.status.upper() if outcome.status == "failed" else outcome.status
            start = f"{status:7}  {outcome.check:{width}}  "
            # A line to paste stays whole, so only the other text is wrapped.
            said = textwrap.wrap(outcome.found or outcome.cause, _TEXT_WIDTH - len(start), break_long_words=False)
            first, *more = [*said, *filter(None, [outcome.remedy])] or [""]
            lines += [start + first, *(" " * len(start) + line for line in more)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        # Here and not above, because a check without Spark runs without Jinja too.
        from ..views.panel import render

        facts = {"where": self._where, "gpu_line": self._gpu_line, "text": repr(self)}
        return render("check.html", ok=self.ok, headline=self._headline, outcomes=self._outcomes, **facts)
