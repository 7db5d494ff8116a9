"""The flags that the magics and the command line share. The parser is their only documentation in code."""

from __future__ import annotations

import argparse
import re
from typing import Any, NoReturn

from .core.errors import ParameterError, suggestion

# Flags that are keywords of the Python API under the same name.
TRAIN_KEYWORDS = (
    "features", "exclude", "categorical", "weight", "valid", "test", "split_by", "workers", "device", "seed", "format",
    "progress", "monitor", "group", "base_margin", "read_option", "mlflow", "register", "checkpoint", "external_memory",
)  # fmt: skip
RUN_KEYWORDS = ("checkpoint_every", "retries")
CHECK_KEYWORDS = ("spark", "device", "workers")
JAR_KEYWORDS = ("rapids_version", "rapids_jar", "repository")
SPARK_KEYWORDS = ("master", "device", "rapids", "executors", "executor_cores", "executor_memory", *JAR_KEYWORDS)
PREDICT_KEYWORDS = (
    "device", "format", "read_option", "prediction_col", "probability_col", "threshold", "shap", "to_table",
    "table_mode",
)  # fmt: skip
CHECK = """\
Take this cluster through training, tuning and scoring on built-in data, in about a minute, and compare the
results with plain XGBoost's on a CPU."""


class Parser(argparse.ArgumentParser):
    """Raises where argparse would exit. It takes no abbreviations, so a new flag never breaks an old line."""

    def __init__(self, prog: str, description: str, **options: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=_Formatter, **options)

    @property
    def flags(self) -> dict[str, argparse.Action]:
        return {flag: action for action in self._actions for flag in action.option_strings}

    def read(self, words: list[str]) -> argparse.Namespace:
        # argparse would first complain that --label is missing, when the mistake is --lable.
        for word in words:
            flag = word.partition("=")[0]
            if flag.startswith("--") and " " not in flag and flag not in self.flags:
                remedy = suggestion(flag, self.flags) or f" See {self.prog} --help."
                raise ParameterError(f"Unknown flag {flag}.{remedy}")
        return self.parse_args(words)

    def error(self, message: str) -> NoReturn:
        raise ParameterError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=26, width=100)


