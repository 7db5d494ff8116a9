"""Our errors, and the wording they share. A message is one line: the thing, the cause, the remedy."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from .text.redaction import hidden_in_message

# Says where a failed run's model is. The magics and the command line replace it with their own variable or path.
KEPT_IN = "kept in the error's run.model"


class XGBMagicsError(Exception):
    """The base of every error that this package raises. ``run`` is the Run that it ended, if that has a model.

    Example:
        >>> try:
        ...     model = xgb_magics.train(loans, "defaulted").model
        ... except xgb_magics.XGBMagicsError as error:
        ...     model = error.run and error.run.model
    """

    run: Any = None

    def __init__(self, message: str = "") -> None:
        # A message may quote an address or a setting, and ends up in notebooks and logs that get shared.
        super().__init__(hidden_in_message(message))


class ParameterError(XGBMagicsError, ValueError):
    """A flag, an argument or an XGBoost parameter is wrong.

    Example:
        >>> try:
        ...     xgb_magics.train(loans, "defaulted", {"max_dept": 8})
        ... except xgb_magics.ParameterError as error:
        ...     print(error)
    """


class DataError(XGBMagicsError, ValueError):
    """The data cannot be read, trained on or scored as it is.

    Example:
        >>> try:
        ...     xgb_magics.train(loans, "no_such_column")
        ... except xgb_magics.DataError as error:
        ...     print(error)
    """


class NotFound(DataError):
    """A name is neither a table nor a path."""


class NotFinite(DataError):
    """A model predicts infinity or NaN."""


class ClusterError(XGBMagicsError):
    """Spark, Java or the executors cannot do what was asked.

    Example:
        >>> try:
        ...     xgb_magics.train(loans, "defaulted", workers=1000)
        ... except xgb_magics.ClusterError as error:
        ...     print(error)
    """


class ExecutorsUnfit(ClusterError):
    """The executors can run an ETL, and cannot train."""


class TrainingError(XGBMagicsError):
    """A worker or a Spark job failed during a run.

    Example:
        >>> try:
        ...     xgb_magics.train(loans, "defaulted", retries=0)
        ... except xgb_magics.TrainingError as error:
        ...     print(error)
    """


class WorkerLost(TrainingError):
    """A worker is gone through no fault of the user's data or code, so another try may succeed.

    ``reason`` is its own error, if it had one.
    """

    def __init__(self, message: str, reason: str = "", out_of_memory: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.out_of_memory = out_of_memory


class RowsGone(WorkerLost):
    """A worker cannot read the files that the ETL has left for it, so the ETL must run again."""


class ModelError(XGBMagicsError):
    """A model cannot be saved or loaded.

    Example:
        >>> try:
        ...     xgb_magics.load_model("no/such/folder")
        ... except xgb_magics.ModelError as error:
        ...     print(error)
    """


class CheckFailed(XGBMagicsError):
    """What ``fail_on`` names was found. ``result`` is the Evaluation, with its figures and warnings.

    Example:
        >>> try:
        ...     xgb_magics.evaluate(model, june, fail_on="drift")
        ... except xgb_magics.CheckFailed as error:
        ...     print(error.result.drift)
    """

    result: Any = None


class Unverifiable(Exception):
    """Says why a change in some data could go unnoticed. It becomes a note, and never reaches the user as an error."""


def no_rows() -> DataError:
    return DataError("The data has no rows. Check the filters that made it.")


def not_finite_message(rows: int) -> str:
    return (
        f"The model's prediction is infinite or NaN in {plural(rows, 'row')}, so no metric can be given. Check the "
        "base margin and the size of the labels, or train with a lower eta or with max_delta_step = 1."
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """`` Did you mean 'x'?`` for the nearest known name, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7)
    # Two letters swapped in a short name leave too little in common.
    close = close or [
        each for each in by_lower if sorted(each) == sorted(name.lower()) and each[:1] == name[:1].lower()
    ]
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


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, XGBoost, CUDA or CuPy has run out of memory, on the host or on a GPU."""
    pattern = r"bad_(malloc|alloc)|out of memory|allocat(e|ion) (error|fail|memory)|cudaErrorMemory"
    return isinstance(error, MemoryError) or bool(re.search(pattern, xgboost_reason(error), re.I))


def xgboost_reason(error: BaseException) -> str:
    """An XGBoost error without its time stamp, source position and native stack."""
    text = str(error).split("Stack trace:")[0]
    return shorten(re.sub(r"\[\d\d:\d\d:\d\d\] (WARNING: )?\S+:\d+: ", "", text))


def reason_of(error: BaseException, width: int = 200) -> str:
    """Another library's error as part of a sentence."""
    return shorten(str(error), width).rstrip(".")


def whole_number(value: object, name: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ParameterError(f"{name} must be a whole number from {least:,} to {most:,}, but is {value!r}.")
    return int(value)
