"""An HTTP proxy on loopback that delays or refuses chosen requests.

It runs in a process of its own, because pyarrow makes some requests while it holds the GIL.
"""

import json
import re
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from urllib.parse import unquote

_PER_CONNECTION = ("connection", "expect", "transfer-encoding")


def request(port, method, path, body=b"", headers=None):
    """The status, headers and content of the answer."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


class Proxy:
    """Passes requests on to the port `upstream`."""

    def __init__(self, upstream):
        self.upstream = upstream
        self._process = subprocess.Popen([sys.executable, "-P", __file__, str(upstream)], stdout=subprocess.PIPE)
        self.port = int(self._process.stdout.readline())
        self.address = f"127.0.0.1:{self.port}"

    def spoil(self, pattern, *, status=None, code="", delay=0, after=0, times=10**9):
        """Delay or refuse the requests in whose `METHOD path` the pattern is found, in place of any earlier rule.

        The first `after` of them pass, and so do all once `times` have been spoilt.
        """
        rule = {"pattern": pattern, "status": status, "code": code, "delay": delay, "spoilt": [after, after + times]}
        request(self.port, "POST", "/rule", json.dumps(rule))

    def behave(self):
        self.spoil("", times=0)

    def seen(self):
        """Under the present rule: how many requests `matched`, and the `most` that were delayed at once."""
        return json.loads(request(self.port, "GET", "/rule")[2])

    def close(self):
        with self._process:
            self._process.kill()


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.lock = upstream, Lock()
        self.follow({"pattern": "", "spoilt": [0, 0]})

    def follow(self, rule):
        self.rule = rule | {"matched": 0, "delayed": 0, "most": 0}

    def spoils(self, line):
        """The rule, after its delay, if it applies to this request."""
        rule = self.rule
        if not re.search(rule["pattern"], line):
            return None
        with self.lock:
            rule["matched"] += 1
            if rule["matched"] - 1 not in range(*rule["spoilt"]):
                return None
            rule["delayed"] += 1
            rule["most"] = max(rule["most"], rule["delayed"])
        time.sleep(rule["delay"])
        with self.lock:
            rule["delayed"] -= 1
        return rule


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def handle_expect_100(self):
        """Azure's client misreads an answer that arrives together with "100 Continue", and may then abort."""
        return self.headers["Content-Length"] == "0" or super().handle_expect_100()

    def relay(self):
        body, server = self._body(), self.server
        if self.path == "/rule":
            if body:
                server.follow(json.loads(body))
            self._answer(200, {}, json.dumps(server.rule).encode())
        elif (rule := server.spoils(f"{self.command} {unquote(self.path)}")) and rule["status"]:
            content = "<Error><Code>{code}</Code><Message>{code}</Message></Error>".format(**rule).encode()
            self._answer(rule["status"], {"Content-Type": "application/xml", "x-ms-error-code": rule["code"]}, content)
        else:
            headers = {name: value for name, value in self.headers.items() if name.lower() not in _PER_CONNECTION}
            self._answer(*request(server.upstream, self.command, self.path, body, headers))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", *_PER_CONNECTION):
                self.send_header(name, value)
        self.send_header("Content-Length", headers.get("Content-Length", 0) if self.command == "HEAD" else len(content))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with _Server(int(sys.argv[1])) as proxy:
        print(proxy.server_port, flush=True)
        proxy.serve_forever()
