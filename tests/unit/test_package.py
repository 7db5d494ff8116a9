"""Rules about the source that no linter holds."""

import importlib

import pytest

from xgb_magics.core.package import PACKAGE, WORKER_PACKAGES, copy_of

# Where each public name was first released.
RELEASED = {
    "api.explain": "Explanation explain",
    "api.run": "Run",
    "api.runs": "Runs runs",
    "api.search": "Search",
    "api.session": "spark_session",
    "api.train": "Data session_for train",
    "api.tune": "release tune",
    "cli": "INTERRUPTED main predict_parser train_parser",
    "core.errors": "ClusterError DataError ModelError ParameterError TrainingError XGBMagicsError",
    "core.ranges": "choice loguniform randint uniform",
    "magics": "load_ipython_extension",
    "ml": "XGBEstimator XGBTransformer",
    "model.model": "Model load_model",
    "mortgage": "CATEGORIES FEATURES LABEL NUMBERS features for_training generate is_synthetic read read_features",
}


@pytest.mark.parametrize("home", RELEASED)
def test_public_names_stay_where_they_were_released(home):
    module = importlib.import_module(f"xgb_magics.{home}")
    assert [name for name in RELEASED[home].split() if not hasattr(module, name)] == []


def test_a_copy_of_the_code_has_every_module_of_its_packages():
    wanted = {
        path.relative_to(PACKAGE).as_posix() for name in WORKER_PACKAGES for path in PACKAGE.glob(f"{name}/**/*.py")
    }
    assert set(copy_of(WORKER_PACKAGES, "")[1]) == wanted | {"__init__.py"}
    assert len(copy_of(None, "")[1]) == len(list(PACKAGE.rglob("*.py")))
