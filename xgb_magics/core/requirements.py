"""The packages that messages tell users to install, as pip takes them.

XGBoost is imported late, since the probe of an executor must be able to report that it is missing.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

# PyPI's builds for CUDA 12, which every later driver runs too.
XGBOOST_FOR_CUDA_12 = "xgboost>=3.0,<3.4"
# The last release of 3.0, which fixes two GPU faults of the earlier ones.
XGBOOST_PATCH = "xgboost==3.0.5"
# They all install the same module, so removing one damages the others.
XGBOOST_BUILDS = ("xgboost", "xgboost-cpu", "xgboost-cu12", "xgboost-cu13")


def executor_packages() -> list[str]:
    """What executors need beside XGBoost. Spark 3.5 imports distutils, which from Python 3.12 on is in setuptools."""
    packages = ["numpy", "psutil", "pyarrow", "scipy", "threadpoolctl"]
    is_spark_3 = getattr(sys.modules.get("pyspark"), "__version__", "").startswith("3.")
    return [*packages, "setuptools"] if is_spark_3 and sys.version_info >= (3, 12) else packages


def xgboost_release() -> tuple[int, int]:
    """The installed XGBoost's major and minor version, such as ``(3, 2)``."""
    import xgboost

    major, minor = xgboost.__version__.split(".")[:2]
    return int(major), int(minor)


def cupy_requirement() -> str:
    """The CuPy for this XGBoost's CUDA, with the CUDA libraries that it needs."""
    import xgboost

    usual = [13 if xgboost_release() >= (3, 4) else 12]
    return f"cupy-cuda{xgboost.build_info().get('CUDA_VERSION', usual)[0]}x[ctk]"


@contextlib.contextmanager
def needing_spark(make: Callable[[str], Exception]) -> Iterator[None]:
    """Turns a failed import of pyspark, which xgb-magics-skinny does not install, into the error ``make(remedy)``."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != "pyspark":
            raise
        raise make(
            "This needs Spark, and Python finds none. Put the cluster's own on PYTHONPATH, or install pyspark, "
            "pyspark-client or databricks-connect."
        ) from error
