"""Every option, declared once.

From here come the flags, the estimator's Params, the docstrings' arguments, and what checkpoints compare.
A test holds the functions' signatures to these declarations.
"""

from __future__ import annotations

import argparse
import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from .core.errors import ParameterError
from .core.text.names import Words

Function = TypeVar("Function", bound=Callable[..., Any])
# An option's type, as keywords for argparse's add_argument. Some kinds are equal, so compare them with `is`.
Kind = Mapping[str, Any]


def seconds(text: str) -> float:
    if (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)(s|m|min|h|)", text)) is None:
        raise argparse.ArgumentTypeError(f"a time is like 90, 90s, 20m or 2h, and not {text!r}")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


class _ValueOrNone(argparse.Action):
    """``--weight w`` gives its value, and ``--no-weight`` False."""

    def __init__(self, option_strings: list[str], **more: Any) -> None:
        super().__init__([*option_strings, f"--no-{option_strings[0][2:]}"], nargs="?", **more)

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        is_off = str(option_string).startswith("--no-")
        if is_off and values != self.const:
            parser.error(f"{option_string} takes no value, and is followed by {values!r}. Move it to the end")
        if not is_off and (values is None or getattr(namespace, self.dest) not in (None, values)):
            parser.error(f"{option_string} takes one value")
        setattr(namespace, self.dest, False if is_off else values)


def text(metavar: str) -> Kind:
    return {"metavar": metavar}


def one_of(*choices: str) -> Kind:
    return {"choices": choices}


COLUMN = text("COLUMN")
# One word, which may name several columns separated by commas. In Python it may be a list.
COLUMN_WORD = text("COLUMN")
# In Python, False stands for its --no- form.
COLUMN_OR_NONE: Kind = {"action": _ValueOrNone, "metavar": "COLUMN"}
COLUMNS: Kind = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
ROWS = text("ROWS")
MODEL = text("MODEL")
COUNT: Kind = {"type": int, "metavar": "N"}
TIME: Kind = {"type": seconds, "metavar": "TIME"}
PAIRS: Kind = {"action": "append", "metavar": "K=V"}
ON: Kind = {"action": "store_true"}
OFF: Kind = {"action": "store_false"}
ON_OR_OFF: Kind = {"action": argparse.BooleanOptionalAction}
DEVICE = one_of("auto", "cpu", "cuda")


@dataclass(frozen=True, eq=False)
class Option:
    """A keyword of an API function, and its flag. The command line lacks those that are ``notebook_only``.

    A checkpoint is resumed only if the options that name columns or rows are unchanged. For an option that
    ``chooses_features``, it compares the resulting features instead.
    """

    name: str
    kind: Kind
    help: str
    _: KW_ONLY
    chooses_features: bool = False
    notebook_only: bool = False

    @property
    def flag(self) -> str:
        return f"--{'no-' if self.kind is OFF else ''}{self.name.replace('_', '-')}"

    @property
    def names_columns(self) -> bool:
        return any(self.kind is kind for kind in (COLUMN, COLUMN_WORD, COLUMN_OR_NONE, COLUMNS))


_FORMAT = Option(
    "format", one_of("parquet", "csv", "orc", "delta", "libsvm"), "of a path whose file names do not show it"
)
_READ_OPTION = Option(
    "read_option", PAIRS, "an option of Spark's reader, such as sep=';'. Repeat the flag, or in Python give a dict"
)
_DEVICE = Option("device", DEVICE, "auto, the default, uses GPUs if the executors have them")
_WORKERS = Option("workers", COUNT, "default: one for each GPU, or each executor")

