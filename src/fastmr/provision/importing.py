"""The last finder on `sys.meta_path` in the tasks of an ssh host: it asks the agent for what nothing else has found.

The question is "KIND NAME". The answer is a refusal, which may be empty, and then folders of modules, with NUL between.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import socket

ADDRESS_VARIABLE = "FASTMR_PACKAGES"
"""The agent's process id, a dash, and the rest of the name of its abstract socket."""


class _Finder:
    def __init__(self) -> None:
        self.waits = 0
        """Grows while a package is on its way, so that the task does not seem to stand still."""
        self.refusals: dict[str, str] = {}
        """Why each module that the driver has could not be had here."""
        self._answers: dict[str, str] = {}
        """By question. The folders may have to be added again, since a task's changes to `sys.path` are undone."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if name.partition(".")[0] in sys.stdlib_module_names or getattr(parent, "__file__", None):
            return None  # Only a namespace package can gain modules.
        return PathFinder.find_spec(name, path) if self._obtain("module", name) else None

    def find_distributions(self, context: Any = None) -> Iterable[Any]:
        name = getattr(context, "name", None)
        return PathFinder.find_distributions(context) if name and self._obtain("distribution", name) else ()

    def invalidate_caches(self) -> None:
        """What the driver has is taken not to change within a run."""

    def _obtain(self, kind: str, name: str) -> bool:
        address = os.environ.get(ADDRESS_VARIABLE, "")
        if not address or address.startswith(f"{os.getpid()}-"):
            return False
        if (question := f"{kind} {name}") not in self._answers:
            try:
                self._answers[question] = self._ask(address, question)
            except OSError:  # This process has outlived the agent.
                return False
        refusal, *folders = self._answers[question].split("\0")
        if refusal:
            self.refusals[name] = refusal
        if folders := [folder for folder in folders if folder not in sys.path]:
            import site

            sys.path += folders  # All of them, before any `.pth` file imports from another.
            for folder in folders:
                site.addsitedir(folder)
        return bool(folders)

    def _ask(self, address: str, question: str) -> str:
        import socket

        answer = b""
        with socket.socket(socket.AF_UNIX) as agent:
            agent.connect(f"\0fastmr-{address}")
            if not is_own_user(agent):  # Once the agent has ended, anyone can take its address.
                raise ConnectionRefusedError
            agent.sendall(os.fsencode(question))
            agent.shutdown(socket.SHUT_WR)
            agent.settimeout(0.2)
            while True:
                try:
                    if not (data := agent.recv(1 << 16)):
                        return os.fsdecode(answer)
                    answer += data
                except TimeoutError:
                    self.waits += 1


finder = _Finder()


def is_own_user(connection: "socket.socket") -> bool:
    import socket

    _, user, _ = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")
    return user == os.geteuid()


def install() -> None:
    if finder not in sys.meta_path:
        sys.meta_path.append(finder)
