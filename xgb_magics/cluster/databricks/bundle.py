"""Writes the folder that ``xgb-magics databricks`` leaves: ``cluster.json``, and ``upload/`` for the volume."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from wheel.wheelfile import WheelFile

from ... import __version__
from ...core.errors import ClusterError, ParameterError
from ...core.package import FOLDERS, PACKAGE, asset_folder
from ..host import installed_spark, spark_home
from ..rapids import jar
from ..setup.java import ensure_java
from .spec import ClusterOptions, choose_artifact, cluster_spec

DISTRIBUTIONS = ("xgb-magics", "xgb-magics-skinny")
WHEEL_NAME = f"xgb_magics_skinny-{__version__}-py3-none-any.whl"
_WHEEL = "Wheel-Version: 1.0\nGenerator: xgb_magics\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_bundle(options: ClusterOptions, folder: Path, say: Callable[[str], None]) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ParameterError(f"{str(folder)!r} already exists. Remove it, or choose another folder with -o.")
    source = None if options.rapids_jar is None else Path(options.rapids_jar).expanduser()
    artifact, notes = choose_artifact(options, jar.read_jar(source)[0] if source else options.rapids_version)
    if artifact is not None and options.stages:
        if source is None:
            ensure_java(installed_spark()[0], say)
            source = jar.fetch(artifact, options.repository, spark_home(), say)
        if not any(build.endswith("db" + options.runtime.replace(".", "")) for build in jar.read_jar(source)[1]):
            raise ClusterError(
                f"{source.name} has no code for Databricks {options.runtime}. Use {artifact.coordinates}."
            )
    if options.node_type and options.workers:
        notes.append(
            "Set spark.executor.memory in cluster.json to under half a node's memory: training needs the rest."
        )
    if not options.user:
        notes.append("If Databricks asks for single_user_name, write the folder again with --user YOUR_LOGIN.")
    spec, upload = cluster_spec(options, WHEEL_NAME, artifact), folder / "upload"
    try:
        upload.mkdir(parents=True)
        for script in spec["init_scripts"]:
            name = script["volumes"]["destination"].rpartition("/")[2]
            shutil.copyfile(asset_folder("init_scripts") / name, upload / name)
        _write_wheel(upload)
        if artifact is not None and source is not None:
            shutil.copyfile(source, upload / artifact.file_name)
            (upload / f"{artifact.file_name}.sha1").write_text(_sha1(source))
        (folder / "cluster.json").write_text(json.dumps(spec, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        shutil.rmtree(upload, ignore_errors=True)
        raise ParameterError(f"{str(folder)!r} cannot be written: {error.strerror}. Choose another with -o.") from error
    for note in notes:
        say(f"Note: {note}")


def _sha1(path: Path) -> str:
    digest = hashlib.sha1(usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _write_wheel(folder: Path) -> None:
    """Packs this installation as xgb-magics-skinny. No index has the project, so a cluster can get it no other way."""
    info = f"xgb_magics_skinny-{__version__}.dist-info"
    installed = next(each for name in DISTRIBUTIONS for each in importlib.metadata.distributions(name=name))
    roots = {"xgb_magics": PACKAGE, **{f"xgb_magics/{name}": asset_folder(name) for name in FOLDERS}}
    files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for prefix, root in roots.items()
        for path in sorted(root.rglob("*") if root is PACKAGE else root.iterdir())
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
    }
    files[f"{info}/METADATA"] = _metadata(installed).encode()
    files[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    with WheelFile(folder / WHEEL_NAME, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _metadata(installed: importlib.metadata.Distribution) -> str:
    lines = ["Metadata-Version: 2.1", f"Name: {DISTRIBUTIONS[1]}", f"Version: {__version__}"]
    lines.append(f"Requires-Python: {installed.metadata['Requires-Python']}")
    needed = [each for each in installed.requires or () if "extra ==" not in each and not each.startswith("pyspark")]
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {each}" for each in needed)])