_COLUMNS = (
    Option(
        "label",
        COLUMN_WORD,
        "what to predict. Without an objective, strings, booleans and up to 20 whole numbers are classes, "
        "and the rest is regression. Several, by commas, are targets, or the bounds of survival:aft",
    ),
    Option(
        "features", COLUMNS, "what to learn from, by spaces, commas or * (default: all others)", chooses_features=True
    ),
    Option("exclude", COLUMNS, "columns to leave out, such as identifiers", chooses_features=True),
    Option(
        "categorical", COLUMNS, "numbers or vectors' entries that are codes. Strings always are", chooses_features=True
    ),
    Option(
        "calendar",
        COLUMNS,
        "dates or timestamps to learn from as NAME.hour, NAME.weekday, NAME.day and NAME.month",
        chooses_features=True,
    ),
    Option(
        "ordered",
        {"nargs": "+", "action": "extend", "metavar": "COLUMN=A,B,C"},
        "text that is read as its rank, so that it can be monotone. In Python, a dict of lists",
    ),
    Option("positive", text("CLASS"), "of two classes, the one to find (default: the one that sorts last)"),
    Option(
        "weight", COLUMN_OR_NONE, "each row's weight, in training and in the metrics (default: that of --init-model)"
    ),
    Option("group", COLUMN_WORD, "the query that rows are ranked within. Not a feature"),
    Option("base_margin", COLUMN_WORD, "where each row's margin starts, such as another model's; in scoring too"),
    Option(
        "exposure",
        COLUMN,
        "what a count or an amount grows with, such as years insured. For count:poisson (the default then), "
        "reg:tweedie and reg:gamma; in scoring too",
    ),
)
_HELD_OUT = (
    Option(
        "valid",
        ROWS,
        "rows to watch each round and stop early on: a fraction (0.2), with --time a span (28d), other data, a "
        "boolean or 0/1 column, or a SQL condition (\"month >= '2019-01-01'\")",
    ),
    Option("test", ROWS, "rows that are scored once, at the end, in the same forms"),
    Option("split_by", COLUMNS, "keep rows with one key on one side of a fraction. Not a feature"),
    Option("folds", {**COUNT, "metavar": "K"}, "cross-validate in place of --valid, then train on all folds"),
    Option(
        "time",
        COLUMN,
        "dates, timestamps or numbers: fractions hold out the latest rows, and each fold trains on the past and "
        "validates on the next period. Not a feature, unless --features names it",
    ),
    Option("gap", text("TIME"), "leave this much out before each held-out period: 12h, 7d, 2w, 6mo, 1y, or a number"),
    Option("refit", ON, "after validation, train again on the training and validation rows, for the chosen rounds"),
)
_RUN = (
    Option(
        "train_on",
        one_of("auto", "executors", "driver"),
        "with driver, Spark runs only the ETL and this machine trains. auto, the default: where executors cannot",
    ),
    _WORKERS,
    Option("seed", COUNT, "for the split and for XGBoost (default: 0)"),
    _DEVICE,
    _FORMAT,
    _READ_OPTION,
    Option("progress", one_of("panel", "text", "none"), "text is one line, for hosts without widgets (default: panel)"),
    Option("monitor", OFF, "do not follow Spark's stages or sample utilisation"),
    Option("external_memory", ON_OR_OFF, "keep the matrix on the executors' disks (default: if it would not fit)"),
    Option("background", ON, "return at once, and keep the panel live", notebook_only=True),
)
_KEEP = Option("keep", ON, "leave the workers warm, so that a rerun starts at once", notebook_only=True)
_LIKE = Option(
    "like",
    MODEL,
    "take the label, flags and parameters that trained this model. Any given here win, and --no-FLAG, or False in "
    "Python, turns one off",
)
# The options of ``train`` that a recipe may hold, and that have no --no- form of their own.
CAN_BE_OFF = (
    "categorical", "calendar", "ordered", "group", "base_margin", "exposure",
    "valid", "test", "split_by", "folds", "time", "gap",
    "refit", "downsample", "select", "per", "fallback", "workers",
)  # fmt: skip
_GATES = (
    Option(
        "fail_on",
        {"nargs": "+", "action": "extend", "metavar": "KIND"},
        "drift, warning or, with --baseline, worse: raise CheckFailed on finding that. The command exits with 3",
    ),
    Option("ignore_drift", COLUMNS, "features whose drift is expected, such as the day of the year"),
)
_DOWNSAMPLE = Option(
    "downsample",
    {"type": float, "metavar": "F"},
    "of two classes, train on all of the rarer one and about this share of the other. Probabilities stay true",
)
_SELECT = Option(
    "select",
    text("auto|N"),
    "eliminate features in steps, down to N or to the fewest that validate as well as the best",
)
_PER = Option("per", COLUMNS, "train a model for each value of these columns, such as each store. Not a feature")
_FALLBACK = Option("fallback", MODEL, "with --per, the model that scores the rows of groups that have none")
_MLFLOW = (
    Option("mlflow", ON_OR_OFF, "log the run and its model (default: if a run is active)"),
    Option("register", text("NAME"), "log it, and register the model under this name"),
)
_RECOVERY = (
    Option("checkpoint", text("FOLDER"), "save the progress there, and resume from it when run again"),
    Option("checkpoint_every", TIME, "90 seconds, or as a flag 90s, 20m or 2h (default: 1m)"),
    Option("retries", COUNT, "how often to go on after workers are lost (default: 5)"),
    Option(
        "init_model",
        MODEL,
        "add rounds to this model: a Run, a Search, a Model or a Booster, a saved model's folder, XGBoost's own file, "
        "or models:/NAME/VERSION",
    ),
)
_SEARCH = (
    Option("trials", COUNT, "how many to run, beyond those already stored"),
    Option("timeout", TIME, "from the first trial: 90 seconds, or as a flag 90s, 20m or 2h"),
    Option("metric", text("METRIC"), "what to optimise (default: the last eval_metric, else the objective's own)"),
    Option("prune", OFF, "run poor trials to their end too"),
    Option(
        "side_by_side",
        one_of("auto", "on", "off"),
        "a trial on each worker, or all on one. auto, the default: on if the data fits a worker and each gets a trial",
    ),
    Option("storage", text("FILE"), "a SQLite file or a database's URL, to continue a study from"),
    Option("study", text("NAME"), "its name there (default: one made from the rows and the metric)"),
    Option("checkpoint", text("FOLDER"), "keep the study there, as study.db. It may be in a volume or an object store"),
)
_SCORING = (
    Option("prediction_col", text("NAME"), "the prediction's column (default: prediction)"),
    Option("probability_col", text("NAME"), "the probabilities' column (default: probability)"),
    Option(
        "threshold",
        {"type": float, "metavar": "P"},
        "of two classes, predict the positive one from this probability on",
    ),
    Option("shap", ON, "add each feature's contribution to the margin"),
    Option("check", ON, "read the data now, and warn of features and scores that have drifted from the training rows"),
    Option(
        "reasons", COUNT, "add a column, reasons, with each row's N strongest features, their values and contributions"
    ),
    Option("toward", text("CLASS|higher|lower"), "with --reasons, only features that push that way, so perhaps fewer"),
    Option("score_col", text("NAME"), "of two classes, add the positive one's probability as a plain number"),
    *_GATES,
    _DEVICE,
)
_EVALUATION = (
    Option("by", COLUMNS, "give the metrics for each value of each of these columns too, or with COLUMN:N in N bands"),
    Option(
        "cost",
        text("fn=X,fp=Y"),
        "of missing the positive class and of a false alarm, for the best threshold (default: best F1)",
    ),
    Option("weight", COLUMN_OR_NONE, "each row's weight in the metrics (default: the training's, if the data has it)"),
    Option("label", COLUMN_WORD, "the label's column, if its name is not the one in training"),
    Option("group", COLUMN_WORD, "for a ranking, the query's column, if it is not the one in training"),
    Option("against", ROWS, "data to measure drift from (default: the profile of the training rows in the model)"),
    Option("baseline", MODEL, "score this model too, and give each metric's difference with a 95 percent interval"),
    Option("cluster_by", COLUMNS, "for that interval, resample these keys and not rows, as for a loan's months"),
    *_GATES,
    Option(
        "shap",
        {"action": _ValueOrNone, "metavar": "N", "const": True, "type": int},
        "explain a seeded sample of N rows (default: 200 to 2,000, by the model's size)",
    ),
    _DEVICE,
    _FORMAT,
    _READ_OPTION,
    Option("mlflow", ON_OR_OFF, "log the metrics and the report (default: if a run is active)"),
)
_SCORED_TABLE = (
    Option("to_table", text("TABLE"), "write the result to a new table"),
    Option("table_mode", one_of("append", "overwrite"), "if that table exists"),
)
_CHECK = (
    Option("spark", OFF, "run the workers as processes on this machine, which needs no pyspark"),
    Option("device", DEVICE, "auto, the default, checks GPUs where there are any. With cuda, none is a failure"),
    _WORKERS,
)
_SPARK = (
    Option(
        "master",
        text("URL"),
        "spark://HOST:7077, yarn, k8s://https://HOST:PORT or local[N] (default: the site's, else this machine)",
    ),
    Option(
        "device", DEVICE, "auto, the default, asks for GPUs if this machine has one or the site's settings name one"
    ),
    Option(
        "rapids",
        one_of("auto", "on", "off"),
        "the plugin that runs the ETL on GPUs. auto, the default, uses it where it can. With no GPU, on only explains",
    ),
    Option("executors", COUNT, "default: one for each GPU here, or the cluster's"),
    Option("executor_cores", COUNT, "at best, a machine's cores divided by its GPUs"),
    Option("executor_memory", text("SIZE"), "each executor's heap, such as 16g"),
    Option("conf", PAIRS, "a Spark setting, which beats ours. Repeat the flag, or in Python give a dict"),
    Option("dry_run", ON, "show the plan, and start or change nothing", notebook_only=True),
    Option("quiet", ON, "show only warnings and downloads", notebook_only=True),
)
_JAR: dict[str, tuple[Option, ...]] = {
    "the RAPIDS plugin's jar": (
        Option("rapids_version", text("VERSION"), "default: the one that fits this Spark"),
        Option("rapids_jar", text("PATH"), "a jar that you have, in place of fetching one"),
        Option("repository", text("URL"), "a Maven mirror (default: $XGB_MAGICS_MAVEN_REPOSITORY, else Maven Central)"),
    )
}
_RUNS = (
    Option("last", COUNT, "only the latest N"),
    Option("metric", text("METRIC"), "the metric to compare (default: each run's last eval_metric)"),
)
_DATA = {"columns": _COLUMNS, "held-out rows": _HELD_OUT}

