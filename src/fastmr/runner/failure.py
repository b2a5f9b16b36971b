"""The error that a failed task ends its job with, and the command that reproduces the failure in one process."""

import shlex

from fastmr.errors import Error, InputError, JobError
from fastmr.options import Options
from fastmr.task.spec import Kind


class HostsLost(JobError):
    """The job cannot go on for want of a host. It is sound itself, so what it committed is kept for `resume`."""


def task_error(kind: Kind, index: int, cause: str, message: str, options: Options) -> Error:
    if cause == "input":
        return InputError(message)
    if cause != "user" or options.inline:
        return JobError(message)
    whole = kind == "reduce" or options.in_pipeline
    if options.command:
        flags = ["--inline"] if whole else ["--map-tasks", str(index)]
        words = [word for word in options.command if word != "--resume"]
        end = words.index("--") if "--" in words else len(words)
        how = shlex.join([*words[:end], *flags, *words[end:]])
    else:
        call = "Pipeline" if options.in_pipeline else "job.run"
        how = f"{call}(..., {'inline=True' if whole else f'map_tasks=[{index}]'})"
    return JobError(f"{message}\nTo reproduce it in one process, where pdb works:\n  {how}")
