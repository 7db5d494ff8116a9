"""A model's folder: XGBoost's own ``model.ubj``, and ``metadata.json``. The format is in docs/formats.md.

Pickles from before 0.2.0 name ``Metadata`` by this module.
"""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

from ..core.errors import ModelError
from ..core.log import swallowed
from ..inference.metadata import (
    BOOSTER_FILE,
    FORMAT,
    GROUPS_FILE,
    METADATA_FILE,
    Metadata,
    check_digest,
    checked_version,
    document_of,
    metadata_of,
    trees_file,
)
from ..storage.folders import Folder, draft_of, folder_at, lasting_folder_at, why


def check_target(path: str | os.PathLike[str]) -> Folder:
    """Checks that a model can be saved there, and returns the folder. Only a model of ours is ever replaced."""
    with (folder := lasting_folder_at(path)).locked():
        _check_target(folder)
    return folder


def _check_target(folder: Folder) -> str | None:
    """Returns the file with the trees of the model that is there, if there is one."""
    try:
        folder.check_writable()
        # Finish an interrupted save. Otherwise this save's drafts would replace the only whole copy of that one.
        if (drafted := _interrupted(folder)) is not None:
            folder.publish(*drafted)
        taken = any(map(folder.has, (METADATA_FILE, BOOSTER_FILE, GROUPS_FILE)))
    except OSError as error:
        raise _unsaved(folder, error) from error
    if not taken:
        return None
    try:
        return trees_file(_document(folder))
    except ModelError:
        raise ModelError(
            f"{folder.name!r} holds a {METADATA_FILE} or {BOOSTER_FILE} that is not part of a model saved "
            "by xgb_magics. Choose another folder."
        ) from None


def write(path: str | os.PathLike[str], booster: bytes, metadata: Metadata) -> None:
    folder = check_target(path)
    document = document_of(booster, metadata)
    try:
        with folder.locked(create=True):
            earlier = _check_target(folder)
            folder.write({trees_file(document): booster, METADATA_FILE: json.dumps(document, indent=1).encode()})
            # Other tools would take the trees that an earlier model of the other kind has left for this one's.
            if earlier is not None and earlier != trees_file(document):
                folder.remove(earlier)
    except OSError as error:
        raise _unsaved(folder, error) from error


def _interrupted(folder: Folder) -> tuple[str, ...] | None:
    """Returns the files that a save left as drafts, if it was cut short after it had written them all."""
    if not folder.has(draft_of(METADATA_FILE)):
        return None
    try:
        digest = (document := json.loads(folder.read(draft_of(METADATA_FILE))))["model_sha256"]
    except (ValueError, KeyError, TypeError):
        return None
    trees = trees_file(document)
    drafted = (trees, METADATA_FILE) if folder.has(draft_of(trees)) else (METADATA_FILE,)
    booster = folder.read(draft_of(trees) if trees in drafted else trees)
    return drafted if hashlib.sha256(booster).hexdigest() == digest else None


def _unsaved(folder: Folder, error: OSError) -> ModelError:
    return ModelError(f"The model cannot be saved to {folder.name!r}: {why(error)}. Choose another path.")


def read(path: str | os.PathLike[str]) -> tuple[bytes, Metadata]:
    with (folder := folder_at(path)).locked():
        return _read(folder)


def _read(folder: Folder) -> tuple[bytes, Metadata]:
    files = {file: file for file in (BOOSTER_FILE, GROUPS_FILE, METADATA_FILE)}
    with swallowed("Looking for an interrupted save", OSError):
        files |= {file: draft_of(file) for file in _interrupted(folder) or ()}
    document = _document(folder, files[METADATA_FILE])
    damaged = f"The model in {folder.name!r} is damaged"
    try:
        version = checked_version(document, f"The model in {folder.name!r}")
        booster = folder.read(files[trees_file(document)])
        check_digest(booster, document, f"The model in {folder.name!r}")
        return booster, metadata_of(document, version)
    except OSError as error:
        raise ModelError(f"{damaged}: {trees_file(document)}: {why(error)}. Copy the whole folder again.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{damaged}: {METADATA_FILE} is incomplete ({error}). Copy the whole folder again.") from error


def _document(folder: Folder, file: str = METADATA_FILE) -> dict[str, Any]:
    remedy = "Give the folder that Model.save wrote."
    try:
        document = json.loads(folder.read(file))
    except OSError as error:
        raise ModelError(f"There is no model in {folder.name!r} ({METADATA_FILE}: {why(error)}). {remedy}") from error
    except ValueError as error:
        raise ModelError(f"{METADATA_FILE} in {folder.name!r} is not valid JSON ({error}). {remedy}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f"{folder.name!r} does not hold a model saved by xgb_magics. {remedy}")
    return document
