"""What the driver gives a host that asks, and what it refuses."""

import json
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from fastmr.provision.catalog import Catalog
from fastmr.provision.receiving import FINE, REFUSED
from fastmr.provision.supplier import Supplier


@pytest.fixture
def ask():
    supplier = Supplier(Catalog(), lambda *_: None, pytest.fail)
    return lambda *request: supplier.answer(json.dumps(request).encode())


@pytest.mark.parametrize("name", ["notes", "os", "nowhere", "../notes", "/etc/passwd", "", "a\0b"])
def test_only_what_is_installed_is_offered(ask, name, tmp_path, monkeypatch):
    (tmp_path / "notes.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    assert ask("module", name) == ask("distribution", name) == FINE + b"[]"
    assert ask("read", name).startswith(REFUSED)


@pytest.mark.parametrize(
    ("suffix", "glibc", "cause"),
    [
        (".cpython-311-s390x-linux-musl.so", "", "It is s390x-linux-musl, and the driver's xxhash"),
        (EXTENSION_SUFFIXES[0], "glibc 2.1", "It has glibc 2.1, and the driver's xxhash"),
    ],
)
def test_a_package_is_refused_if_its_binaries_cannot_run_there(ask, suffix, glibc, cause):
    pure, compiled = ([json.loads(ask("module", name)[1:])[0][0]] for name in ("cloudpickle", "xxhash"))
    assert ask("expect", pure, suffix, glibc) == FINE
    answer = ask("expect", compiled, suffix, glibc)
    assert answer.startswith(REFUSED + cause.encode()) and b"python=" in answer
