"""Finding a Java that Spark runs on, and installing one where there is none."""

from __future__ import annotations

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from packaging.version import Version

from ...core.errors import ClusterError, shorten

# Every Spark from 3.5 on runs on this one.
INSTALLED_VERSION = 17


def cache_folder() -> Path:
    return platformdirs.user_cache_path("xgb_magics")


def supported_versions(spark: Version) -> range:
    if spark.major < 4:
        return range(8, 18)
    return range(17, 22) if spark.release < (4, 2) else range(17, 26)


def java_command() -> str:
    home = os.environ.get("JAVA_HOME")
    return str(Path(home, "bin", "java")) if home else "java"


def ensure_java(spark: Version, say: Callable[[str], None]) -> None:
    """Makes sure that Spark's launcher finds a Java it supports. If need be, it installs one and sets JAVA_HOME."""
    supported = supported_versions(spark)
    home = os.environ.get("JAVA_HOME")
    found = _version(java_command())
    if found in supported:
        return
    if found is not None:
        problem = f"Spark {spark} needs Java {supported[0]} to {supported[-1]}, but found Java {found}"
    else:
        problem = f"JAVA_HOME is {home}, which holds no Java" if home else "Spark needs Java, and none was found"
    prefix = cache_folder() / f"openjdk-{INSTALLED_VERSION}"
    done = prefix / ".complete"
    if not done.exists():
        _install(prefix, problem, say)
        done.touch()
    os.environ["JAVA_HOME"] = str(prefix / "lib" / "jvm")


def _version(command: str) -> int | None:
    # macOS has a `java` that only prints where to get one, so it has to be run to be believed.
    path = shutil.which(command)
    if path is None:
        return None
    printed = subprocess.run([path, "-version"], capture_output=True, text=True, check=False).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', printed)
    return int(match[1]) if match else None


def _install(prefix: Path, problem: str, say: Callable[[str], None]) -> None:
    try:
        import rattler
    except ImportError:
        raise ClusterError(
            f"{problem}. Run `pip install py-rattler` (the extra `java`) to have OpenJDK installed for you, "
            f"or install Java {INSTALLED_VERSION} and set JAVA_HOME."
        ) from None

    async def install() -> None:
        specs = [f"openjdk {INSTALLED_VERSION}.*"]
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    say(f"{problem}. Installing OpenJDK {INSTALLED_VERSION} from conda-forge into {prefix}, once.")
    try:
        # On a thread of its own, because a notebook's thread already runs an event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, install()).result()
    except Exception as error:
        raise ClusterError(
            f"OpenJDK could not be installed from conda-forge ({shorten(str(error), 200)}). "
            f"Check the network, or install Java {INSTALLED_VERSION} and set JAVA_HOME."
        ) from error
