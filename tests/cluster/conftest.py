import pytest
from support.cluster import Cluster, missing
from support.steering import Steering


@pytest.fixture
def cluster(tmp_path):
    """A driver and the hosts h1 and h2."""
    if reason := missing():
        pytest.skip(reason)
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture
def job(cluster):
    return Steering(cluster)
