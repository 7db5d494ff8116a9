"""The ``xgb-magics`` command line. Each command parses its arguments, calls the Python API and prints.

A command imports the API only after parsing, so that --help and mistakes are answered at once.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from ..core.errors import CheckFailed, ClusterError, ParameterError, XGBMagicsError, suggestion
from ..core.requirements import needing_spark
from . import clusters, demo, saved_models, train

_COMMANDS: dict[str, tuple[Callable[[list[str]], int], str]] = {
    "demo": (demo.run, "run the mortgage example on synthetic data"),
    "train": (train.run_train, "train a model"),
    "tune": (train.run_tune, "search for a model's parameters"),
    "predict": (saved_models.run_predict, "score data with a saved model"),
    "evaluate": (saved_models.run_evaluate, "judge a saved model on data"),
    "register": (saved_models.run_register, "log a saved model to MLflow, and register it"),
    "check": (clusters.run_check, "prove that a cluster or a GPU trains and scores correctly"),
    "conf": (clusters.run_conf, "print Spark's settings for a cluster"),
    "databricks": (clusters.run_databricks, "write init scripts and a cluster for Databricks"),
}


def _is_no_interrupt(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("KeyboardInterrupt")


def _one_line(message: Warning | str, *_: Any, **__: Any) -> str:
    return f"xgb-magics: warning: {message}\n"


def main(argv: Sequence[str] | None = None) -> int:
    command, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # py4j logs a traceback for every Ctrl-C that it passes on.
    logging.getLogger().addFilter(_is_no_interrupt)
    usual, warnings.formatwarning = warnings.formatwarning, _one_line
    try:
        if command == "--version":
            print(__version__)
        elif command == "--script":
            print(Path(__file__).parents[1] / "__main__.py")
        elif command in ("-h", "--help"):
            print("usage: xgb-magics COMMAND [--help] ...\n\nDistributed XGBoost on Spark.\n")
            print("\n".join(f"  {name:11} {purpose}" for name, (_, purpose) in _COMMANDS.items()))
            print('\nUnder spark-submit: spark-submit [its options] "$(xgb-magics --script)" COMMAND ...')
        elif command not in _COMMANDS:
            raise ParameterError(f"Unknown command {command!r}.{suggestion(command, _COMMANDS) or ' See --help.'}")
        else:
            with needing_spark(ClusterError):
                return _COMMANDS[command][0](words)
    except XGBMagicsError as error:
        print(f"xgb-magics: error: {error}", file=sys.stderr)
        return 3 if isinstance(error, CheckFailed) else 2 if isinstance(error, ParameterError) else 1
    except KeyboardInterrupt:
        return train.INTERRUPTED
    finally:
        warnings.formatwarning = usual
    return 0
