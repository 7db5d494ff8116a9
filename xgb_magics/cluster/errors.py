"""Turns Spark's and py4j's exceptions into one-line errors that name the cause."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Callable, Iterator

from ..core import errors
from ..core.errors import DataError, ExecutorsUnfit, TrainingError, WorkerLost, XGBMagicsError, shorten
from ..core.package import COPY_PATTERN

_PYTHON_ERROR = re.compile(r"Traceback \(most recent call last\):\n(?:\s.*\n)+(\S.*)")
_OUR_ERROR = re.compile(rf"^{COPY_PATTERN}\.{errors.__name__.partition('.')[2]}\.(\w+): (.*)")
_ON_TIMEOUT = (
    "Serverless compute ends a query after 9,000 s. Raise spark.databricks.execution.timeout, or write the data to a "
    "table first."
)
# What a job raises on another thread of the JVM comes wrapped in an error that says nothing.
_AWAITED = re.compile(r".*Exception thrown in awaitResult:.*\n(\s.*\n)*Caused by: ")
_JAVA_PREFIX = re.compile(r"^(: )?((\w+\.)+\w*(Exception|Error): )+")


def is_spark_error(error: BaseException) -> bool:
    return type(error).__module__.startswith(("pyspark.", "py4j."))


def spark_reason(error: BaseException) -> str:
    """One line out of the pages of Scala and Python frames that a failed job brings."""
    text = str(error)
    if python_errors := _PYTHON_ERROR.findall(text):
        return shorten(_OUR_ERROR.sub(r"\2", python_errors[0]))
    lines = _AWAITED.sub("", text).splitlines()
    lines = [line for line in lines if line.strip() and not line.startswith("An error occurred while")]
    first = _JAVA_PREFIX.sub("", lines[0]) if lines else type(error).__name__
    first = re.sub(r"^Job aborted due to stage failure: (.*most recent failure: .*?executor \w+\): )?", "", first)
    reason = shorten(re.sub(r"\s*SQLSTATE: \w+.*|;\s*(line \d+ pos \d+;?)?$", "", first))
    return f"{reason} {_ON_TIMEOUT}" if re.search(r"EXECUTION_TIMEOUT|execution\.timeout", text) else reason


def loss_in(error: BaseException) -> WorkerLost | None:
    """A WorkerLost if Spark ended the training stage because a worker or its executor has gone."""
    text = str(error)
    if not re.search(r"barrier ResultStage|requires more slots", text) or _PYTHON_ERROR.search(text):
        return None
    return WorkerLost("Spark ended the training stage, as a worker or its executor was lost. Its log says which.")


def raised_in_task(error: BaseException) -> XGBMagicsError | None:
    """Rebuilds an error of ours that a task raised, from the traceback in Spark's message."""
    found = _PYTHON_ERROR.findall(str(error))
    match = found and _OUR_ERROR.match(found[-1])
    return getattr(errors, match[1])(match[2]) if match else None


@contextlib.contextmanager
def as_raised_in_task() -> Iterator[None]:
    """Replaces a job's error by the one of ours that its task raised, or by the loss of a worker."""
    try:
        yield
    except Exception as error:
        if (known := raised_in_task(error) or loss_in(error)) is None:
            raise
        raise known from error


def as_ours(error: BaseException) -> BaseException:
    """Wraps an error of Spark's in a TrainingError. Any other is returned as it is."""
    if not is_spark_error(error):
        return error
    failure = TrainingError(f"A Spark job of this run failed: {spark_reason(error)}")
    failure.__cause__ = error
    return failure


@contextlib.contextmanager
def reraised(make: Callable[[str], Exception]) -> Iterator[None]:
    """Replaces an error of Spark's by ``make(its one-line reason)``."""
    try:
        yield
    except Exception as error:
        if not is_spark_error(error):
            raise
        raise make(spark_reason(error)) from error


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """Wraps a probe job. It computes nothing, so unless it was cancelled, a failure raises ExecutorsUnfit."""
    try:
        yield
    except Exception as error:
        if not is_spark_error(error) or re.search(r"(?i)cancel|shut down|stopped|UNAVAILABLE", spark_reason(error)):
            raise
        raise ExecutorsUnfit(
            f"The executors cannot run our Python code: {spark_reason(error).rstrip('.')}. Mend that on every node."
        ) from error


def _query_loggers() -> list[logging.Logger]:
    import pyspark

    if pyspark.__version__.startswith("3."):
        return []
    from pyspark.logger import PySparkLogger

    # Not logging.getLogger: it would register a plain logger under the name, which PySpark then trips over.
    return [PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns Spark's errors into a DataError that starts with ``what``, and keeps Spark 4 from logging them too."""

    def silence(_: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as held, reraised(lambda reason: DataError(f"{what}: {reason}")):
        for logger in _query_loggers():
            logger.addFilter(silence)
            held.callback(logger.removeFilter, silence)
        yield
