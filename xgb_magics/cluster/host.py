"""Inspects this machine before Spark starts: its resources, its Spark installation and its site's settings."""

from __future__ import annotations

import argparse
import importlib.util
import os
import platform
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyspark
from packaging.version import Version

from ..core.errors import ClusterError
from ..devices.gpus import Gpus, usable_gpus
from ..worker.system import memory
from . import jvm
from .facts import scala_of, version_of
from .setup.java import cache_folder

DISCOVERY_SCRIPT = "find_gpus.sh"
_SUBMIT_FLAGS = {
    "--master": "spark.master",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--files": "spark.files",
    "--driver-memory": "spark.driver.memory",
    "--executor-memory": "spark.executor.memory",
    "--executor-cores": "spark.executor.cores",
    "--num-executors": "spark.executor.instances",
}


@dataclass(frozen=True)
class Host:
    """This machine and its Spark. ``site`` holds the settings that spark-submit would apply by itself."""

    spark: Version
    scala: str
    cores: int
    memory_mib: int
    gpus: Gpus = field(default_factory=Gpus)
    site: Mapping[str, str] = field(default_factory=dict)
    discovery_script: str = DISCOVERY_SCRIPT
    processor: str = "x86_64"
    # The names of plugin jars among Spark's own.
    installed_jars: str = ""


def is_client_only() -> bool:
    """pyspark-client and databricks-connect can only connect to a Spark that runs elsewhere."""
    return not hasattr(pyspark, "SparkContext") or importlib.util.find_spec("pyspark.find_spark_home") is None


def spark_home() -> Path:
    if is_client_only():
        raise ClusterError(
            "This Python has only Spark's client, which cannot start Spark. Make a Spark Connect session first, "
            "or set SPARK_REMOTE."
        )
    return Path(jvm.find_spark_home())


def installed_spark() -> tuple[Version, str]:
    """Spark's and Scala's versions, from the jars: SPARK_HOME may hold another Spark than pip's."""
    for jar in spark_home().glob("jars/spark-core_*.jar"):
        scala, _, version = jar.stem.removeprefix("spark-core_").partition("-")
        return version_of(version), scala
    return version_of(pyspark.__version__), scala_of(version_of(pyspark.__version__))


def read_host() -> Host:
    return Host(
        *installed_spark(),
        cores=memory.cores(),
        memory_mib=memory.memory_bytes() // 2**20,
        gpus=usable_gpus(),
        site=site_settings(os.environ, spark_home()),
        discovery_script=str(cache_folder() / DISCOVERY_SCRIPT),
        processor=platform.machine(),
        installed_jars=",".join(jar.name for jar in spark_home().glob("jars/*-spark_*.jar")),
    )


def write_discovery_script() -> None:
    """Copies the script into the cache folder, since an installer may drop a packaged file's permission to run."""
    target, text = cache_folder() / DISCOVERY_SCRIPT, Path(__file__).with_name(DISCOVERY_SCRIPT).read_bytes()
    try:
        if not target.exists() or target.read_bytes() != text:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text)
        target.chmod(0o755)
    except OSError as error:
        raise ClusterError(
            f"{target} cannot be written: {error.strerror}. Set XDG_CACHE_HOME to a folder of yours."
        ) from error


def site_settings(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """The settings from MASTER, spark-defaults.conf and PYSPARK_SUBMIT_ARGS. A later one of these wins."""
    settings = {"spark.master": environment["MASTER"]} if environment.get("MASTER") else {}
    defaults = Path(environment.get("SPARK_CONF_DIR") or home / "conf", "spark-defaults.conf")
    if defaults.exists():
        text = re.sub(r"\\\n\s*", "", defaults.read_text(encoding="utf-8", errors="replace"))
        found = re.findall(r"^[ \t]*(spark\.[^\s=:]+)[ \t]*[=:]?[ \t]*(.*)", text, re.MULTILINE)
        settings |= {key: re.sub(r"\\(.)", r"\1", value.strip()) for key, value in found}
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--conf", "-c", action="append", default=[])
    for flag, key in _SUBMIT_FLAGS.items():
        parser.add_argument(flag, dest=key)
    given = vars(parser.parse_known_args(shlex.split(environment.get("PYSPARK_SUBMIT_ARGS", "")))[0])
    settings |= {key: value for key, _, value in (pair.partition("=") for pair in given.pop("conf"))}
    return settings | {key: value for key, value in given.items() if value is not None}


def version_mismatch(jvm_version: str) -> str:
    """A message if pyspark is another release than the JVM's Spark. Otherwise ""."""
    if version_of(pyspark.__version__).release[:2] == version_of(jvm_version).release[:2]:
        return ""
    return (
        f"Python has pyspark {pyspark.__version__}, and the JVM runs Spark {jvm_version}: remove pip's pyspark, "
        "and install xgb-magics-skinny, which brings none."
    )
