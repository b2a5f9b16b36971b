"""Emulators of S3, Google Cloud Storage and Azure on loopback, each behind a `Proxy`.

No client looks for credentials or a region, so none asks a metadata address: S3's has fixed keys, Google's is
anonymous, and Azure's has a signed URL. Azurite's telemetry is off.
"""

import base64
import hmac
import os
import re
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager
from importlib.util import find_spec
from urllib.parse import quote, urlencode

import pytest
from pyarrow import fs

from support.proxy import Proxy, request
from support.tools import tool

AZURE_ACCOUNT, AZURE_KEY = "devstoreaccount1", b"the key of the tests"
# The emulator answers one client at a time, and so waits for ever on a reader that has not taken all of an object.
GCS_EMULATOR = """
import http.server, sys
http.server.HTTPServer = http.server.ThreadingHTTPServer
from gcp_storage_emulator.server import create_server
create_server("127.0.0.1", int(sys.argv[1]), in_memory=True).run()
"""
# Azurite has no rule for a batch of deletions under a signed URL, and so fails it.
AZURITE = """
const blob = require("path").dirname(require("fs").realpathSync(process.argv[1])) + "/";
const operations = require(blob + "generated/artifacts/operation").default;
const rules = require(blob + "authentication/OperationAccountSASPermission").default;
rules.set(operations.Container_SubmitBatch, rules.get(operations.Blob_Delete));
require(blob + "main");
"""


class Bucket:
    """A new bucket or container, reached through `proxy`."""

    def __init__(self, kind, proxy):
        self.kind, self.proxy, self.name = kind, proxy, uuid.uuid4().hex
        self._login, self._options = "", ""
        if kind == "s3":
            self._start = f"s3://{self.name}"
            self._options = f"?region=us-east-1&endpoint_override=http://{proxy.address}"
            self._request("PUT", f"/{self.name}")
        elif kind == "gs":
            self._start, self._login = f"gs://{self.name}", "anonymous@"
            self._options = f"?scheme=http&endpoint_override={proxy.address}"
            self._request("POST", "/storage/v1/b", f'{{"name": "{self.name}"}}', {"Content-Type": "application/json"})
        else:
            self._start = f"abfs://{AZURE_ACCOUNT}@{proxy.address}/{self.name}"
            self._options = f"?enable_tls=false&{_azure_signature()}"
            self._request("PUT", f"/{AZURE_ACCOUNT}/{self.name}?restype=container&{_azure_signature()}")
        self.filesystem = fs.FileSystem.from_uri(self.url(""))[0]

    def url(self, path):
        return self.public(path).replace("://", f"://{self._login}", 1) + self._options

    def public(self, path):
        return f"{self._start}/{path}"

    def put(self, key, content):
        """Store an object as other programs do: under any name, and with no marker for its folder."""
        key, headers = quote(key), {"Content-Type": "application/octet-stream", "x-ms-blob-type": "BlockBlob"}
        if self.kind == "s3":
            self._request("PUT", f"/{self.name}/{key}", content, headers)
        elif self.kind == "gs":
            self._request("POST", f"/upload/storage/v1/b/{self.name}/o?uploadType=media&name={key}", content, headers)
        else:
            self._request("PUT", f"/{AZURE_ACCOUNT}/{self.name}/{key}?{_azure_signature()}", content, headers)

    def objects(self, folder):
        start = f"{self.name}/{folder}"
        infos = self.filesystem.get_file_info(fs.FileSelector(start, recursive=True, allow_not_found=True))
        return {
            info.path.removeprefix(f"{start}/"): self.filesystem.open_input_file(info.path).read() if info.size else b""
            for info in infos
            if info.is_file
        }

    def _request(self, method, path, body=b"", headers=None):
        status, _, content = request(self.proxy.upstream, method, path, body, headers)
        assert status < 300, content


def _azure_signature():
    """A shared access signature for the whole account."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01T00:00:00Z", "sip": "", "spr": ""}
    fields["sv"] = "2019-12-12"
    signature = hmac.digest(AZURE_KEY, "\n".join([AZURE_ACCOUNT, *fields.values(), ""]).encode(), "sha256")
    return urlencode({name: value for name, value in fields.items() if value} | {"sig": base64.b64encode(signature)})


def _command(kind, port):
    if kind == "azure":
        quiet = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--loose", "--silent"]
        return ["node", "-e", AZURITE, tool("azurite-blob"), *quiet, "--blobHost", "127.0.0.1", "--blobPort", port]
    if not find_spec(module := "moto" if kind == "s3" else "gcp_storage_emulator"):
        pytest.skip(f"needs the package {module}")
    if kind == "s3":
        return [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    return [sys.executable, "-c", GCS_EMULATOR, port]


@contextmanager
def emulator(kind, folder):
    """Run the emulator for `s3`, `gs` or `azure`, and give its `Proxy`. S3's settings are in the environment."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = _command(kind, str(port)), folder / f"{kind}.log"
    with closing(Proxy(port)) as proxy, pytest.MonkeyPatch.context() as patch, log.open("wb") as sink:
        for name in [name for name in os.environ if re.fullmatch(r"(?i)\w+_proxy", name)]:
            patch.delenv(name)
        for name, value in _settings(kind, proxy).items():
            patch.setenv(name, value)
        server = subprocess.Popen(command, stdout=sink, stderr=sink, cwd=folder)
        try:
            while not _listens(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield proxy
        finally:
            server.kill()
            server.wait()


def _settings(kind, proxy):
    if kind == "s3":
        return {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{proxy.address}",
            "AWS_ENDPOINT_URL_S3": f"http://{proxy.address}",
        }
    return {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{base64.b64encode(AZURE_KEY).decode()}"} if kind == "azure" else {}


def _listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
