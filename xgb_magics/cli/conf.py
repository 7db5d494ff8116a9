"""``xgb-magics conf``."""

from __future__ import annotations

import sys

from .. import flags


def make_parser() -> flags.Parser:
    parser = flags.Parser(
        "xgb-magics conf", "Print Spark's settings for a cluster, without starting or fetching anything."
    )
    parser.add_argument(
        "--format",
        choices=("conf", "submit", "json"),
        default="conf",
        help="lines for spark-defaults.conf (the default), arguments for spark-submit, or one object of key to value",
    )
    parser.add_argument("--spark-version", metavar="VERSION", help="the cluster's (default: the one installed here)")
    parser.add_options("spark", in_notebook=False)
    return parser


def run(words: list[str]) -> int:
    arguments = make_parser().read(words)

    from ..api.session import describe
    from ..cluster.setup.request import Request, as_settings
    from ..views.setup import FORMATS

    given = flags.keywords(arguments, "spark")
    setup = describe(Request(conf=as_settings(given.pop("conf", None)), **given), arguments.spark_version)
    print(FORMATS[arguments.format](setup))
    for note in setup.notes:
        print(f"Note: {note}", file=sys.stderr)
    return 0
