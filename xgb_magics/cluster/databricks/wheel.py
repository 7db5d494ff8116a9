"""This installation as a wheel. No index has the project, so a cluster can get it in no other way."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

from wheel.wheelfile import WheelFile

from ... import __version__
from ...core.package import FOLDERS, PACKAGE, asset_folder

NAME = f"xgb_magics-{__version__}-py3-none-any.whl"
_WHEEL = "Wheel-Version: 1.0\nGenerator: xgb_magics\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> None:
    info, installed = f"xgb_magics-{__version__}.dist-info", importlib.metadata.distribution("xgb-magics")
    roots = {"xgb_magics": PACKAGE, **{f"xgb_magics/{name}": asset_folder(name) for name in FOLDERS}}
    files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for prefix, root in roots.items()
        for path in sorted(root.rglob("*") if root is PACKAGE else root.iterdir())
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
    }
    files |= {f"{info}/{name}": (installed.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    with WheelFile(folder / NAME, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
