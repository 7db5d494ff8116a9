"""Each magic's flags and help."""

from __future__ import annotations

from .. import flags

_DATA = "a variable holding a Spark, pandas or cuDF DataFrame, a table name, or a path to Parquet, CSV, ORC or Delta"
_MODEL = "a variable holding a Run, a Search, a Model or a Booster, a saved model's folder, or models:/NAME/VERSION"
_TRAIN = """\
Train XGBoost on Spark's executors. An interrupt stops early and keeps the trees.

    %%xgb_train loans --label default --valid 0.2 --split-by loan_id -o run
    max_depth = 8
    num_boost_round = 500
    early_stopping_rounds = 20

The body is Python: assignments, or one dict, in XGBoost's native, scikit-learn or XGBoost4J-Spark
spelling. %xgb_train is the same with no body. A word $name or {name} is that variable's value."""
_TUNE = """\
Search for XGBoost's parameters on workers that load the data once.

    %%xgb_tune loans --label default --valid 0.2 --split-by loan_id --trials 40 -o search
    max_depth = randint(3, 10)
    eta = loguniform(0.01, 0.3)
    grow_policy = choice("depthwise", "lossguide")
    num_boost_round = 500

The body is as in %%xgb_train, with ranges: randint (both ends included), uniform, loguniform and choice.
With no range, a usual space is searched. With neither --trials nor --timeout, a panel of controls opens."""


def _train_parser() -> flags.Parser:
    parser = flags.Parser("%xgb_train", _TRAIN)
    flags.add_train_flags(parser, _DATA)
    parser.add_argument(
        "--keep", action="store_true", help="leave the workers warm, so that a rerun on the same data starts at once"
    )
    flags.add_run_flags(parser, _MODEL)
    _add_cell_flags(parser, "Run")
    return parser


def _tune_parser() -> flags.Parser:
    parser = flags.Parser("%xgb_tune", _TUNE)
    search = parser.add_argument_group("the search")
    search.add_argument("--trials", type=int, metavar="N", help="how many to run, beyond those already stored")
    search.add_argument(
        "--timeout", type=flags.seconds, metavar="TIME", help="from the first trial: 90, 90s, 20m or 2h"
    )
    search.add_argument("--metric", help="what to optimise (default: the last eval_metric, else the objective's own)")
    search.add_argument(
        "--folds", type=int, metavar="K", help="cross-validate in place of --valid, then refit the best"
    )
    search.add_argument("--no-prune", dest="prune", action="store_false", help="run poor trials to their end too")
    search.add_argument(
        "--side-by-side",
        choices=("auto", "on", "off"),
        help="a trial on each worker, or all workers on each trial. auto, the default: on if the data fits one",
    )
    search.add_argument("--storage", metavar="FILE", help="a SQLite file or a database's URL, to continue a study from")
    search.add_argument(
        "--study", metavar="NAME", help="its name there (default: one made from the rows and the metric)"
    )
    search.add_argument("--checkpoint", metavar="FOLDER", help="the same as --storage FOLDER/study.db")
    flags.add_train_flags(parser, _DATA)
    _add_cell_flags(parser, "Search")
    return parser


def _add_cell_flags(parser: flags.Parser, result: str) -> None:
    parser.add_argument("--params", metavar="VARIABLE", help="a dict of parameters, which the body adds to")
    parser.add_argument("--background", action="store_true", help="return at once, and keep the panel live")
    parser.add_argument("-o", "--output", metavar="NAME", help=f"the variable that gets the {result}")


def _predict_parser() -> flags.Parser:
    parser = flags.Parser("%xgb_predict", "Add a model's predictions to data: %xgb_predict run new_loans -o scored")
    flags.add_predict_flags(parser, _MODEL, _DATA)
    parser.add_argument("-o", "--output", metavar="NAME", help="the variable that gets the scored DataFrame")
    return parser


def _runs_parser() -> flags.Parser:
    parser = flags.Parser("%xgb_runs", "Compare this kernel's runs: what differed, and their curves.")
    parser.add_argument("runs", nargs="*", metavar="RUN", help="variables holding runs (default: all of them)")
    parser.add_argument("--last", type=int, metavar="N", help="only the latest N")
    parser.add_argument("--metric", help="the metric to compare (default: each run's last eval_metric)")
    parser.add_argument("-o", "--output", metavar="NAME", help="the variable that gets the comparison")
    return parser


def _spark_parser() -> flags.Parser:
    parser = flags.Parser(
        "%xgb_spark",
        "Start Spark for this machine or cluster, and bind it to `spark`. Where Spark already runs, check it.",
    )
    flags.add_spark_flags(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and start or change nothing")
    parser.add_argument("--quiet", action="store_true", help="show only warnings and downloads")
    parser.add_argument("-o", "--output", metavar="NAME", help="another variable for the session, or one for the plan")
    return parser


def _explain_parser() -> flags.Parser:
    parser = flags.Parser(
        "%xgb_explain", "Show which operators of a query the RAPIDS plugin runs on the GPU, which fall back, and why."
    )
    parser.add_argument("data", metavar="DATA", help=_DATA)
    flags.add_format_flag(parser)
    parser.add_argument("-o", "--output", metavar="NAME", help="the variable that gets the explanation")
    flags.add_jar_flags(parser)
    return parser


def _check_parser() -> flags.Parser:
    parser = flags.Parser("%xgb_check", flags.CHECK)
    flags.add_check_flags(parser)
    parser.add_argument("-o", "--output", metavar="NAME", help="the variable that gets the result")
    return parser


PARSERS = {
    "xgb_spark": _spark_parser(),
    "xgb_check": _check_parser(),
    "xgb_explain": _explain_parser(),
    "xgb_train": _train_parser(),
    "xgb_tune": _tune_parser(),
    "xgb_predict": _predict_parser(),
    "xgb_runs": _runs_parser(),
}
