"""A model's folder: XGBoost's own ``model.ubj``, and ``metadata.json``. The format is in docs/models.md."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.columns import Feature, Value
from ..core.errors import ModelError

FORMAT = "xgb_magics.model"
FORMAT_VERSION = 1
BOOSTER_FILE = "model.ubj"
METADATA_FILE = "metadata.json"


@dataclass(frozen=True)
class Metadata:
    """All that scoring needs beside the trees. ``classes`` is empty for regression."""

    features: tuple[Feature, ...]
    label: str
    classes: tuple[Value, ...]
    objective: str
    missing: float | None
    params: dict[str, Any]


def _folder(path: str | os.PathLike[str]) -> Path:
    name = os.fspath(path)
    if "://" in name or name.startswith("dbfs:"):
        raise ModelError(f"{name!r} is not a local path. Use a local or mounted folder, such as one in /Volumes.")
    return Path(name).expanduser()


def check_target(path: str | os.PathLike[str]) -> Path:
    """The folder to save to. Only a model of ours is ever replaced."""
    folder = _folder(path)
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise ModelError(f"{str(nearest)!r} is a file, and a model is saved as a folder. Choose another path.")
    if not os.access(nearest, os.W_OK):
        raise ModelError(f"{str(nearest)!r} is not writable. Choose another path.")
    if (folder / METADATA_FILE).exists() or (folder / BOOSTER_FILE).exists():
        try:
            _document(folder)
        except ModelError:
            raise ModelError(
                f"{str(folder)!r} holds a {METADATA_FILE} or {BOOSTER_FILE} that is not part of a model saved "
                "by xgb_magics. Choose another folder."
            ) from None
    return folder


def write(path: str | os.PathLike[str], booster: bytes, metadata: Metadata) -> None:
    folder = check_target(path)
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model_sha256": hashlib.sha256(booster).hexdigest(),
        **asdict(metadata),
    }
    contents = {BOOSTER_FILE: booster, METADATA_FILE: json.dumps(document, indent=1).encode()}
    drafts = {name: folder / f".{name}.{uuid.uuid4().hex[:8]}" for name in contents}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Both are on disk before either replaces its elder, so a full disk costs the old model nothing.
        for name, content in contents.items():
            drafts[name].write_bytes(content)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        raise ModelError(
            f"The model cannot be saved to {str(folder)!r}: {error.strerror}. Choose another path."
        ) from error
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def read(path: str | os.PathLike[str]) -> tuple[bytes, Metadata]:
    folder = _folder(path)
    document = _document(folder)
    damaged = f"The model in {str(folder)!r} is damaged"
    try:
        if document["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"The model in {str(folder)!r} has format version {document['format_version']}, and this "
                f"xgb_magics reads up to {FORMAT_VERSION}. Upgrade xgb_magics."
            )
        booster = (folder / BOOSTER_FILE).read_bytes()
        if hashlib.sha256(booster).hexdigest() != document["model_sha256"]:
            raise ModelError(f"{damaged}: {BOOSTER_FILE} is not the one saved with {METADATA_FILE}. Copy both again.")
        features = tuple(
            Feature(entry["name"], entry["kind"], entry["categorical"], tuple(entry["categories"]))
            for entry in document["features"]
        )
        classes = tuple(document["classes"])
        return booster, Metadata(
            features, document["label"], classes, document["objective"], document["missing"], document["params"]
        )
    except OSError as error:
        raise ModelError(f"{damaged}: {BOOSTER_FILE}: {error.strerror}. Copy the whole folder again.") from error
    except (KeyError, TypeError) as error:
        raise ModelError(f"{damaged}: {METADATA_FILE} has no valid {error}. Copy the whole folder again.") from error


def _document(folder: Path) -> dict[str, Any]:
    remedy = "Give the folder that Model.save wrote."
    try:
        document = json.loads((folder / METADATA_FILE).read_bytes())
    except OSError as error:
        raise ModelError(
            f"There is no model in {str(folder)!r} ({METADATA_FILE}: {error.strerror}). {remedy}"
        ) from error
    except ValueError as error:
        raise ModelError(f"{str(folder / METADATA_FILE)!r} is not valid JSON ({error}). {remedy}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f"{str(folder)!r} does not hold a model saved by xgb_magics. {remedy}")
    return document
