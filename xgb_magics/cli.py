"""``xgb-magics``: parse the arguments, call the API, print."""

from __future__ import annotations

import ast
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import __version__, flags
from .core.errors import ParameterError, XGBMagicsError, suggestion

_DATA = "a table name, or a path to Parquet, CSV, ORC or Delta"
INTERRUPTED = 130


def train_parser() -> flags.Parser:
    parser = flags.Parser("xgb-magics train", "Train XGBoost on Spark. Ctrl-C stops early and keeps the trees.")
    flags.add_train_flags(parser, _DATA)
    parser.add_argument(
        "-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="an XGBoost parameter; repeat it"
    )
    parser.add_argument("--params", metavar="JSON", help="parameters as a JSON object, or a file that holds one")
    parser.add_argument("-o", "--output", metavar="FOLDER", help="where to save the model")
    parser.add_argument("--report", metavar="FILE", help="where to write the run's report, as one HTML page")
    return parser


def predict_parser() -> flags.Parser:
    parser = flags.Parser("xgb-magics predict", "Score data with a saved model, keeping every column.")
    flags.add_predict_flags(parser, "a saved model's folder", _DATA)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a new .csv file, or a new folder of Parquet (or .orc). Without it, the first rows are printed",
    )
    return parser


def _train(words: list[str]) -> int:
    arguments = train_parser().read(words)

    from .api.train import train
    from .model.storage import check_target
    from .training.params import overlay

    params = overlay(_json_params(arguments.params), dict(map(_param, arguments.param)))
    if arguments.output:
        check_target(arguments.output)
    run = train(arguments.data, arguments.label, params, **flags.keywords(arguments, flags.TRAIN_KEYWORDS))
    if run.model is not None and arguments.output:
        run.model.save(arguments.output)
        print(f"Saved the model to {arguments.output}")
    elif run.model is not None:
        print("The model was not saved: add -o FOLDER to keep it.", file=sys.stderr)
    if arguments.report:
        run.to_html(arguments.report)
        print(f"Wrote the report to {arguments.report}")
    return INTERRUPTED if run.status == "stopped" else 0


def _predict(words: list[str]) -> int:
    arguments = predict_parser().read(words)

    from .api.predict import predict, write_scores
    from .cluster.errors import explained
    from .model.model import load_model

    model = load_model(arguments.model)
    scored = predict(model, arguments.data, **flags.keywords(arguments, flags.PREDICT_KEYWORDS))
    if arguments.output:
        write_scores(scored, model, arguments.output)
        print(f"Wrote {arguments.output}")
    else:
        with explained("Scoring failed"):
            scored.show(20, truncate=40)
    return 0


def _param(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"--param takes NAME=VALUE, such as max_depth=8, but got {text!r}.")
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


_COMMANDS: dict[str, tuple[Callable[[list[str]], int], str]] = {
    "train": (_train, "train a model"),
    "predict": (_predict, "score data with a saved model"),
}


def main(argv: Sequence[str] | None = None) -> int:
    command, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if command == "--version":
            print(__version__)
        elif command in ("-h", "--help"):
            print("usage: xgb-magics COMMAND [--help] ...\n\nDistributed XGBoost on Spark.\n")
            print("\n".join(f"  {name:9} {purpose}" for name, (_, purpose) in _COMMANDS.items()))
        elif command not in _COMMANDS:
            raise ParameterError(f"Unknown command {command!r}.{suggestion(command, _COMMANDS) or ' See --help.'}")
        else:
            return _COMMANDS[command][0](words)
    except XGBMagicsError as error:
        print(f"xgb-magics: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ParameterError) else 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
