"""``xgb-magics evaluate``."""

from __future__ import annotations

from .. import flags
from .train import DATA, MODEL


def make_parser() -> flags.Parser:
    parser = flags.Parser("xgb-magics evaluate", "Judge a saved model on data: metrics, calibration, drift and SHAP.")
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("data", metavar="DATA", help=DATA)
    parser.add_options("evaluate")
    parser.add_argument(
        "-o", "--output", "--report", metavar="FILE", help="where to write the report, as one HTML page"
    )
    return parser


def run(words: list[str]) -> int:
    arguments = make_parser().read(words)

    from ..api.evaluate import evaluate

    result = evaluate(arguments.model, arguments.data, **flags.keywords(arguments, "evaluate"))
    print(result)
    if arguments.output:
        result.to_html(arguments.output)
        print(f"Wrote the report to {arguments.output}")
    return 0
