"""A model's recipe, which holds the keywords that trained it, and --like, which trains from one."""

from __future__ import annotations

import functools
import inspect
import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast

from ..core.errors import ParameterError
from ..core.notes import WarningNote
from ..core.text.names import is_named, words_of
from ..core.text.redaction import hidden_in_text
from ..data.request import DataRequest, fraction_of, is_span
from ..model.model import Model
from ..options import CAN_BE_OFF, Function
from ..schema.times import Gap
from ..training.params.aliases import native_name
from ..training.params.functions import split_functions
from ..training.params.validation import Settings, overlay
from .models import as_model

_LACKS = {
    "obj": "objective function",
    "custom_metric": "metric function",
    "callbacks": "callbacks",
    "init_model": "--init-model",
    "read_option": "--read-option",
    "valid": "--valid rows",
    "test": "--test rows",
}
# A flag that is given also takes the place of those that cannot stand beside it.
_CLASHES = {
    "valid": ("folds",),
    "folds": ("valid",),
    "time": ("split_by",),
    "split_by": ("time", "gap"),
    "per": ("workers",),
    "exposure": ("base_margin",),
    "base_margin": ("exposure",),
}
# A flag that is turned off takes with it those that need it.
_GO_WITH = {"time": ("gap",), "per": ("fallback",), "valid": ("refit",)}


def with_recipe(settings: Settings, request: DataRequest, **more: Any) -> Settings:
    """Puts the recipe into the settings. The engine later adds the features that it found and the number of workers."""
    options: dict[str, Any] = {
        name: list(names) or False for name, names in request.columns.items() if name not in ("features", "exclude")
    }
    options |= {name: named[0] for name in ("weight", "time", "exposure") if (named := options.get(name))}
    options = {name: value for name, value in options.items() if value or name == "weight"}
    plain = {**request.folding, "positive": request.positive, "external_memory": settings.external_memory}
    plain |= {"downsample": settings.downsample, **more}
    plain |= {"ordered": {name: list(order) for name, order in request.ordered.items()} or None}
    options |= {name: value for name, value in plain.items() if value is not None}
    lacks = list(settings.functions.as_params()) + (["init_model"] if settings.init_model is not None else [])
    lacks += ["read_option"] if request.read_option else []
    for name, rows in {"valid": request.valid, "test": request.test}.items():
        if text := storable(str(rows) if isinstance(rows, Gap) else rows):
            options[name] = text
        elif fraction := fraction_of(rows, name):
            options[name] = fraction
        elif rows is not None:
            lacks.append(name)
    return replace(settings, recipe={"options": options, "lacks": lacks})


def storable(source: object) -> str | None:
    """A name or a path as a recipe holds it, or None for an object and for an address with credentials."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    return text if text and hidden_in_text(text) == text else None


def following_recipe(train: Function) -> Function:
    """Fills in the arguments that ``like`` stands for. ``train`` then gets, as ``like``, the notes on that."""

    @functools.wraps(train)
    def filled(*arguments: Any, **keywords: Any) -> Any:
        off = {name: None for name in CAN_BE_OFF if keywords.get(name) is False}
        if keywords.get("like") is None:
            return train(*arguments, **keywords | off)
        given = inspect.signature(train).bind(*arguments, **keywords | off).arguments
        inherited, notes = keywords_like(as_model(given["like"]), defaultdict(lambda: None, given), off)
        return train(**given | inherited | {"like": notes})

    return cast(Function, filled)


def keywords_like(
    model: Model, given: Mapping[str, Any], off: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Returns the keywords of ``train`` that come from the model, and notes on what its recipe cannot carry."""
    stored, recipe = model.predictor.metadata.recipe, model.recipe
    replaced = {
        name for option, value in given.items() if value is not None for name in (option, *_CLASHES.get(option, ()))
    }
    replaced |= {name for turned in off for name in (turned, *_GO_WITH.get(turned, ()))}
    params = overlay(recipe["params"], given["params"] or {})
    keywords = {name: value for name, value in recipe.items() if name not in replaced} | {"params": params}
    if "label" in replaced:
        keywords.pop("positive", None)
    if "calendar" in replaced and "features" in keywords:
        kept = words_of(given["calendar"], "--calendar")
        parted = {each.source.name for each in model.predictor.metadata.features if each.calendar}
        gone = {name for name in (*parted, *recipe.get("calendar", ())) if not is_named(name, kept)}
        for option in {"features", "categorical"} & set(keywords):
            keywords[option] = [name for name in keywords[option] if name.rpartition(".")[0] not in gone]
    _drop_clashes(keywords, given)
    functions = split_functions(params)[1].as_params()
    if "obj" in model.params and "obj" not in functions:
        raise ParameterError(f"The model was trained on the function {model.params['obj']}. Give it again, as obj.")
    lacks = [_LACKS[name] for name in (stored or {}).get("lacks", ()) if name not in {*replaced, *functions}]
    lacks += ["held-out rows, split, time and worker flags, which it does not store"] if stored is None else []
    lacks += (["calibration"] if model.calibration else []) + (["threshold"] if model.threshold is not None else [])
    has_fallback = (model.predictor.metadata.groups or {}).get("fallback")
    lacks += ["fallback"] if has_fallback and "fallback" not in {*keywords, *replaced} else []
    notes = (
        [WarningNote(f"--like cannot carry the model's {'; '.join(lacks)}. Give or set that again.")] if lacks else []
    )
    can_stop = any((keywords.get(name) or given[name]) is not None for name in ("valid", "folds"))
    if not can_stop and recipe["params"].get("early_stopping_rounds"):
        keywords["params"] = overlay({**params, "early_stopping_rounds": None}, {"num_boost_round": model.rounds})
        notes.append(WarningNote(f"With no rows to stop early on, it trains the model's {model.rounds:,} rounds."))
    return keywords, list(notes)


def _drop_clashes(keywords: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Removes what was inherited, and cannot stand beside what was given."""
    if "num_workers" in map(native_name, given["params"] or ()):
        keywords.pop("workers", None)
    held = [
        held_out for name in ("valid", "test", "folds") if (held_out := keywords.get(name, given[name])) is not None
    ]
    cuts_by_time = any(is_span(rows) or fraction_of(rows, "valid") for rows in held)
    if not cuts_by_time and not (held and "gap" in keywords):
        keywords.pop("time", None)
        keywords.pop("gap", None)
    if keywords.get("valid", given["valid"]) is None:
        keywords.pop("refit", None)
    roles = (given[name] for name in ("label", "weight", "split_by", "time", "group", "base_margin", "exposure", "per"))
    taken = {name for role in roles if role for name in (role.split(",") if isinstance(role, str) else role)}
    if "features" in keywords:
        keywords["features"] = [name for name in keywords["features"] if name not in taken]
