import pytest

from support.clusters import connect_server, start_cluster
from support.daemons import free_port
from support.tables import make_table


@pytest.fixture(scope="session")
def connect_port():
    return free_port()


@pytest.fixture(scope="session")
def spark(tmp_path_factory, connect_port):
    """Two executors of two cores and one made-up GPU each, shared by all these tests. It serves Spark Connect too."""
    session = start_cluster(tmp_path_factory.mktemp("cluster"), gpus=1, conf=connect_server(connect_port))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def frame(spark):
    from xgb_magics.data.sources import open_source

    return open_source(spark, make_table()).frame.coalesce(2).cache()
