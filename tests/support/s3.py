"""An S3-compatible server (moto's) on loopback, and an environment that keeps every client pointed at it."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager


@contextmanager
def s3_server(folder):
    """Run the server, and give the environment variables that its clients need."""
    log = folder / "s3.log"
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
    with log.open("wb") as stream:
        server = subprocess.Popen(command, stdout=stream, stderr=stream, env={**os.environ, **settings})
    try:
        while not (address := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        yield {**settings, "AWS_ENDPOINT_URL": address[0], "AWS_ENDPOINT_URL_S3": address[0]}
    finally:
        server.kill()
        server.wait()
