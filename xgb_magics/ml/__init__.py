"""Spark ML's estimators and models over the same engine. Saved pipelines name these classes by this path."""

from .base import _plain  # noqa: F401 (pickled estimators name it by this path)
from .estimator import XGBEstimator, XGBTransformer
from .spark_xgb import SparkXGBClassifier, SparkXGBRanker, SparkXGBRegressor
from .spark_xgb_models import SparkXGBClassifierModel, SparkXGBRankerModel, SparkXGBRegressorModel

__all__ = [
    "SparkXGBClassifier",
    "SparkXGBClassifierModel",
    "SparkXGBRanker",
    "SparkXGBRankerModel",
    "SparkXGBRegressor",
    "SparkXGBRegressorModel",
    "XGBEstimator",
    "XGBTransformer",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
