import pytest

from support.kernels import running_kernel


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    with running_kernel(tmp_path_factory.mktemp("notebook")) as kernel:
        kernel.run("from support.tables import make_table\nshop = make_table()\nrounds = 40")
        yield kernel


@pytest.fixture(scope="session")
def first_cell(kernel):
    line = "%%xgb_train shop --label bought --features a b code,city --valid 0.2 -o run"
    return kernel.run(f"{line}\nnum_boost_round = rounds\neval_metric = 'auc'")


@pytest.fixture(scope="session")
def with_spark(kernel, first_cell):
    kernel.run("from pyspark.sql import SparkSession\nspark = SparkSession.getActiveSession()")
    return kernel
