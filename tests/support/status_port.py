"""Talks to a job's status port."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    body: bytes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(port, path, method="GET", *, address="127.0.0.1", hosts=None):
    """`hosts` are the Host headers to send, in place of the true one."""
    with closing(HTTPConnection(address, port, timeout=60)) as connection:
        connection.putrequest(method, path, skip_host=hosts is not None)
        for host in hosts or []:
            connection.putheader("Host", host)
        connection.endheaders()
        response = connection.getresponse()
        return Reply(response.status, response.read())
