"""A script that starts a program, later kills all that descends from it, and then waits for the next.

It stands outside the task's process group, so it outlives a task that is killed. On Linux it adopts the program's
orphans, so a new process group or session hides nothing from it. It imports little, since a job waits for its start.

Its standard input is a socket. For each program it reads a size, which comes with three descriptors, and then
(path, words, environment, folder); and later one byte, or the socket's end. It writes three numbers: the program's
process id, or minus the errno of its start; its status, if it started; and `CLEAR` once nothing of it is left.
"""

import _signal  # `signal` and `socket` would double the time that this script takes to start.
import _socket
import _thread
import errno
import marshal
import os
import sys
import time

NUMBER_SIZE = 8
CLEAR = 1 << 40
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


def _start(fds: list[int], path: bytes, words: list[bytes], environment: dict[bytes, bytes], folder: bytes) -> int:
    moves = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)]
    defaults = _signal.SIGPIPE, _signal.SIGXFSZ
    try:
        os.chdir(folder)
        return os.posix_spawn(
            path, words, environment, file_actions=moves, setpgroup=0, setsigmask=(), setsigdef=defaults
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and path != b"/bin/sh":  # A script with no #! line, as `execvp` has it.
            return _start(fds, b"/bin/sh", [b"/bin/sh", path, *words[1:]], environment, folder)
        return -(error.errno or errno.EINVAL)
    finally:
        os.chdir("/")


def _tell(number: int) -> None:
    try:
        os.write(0, number.to_bytes(NUMBER_SIZE, signed=True))
    except ConnectionError:
        return


def _reap(program: int, any_left: _thread.LockType) -> None:
    try:
        while True:
            pid, status = os.wait()
            if pid == program:
                _tell(os.waitstatus_to_exitcode(status))
    except ChildProcessError:
        any_left.release()


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, _signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _keep_one(task: _socket.socket) -> bool:
    """Whether another program may follow."""
    size, passed, *_ = task.recvmsg(NUMBER_SIZE, _socket.CMSG_SPACE(3 * 4))
    if not size:
        return False
    for fd in (fds := list(memoryview(passed[0][2]).cast("i"))):
        os.set_inheritable(fd, False)
    _tell(program := _start(fds, *marshal.loads(task.recv(int.from_bytes(size), _socket.MSG_WAITALL))))
    for fd in fds:
        os.close(fd)
    (any_left := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(_reap, (program, any_left))
    try:
        task.recv(1)
    finally:  # A task that dies with a number unread resets the connection.
        if sys.platform != "linux" and program > 0:
            _kill(-program)
        while not (clear := any_left.acquire(timeout=0.002)) and any(list(map(_kill, descendants(os.getpid())))):
            time.sleep(0.002)
    return clear


def _keep() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP))
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    if sys.platform == "linux":
        from ctypes import CDLL, c_ulong

        CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(c_ulong, (1, 0, 0, 0)))
    task = _socket.socket(fileno=0)
    while _keep_one(task):
        _tell(CLEAR)


if __name__ == "__main__":
    _keep()
    os._exit(0)
