"""One connection through the system's OpenSSH client, with a POSIX shell at its far end.

The user's ssh configuration and host-key checks apply as they stand, except for `_OPTIONS`. The command
line is always the same: the shell's commands, the secret and all settings travel through the connection, and so
none of them passes through the user's login shell.
"""

import os
import re
import resource
import shlex
import subprocess
import threading
import time
from contextlib import suppress

from msgspec import structs

from fastmr.launch.greeting import GREETING, read_line
from fastmr.launch.hostsfile import HostEntry
from fastmr.provision import refusals
from fastmr.wire.channel import Channel

CONNECT_SECONDS = 30
_MAX_NOISE_LINES = 1000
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

# It is one line without "!", so that it passes through any login shell, csh included.
_SHELL = ["sh", "-c", 'while IFS= read -r command; do eval "$command"; done', "fastmr"]
DONE_MARK = b"fastmr: done"
DONE = f"printf '\\n%s\\n' '{DONE_MARK.decode()}'"
"""The command that marks the end of what the commands before it have printed."""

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

    def __init__(self, host: HostEntry, command: str) -> None:
        """`command` is the first line for the shell."""
        self._command = command
        self._answered = False
        self.printed: list[str] = []
        """The lines before the latest mark."""
        self.beside: Connection | None = None
        """A further connection, which `abort` ends too."""
        self._start(host)

    def _start(self, host: HostEntry) -> None:
        self.host = host
        if host.is_local:
            command = ["env", "SSH_CONNECTION=", *_SHELL]
        else:
            command = ["ssh", *_OPTIONS, *_login(host), "--", host.name, shlex.join(_SHELL)]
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
        self.send(self._command)

    def send(self, command: str) -> None:
        """Give the shell one line. If ssh has ended, the next read says why."""
        assert "\n" not in command
        with suppress(OSError):
            self.channel.write(os.fsencode(command) + b"\n", CONNECT_SECONDS)

    def run(self, command: str) -> list[str]:
        """The lines that a command prints. It gets no input."""
        self.send(f"{{ {command}; }} </dev/null; {DONE}")
        self.next_mark()
        return self.printed

    def next_mark(self) -> bytes:
        """The line of `DONE`, or a greeting. Raises ConnectionError with cause and cure."""
        self.printed = []
        try:
            while len(self.printed) < _MAX_NOISE_LINES:
                if (line := read_line(self.channel)).startswith((GREETING, DONE_MARK)):
                    self._answered = True
                    return line
                self.printed += [os.fsdecode(line)]
            raise ConnectionError("its login scripts print without end")
        except OSError as error:
            raise self.broken(error) from None

    def end_input(self, patience: float) -> None:
        """Let the far end read to its end, and give it so many seconds for each answer."""
        self._pipes[1].close()
        self.channel.timeout = patience

    def broken(self, error: Exception) -> ConnectionError:
        return ConnectionError(self.explain() or f"{error}. Try `{self._by_hand()}`.")

    def first_mark(self) -> bytes:
        """As `next_mark`, but ssh is started again where that may help."""
        deadline = time.monotonic() + CONNECT_SECONDS
        while True:
            try:
                return self.next_mark()
            except ConnectionError as error:
                problem = str(error)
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

    def explain(self) -> str:
        """Why ssh has ended and what to do, or nothing if it still runs."""
        try:
            status = self._process.wait(0.5)
        except subprocess.TimeoutExpired:
            return ""
        self._listener.join(0.5)
        text = self._stderr.decode(errors="replace")
        lines = ["".join(filter(str.isprintable, line)).strip() for line in text.splitlines()]
        said = " ".join([line for line in lines if line][-3:])
        if status != _SSH_FAILED:
            if not self.host.uses_own_python and (refusal := refusals.from_loader("environment", said)):
                return refusal
            return f"{'ssh' if status < 0 else 'its agent'} ended with status {status}. {said}".rstrip()
        if cure := next((cure for symptom, cure in _CURES.items() if symptom in text), None):
            return f"{said.rstrip('.')}. {cure.format(name=self.host.name, ssh=self._by_hand())}"
        return said

    def logged_in(self) -> bool:
        """After `explain`: whether it was the host that failed, and not ssh."""
        return self._answered or self._process.returncode not in (None, _SSH_FAILED)

    def abort(self) -> None:
        self.channel.interrupt("the run has ended")
        self._process.kill()
        if beside := self.beside:
            beside.abort()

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


def python_argument(code: str) -> str:
    """A word for the shell, to follow `python -c`. It is one line, whatever the code."""
    return shlex.quote(f"exec({code!a})")
