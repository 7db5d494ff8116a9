"""The user's parameters, checked and sorted into the booster's and the run's, before any job starts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.errors import ParameterError, listing, shorten, suggestion, whole_number
from ...core.functions import Functions
from ...core.ranges import Choice, Range
from ...devices.gpus import check_device
from ...model.model import Model
from ...schema.columns import Feature
from .aliases import BOOSTER, IGNORED, LISTS, NUMBERS, native_name
from .constraints import check_constraints
from .direction import is_maximised
from .dry_run import dry_run
from .functions import split_functions
from .init_model import inherit

DEFAULT_ROUNDS = 100
DEFAULT_RETRIES = 5
MAX_ROUNDS = 1_000_000
BINARY = ("binary:logistic", "binary:logitraw", "binary:hinge")
MULTICLASS = ("multi:softprob", "multi:softmax")
REGRESSION = (
    "reg:squarederror",
    "reg:squaredlogerror",
    "reg:logistic",
    "reg:pseudohubererror",
    "reg:absoluteerror",
    "reg:quantileerror",
    "reg:expectileerror",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
)
RANKING = ("rank:ndcg", "rank:map", "rank:pairwise")
SURVIVAL = ("survival:aft", "survival:cox")


@dataclass(frozen=True)
class Settings:
    """A run's checked parameters and flags. ``booster`` has the parameters that go to XGBoost.

    ``wants_gpu`` is a pasted ``gpu_hist``, which is a preference, where ``device="cuda"`` is a demand. Where
    ``external_memory`` is None, the estimate decides, unless an earlier try ``ran_out_of_memory``. Only a search may
    run ``side_by_side``.
    """

    booster: dict[str, Any]
    rounds: int
    patience: int | None
    maximize: bool | None
    missing: float | None
    workers: int | None
    device: str
    wants_gpu: bool
    seed: int
    nthread: int | None
    notes: tuple[str, ...]
    functions: Functions = field(default_factory=Functions)
    init_model: Model | None = None
    external_memory: bool | None = None
    retries: int = DEFAULT_RETRIES
    ran_out_of_memory: bool = False
    side_by_side: str = "off"
    downsample: float | None = None
    select: int | str | None = None
    is_direction_found: bool = False  # Whether ``maximize`` is that of the metric function, and was not given.
    # What a model's recipe gets from the arguments.
    recipe: Mapping[str, Any] = field(default_factory=dict)

    @property
    def length(self) -> tuple[int, int | None, bool | None]:
        """The fields of a Train command that say when it ends."""
        return self.rounds, self.patience, self.maximize

    @property
    def earlier_features(self) -> tuple[Feature, ...]:
        """Those of the model to continue, if there is one."""
        return self.init_model.predictor.metadata.features if self.init_model else ()

    def rounds_added(self, model: Model) -> int:
        return model.rounds - (self.init_model.rounds if self.init_model else 0)

    def check_direction(self) -> None:
        """Call it where the last metric decides something."""
        if self.functions.metrics and self.maximize is None:
            raise ParameterError(
                f"It is not clear whether a higher {self.functions.metrics[-1]} is better. Set maximize = True if so, "
                "and maximize = False if it is a loss."
            )

    def as_params(self, booster: Mapping[str, Any]) -> dict[str, Any]:
        """Native names and values that give this run again as ``params``. A function is only its name."""
        maximize = None if self.is_direction_found else self.maximize
        ours = {"early_stopping_rounds": self.patience, "maximize": maximize, "missing": self.missing}
        given = {name: value for name, value in ours.items() if value is not None}
        named = {name: repr(value) for name, value in self.functions.as_params().items()}
        return {**booster, "num_boost_round": self.rounds, **given, **named}


def check_params(
    params: Mapping[str, Any] | None,
    *,
    workers: int | None = None,
    device: str | None = None,
    seed: int | None = None,
    has_valid: bool = False,
    start: Model | None = None,
) -> Settings:
    """Checks the user's parameters. The keyword arguments are flags, which override the same names in ``params``."""
    if not isinstance(params, Mapping | None):
        raise ParameterError(f"The parameters must be a dict, but are of type {type(params).__name__}.")
    plain, functions = split_functions(params or {})
    values = _by_native_name(plain)
    if start is not None:
        values = inherit(values, start, functions.objective is not None)
    notes = []
    if ignored := sorted(IGNORED & set(values)):
        notes.append(f"Ignored, having no effect here: {listing(ignored, 20)}.")
    booster = {name: value for name, value in values.items() if name in BOOSTER}
    wants_gpu = _check_trees(booster, notes)
    _check_objective(booster)

    # XGBoost4J spells "no early stopping" as 0.
    patience = _whole(values.get("early_stopping_rounds", 0), "early_stopping_rounds", 0, MAX_ROUNDS) or None
    if patience and not has_valid:
        raise ParameterError(
            "early_stopping_rounds needs rows to validate on. Add --valid 0.2 or --folds 5, or remove it."
        )
    if patience and booster.get("disable_default_eval_metric") and not ("eval_metric" in booster or functions.metrics):
        raise ParameterError("early_stopping_rounds needs a metric, but the default one is disabled. Set eval_metric.")
    if not isinstance(values.get("maximize", False), bool):
        raise ParameterError(f"maximize must be True or False, but is {values['maximize']!r}.")
    workers = values.get("num_workers") if workers is None else workers
    if booster.get("objective") == "survival:cox":
        workers = 1
        notes.append("survival:cox trains on one worker, as each row is compared with all that outlive it.")
    booster["seed"] = _whole(values.get("seed", 0) if seed is None else seed, "The seed", -(2**63), 2**63 - 1)
    settings = Settings(
        booster=booster,
        rounds=_whole(values.get("num_boost_round", DEFAULT_ROUNDS), "num_boost_round", 1, MAX_ROUNDS),
        patience=patience,
        maximize=values.get("maximize"),
        missing=_missing(values.get("missing", math.nan)),
        workers=None if workers is None else _whole(workers, "The number of workers", 1, 10_000),
        device=check_device(device or values.get("device", "cuda" if values.get("use_gpu") else "auto")),
        wants_gpu=wants_gpu,
        seed=booster["seed"],
        nthread=_whole(values["nthread"], "nthread", -1, 10_000) if "nthread" in values else None,
        notes=tuple(notes),
        functions=functions,
        init_model=start,
    )
    dry_run(booster)
    if functions.metrics and settings.maximize is None:
        settings = replace(settings, maximize=is_maximised(booster, functions), is_direction_found=True)
    if patience:
        settings.check_direction()
    return settings


