"""Turns what an attempt raised into a `Failed`: whose fault it is, and a message that says where and why."""

import errno
import os

from fastmr.errors import CorruptError, Error, InputError, UnreadableInput
from fastmr.formats.store_errors import StoreError
from fastmr.spec import AttemptEnv, Cause, Failed, Task

_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_HOST_ERRORS = _FULL | {errno.EIO, errno.EROFS}
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class OutputError(OSError):
    """Writing to the job's output failed."""


def is_the_hosts(error: BaseException) -> bool:
    """Whether the machine or a store is at fault rather than the record at hand."""
    if isinstance(error, (OutputError, StoreError, MemoryError)):
        return True
    return isinstance(error, OSError) and error.errno in _HOST_ERRORS


def describe(error: BaseException, task: Task, env: AttemptEnv, place: str) -> Failed:
    """`place` is the record or key at fault, if one is."""
    kind = "reduce" if task.kind == "reduce" else "map"
    who = f"{kind} task {task.index} on {env.host}"
    if isinstance(error, CorruptError):
        return Failed(cause="corrupt", message=f"In {who}: {error}", source=error.source)
    if isinstance(error, InputError):
        cause: Cause = "unreadable" if isinstance(error, UnreadableInput) else "input"
        return Failed(cause=cause, message=f"{place}: {error}" if place else str(error))
    in_scratch = isinstance(error, OSError) and str(error.filename).startswith(env.folder)
    if isinstance(error, OSError) and (in_scratch or is_the_hosts(error)):
        cause = "output" if isinstance(error, OutputError) else "host"
        return Failed(cause=cause, message=f"In {who}, {_disk_problem(error, env.folder, in_scratch)}")
    head = f"In {who}, at {place}" if place else f"In {who}"
    from fastmr.provision.refusals import of_import

    return Failed(cause="user", message=f"{head}:\n{story(error)}{of_import(env.host, error)}")


def _disk_problem(error: OSError, folder: str, in_scratch: bool) -> str:
    reason = error.strerror or str(error)
    if isinstance(error, OutputError):
        cure = " Free some space there, or choose another output (-o)." if error.errno in _FULL else ""
        return f"the output {error.filename} could not be written: {reason}.{cure}"
    if in_scratch or error.filename is None:
        return f"the scratch folder {folder} could not be used: {reason}. Choose another with scratch= (--scratch)."
    return f"{error.filename} could not be used: {reason}."


def story(error: BaseException) -> str:
    """The traceback, without the engine's frames."""
    import traceback

    account = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in account.stack if not _is_engine(frame.filename)]
    if isinstance(error, Error) and not frames:
        return str(error)
    if frames or isinstance(error, SystemExit) or hasattr(error, "__notes__"):  # A note says where it happened.
        account.stack = traceback.StackSummary.from_list(frames)
    text = "".join(account.format()).rstrip()
    if isinstance(error, SystemExit):
        text += "\nA job's functions may not call sys.exit(): the rest of the input would be lost."
    return text.encode("utf-8", "backslashreplace").decode()


def _is_engine(path: str) -> bool:
    folders = tuple(os.path.join(_PACKAGE, name) for name in ("task", "code", "dataset", "streaming"))
    return path.startswith(folders) or "fastmr/_native/" in path
