"""Checkpoints: writes a run's snapshots to a folder, and resumes from them. The format is in docs/formats.md."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import threading
import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import xgboost

from ... import __version__
from ...core.errors import DataError, ModelError, ParameterError, listing, plural
from ...data.request import canonical
from ...inference.metadata import BOOSTER_FILE, metadata_of
from ...model.integrity import check_agreement
from ...options import data_options
from ...schema.columns import Feature, Schema
from ...storage.folders import lasting_folder_at, why
from ...storage.locks import Taken
from ..params.validation import Settings
from ..records import Fold
from .snapshot import TrainingSnapshot

FORMAT = "xgb_magics.checkpoint"
FORMAT_VERSION = 1
# The oldest format of a model whose metadata a checkpoint may hold.
MODEL_VERSION = 2
FILES = ("checkpoint-0.zip", "checkpoint-1.zip")
PROGRESS_FILE = "progress.json"
DEFAULT_SECONDS = 60.0
LAST_WRITE_SECONDS = 600.0
_ELSEWHERE = "or give --checkpoint a new folder."


class Checkpoint:
    """Opening it refuses a folder that cannot be written or holds another run. ``stored`` is the snapshot in it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        seconds: float | None,
        settings: Settings,
        flags: Mapping[str, str],
        note: Callable[[str], None],
    ) -> None:
        self._seconds = DEFAULT_SECONDS if seconds is None else seconds
        if not isinstance(self._seconds, int | float) or not 0 <= self._seconds <= 10**8:
            raise ParameterError(f"--checkpoint-every takes a number of seconds, but got {seconds!r}.")
        self._folder = lasting_folder_at(path)
        self._note = note
        self._identity, self._functions = _identity(settings, flags), settings.functions
        self._columns: dict[str, str] = {}
        self._sequence = 0
        self._pending: TrainingSnapshot | None = None
        self._changed = threading.Condition()
        self._closing = self._is_failing = False
        self._writer: threading.Thread | None = None
        self.stored: TrainingSnapshot | None = None
        try:
            with contextlib.ExitStack() as claim:
                self._folder.check_writable()
                claim.enter_context(self._folder.claimed())
                self._read(settings)
                self._claim = claim.pop_all()
        except Taken:
            raise ParameterError(
                f"Another run is writing checkpoints to {self._folder.name!r}. Let it end, {_ELSEWHERE}"
            ) from None
        except OSError as error:
            raise ModelError(f"--checkpoint cannot use {self._folder.name!r}: {why(error)}. Choose another.") from error

    def approve(self, schema: Schema) -> None:
        """Refuses columns that differ from the checkpoint's. Call it before the ETL runs."""
        was, now = self._columns, {feature.name: _type_of(feature) for feature in schema.features}
        now |= {f"{schema.label} as classes": "label"} if schema.label_is_categorical else {}
        changes = {
            "lacks": [name for name in was if name not in now],
            "adds": [name for name in now if name not in was],
            "has another type or time zone for": [name for name in now if was.get(name, now[name]) != now[name]],
        }
        if self.stored is not None and list(was.items()) != list(now.items()):
            found = "; ".join(f"{verb} {listing(names)}" for verb, names in changes.items() if names)
            raise DataError(
                f"The checkpoint in {self._folder.name!r} is of other columns: this data "
                f"{found or 'has them in another order'}. Restore them, {_ELSEWHERE}"
            )
        self._columns = now

    def offer(self, snapshot: TrainingSnapshot) -> None:
        """Queues a snapshot and returns at once. Only the latest is written when a write is due."""
        with self._changed:
            self._pending = snapshot
            self._changed.notify()
        if self._writer is None:
            self._writer = threading.Thread(target=self._keep_writing, name="xgb-magics-checkpoint", daemon=True)
            self._writer.start()

    def close(self, keep_waiting: Callable[[], bool] = lambda: True) -> None:
        """Writes what is pending, and leaves the folder to other runs."""
        with self._claim:
            self._flush(keep_waiting)

    def _flush(self, keep_waiting: Callable[[], bool]) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        deadline = time.monotonic() + LAST_WRITE_SECONDS
        while self._writer is not None and self._writer.is_alive():
            self._writer.join(0.1)
            if self._writer.is_alive() and (time.monotonic() > deadline or not keep_waiting()):
                self._note(f"The last checkpoint was still being written to {self._folder.name!r} when the run ended.")
                return

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                snapshot, self._pending = self._pending, None
            if snapshot is None:
                return
            self._write(snapshot)
            with self._changed:
                self._changed.wait_for(lambda: self._closing, self._seconds)

    def _write(self, snapshot: TrainingSnapshot) -> None:
        document = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "sequence": self._sequence + 1,
            "model_sha256": hashlib.sha256(snapshot.booster).hexdigest(),
            "identity": self._identity,
            "functions": self._functions.digests,
            "columns": self._columns,
            "fingerprint": snapshot.fingerprint,
            "best": snapshot.best,
            "merit": snapshot.best_score,
            "history": snapshot.history,
            "metadata": asdict(snapshot.metadata),
            "folds": list(map(asdict, snapshot.folds)),
        }
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr(PROGRESS_FILE, json.dumps(document))
            archive.writestr(BOOSTER_FILE, snapshot.booster)
        try:
            self._folder.write({FILES[(self._sequence + 1) % 2]: content.getvalue()})
        except OSError as error:
            if not self._is_failing:
                self._note(f"The checkpoint of round {snapshot.done:,} was not written: {why(error)}.")
            self._is_failing = True
        else:
            self._sequence, self._is_failing = self._sequence + 1, False

    def _read(self, settings: Settings) -> None:
        found = {file: _unpack(self._folder.read(file)) for file in FILES if self._folder.has(file)}
        torn = [file for file, content in found.items() if content is None]
        whole = [content for content in found.values() if content is not None]
        if newer := [document for document, _ in whole if document["format_version"] > FORMAT_VERSION]:
            raise ModelError(
                f"The checkpoint in {self._folder.name!r} has format version {newer[0]['format_version']}, and this "
                f"xgb_magics reads up to {FORMAT_VERSION}. Upgrade xgb_magics."
            )
        if torn:
            instead = "the other is used" if whole else "the run starts from its first round"
            self._note(f"In {self._folder.name!r}, {' and '.join(torn)} cannot be read, so {instead}.")
        if not whole:
            return
        what = f"The checkpoint in {self._folder.name!r}"
        try:
            self._resume(*max(whole, key=lambda content: content[0]["sequence"]), settings, what)
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{what} is damaged: {PROGRESS_FILE} is incomplete ({error}). Copy it again, {_ELSEWHERE}"
            ) from error

    def _resume(self, document: dict[str, Any], booster: bytes, settings: Settings, what: str) -> None:
        # Earlier releases stored no digest.
        if document.get("model_sha256", digest := hashlib.sha256(booster).hexdigest()) != digest:
            raise ModelError(
                f"{what} is damaged: {BOOSTER_FILE} is not the one saved with it. Copy it again, {_ELSEWHERE}"
            )
        history, was = tuple(document["history"]), canonical(document["identity"])
        if len(folds := tuple(Fold(**fold) for fold in document.get("folds", ()))) == 1:
            # Only --refit has one fold, and not every identity says so. Early stopping hides the rounds asked for.
            asked = settings.rounds if settings.patience else document["metadata"]["params"]["num_boost_round"]
            was = {"--refit": "True", "num_boost_round": asked, **was}
        self._compare(was, len(history), settings)
        if edited := self._functions.edited_since(document.get("functions", {})):
            raise ParameterError(
                f"The checkpoint in {self._folder.name!r} is of another run: the function {edited[0]} had other code, "
                f"or captured other values. Change that back, {_ELSEWHERE}"
            )
        self._sequence, self._columns = document["sequence"], document["columns"]
        metadata = metadata_of(document["metadata"], MODEL_VERSION)
        check_agreement(booster, metadata, what)
        self.stored = TrainingSnapshot(
            booster, metadata, history, document["best"], document["merit"], document["fingerprint"], folds
        )
        self._note(f"Resumed after round {len(history):,}, from the checkpoint in {self._folder.name!r}.")

    def _compare(self, was: Mapping[str, Any], done: int, settings: Settings) -> None:
        now = self._identity

        def shown(values: Mapping[str, Any], name: str) -> str:
            return listing([values[name]]) if name in values else "not set"

        if differing := [name for name in {**was, **now} if was.get(name) != now.get(name)]:
            found = "; ".join(f"{name} was {shown(was, name)} and is {shown(now, name)}" for name in differing[:6])
            raise ParameterError(
                f"The checkpoint in {self._folder.name!r} is of another run: {found}. Change that back, {_ELSEWHERE}"
            )
        if done > settings.rounds:
            raise ParameterError(
                f"num_boost_round is {settings.rounds:,}, and the checkpoint in {self._folder.name!r} already has "
                f"{plural(done, 'round')}. Ask for at least as many, {_ELSEWHERE}"
            )


