"""Our errors, and the wording they share. A message is one line: the thing, the cause, the remedy."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence


class XGBMagicsError(Exception):
    """The base of every error that this package raises."""


class ParameterError(XGBMagicsError, ValueError):
    """A flag, an argument or an XGBoost parameter is wrong."""


class DataError(XGBMagicsError, ValueError):
    """The data cannot be read, trained on or scored as it is."""


class ClusterError(XGBMagicsError):
    """Spark, Java or the executors cannot do what was asked."""


class TrainingError(XGBMagicsError):
    """A worker or a Spark job failed during a run."""


class ModelError(XGBMagicsError):
    """A model cannot be saved or loaded."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """`` Did you mean 'x'?`` for the nearest known name, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def listing(values: Sequence[object], most: int = 6) -> str:
    """The first few values, quoted, and how many are left out."""
    shown = ", ".join(shorten(repr(value), 60) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shorten(text: str, width: int = 400) -> str:
    """``text`` on one line of at most ``width`` characters."""
    line = re.sub(r"\s*[\r\n]\s*", " ", text.strip())
    return line if len(line) <= width else line[: width - 1] + "…"


def xgboost_reason(error: BaseException) -> str:
    """An XGBoost error without its time stamp, source position and native stack."""
    text = str(error).split("Stack trace:")[0]
    return shorten(re.sub(r"\[\d\d:\d\d:\d\d\] (WARNING: )?\S+:\d+: ", "", text))
