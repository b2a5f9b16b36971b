from pathlib import Path

import pytest
from support.cluster import Cluster, missing
from support.steering import Steering
from support.tools import tool


@pytest.fixture
def cluster(tmp_path, request):
    """A driver and the hosts h1 and h2, with the system's OpenSSH unless the test asks for `OpenSSH 10`."""
    if reason := missing():
        pytest.skip(reason)
    openssh = Path(tool("ssh")).parent if getattr(request, "param", "") == "OpenSSH 10" else None
    with Cluster(tmp_path / "cluster", openssh=openssh) as cluster:
        yield cluster


@pytest.fixture
def job(cluster):
    return Steering(cluster)