# Each command's options, under the headings of its help.
SECTIONS: dict[str, dict[str, tuple[Option, ...]]] = {
    "train": {
        **_DATA,
        "less data, or many models": (_DOWNSAMPLE, _SELECT, _PER, _FALLBACK),
        "the run": (*_RUN, _KEEP, _LIKE),
        "MLflow": _MLFLOW,
        "recovery": _RECOVERY,
    },
    "tune": {"the search": _SEARCH, **_DATA, "the run": (*_RUN, _DOWNSAMPLE), "MLflow": _MLFLOW},
    "transform": {"": _SCORING},
    "predict": {"": (*_SCORING, *_SCORED_TABLE, _FORMAT, _READ_OPTION)},
    "evaluate": {"": _EVALUATION},
    "check": {"": _CHECK},
    "spark": {"": _SPARK, **_JAR},
    "explain": {"": (_FORMAT,), **_JAR},
    "jar": _JAR,
    "runs": {"": _RUNS},
}


def options_of(command: str) -> list[Option]:
    return [option for section in SECTIONS[command].values() for option in section]


def data_options() -> list[Option]:
    """The options of ``train`` that name columns or held-out rows."""
    return [option for option in options_of("train") if option.names_columns or option.kind is ROWS]


def documented(command: str) -> Callable[[Function], Function]:
    """A decorator that adds the command's options to the Args of a function's docstring."""

    def add(function: Function) -> Function:
        arguments, _, example = inspect.cleandoc(function.__doc__ or "").partition("\n\nExample:")
        lines = [arguments if "\nArgs:" in arguments else f"{arguments}\n\nArgs:"]
        for option in options_of(command):
            said = f"{option.name}: {'if False, ' if option.kind is OFF else ''}{option.help}"
            choices = f". One of: {', '.join(option.kind['choices'])}" if "choices" in option.kind else ""
            lines += textwrap.wrap(f"{said}{choices}.", 100, initial_indent="    ", subsequent_indent=" " * 8)
        function.__doc__ = "\n".join(lines) + f"\n\nExample:{example}"
        return function

    return add


def pairs_of(given: Mapping[str, Any] | Words, flag: str, example: str) -> dict[str, str]:
    """An option of the kind PAIRS as Spark reads it. It is given as a dict, or as words such as the ``example``."""
    if isinstance(given, Mapping):
        return {str(key): str(value).lower() if isinstance(value, bool) else str(value) for key, value in given.items()}
    words = [given] if isinstance(given, str) else list(given or ())
    if odd := [word for word in words if "=" not in word]:
        raise ParameterError(f"{flag} takes KEY=VALUE, such as {example}, but got {odd[0]!r}.")
    return {key.strip(): value for key, _, value in (word.partition("=") for word in words)}
