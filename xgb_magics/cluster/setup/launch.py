"""Starts a JVM and a Spark session with given settings, quietly."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pyspark.sql import SparkSession

from ...core.errors import ClusterError, shorten
from .. import jvm
from ..errors import is_spark_error, spark_reason
from ..facts import platform_of
from ..host import installed_spark, spark_home

# The log of the JVM that we started last.
_logs: list[str] = []


def start(settings: Mapping[str, str], say: Callable[[str], None]) -> SparkSession:
    """Starts a new JVM and session. No session may be running."""
    master = settings["spark.master"]
    here = platform_of(master) in ("local", "local-cluster")
    jvm.end_idle_jvm()
    with (
        _environment(settings, here),
        tempfile.NamedTemporaryFile(prefix="xgb-magics-spark-", suffix=".log", delete=False) as log,
    ):
        where = f"a local Spark {installed_spark()[0]}" if here else f"Spark {installed_spark()[0]} on {master}"
        say(f"Starting {where}. Its log is {log.name}")
        _logs[:] = [log.name]
        try:
            jvm.start_context(settings, log)
        except Exception as error:
            if not is_spark_error(error):
                raise
            jvm.end_idle_jvm()
            reason = logged_cause() or spark_reason(error)
            raise ClusterError(f"Spark did not start: {reason.rstrip('.')}. The rest is in {log.name}.") from error
    return SparkSession.builder.getOrCreate()


def logged_cause() -> str | None:
    """The first failure in the log of the JVM that we started."""
    text = "".join(Path(log).read_text(encoding="utf-8", errors="replace") for log in _logs if Path(log).exists())
    pattern = (
        r"^(?:Exception in thread \S+ |Caused by: )?(?:[\w$]+\.)+\w*(?:Exception|Error): (.+)|^(Error.+|Invalid .+)"
    )
    causes = [found[1] or found[2] for found in re.finditer(pattern, text, re.MULTILINE)]
    return next((shorten(cause, 300) for cause in causes if "awaitResult" not in cause), None)


@contextlib.contextmanager
def _environment(settings: Mapping[str, str], here: bool) -> Iterator[None]:
    """Sets environment variables for this start only, since the next may be on another master."""
    master, defaults, forced = settings["spark.master"], {}, {}
    if "spark.pyspark.python" in settings:
        # PySpark passes the setting on only under spark-submit.
        forced["PYSPARK_PYTHON"] = settings["spark.pyspark.python"]
    if here or re.match(r"spark://(localhost|127\.0\.0\.1):", master):
        defaults = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    if platform_of(master) == "local-cluster":
        forced |= {"SPARK_HOME": _writable_home(), "SPARK_SCALA_VERSION": installed_spark()[1]}
    changes = {name: value for name, value in defaults.items() if name not in os.environ} | forced
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        os.environ.update(before)
        for name in changes.keys() - before.keys():
            del os.environ[name]


def _writable_home() -> str:
    """A temporary SPARK_HOME of links. A local cluster's worker writes there, and the real one may be read-only."""
    home = Path(tempfile.mkdtemp(prefix="xgb-magics-spark-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for entry in spark_home().iterdir():
        if entry.name in ("bin", "conf", "jars", "python"):
            (home / entry.name).symlink_to(entry)
    (home / "RELEASE").touch()
    return str(home)
