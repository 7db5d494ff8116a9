import pytest

from support.clusters import start_cluster
from support.tables import make_table


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executors of two cores and one made-up GPU each, shared by all these tests."""
    session = start_cluster(tmp_path_factory.mktemp("cluster"), gpus=1)
    yield session
    session.stop()


@pytest.fixture(scope="session")
def frame(spark):
    from xgb_magics.data.sources import open_source

    return open_source(spark, make_table()).frame.coalesce(2).cache()
