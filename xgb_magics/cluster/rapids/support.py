"""Which release of the plugin supports which Spark and which Databricks runtime."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version

from ...core.errors import ClusterError, ParameterError
from ..facts import PINNED_POOL

PLUGIN = "com.nvidia.spark.SQLPlugin"
KRYO_REGISTRATOR = "com.nvidia.spark.rapids.GpuKryoRegistrator"
DEADLOCKS = "26.08.0"
# From here on the plugin sizes its own concurrency, and explains a plan with no GPU.
MODERN = Version("25.06")


@dataclass(frozen=True)
class Release:
    """A release of the plugin. It supports only the exact patch versions of Spark in ``sparks``."""

    version: str
    sparks: tuple[Version, ...]
    runtimes: tuple[str, ...]


def _release(version: str, sparks: str, runtimes: str) -> Release:
    spans = re.findall(r"(\d+\.\d+)\.(\d+)(?:-(\d+))?", sparks)
    patches = (f"{line}.{patch}" for line, low, high in spans for patch in range(int(low), int(high or low) + 1))
    return Release(version, tuple(map(Version, patches)), tuple(runtimes.split()))


# The first that fits is the default. 26.08.1 leads because it is the one that our tests run.
RELEASES = (
    _release("26.08.1", "3.5.0-9 4.0.0-4 4.1.1-3 4.2.0", "14.3 17.3"),
    _release("26.10.0", "3.5.0-9 4.0.0-4 4.1.1-3 4.2.0", "14.3 17.3"),
    _release("26.06.0", "3.5.0-8 4.0.0-2 4.1.1", "14.3 17.3"),
    _release("25.10.0", "3.5.0-6 4.0.0-1", "14.3"),
    _release("24.10.0", "3.5.0-2", ""),
)


def choose(spark: Version, wanted: str | None = None) -> str:
    """The release to use. A ``wanted`` one that RELEASES lacks is accepted here, and checked later against its jar."""
    fitting = [release.version for release in RELEASES if spark in release.sparks]
    return _pick(fitting, wanted, f"Spark {spark}", lambda: nearest(spark))


def nearest(spark: Version) -> str:
    """The remedy for an unsupported Spark: a patch of the same line if there is one, else the closest line."""

    def distance(other: Version) -> tuple[int, int, int]:
        return abs(other.major - spark.major), abs(other.minor - spark.minor), -other.micro

    best = min((other for release in RELEASES for other in release.sparks), key=distance)
    return f"The nearest pairing that works is Spark {best} with plugin {choose(best)}: pip install pyspark=={best}"


def choose_for_runtime(runtime: str, wanted: str | None = None) -> str:
    fitting = [release.version for release in RELEASES if runtime in release.runtimes]
    remedy = f"Use {RELEASES[0].runtimes[-1]} LTS ML, or go without the plugin: XGBoost trains on GPUs all the same."
    return _pick(fitting, wanted, f"Databricks {runtime}", lambda: remedy)


def _pick(fitting: list[str], wanted: str | None, host: str, remedy: Callable[[], str]) -> str:
    if wanted is not None and (_is_unlisted(wanted) or wanted in fitting):
        return wanted
    if not fitting:
        raise ClusterError(f"No release of the RAPIDS plugin supports {host}. {remedy()}")
    if wanted is not None:
        raise ClusterError(f"The RAPIDS plugin {wanted} does not support {host}. Use --rapids-version {fitting[0]}.")
    return fitting[0]


def _is_unlisted(version: str) -> bool:
    if not re.fullmatch(r"\d\d\.\d\d\.\d+(-SNAPSHOT)?", version):
        raise ParameterError(f"--rapids-version is a release such as {RELEASES[0].version}, but is {version!r}.")
    if version == DEADLOCKS:
        raise ClusterError(f"The RAPIDS plugin {DEADLOCKS} can deadlock. Use --rapids-version {RELEASES[0].version}.")
    return all(release.version != version for release in RELEASES)


def is_modern(version: str) -> bool:
    return Version(version.removesuffix("-SNAPSHOT")) >= MODERN


def memory_settings(version: str) -> dict[str, tuple[str, str]]:
    """What the plugin needs to share a GPU with XGBoost: each key's value and reason."""
    settings = {
        "spark.rapids.memory.gpu.pool": ("NONE", "The default pool takes the GPU memory that XGBoost needs."),
        "spark.rapids.memory.gpu.minAllocFraction": ("0.0001", "Or the plugin refuses a GPU that is partly in use."),
        PINNED_POOL: ("2g", "Faster copies to the GPU. It lies outside the JVM's heap."),
    }
    if not is_modern(version):
        settings["spark.rapids.sql.concurrentGpuTasks"] = ("2", "This release does not size it by itself.")
    return settings