def _type_of(feature: Feature) -> str:
    if feature.calendar:
        return f"{feature.calendar[1]} {feature.zone} {feature.categorical}"
    if feature.coded:
        return f"vector with categories at {[place for place, _ in feature.coded]}"
    return "categories" if feature.categorical and feature.kind != "text" else feature.zone or feature.kind


def _identity(settings: Settings, flags: Mapping[str, str]) -> dict[str, Any]:
    """The settings that must not change on resuming. More rounds, another device and other workers are fine."""
    params = {name: value for name, value in settings.as_params(settings.booster).items() if name != "num_boost_round"}
    if settings.init_model is not None:
        trees = "".join(settings.init_model.predictor.on_booster(xgboost.Booster.get_dump)).encode()
        params["--init-model"] = (
            f"{plural(settings.init_model.rounds, 'round')}, {hashlib.sha256(trees).hexdigest()[:8]}"
        )
    # For those that choose features, the columns themselves are compared.
    compared = {option.flag for option in data_options() if not option.chooses_features}
    compared |= {"--folds", "--gap", "--refit", "--positive", "--downsample"}
    # The folds are not trained again, so their figures would be of fewer rounds.
    params |= {"num_boost_round": settings.rounds} if flags.keys() & {"--folds", "--refit"} else {}
    return params | {flag: text for flag, text in canonical(flags).items() if flag in compared}


def _unpack(content: bytes) -> tuple[dict[str, Any], bytes] | None:
    """Returns the document and the booster, or None if the archive's checksums show an incomplete write."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(archive.read(PROGRESS_FILE))
            if document["format"] != FORMAT:
                return None
            return document, archive.read(BOOSTER_FILE) if document["format_version"] <= FORMAT_VERSION else b""
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, NotImplementedError, RuntimeError):
        return None
