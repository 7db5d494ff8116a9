"""This installation as xgb-magics-skinny's wheel. No index has the project, so a cluster can get it in no other way."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

from wheel.wheelfile import WheelFile

from ... import __version__
from ...core.package import FOLDERS, PACKAGE, asset_folder

DISTRIBUTIONS = ("xgb-magics", "xgb-magics-skinny")
NAME = f"xgb_magics_skinny-{__version__}-py3-none-any.whl"
_WHEEL = "Wheel-Version: 1.0\nGenerator: xgb_magics\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> None:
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
    with WheelFile(folder / NAME, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _metadata(installed: importlib.metadata.Distribution) -> str:
    lines = ["Metadata-Version: 2.1", f"Name: {DISTRIBUTIONS[1]}", f"Version: {__version__}"]
    lines.append(f"Requires-Python: {installed.metadata['Requires-Python']}")
    needed = [each for each in installed.requires or () if "extra ==" not in each and not each.startswith("pyspark")]
    return "".join(f"{line}\n" for line in [*lines, *(f"Requires-Dist: {each}" for each in needed)])
