"""The far end of an ssh connection: it greets, reads one request, and becomes an agent or answers a survey."""

import os
import sys
from contextlib import suppress
from ipaddress import ip_address

from msgspec import json, structs

from fastmr.errors import Error
from fastmr.launch.greeting import GREETING, Greeting, Request, read_line, write_line
from fastmr.wire.auth import versions
from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings


def expand(folders: tuple[str, ...]) -> tuple[str, ...]:
    """Folders from a hosts file, with this host's `~` and `$VARIABLES`."""
    return tuple(os.path.abspath(os.path.expanduser(os.path.expandvars(folder))) for folder in folders)


def main() -> int:
    """The one argument is the folder of this host's cache."""
    cache = sys.argv.pop()
    # Whatever else reads standard input or prints in this process must not touch the connection.
    channel = Channel(os.dup(0), os.dup(1))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    try:
        driver, _, address, _ = (os.environ.get("SSH_CONNECTION") or "127.0.0.1 0 127.0.0.1 0").split()
        channel.write(b"\n" + GREETING)
        write_line(channel, Greeting(versions(), driver, None if ip_address(address).is_loopback else address))
        request = json.decode(read_line(channel), type=Request)
        scratch = expand(request.settings.scratch)
        if request.survey:
            from fastmr.launch.probe import answer, answer_for_imports

            if request.imports:
                answer_for_imports(channel, request, cache)
            answer(channel, structs.replace(request.settings, scratch=scratch))
            return 0
        from fastmr.worker.agent import serve
        from fastmr.worker.packages import PackageService

        own = HostSettings(request.settings.name, scratch=scratch)
        with suppress(OSError):
            os.chdir(request.folder)
        return serve(channel, own, PackageService(cache, request.cache_limit) if request.cache_limit else None)
    except (OSError, Error) as error:
        print(error, file=sys.stderr)
        return 1
