import pytest

from addictsim.distributed.local import LocalCluster, Shape


@pytest.fixture(scope="session")
def _two_nodes():
    cluster = LocalCluster.start(Shape(nodes=2, cpus=2, object_store_mib=200))
    yield cluster
    cluster.stop()


@pytest.fixture
def two_nodes(_two_nodes):
    """One cluster for the whole session. Its token is in the environment only during a test that asks for it."""
    with _two_nodes.client() as cluster:
        yield cluster
