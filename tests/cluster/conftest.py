import shutil
from pathlib import Path

import pytest
from support.cluster import PATH, Cluster, missing
from support.steering import FILES, Steering, write_input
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


@pytest.fixture
def confidential(job, monkeypatch):
    """Makes every key of the job begin with these bytes, for a capture to look for."""
    if not shutil.which("tcpdump", path=PATH):
        pytest.skip("needs tcpdump")
    for name, text in FILES.items():
        monkeypatch.setitem(FILES, name, text.replace("w", "confidential"))
    write_input(job.input)
    return b"confidential"
