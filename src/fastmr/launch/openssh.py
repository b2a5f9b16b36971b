"""One connection through the system's OpenSSH client, with `launch.remote` running at its far end.

The user's ssh configuration and host-key checks apply as they stand, except for `_OPTIONS`. The command
line holds nothing of the job: the secret and all settings travel through the connection.
"""

import os
import re
import resource
import shlex
import subprocess
import sys
import threading
import time
from contextlib import suppress

from msgspec import DecodeError, json, structs

from fastmr.launch.greeting import GREETING, Greeting, read_line
from fastmr.launch.hostsfile import HostEntry
from fastmr.wire.auth import versions
from fastmr.wire.channel import Channel

CONNECT_SECONDS = 30
_MAX_NOISE_LINES = 1000
_NO_FASTMR = 97
_SSH_FAILED = 255
_REFUSED = "Connection refused"
# What ssh says when an sshd, usually a jump host's, sheds connections because many start at once. The words differ by
# version. It says so too when the jump host refuses the login or cannot reach the target, but then with the reason.
_SHED = re.compile(
    r"(kex|ssh)_exchange_identification|Connection (closed|reset) by \S+ port|banner exchange: .*(reset|pipe)"
)
_NOT_FORWARDED = "open failed"
# As for scp, what a user has set up for interactive sessions is off. A master connection that exists is used, but this
# one must not become one: ending it would end the sessions that had joined it.
_OPTIONS = [
    "-T",
    "-x",
    "-oBatchMode=yes",
    "-oRemoteCommand=none",
    "-oControlMaster=no",
    "-oClearAllForwardings=yes",
    "-oPermitLocalCommand=no",
    "-oLogLevel=INFO",
]

# Both are one line without "!", so that they pass through any login shell, csh included.
_START = (
    f"import sys; sys.version_info < (3, 11) and sys.exit({_NO_FASTMR}); sys.path[:] = filter(None, sys.path); "
    f'import importlib.util as u; u.find_spec("fastmr") or sys.exit({_NO_FASTMR}); '
    "from fastmr.launch.remote import main; sys.exit(main())"
)
_TRY_EACH = (
    'code=$1; shift; for python; do command -v "$python" >/dev/null || continue; "$python" -c "$code"; '
    f"status=$?; [ $status = {_NO_FASTMR} ] || exit $status; done; exit {_NO_FASTMR}"
)

# What ssh says -> what to do about it.
_CURES = {
    "IDENTIFICATION HAS CHANGED": "Its key has changed. Find out why before you run `ssh-keygen -R {name}`.",
    "Host key verification failed": "Run `{ssh}` once, and check the key that it shows.",
    "Permission denied (": "No password can be typed: make `{ssh}` work with a key (ssh-copy-id, ssh-add).",
    "Could not resolve hostname": "Check the spelling, or give the name a HostName in ~/.ssh/config.",
    _REFUSED: "Start sshd there, or give its port as ssh_port=.",
}


class Connection:
    """A running ssh. One thread uses it; `abort` may come from any."""

    def __init__(self, host: HostEntry) -> None:
        self._start(host)

    def _start(self, host: HostEntry) -> None:
        self.host = host
        command = ["sh", "-c", _TRY_EACH, "sh", _START, *_pythons(host)]
        if host.is_local:
            command = ["env", "SSH_CONNECTION=", *command]
        else:
            command = ["ssh", *_OPTIONS, *_login(host), "--", host.name, shlex.join(command)]
        try:
            # In a session of its own, ssh does not get the terminal's Ctrl-C, and so can still deliver the farewell.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        except FileNotFoundError:
            raise ConnectionError("ssh is not on the driver's PATH. Install the OpenSSH client.") from None
        assert self._process.stdin and self._process.stdout
        self._pipes = self._process.stdout, self._process.stdin
        self.channel = Channel(self._process.stdout.fileno(), self._process.stdin.fileno(), CONNECT_SECONDS)
        self._stderr = b""
        self._listener = threading.Thread(target=self._keep_stderr, name="fastmr-ssh-stderr", daemon=True)
        self._listener.start()

    def greeting(self) -> Greeting:
        """Wait for the far end. Raises ConnectionError with cause and cure."""
        deadline = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                return self._read_greeting()
            except (OSError, DecodeError) as error:
                problem = self.explain() or f"{error}. Try `{self._by_hand()}`."
            host = self.host
            if _REFUSED in problem and host.port and not host.ssh_port:
                host = structs.replace(host, ssh_port=host.port, port=None)  # The meaning of port= in Open MPI.
            elif self._was_shed() and time.monotonic() < deadline:
                time.sleep(1)
            else:
                raise ConnectionError(problem)
            if self.channel.interrupted:
                raise ConnectionError(problem)
            self.close()
            self._start(host)

    def _was_shed(self) -> bool:
        text = self._stderr.decode(errors="replace")
        return bool(_SHED.search(text)) and not any(reason in text for reason in (_NOT_FORWARDED, *_CURES))

    def _read_greeting(self) -> Greeting:
        for _ in range(_MAX_NOISE_LINES):
            if (line := read_line(self.channel)).startswith(GREETING):
                return json.decode(line.removeprefix(GREETING), type=Greeting)
        raise ConnectionError("its login scripts print without end")

    def explain(self) -> str:
        """Why ssh has ended and what to do, or nothing if it still runs."""
        try:
            status = self._process.wait(0.5)
        except subprocess.TimeoutExpired:
            return ""
        self._listener.join(0.5)
        if status == _NO_FASTMR:
            wanted = versions()
            return (
                f"fastmr is not installed for {' or '.join(_pythons(self.host))}. Install fastmr {wanted['fastmr']} "
                f"for Python {wanted['Python']} there, or name its Python with python= in the hosts file."
            )
        text = self._stderr.decode(errors="replace")
        lines = ["".join(filter(str.isprintable, line)).strip() for line in text.splitlines()]
        said = " ".join([line for line in lines if line][-3:])
        if status != _SSH_FAILED:
            return f"{'ssh' if status < 0 else 'its agent'} ended with status {status}. {said}".rstrip()
        if cure := next((cure for symptom, cure in _CURES.items() if symptom in text), None):
            return f"{said.rstrip('.')}. {cure.format(name=self.host.name, ssh=self._by_hand())}"
        return said

    def logged_in(self) -> bool:
        """After `explain`: whether it was the command that failed, and not ssh."""
        return self._process.returncode not in (None, _SSH_FAILED)

    def abort(self) -> None:
        self.channel.interrupt("the run has ended")
        self._process.kill()

    def close(self) -> None:
        self.abort()
        self._process.wait()
        for pipe in self._pipes:
            pipe.close()

    def _by_hand(self) -> str:
        return shlex.join(["ssh", *_login(self.host), self.host.name])

    def _keep_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while data := os.read(stream.fileno(), 65536):
                self._stderr = (self._stderr + data)[-4096:]


def make_room(connections: int) -> None:
    """Each connection takes three descriptors, and the usual soft limit of 1,024 would stop at some 300 hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < (wanted := 4 * connections + 512):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))


def _login(host: HostEntry) -> list[str]:
    return (["-l", host.user] if host.user else []) + (["-p", str(host.ssh_port)] if host.ssh_port else [])


def _pythons(host: HostEntry) -> list[str]:
    """The interpreters to try, in order. ssh starts in the home folder, so that is where a relative path begins."""
    if host.is_local:
        return [sys.executable]
    if host.python:
        return ["." + host.python[1:] if host.python.startswith("~/") else host.python]
    return [sys.executable, f"python{versions()['Python']}", "python3", "python"]
