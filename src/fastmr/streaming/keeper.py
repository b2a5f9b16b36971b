"""A script that starts one program, and later kills all that descends from it.

It stands outside the task's process group, so it outlives a task that is killed. On Linux it adopts the program's
orphans, so a new process group or session hides nothing from it. It imports little, since it starts with every program.

Its arguments are two pipes. From the first it reads (path, words, environment), and then waits for a byte or the pipe's
end. To the second it writes two numbers: the program's process id, or minus the errno of its start; and its status.
"""

import _signal  # `signal` would take a third of this script's time to import.
import _thread
import errno
import marshal
import os
import sys
import time

NUMBER_SIZE = 8
_PR_SET_CHILD_SUBREAPER = 36


def descendants(root: int) -> dict[int, int]:
    """Process id -> the CPU time that it has used, in ticks. Empty where there is no /proc."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append((int(name), sum(map(int, fields[11:15]))))
        except (OSError, IndexError):  # It has just gone.
            continue
    found = children.pop(root, [])
    for pid, _ in found:
        found += children.pop(pid, [])
    return dict(found)


def _start(path: bytes, words: list[bytes], environment: dict[bytes, bytes]) -> int:
    defaults = _signal.SIGPIPE, _signal.SIGXFSZ
    try:
        return os.posix_spawn(path, words, environment, setpgroup=0, setsigmask=(), setsigdef=defaults)
    except OSError as error:
        if error.errno == errno.ENOEXEC and path != b"/bin/sh":  # A script with no #! line, as `execvp` has it.
            return _start(b"/bin/sh", [b"/bin/sh", path, *words[1:]], environment)
        return -(error.errno or errno.EINVAL)


def _tell(reports: int, number: int) -> None:
    try:
        os.write(reports, number.to_bytes(NUMBER_SIZE, signed=True))
    except BrokenPipeError:
        return


def _reap(program: int, reports: int, any_left: _thread.LockType) -> None:
    try:
        while True:
            pid, status = os.wait()
            if pid == program:
                _tell(reports, os.waitstatus_to_exitcode(status))
    except ChildProcessError:
        any_left.release()


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, _signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _keep(orders: int, reports: int) -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    if sys.platform == "linux":
        from ctypes import CDLL, c_ulong

        CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(c_ulong, (1, 0, 0, 0)))
    for fd in orders, reports:
        os.set_inheritable(fd, False)
    size = int.from_bytes(os.read(orders, NUMBER_SIZE))
    with open(orders, "rb", closefd=False) as stream:
        program = _start(*marshal.loads(stream.read(size)))
        _tell(reports, program)
        os.closerange(0, 3)
        (any_left := _thread.allocate_lock()).acquire()
        _thread.start_new_thread(_reap, (program, reports, any_left))
        stream.read(1)
    if sys.platform != "linux" and program > 0:
        _kill(-program)
    while not any_left.acquire(timeout=0.002) and any(list(map(_kill, descendants(os.getpid())))):
        time.sleep(0.002)


if __name__ == "__main__":
    _keep(*map(int, sys.argv[1:]))
    os._exit(0)
