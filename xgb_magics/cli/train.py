"""The commands that train a model: ``train`` and ``tune``."""

from __future__ import annotations

import argparse
import ast
import contextlib
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from .. import flags
from ..core.errors import KEPT_IN, ParameterError, XGBMagicsError
from ..core.ranges import HELPERS
from ..core.settings import read_setting
from . import guide, json_report

DATA = "a table name, a SQL query, or a path to Parquet, CSV, ORC, Delta or libsvm"
INTERRUPTED = 130
_RUN_JSON = ("rows", "metrics", "best_round", "params", "folds", "warnings", "notes", "advice", "mlflow_run_id")
_SEARCH_JSON = (
    "mlflow_run_id", "metric", "best_trial", "best_value", "best_params", "rows", "metrics", "trials", "warnings",
    "notes",
)  # fmt: skip
_GUIDE = """\
The flags of NVIDIA's guides work too, in place of DATA and --label, and print the guides' three figures:
  --trainDataPath=PATH --evalDataPath=PATH --format=csv --numWorkers=2 --treeMethod=gpu_hist --numRound=100"""


def train_parser() -> flags.Parser:
    parser = flags.Parser(
        "xgb-magics train", "Train XGBoost on Spark. Ctrl-C stops early and keeps the trees.", epilog=_GUIDE
    )
    _add_arguments(parser, "train")
    parser.add_argument("--report", metavar="FILE", help="where to write the run's report, as one HTML page")
    return parser


def run_train(words: list[str]) -> int:
    parser = train_parser()
    with json_report.recording_wrong_flags(words):
        guided = guide.translate(words, set(parser.flags))
    with json_report.recording(parser, guided.words if guided else words) as (arguments, document):
        from ..api.train import train
        from ..training.params.validation import check_params

        params, options = _params_of(arguments), flags.keywords(arguments, "train")
        if not (arguments.init_model or arguments.like):
            check_params(params, has_valid=bool(options.get("valid") or options.get("folds")))
        _check_outputs(arguments.output, arguments.report)
        data, to_score, reading = arguments.data, None, options.get("read_option", [])
        if guided:
            data, options["valid"], to_score = (
                guide.open_data(name, arguments.format) for name in (data, arguments.valid, guided.to_score)
            )
            options["read_option"] = guide.options_for([data, options["valid"]], arguments.format, guided, reading)
        with _keeping_trees(arguments.output):
            result = train(data, params=params, **options)
        document |= json_report.attributes(result, _RUN_JSON) | {"groups": json_report.published(result.groups)}
        status = _finish(result, arguments.output, document)
        if arguments.report:
            result.to_html(arguments.report)
            print(f"Wrote the report to {arguments.report}")
        if guided:
            reading = guide.options_for([to_score], arguments.format, guided, reading)
            guide.print_figures(result, to_score, arguments.format, reading)
        return status


def tune_parser() -> flags.Parser:
    parser = flags.Parser(
        "xgb-magics tune",
        "Search for XGBoost's parameters. Ctrl-C ends the search and keeps its best model.",
        epilog="A range is written as in %%xgb_tune: -p 'max_depth=randint(3, 10)' -p 'eta=loguniform(0.01, 0.3)'",
    )
    _add_arguments(parser, "tune")
    return parser


def run_tune(words: list[str]) -> int:
    with json_report.recording(tune_parser(), words) as (arguments, document):
        from ..api.tune import tune

        if arguments.trials is None and arguments.timeout is None:
            raise ParameterError("A search needs an end. Add --trials 40, or --timeout 10m.")
        space = _params_of(arguments)
        _check_outputs(arguments.output, None)
        with _keeping_trees(arguments.output):
            search = tune(arguments.data, space=space, **flags.keywords(arguments, "tune"))
        document |= json_report.attributes(search, _SEARCH_JSON)
        return _finish(search, arguments.output, document)


def _add_arguments(parser: flags.Parser, command: str) -> None:
    parser.add_argument("data", metavar="DATA", help=DATA)
    parser.add_options(command, in_notebook=False)
    parser.add_argument(
        "-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="an XGBoost parameter; repeat it"
    )
    parser.add_argument("--params", metavar="JSON", help="parameters as a JSON object, or a file that holds one")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="where to save the model")
    json_report.add_flag(parser)


def _params_of(arguments: argparse.Namespace) -> dict[str, Any]:
    from ..training.params.validation import overlay

    return overlay(_json_params(arguments.params), dict(map(_param, arguments.param)))


def _finish(result: Any, output: str | None, document: dict[str, Any]) -> int:
    """Saves the model of a run or a search, and returns the exit status."""
    if result.model is not None and output:
        result.model.save(output)
        print(f"Saved the model to {output}")
    elif result.model is not None and result.mlflow_run_id is None:
        print("The model was not saved: add -o FOLDER to keep it.", file=sys.stderr)
    if result.status == "stopped":
        document["status"] = "stopped"
        return INTERRUPTED
    return 0


@contextlib.contextmanager
def _keeping_trees(output: str | None) -> Iterator[None]:
    """Saves a failed run's model. An unfinished one goes to FOLDER.partial, as FOLDER may hold a finished one."""
    try:
        yield
    except XGBMagicsError as error:
        where = "lost, as there is no -o FOLDER"
        if error.run is not None and output:
            folder = output if error.run.status == "finished" else f"{output.rstrip('/')}.partial"
            error.run.model.save(folder)
            where = f"saved to {folder}"
        error.args = (str(error).replace(KEPT_IN, where),)
        raise


def _check_outputs(model: str | None, report: str | None) -> None:
    """Refuses, before any training, a path at which the model or the report could not be kept."""
    from ..api.inputs import session_for
    from ..cluster.session import is_provided
    from ..model.storage import check_target
    from ..storage.folders import is_remote
    from ..storage.outputs import PAGE

    paths = list(filter(None, (model, report)))
    if paths and (is_provided() or any(map(is_remote, paths))):
        on_a_node = read_setting(session_for([]), "spark.submit.deployMode") == "cluster"
        if on_a_node and (lost := next((path for path in paths if not is_remote(path)), None)):
            raise ParameterError(
                f"In cluster deploy mode, {lost!r} would be on one node's disk, and lost with its container. "
                "Give an address such as hdfs:///user/me/model, or file:///... for a shared mount."
            )
    if model:
        check_target(model)
    if report:
        PAGE.check(report)


def _param(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"--param takes NAME=VALUE, such as max_depth=8, but got {text!r}.")
    if (call := re.fullmatch(r"\s*(\w+)\((.*)\)\s*", value)) and call[1] in HELPERS:
        try:
            parsed = cast(ast.Call, ast.parse(f"helper({call[2]})", mode="eval").body)
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in parsed.keywords}
            return name.strip(), HELPERS[call[1]](*map(ast.literal_eval, parsed.args), **keywords)
        except (ValueError, SyntaxError, TypeError, AttributeError) as error:
            raise ParameterError(f"{text!r} is no range: {error}. Write one as max_depth=randint(3, 10).") from error
    try:
        return name.strip(), float(value) if value == "nan" else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name.strip(), {"true": True, "false": False}.get(value, value.strip())


def _json_params(source: str | None) -> dict[str, Any]:
    if source is None:
        return {}
    try:
        params = json.loads(source if source.lstrip().startswith("{") else Path(source).read_bytes())
    except (OSError, ValueError) as error:
        raise ParameterError(f"--params cannot be read ({error}). Give a JSON object, or a file with one.") from error
    if not isinstance(params, dict):
        raise ParameterError(f'--params holds a {type(params).__name__}. Give an object, such as {{"eta": 0.1}}.')
    return params
