"""The plugin's jar: fetched once by its Maven coordinates, and checked against Spark before a JVM loads it."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import quoteattr

from packaging.version import Version

from ...core.errors import ClusterError, shorten
from ..setup.java import cache_folder, java_command
from . import support

REPOSITORY_VARIABLE = "XGB_MAGICS_MAVEN_REPOSITORY"
JAR_NAME = re.compile(r"(?:rapids-4-spark|cudf-spark)_(\d\.\d+)[-:](\d\d\.\d\d\.\d+)")


@dataclass(frozen=True)
class Artifact:
    """The plugin's jar in Maven. With no classifier it is built for CUDA 12 on x86_64, and runs on CUDA 13 too."""

    scala: str
    version: str
    classifier: str = ""

    @property
    def module(self) -> str:
        return f"rapids-4-spark_{self.scala}"

    @property
    def coordinates(self) -> str:
        return f"com.nvidia:{self.module}:{self.version}"

    @property
    def file_name(self) -> str:
        return "-".join(filter(None, [self.module, self.version, self.classifier])) + ".jar"

    @property
    def cached(self) -> Path:
        return cache_folder() / "jars" / self.file_name


def classifier(processor: str) -> str:
    return "cuda12-arm64" if processor == "aarch64" else ""


def fetch(artifact: Artifact, repository: str | None, spark_home: Path, say: Callable[[str], None]) -> Path:
    """Downloads the jar unless it is cached. Spark's own Ivy knows the default repository and verifies the checksum."""
    if artifact.cached.exists():
        return artifact.cached
    remedy = "Give a mirror with --repository URL, or a downloaded jar with --rapids-jar PATH."
    ivy = next(spark_home.glob("jars/ivy-*.jar"), None)
    if ivy is None:
        raise ClusterError(f"This Spark has no Ivy to fetch {artifact.coordinates} with. Use --rapids-jar PATH.")
    repository = repository or os.environ.get(REPOSITORY_VARIABLE)
    say(f"Fetching {artifact.coordinates}, about 1 GB, into {artifact.cached.parent}, once.")
    try:
        artifact.cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=artifact.cached.parent, prefix=".fetching-") as scratch:
            Path(scratch, "settings.xml").write_text(_settings(repository), encoding="utf-8")
            Path(scratch, "ivy.xml").write_text(_module(artifact), encoding="utf-8")
            command = [java_command(), *_network_options(), "-jar", str(ivy), "-warn", "-cache", "cache"]
            command += ["-settings", "settings.xml", "-ivy", "ivy.xml"]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
            fetched = next(Path(scratch, "cache").rglob(artifact.file_name), None)
            if done.returncode or fetched is None:
                raise ClusterError(
                    f"{artifact.coordinates} was not fetched: {_reason(done.stdout + done.stderr)}. {remedy}"
                )
            read_jar(fetched)
            fetched.replace(artifact.cached)
    except OSError as error:
        raise ClusterError(f"{artifact.coordinates} cannot be stored ({error}). Use --rapids-jar PATH.") from error
    return artifact.cached


def read_jar(jar: Path) -> tuple[str, list[str]]:
    """The plugin's version, and the builds of Spark that it has code for, such as ``spark400``."""
    try:
        with zipfile.ZipFile(jar) as archive:
            names = archive.namelist()
            info = next(name for name in names if re.fullmatch(r"(rapids4|cudf-?)spark-version-info.properties", name))
            version = re.findall(r"^version=(\S+)", archive.read(info).decode(), re.MULTILINE)[0]
    except OSError as error:
        raise ClusterError(f"The jar {str(jar)!r} cannot be read: {error.strerror}. Check its path.") from error
    except (zipfile.BadZipFile, StopIteration, IndexError):
        raise ClusterError(f"{str(jar)!r} is not a whole jar of the RAPIDS plugin. Download it again.") from None
    return version, sorted({match[1] for name in names if (match := re.match(r"(spark\d{3}\w*)/", name))})


def check_jar(jar: Path, spark: Version, scala: str) -> str:
    """Returns the jar's version, and raises if it does not fit this Spark. A plugin that fails to load ends the JVM."""
    version, builds = read_jar(jar)
    if (named := JAR_NAME.search(jar.name)) and named[1] != scala:
        raise ClusterError(f"{jar.name} is for Scala {named[1]}, and this Spark has {scala}. Use the _{scala} jar.")
    support.choose(spark, version)
    if f"spark{spark.major}{spark.minor}{spark.micro}" not in builds:
        listed = any(spark in release.sparks for release in support.RELEASES)
        remedy = f"Use release {support.choose(spark)}." if listed else support.nearest(spark)
        raise ClusterError(f"{jar.name} has no code for Spark {spark}. {remedy}")
    return version


def _settings(repository: str | None) -> str:
    if repository is not None and "://" not in repository:
        repository = Path(repository).expanduser().resolve().as_uri()
    root = "" if repository is None else f" root={quoteattr(repository)}"
    resolver = f'<ibiblio name="maven" m2compatible="true" usepoms="false" checksums="sha1"{root}/>'
    return f'<ivysettings><settings defaultResolver="maven"/><resolvers>{resolver}</resolvers></ivysettings>'


def _module(artifact: Artifact) -> str:
    classifier = f' m:classifier="{artifact.classifier}"' if artifact.classifier else ""
    return (
        '<ivy-module version="2.0" xmlns:m="http://ant.apache.org/ivy/maven">'
        '<info organisation="xgb_magics" module="fetch"/><dependencies>'
        f'<dependency org="com.nvidia" name="{artifact.module}" rev="{artifact.version}" transitive="false">'
        f'<artifact name="{artifact.module}" type="jar"{classifier}/></dependency></dependencies></ivy-module>'
    )


def _network_options() -> list[str]:
    """Java waits for ever by default, and ignores the proxy variables that every other tool reads."""
    options = ["-Dsun.net.client.defaultConnectTimeout=20000", "-Dsun.net.client.defaultReadTimeout=120000"]
    proxies = urllib.request.getproxies()
    if (proxy := urllib.parse.urlsplit(proxies.get("https", ""))).hostname:
        direct = "|".join(re.sub(r"^\.", "*.", host.strip()) for host in proxies.get("no", "localhost").split(","))
        options += [f"-Dhttps.proxyHost={proxy.hostname}", f"-Dhttps.proxyPort={proxy.port or 80}"]
        options.append(f"-Dhttp.nonProxyHosts={direct}")
    return options


def _reason(log: str) -> str:
    if "invalid sha1" in log:
        return "its checksum does not match the repository's"
    if problem := re.search(r"(?:Server access error.*\(|Host \S+ not found|Download of \S+ failed).*", log):
        return shorten(re.sub(r"://[^/@\s]*@", "://", problem[0]), 200)
    return "the repository does not have it" if "not found" in log else shorten(log, 200)
