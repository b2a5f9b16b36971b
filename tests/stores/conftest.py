from contextlib import ExitStack

import pytest
from support.stores import Bucket, emulator


@pytest.fixture(scope="package")
def proxies(tmp_path_factory):
    """Gives the proxy of an emulator, which is started when first asked for."""
    running = {}
    with ExitStack() as stack:

        def proxy(kind):
            if kind not in running:
                running[kind] = stack.enter_context(emulator(kind, tmp_path_factory.mktemp(kind)))
            running[kind].behave()
            return running[kind]

        yield proxy


@pytest.fixture(params=["s3", "gs", "azure"])
def bucket(request, proxies):
    return Bucket(request.param, proxies(request.param))


@pytest.fixture
def s3(proxies):
    return Bucket("s3", proxies("s3"))