def keywords(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def seconds(text: str) -> float:
    if (match := re.fullmatch(r"(\d+\.?\d*|\.\d+)(s|m|min|h|)", text)) is None:
        raise argparse.ArgumentTypeError(f"a time is like 90, 90s, 20m or 2h, and not {text!r}")
    return float(match[1]) * {"m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def add_train_flags(parser: Parser, data_help: str) -> None:
    parser.add_argument("data", metavar="DATA", help=data_help)
    columns = parser.add_argument_group("columns")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    columns.add_argument(
        "--label",
        required=True,
        metavar="COLUMN",
        help="what to predict. Without an objective, strings, booleans and up to 20 whole numbers are classes, "
        "and the rest is regression. Several, by commas, are targets, or the bounds of survival:aft",
    )
    columns.add_argument("--features", **many, help="what to learn from, by spaces or commas (default: all others)")
    columns.add_argument("--exclude", **many, help="columns to leave out, such as identifiers")
    columns.add_argument("--categorical", **many, help="numbers that are codes, not amounts. Strings always are")
    columns.add_argument("--weight", metavar="COLUMN", help="each row's weight, in training and in the metrics")
    columns.add_argument("--group", metavar="COLUMN", help="the query that rows are ranked within. Not a feature")
    columns.add_argument(
        "--base-margin", metavar="COLUMN", help="where each row's margin starts, such as log exposure; in scoring too"
    )

    held = parser.add_argument_group("held-out rows")
    held.add_argument(
        "--valid",
        metavar="ROWS",
        help="rows to watch each round and stop early on: a fraction (0.2), other data, a boolean or 0/1 "
        "column, or a SQL condition (\"month >= '2019-01-01'\")",
    )
    held.add_argument("--test", metavar="ROWS", help="rows that are scored once, at the end, in the same forms")
    held.add_argument("--split-by", **many, help="keep rows with one key on one side of a fraction. Not a feature")

    run = parser.add_argument_group("the run")
    run.add_argument("--workers", type=int, metavar="N", help="default: one for each GPU, or each executor")
    run.add_argument("--seed", type=int, metavar="N", help="for the split and for XGBoost (default: 0)")
    _add_shared(run)
    run.add_argument(
        "--progress",
        choices=("panel", "text", "none"),
        help="in a notebook, text is one line, for hosts without widgets (default: panel)",
    )
    run.add_argument(
        "--no-monitor", dest="monitor", action="store_false", help="do not follow Spark's stages or sample utilisation"
    )
    run.add_argument(
        "--external-memory",
        action=argparse.BooleanOptionalAction,
        help="keep the matrix on the executors' disks (default: if it would not fit in memory)",
    )

    tracking = parser.add_argument_group("MLflow")
    tracking.add_argument(
        "--mlflow",
        action=argparse.BooleanOptionalAction,
        help="log the run and its model (default: if a run is active)",
    )
    tracking.add_argument("--register", metavar="NAME", help="log it, and register the model under this name")


def add_run_flags(parser: Parser, model_help: str) -> None:
    """Those that a search does not take, or takes in another sense."""
    recovery = parser.add_argument_group("recovery")
    recovery.add_argument(
        "--checkpoint", metavar="FOLDER", help="save the progress there, and resume from it when run again"
    )
    recovery.add_argument("--checkpoint-every", type=seconds, metavar="TIME", help="90, 90s, 20m or 2h (default: 1m)")
    recovery.add_argument(
        "--retries", type=int, metavar="N", help="how often to go on after workers are lost (default: 5)"
    )
    parser.add_argument("--init-model", metavar="MODEL", help=f"add rounds to this model: {model_help}")


def add_predict_flags(parser: Parser, model_help: str, data_help: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=model_help)
    parser.add_argument("data", metavar="DATA", help=data_help)
    parser.add_argument("--prediction-col", metavar="NAME", help="the prediction's column (default: prediction)")
    parser.add_argument("--probability-col", metavar="NAME", help="the probabilities' column (default: probability)")
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="of two classes, predict the second from this probability on"
    )
    parser.add_argument("--shap", action="store_true", help="add each feature's contribution to the margin")
    parser.add_argument("--to-table", metavar="TABLE", help="write the result to a new table")
    parser.add_argument("--table-mode", choices=("append", "overwrite"), help="if that table exists")
    _add_shared(parser)


def add_check_flags(parser: Parser) -> None:
    parser.add_argument(
        "--no-spark", dest="spark", action="store_false", help="run the workers as processes on this machine"
    )
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="auto, the default, checks GPUs where there are any. With cuda, it is a failure if there are none",
    )
    parser.add_argument("--workers", type=int, metavar="N", help="default: one for each GPU, or each executor")


def add_spark_flags(parser: Parser) -> None:
    parser.add_argument(
        "--master",
        metavar="URL",
        help="spark://HOST:7077, yarn, k8s://https://HOST:PORT or local[N] (default: the site's, else this machine)",
    )
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="auto, the default, asks for GPUs if this machine has one or the site's settings name one",
    )
    parser.add_argument(
        "--rapids",
        choices=("auto", "on", "off"),
        help="the plugin that runs the ETL on GPUs. auto, the default, uses it where it can. "
        "With no GPU, on only explains",
    )
    parser.add_argument("--executors", type=int, metavar="N", help="default: one for each GPU here, or the cluster's")
    parser.add_argument(
        "--executor-cores", type=int, metavar="N", help="at best, a machine's cores divided by its GPUs"
    )
    parser.add_argument("--executor-memory", metavar="SIZE", help="each executor's heap, such as 16g")
    parser.add_argument(
        "--conf", action="append", default=[], metavar="K=V", help="a Spark setting, which beats ours; repeat it"
    )
    add_jar_flags(parser)


def add_jar_flags(parser: Parser) -> None:
    jar = parser.add_argument_group("the RAPIDS plugin's jar")
    jar.add_argument("--rapids-version", metavar="VERSION", help="default: the one that fits this Spark")
    jar.add_argument("--rapids-jar", metavar="PATH", help="a jar that you have, in place of fetching one")
    jar.add_argument(
        "--repository", metavar="URL", help="a Maven mirror (default: $XGB_MAGICS_MAVEN_REPOSITORY, else Maven Central)"
    )


def conf_pairs(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise ParameterError(f"--conf takes KEY=VALUE, such as spark.driver.memory=8g, but got {pair!r}.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs)}


def add_format_flag(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--format", choices=("parquet", "csv", "orc", "delta"), help="of a path whose file names do not show it"
    )


def _add_shared(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), help="auto, the default, uses GPUs if the executors have them"
    )
    add_format_flag(group)
    group.add_argument(
        "--read-option", action="append", metavar="K=V", help="an option of Spark's reader, such as sep=';'; repeat it"
    )
