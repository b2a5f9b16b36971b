"""The status port: who may ask, what they get, and that nobody can hold up the job."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from support.faults import wait_for
from support.scripted_run import MB, Script, eventful
from support.status_port import free_port, get

from fastmr.errors import UsageError


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def run(port):
    with Script(status=port) as script:
        yield script


def test_status_json_has_live_counters(run, port):
    run.begin(2, 1).start("map", 0).progress("map", 0, 0.5, {"seen": 7})
    status = json.loads(get(port, "/status.json").body)
    assert (status["state"], status["counters"], status["running"][0]["fraction"]) == ("running", {"seen": 7}, 0.5)
    run.progress("map", 0, 0.6, {"seen": 8})
    wait_for(lambda: json.loads(get(port, "/status.json").body)["counters"] == {"seen": 8})


def test_long_logs_are_abridged_until_asked_for(run, port):
    run.begin(1, 0).task("map", 0, stdout="x" * MB)
    body = get(port, "/status.json").body
    [attempt] = json.loads(body)["attempts"]
    assert attempt["abridged"]
    assert len(body) < 10_000
    assert json.loads(get(port, f"/attempts/{attempt['id']}.json").body)["stdout"] == "x" * MB


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9", "127.0.0.1:1234", "[::1]:80"])
def test_a_tunnel_may_use_any_local_name_and_port(run, port, host):
    run.begin(1, 1)
    assert get(port, "/", hosts=[host]).status == 200


@pytest.mark.parametrize(
    "hosts",
    [
        ["example.org"],
        ["localhost.example.org"],
        ["localhost@example.org"],
        ["192.0.2.1"],
        [""],
        [],
        ["localhost", "x"],
    ],
)
def test_a_foreign_host_header_is_refused(run, port, hosts):
    run.begin(1, 1, name="private")
    for path in ("/", "/status.json"):
        reply = get(port, path, hosts=hosts)
        assert reply.status == 403
        assert b"private" not in reply.body


def test_nothing_else_is_served_and_nothing_is_accepted(run, port):
    run.begin(1, 1)
    assert [
        get(port, path).status for path in ("/main.js", "/../monitor.py", "/attempts/1.json", "/rounds/1.json")
    ] == [404] * 4
    assert [get(port, "/status.json", method).status for method in ("POST", "PUT", "DELETE")] == [501] * 3
    assert get(port, "/", "HEAD") == (200, b"")


def test_it_listens_on_one_loopback_address_unless_told_another(run, port):
    run.begin(1, 1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))
    with Script(status=f"127.0.0.2:{port}") as other:
        other.begin(1, 1, name="other")
        assert json.loads(get(port, "/status.json", address="127.0.0.2").body)["name"] == "other"


def test_an_address_that_cannot_be_used_is_refused_before_the_job(run, port):
    with pytest.raises(UsageError, match=f"cannot listen on 127.0.0.1, port {port}.*in use"):
        Script(status=port).__enter__()
    for status in ("localhost", "localhost:http", "70000", ""):
        with pytest.raises(UsageError, match="must be a port, or HOST:PORT"):
            Script(status=status).__enter__()


def test_stuck_clients_hold_up_neither_the_job_nor_other_clients_nor_its_end(port):
    threads = set(threading.enumerate())
    with ExitStack() as clients:
        with Script(status=port) as run:
            run.begin(1, 0).task("map", 0, stdout="\0" * 2 * MB).finish()
            never_read = b"GET /attempts/1.json HTTP/1.0\r\nHost: localhost\r\n\r\n"
            for sent in [b"", b"GET / HT", b"\xff" * 100] * 30 + [never_read] * 3:
                clients.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(sent)
            assert json.loads(get(port, "/status.json").body)["rounds"][0]["state"] == "succeeded"
            assert eventful(run)["state"] == "succeeded"
        wait_for(lambda: set(threading.enumerate()) <= threads, seconds=8)
    with pytest.raises(ConnectionRefusedError):
        get(port, "/")


def test_a_waiting_page_gets_the_final_state(port, monkeypatch):
    monkeypatch.setattr("fastmr.status.server.REFRESH_SECONDS", 100)
    monkeypatch.setattr("fastmr.status.server.FAREWELL_SECONDS", 100)
    with ThreadPoolExecutor() as pool, Script(status=port) as run:
        run.begin(1, 0)
        reply = pool.submit(get, port, "/events")
        wait_for(lambda: run.monitor._server._followers)
        assert json.loads(get(port, "/status.json").body)["state"] == "running"
        run.task("map", 0).finish()
        run.monitor.run_ended(None)
        run.__exit__()
        last = reply.result().body.split(b"data: ")[-1]
        assert json.loads(last)["state"]["text"] == "Finished"
