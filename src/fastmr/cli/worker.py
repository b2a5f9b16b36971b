"""`fastmr worker`: lends this machine to a job that was started with --listen."""

import os
import socket
from contextlib import suppress

from fastmr.cli.parser import Parser
from fastmr.errors import Terminated
from fastmr.launch.base import HostSettings
from fastmr.launch.listen import join, parse_address, shared_secret
from fastmr.options import MAX_WORKERS, Options


def worker(parser: Parser) -> None:
    add = parser.add_argument
    add("--join", metavar="HOST:PORT", required=True, help="the driver's --listen; both sides need FASTMR_SECRET")
    add("--wait", metavar="SECONDS", type=float, default=300, help="how long to try to reach it (default: 300)")
    add("--slots", "--workers", metavar="N", type=int, help="tasks at a time (default: the usable cores)")
    add("--memory", metavar="SIZE", help="all engine buffers (default: the driver's --memory, or half the limit)")
    add("--scratch", metavar="DIR", action="append", help="folder for spills and map output (repeatable)")
    add("--address", metavar="HOST", help="how other workers reach this one (default: as the driver does)")
    add("--port", metavar="PORT", type=int, help="where they do (default: any free port)")
    add("--name", default=socket.gethostname(), help="what messages call this worker (default: the host name)")
    add("--no-encrypt", dest="encrypt", action="store_false", help="send in plain text; the driver needs it too")
    args = parser.parse()
    for flag, most in (("slots", MAX_WORKERS), ("port", 65535)):
        if (value := getattr(args, flag)) is not None and not 0 < value <= most:
            parser.error(f"--{flag} must be from 1 to {most}, not {value}")
    checked = Options.parse({"memory": args.memory, "scratch": args.scratch})
    settings = HostSettings(args.name, args.slots, checked.memory, checked.scratch, args.port, args.address)
    driver, secret = parse_address(args.join, "--join"), shared_secret("fastmr worker")
    del os.environ["FASTMR_SECRET"]  # Tasks have no need of it, and may print their environment.
    with suppress(Terminated):
        join(driver, secret, args.encrypt, settings, args.wait)
