"""Whether this machine is one of Databricks', and what its paths mean."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from .log import swallowed

# Where a node's folders are mounted. Tests put them elsewhere.
ROOT = ""
_MOUNTS = re.compile(r"/(Volumes|Workspace|dbfs)(/|$)")


def databricks_runtime(root: Path = Path("/")) -> str | None:
    """Such as ``17.3``, on serverless compute such as ``client.4.1``, or None elsewhere."""
    recorded = root / "databricks" / "DBR_VERSION"
    text = os.environ.get("DATABRICKS_RUNTIME_VERSION") or (recorded.read_text().strip() if recorded.exists() else "")
    return (match[0] if (match := re.match(r"\d+(\.\d+)?", text)) else text) or None


def is_volume(name: str) -> bool:
    return bool(re.match(r"(dbfs:)?/Volumes/", name))


def mounted_path(name: str) -> str | None:
    """On Databricks, the path for ``os`` of what lies in a volume, in the workspace or in DBFS. Else it is None.

    Any other absolute path could be in DBFS or on the driver's disk. It is in DBFS if more of it exists there.
    """
    if not databricks_runtime():
        return None
    if name.startswith("dbfs:"):
        path = "/" + name.removeprefix("dbfs:").lstrip("/")
        path = path if is_volume(path) else f"/dbfs{path}"
    elif re.match(r"\w[\w+.-]+:/", name) and not name.startswith("file:"):
        return None
    else:
        path = os.path.abspath(os.path.expanduser(re.sub(r"^file:/*", "/", name))).removeprefix(ROOT)
        could_be_dbfs = name.startswith("/") and not _MOUNTS.match(path)
        if could_be_dbfs and _missing_parts(f"{ROOT}/dbfs{path}") < _missing_parts(path):
            path = f"/dbfs{path}"
    mount = _MOUNTS.match(path)
    return ROOT + path if mount and _is_mounted(mount[1]) else None


def is_lost_with_cluster(name: str) -> bool:
    """Whether it names the driver's disk without saying so, as ``file:`` and a temporary folder do."""
    is_temporary = Path(name).is_relative_to(tempfile.gettempdir()) or name.startswith("/local_disk0/")
    is_bare = name.startswith("/") and not name.startswith("/Volumes/")
    return bool(databricks_runtime()) and is_bare and not is_temporary and mounted_path(name) is None


def _is_mounted(folder: str) -> bool:
    """On Standard compute, /dbfs is there and shows nothing."""
    with swallowed(f"Looking into /{folder}", OSError):
        return bool(os.listdir(f"{ROOT}/dbfs")) if folder == "dbfs" else os.path.isdir(f"{ROOT}/{folder}")
    return False


def address_for_spark(path: str) -> str:
    """What Spark's readers and writers call one of those paths."""
    own = path.removeprefix(ROOT)
    if own.startswith("/dbfs"):
        return f"dbfs:{own.removeprefix('/dbfs')}"
    return path if is_volume(own) else f"file:{path}"


def _missing_parts(path: str) -> int:
    """How many of a path's last parts do not exist."""
    return next((count for count, place in enumerate((Path(path), *Path(path).parents)) if os.path.exists(place)), 0)
