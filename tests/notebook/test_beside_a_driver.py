"""A real kernel and Spark beside NVIDIA's real driver library, which sees no GPU, as where we hide it."""

import asyncio
import platform

import pytest
import xgboost

from xgb_magics.core.requirements import xgboost_release

from support.clusters import script
from support.kernels import fresh_environment, running_kernel

pytestmark = [
    pytest.mark.driver,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="conda-forge has this driver library only for x86-64"),
]

# For CUDA 12.9. XGBoost 3.0.0 would take a driver for CUDA 13.0 to 13.4 for an old one, and leave it alone.
RELEASE = "575.57.08"
PRELUDE = """
import numpy as np, pandas as pd, xgb_magics as xm, xgboost
from sklearn.metrics import accuracy_score, log_loss
from support.tables import FEATURES, make_table
spark = xm.spark_session(quiet=True)
table = make_table().assign(count=lambda t: t["id"] % 4, days=lambda t: t["id"] % 9 + 1.0)
shop = spark.createDataFrame(table).cache()
def train(label, params, **options):
    return xm.train(shop, label, {"num_boost_round": 5, **params}, features=FEATURES, progress=False, **options)
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    import rattler

    async def install():
        found = await rattler.Gateway().query(["conda-forge"], ["linux-64"], [f"cuda-compat-impl =={RELEASE}"], False)
        await rattler.install([next(each for own in found for each in own)], folder / "driver", show_progress=False)

    folder = tmp_path_factory.mktemp("driver")
    asyncio.run(install())
    script(folder / "nvidia-smi", f"echo driver_version; echo {RELEASE}")
    paths = {"PATH": f"{folder}:{fresh_environment()['PATH']}", "LD_LIBRARY_PATH": str(folder / "driver/cuda-compat")}
    with running_kernel(folder, **paths) as kernel:
        kernel.run(PRELUDE)
        yield kernel


def test_xgboost_itself_cannot_make_the_metrics_of_classes_there(kernel):
    cell = kernel.run("xgboost.Booster({'eval_metric': 'merror', 'num_feature': 1}).save_config()", check=False)
    assert ("cudaErrorNoDevice" in str(cell.errors)) == (xgboost_release() < (3, 5)), xgboost.__version__


@pytest.mark.parametrize(
    ("params", "options", "metrics"),
    [
        ({}, {"device": "cpu"}, ["mlogloss"]),
        ({"objective": "multi:softmax", "early_stopping_rounds": 2}, {"folds": 2, "valid": None}, ["mlogloss"]),
        (
            {"objective": "multi:softprob", "eval_metric": ["merror", "auc", "mlogloss"]},
            {"workers": 2, "weight": "weight"},
            ["merror", "auc", "mlogloss"],
        ),
    ],
)
def test_classes_train_and_score(kernel, params, options, metrics):
    kernel.run(f"run = train('size', {params}, **{ {'valid': 0.2} | options })")
    assert kernel.value("[name[6:] for name in run.history if name.startswith('valid-')]") == metrics
    assert kernel.value("run.history['train-mlogloss'].is_monotonic_decreasing")
    on_spark = kernel.value("xm.evaluate(run, shop, weight=False).metrics['mlogloss']")
    assert on_spark == pytest.approx(kernel.value("log_loss(table['size'], run.model.predict_proba(table))"))
    assert kernel.value("run.model.transform(shop).where('prediction = size').count()") > 1500


def test_classes_are_tuned_selected_continued_and_trained_by_group(kernel):
    kernel.run(
        "search = xm.tune(shop, 'size', params={'num_boost_round': 5}, features=FEATURES, valid=0.2, test=0.1, "
        "trials=2, metric='accuracy', progress=False)\n"
        "more = train('size', {}, init_model=search.model, train_on='driver')\n"
        "few, local = train('size', {}, valid=0.2, select=2), train('size', {}, valid=0.2, per='bought')"
    )
    assert kernel.value("more.model.rounds - search.model.rounds") == 5
    assert all(0 < loss < 1.1 for loss in kernel.value("[run.metrics['valid']['mlogloss'] for run in (few, local)]"))


@pytest.mark.parametrize(
    ("label", "objective", "metrics", "options"),
    [
        ("bought", "binary:logistic", ["logloss", "error", "auc", "aucpr"], {}),
        ("amount", "reg:absoluteerror", ["rmse", "mae", "mphe"], {}),
        ("count", "count:poisson", ["poisson-nloglik", "rmsle"], {}),
        ("days", "survival:aft", ["aft-nloglik"], {}),
        ("count", "rank:ndcg", ["ndcg@5"], {"group": "code"}),
    ],
)
def test_other_objectives_train_and_are_evaluated(kernel, label, objective, metrics, options):
    kernel.run(
        f"run = xm.train(shop, {label!r}, { {'objective': objective, 'eval_metric': metrics, 'num_boost_round': 3} }, "
        f"features=['a', 'b', 'city'], progress=False, **{options})"
    )
    trained, evaluated = kernel.value("(run.metrics['train'], dict(xm.evaluate(run, shop).metrics))")
    # Tied rows of a query are ranked in their order, which differs between the two.
    assert evaluated[metrics[0]] == pytest.approx(trained[metrics[0]], rel=0.5 if options else 1e-4)
    assert set(metrics) <= set(trained)
