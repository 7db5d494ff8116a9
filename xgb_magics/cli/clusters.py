"""The commands that prepare and test a cluster: ``check``, ``conf`` and ``databricks``."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from .. import flags
from . import json_report


def check_parser() -> flags.Parser:
    parser = flags.Parser("xgb-magics check", f"{flags.CHECK}\nThe exit status is 1 if any case failed.")
    parser.add_options("check")
    json_report.add_flag(parser)
    return parser


def run_check(words: list[str]) -> int:
    with json_report.recording(check_parser(), words) as (arguments, document):
        from ..checking.run import check

        result = check(**flags.keywords(arguments, "check"))
        document |= {"status": "ok" if result.ok else "check failed", "cases": result.table}
    print(result)
    return 0 if result.ok else 1


def conf_parser() -> flags.Parser:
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


def run_conf(words: list[str]) -> int:
    arguments = conf_parser().read(words)

    from ..api.session import describe
    from ..cluster.setup.request import Request, as_settings
    from ..views.setup import FORMATS

    given = flags.keywords(arguments, "spark")
    setup = describe(Request(conf=as_settings(given.pop("conf", None)), **given), arguments.spark_version)
    print(FORMATS[arguments.format](setup))
    for note in setup.notes:
        print(f"Note: {note}", file=sys.stderr)
    return 0


def databricks_parser() -> flags.Parser:
    parser = flags.Parser(
        "xgb-magics databricks",
        "Write init scripts, this package's wheel and a GPU cluster's specification for the Databricks CLI.\n"
        "It does not contact Databricks.",
    )
    parser.add_argument("--cloud", choices=("aws", "azure", "gcp"), default="aws", help="default: aws")
    parser.add_argument(
        "--volume",
        metavar="PATH",
        help="the Unity Catalog volume for the files (default: /Volumes/main/default/xgb_magics)",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--workers", type=int, metavar="N", help="nodes with one GPU each (default: 2)")
    size.add_argument("--single-node", dest="workers", action="store_const", const=0, help="a driver and no workers")
    parser.add_argument("--cpu-driver", action="store_true", help="a driver with no GPU, which a workspace may refuse")
    parser.add_argument(
        "--node-type", metavar="TYPE", help="with the plugin, one with a single GPU (default: 16 cores)"
    )
    parser.add_argument("--runtime", metavar="VERSION", help="Databricks Runtime for ML (default: 17.3)")
    parser.add_argument("--user", metavar="NAME", help="whom the cluster is dedicated to")
    parser.add_argument("--cudf", action="store_true", help="also install cuDF, for data in its DataFrames")
    parser.add_argument(
        "--rapids", choices=("auto", "on", "off"), help="auto, the default: if the runtime has a plugin, and not on GCP"
    )
    parser.add_argument("--stage-jar", action="store_true", help="fetch the jar now, so that no node has to")
    parser.add_argument("-o", "--output", default="xgb-magics-databricks", metavar="FOLDER", help="a new folder")
    parser.add_options("jar")
    return parser


def run_databricks(words: list[str]) -> int:
    arguments = databricks_parser().read(words)

    from ..cluster.databricks.bundle import write_bundle
    from ..cluster.databricks.spec import ClusterOptions

    folder = Path(arguments.output).expanduser()
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = ClusterOptions(**{name: given[name] for name in ClusterOptions.__dataclass_fields__ if name in given})
    write_bundle(options, folder, lambda line: print(line, file=sys.stderr))
    print(f"Wrote {folder}. Upload its files, then create the cluster:\n")
    upload = ["databricks", "fs", "cp", "--recursive", "--overwrite", str(folder / "upload"), f"dbfs:{options.volume}"]
    print(f"  {shlex.join(upload)}")
    print(f"  {shlex.join(['databricks', 'clusters', 'create', '--json', f'@{folder}/cluster.json'])}")
    return 0
