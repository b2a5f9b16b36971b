"""Answers one HTTP request for the status page. All is read-only, and no path reaches the file system.

A request must name this server in its `Host` header. Otherwise any web site could read the page, by pointing a name
of its own at this address.
"""

import re
import socket
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
_JSON = re.compile(r"/(?:(status)|(attempts|rounds)/([1-9]\d{0,17}))\.json")


class Site(Protocol):
    host: str

    def get(self, name: str, number: int = 0) -> bytes | None: ...

    def follow(self, client: socket.socket) -> Iterator[bytes | None]: ...


def answer(client: socket.socket, site: Site) -> None:
    _Request(client, client.getpeername(), site)  # type: ignore[arg-type]


class _Request(BaseHTTPRequestHandler):
    server: Site  # type: ignore[assignment]
    timeout, server_version, sys_version = 10, "fastmr", ""

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not self._names_this_server():
            self._reply(b"Open this page by the address that was given to --status.\n", status=403)
        elif path == "/":
            from fastmr.status.page import render

            self._reply(render(self.server.get("view") or b"", live=True), "text/html")
        elif path == "/events":
            self._reply(b"", "text/event-stream")
            for view in self.server.follow(self.connection) if self.command == "GET" else ():
                self.wfile.write(b"data: %b\n\n" % (view or b""))
        elif (match := _JSON.fullmatch(path)) and (body := self.server.get(match[1] or match[2], int(match[3] or 0))):
            self._reply(body, "application/json")
        else:
            self._reply(b"There is nothing here. Try / or /status.json.\n", status=404)

    do_HEAD = do_GET

    def _names_this_server(self) -> bool:
        """Any port will do, and `localhost`, since the page is often seen through a tunnel."""
        given = self.headers.get_all("Host", [])
        match = _HOST.fullmatch(given[0].strip().lower()) if len(given) == 1 else None
        reached = self.connection.getsockname()[0]
        names = {"localhost", "127.0.0.1", "::1", reached, self.server.host.lower()}
        if self.server.host in ("0.0.0.0", "::") or not (reached.startswith("127.") or reached == "::1"):
            names.add(socket.gethostname().lower())
        return match is not None and (match[1] or match[2]) in names

    def _reply(self, body: bytes, media_type: str = "text/plain", status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        if body:
            self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are no news about the job."""