def with_memory_and_retry_options(
    settings: Settings, external_memory: bool | None, retries: int | None = None
) -> Settings:
    if not isinstance(external_memory, bool | None):
        raise ParameterError(f"external_memory must be True, False or None, but is {external_memory!r}.")
    retries = DEFAULT_RETRIES if retries is None else _whole(retries, "--retries", 0, 1000)
    return replace(settings, external_memory=external_memory, retries=retries)


def with_less_data(settings: Settings, downsample: object, select: object = None) -> Settings:
    if downsample is not None and not (isinstance(downsample, numbers.Real) and 0 < float(downsample) < 1):
        raise ParameterError(
            f"--downsample is the share of the commoner class to keep, such as 0.1, but is {downsample!r}."
        )
    if downsample is not None and (function := settings.functions.objective) and function.native:
        raise ParameterError(
            f"--downsample weighs the rows, which the objective {function.name} may ignore. Write it as a function of "
            "(y_true, y_pred), which we weigh."
        )
    count = select if select in (None, "auto") else _whole(select, "--select, unless it is auto,", 1, 10**6)
    groups = settings.booster.get("interaction_constraints", [])
    by_name = [isinstance(settings.booster.get(name, {}), dict) for name in ("monotone_constraints", "feature_weights")]
    if count and not (
        all(by_name) and isinstance(groups, list) and all(isinstance(n, str) for group in groups for n in group)
    ):
        raise ParameterError("--select changes the features' places. Give constraints and feature_weights by name.")
    return replace(settings, downsample=None if downsample is None else float(downsample), select=count)


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes`` over it, however each of them spells a parameter."""
    changed = {native_name(name) for name, value in changes.items() if value is not None}
    kept = {name: value for name, value in base.items() if value is not None and native_name(name) not in changed}
    return {**kept, **changes}


def _by_native_name(params: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    spelled: dict[str, str] = {}
    for name, value in params.items():
        # scikit-learn's get_params() gives None for all that is unset.
        if value is None:
            continue
        native = native_name(name)
        if native in values:
            raise ParameterError(f"{spelled[native]!r} and {name!r} are the same parameter. Keep one of them.")
        values[native], spelled[native] = value if native in IGNORED else plain_value(name, value), name
        _check_form(name, native, values[native])
    return values


def _check_form(name: str, native: str, value: Any) -> None:
    """Refuses a list or a text where one number belongs. XGBoost's own error may not name the parameter."""
    if isinstance(value, list) and native not in LISTS | IGNORED:
        remedy = "Remove the comma or the brackets." if len(value) == 1 else "To try several, use choice in %%xgb_tune."
        raise ParameterError(f"{name} takes one value, but is the list {shorten(repr(value), 60)}. {remedy}")
    if native in NUMBERS and isinstance(value, str):
        try:
            float(value)
        except ValueError:
            raise ParameterError(f"{name} must be a number, but is {listing([value])}. Give it one.") from None


