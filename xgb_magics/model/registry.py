"""Models that MLflow holds, by their ``models:/`` and ``runs:/`` addresses."""

from __future__ import annotations

import contextlib
import importlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import ModelError, ParameterError, reason_of

# The name of a model's folder among MLflow's ``data``.
FOLDER = "xgb_magics_model"
DESCRIPTION = "MLmodel"


def is_in_mlflow(path: object) -> bool:
    return isinstance(path, str) and path.startswith(("models:/", "runs:/"))


def import_mlflow(needs_logging: bool = True) -> Any:
    try:
        mlflow = importlib.import_module("mlflow")
    except ImportError as error:
        raise ParameterError("This needs MLflow, which is not installed. Run pip install mlflow.") from error
    if needs_logging and int(mlflow.__version__.partition(".")[0]) < 3:
        raise ParameterError(
            f"Logging needs MLflow 3, and this is {mlflow.__version__}. Upgrade it, or add --no-mlflow."
        )
    return mlflow


@contextlib.contextmanager
def downloaded(address: str) -> Iterator[Path]:
    mlflow = import_mlflow(needs_logging=False)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = Path(mlflow.artifacts.download_artifacts(address, dst_path=scratch))
        except Exception as error:
            raise ModelError(
                f"MLflow cannot fetch {address!r}: {reason_of(error)}. "
                "Check the tracking URI, and write models:/NAME/VERSION or models:/NAME@ALIAS."
            ) from error
        yield folder


def model_in(folder: Path, name: str) -> Path:
    """Finds the model in a folder that MLflow wrote: our own folder, or the file of its ``xgboost`` flavour."""
    places = [folder / "data" / FOLDER, *(folder / f"model.{ending}" for ending in ("ubj", "json", "xgb"))]
    if (found := next((place for place in places if place.exists()), None)) is None:
        raise ModelError(
            f"{name!r} was logged neither by xgb_magics nor by mlflow.xgboost. Load it with MLflow, then use "
            "Model.from_booster."
        )
    return found


def model_id_in(folder: Path) -> str | None:
    """Returns the model's id, if MLflow 3 has logged it."""
    found = re.search(r"^model_id: (m-\w+)", (folder / DESCRIPTION).read_text(encoding="utf-8"), re.MULTILINE)
    return found[1] if found else None