def plain_value(name: str, value: Any) -> Any:
    """The value as JSON holds it, since it travels to the workers and into the model's metadata."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain_value(name, item) for item in value]
    if isinstance(value, Mapping) and native_name(name) in ("monotone_constraints", "feature_weights"):
        return {str(column): plain_value(name, sign) for column, sign in value.items()}
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 and _is_count(name):
        return int(value)
    if isinstance(value, float) and math.isnan(value) and native_name(name) != "missing":
        raise ParameterError(f"{name} is NaN. Give it a number, or leave it out.")
    if isinstance(value, Range | Choice):
        raise ParameterError(f"{name} = {value!r} is a range, and a run takes one value. To search, use %%xgb_tune.")
    if not isinstance(value, str | int | float):
        raise ParameterError(
            f"{name} must be a number, a string or a list of them, but is of type {type(value).__name__}."
        )
    return value


def _is_count(name: str) -> bool:
    """Search libraries hand out ``max_depth=6.0``, which XGBoost refuses."""
    native = native_name(name)
    return native != "max_delta_step" and native.startswith(("max_", "num_", "early_", "seed", "nthread"))


def _whole(value: object, name: str, least: int, most: int) -> int:
    return whole_number(int(value) if isinstance(value, str) and value.isdecimal() else value, name, least, most)


def _missing(value: object) -> float | None:
    if not isinstance(value, int | float):
        raise ParameterError(f"missing must be a number, but is {value!r}. Nulls are always missing.")
    return None if math.isnan(value) else float(value)


def _check_trees(booster: dict[str, Any], notes: list[str]) -> bool:
    """Settles on the hist method, and says whether the one named asked for a GPU."""
    if booster.get("booster", "gbtree") not in ("gbtree", "dart"):
        raise ParameterError(f"booster must be 'gbtree' or 'dart', but is {booster['booster']!r}.")
    check_constraints(booster)
    if "feature_weights" in booster and not any(float(booster[name]) < 1 for name in booster if "colsample" in name):
        notes.append("feature_weights only steers which features are sampled. Set a colsample_* parameter below 1.")
    method = booster.get("tree_method", "hist")
    if method not in ("auto", "hist", "gpu_hist", "approx", "exact"):
        raise ParameterError(f"tree_method {method!r} is unknown. Use 'hist', or leave it out.")
    if method in ("approx", "exact"):
        notes.append(f"tree_method {method!r} cannot train on quantised data, so 'hist' is used.")
    booster["tree_method"] = "hist"
    return bool(method == "gpu_hist")


def _check_objective(booster: dict[str, Any]) -> None:
    objective = booster.get("objective")
    if objective == "reg:linear":
        objective = booster["objective"] = "reg:squarederror"
    known = (*BINARY, *MULTICLASS, *REGRESSION, *RANKING, *SURVIVAL)
    if objective is not None and objective not in known:
        remedy = suggestion(str(objective), known) or f" Use one of {', '.join(known)}."
        raise ParameterError(f"The objective {objective!r} is not supported.{remedy}")
    if "num_class" in booster:
        booster["num_class"] = _whole(booster["num_class"], "num_class", 0, 10_000)
    # The labels say how many.
    booster.pop("num_target", None)
