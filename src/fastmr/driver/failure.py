"""The error that a failed round raises, with the command that reproduces the failure in one process."""

import shlex

from fastmr.coordinator.commands import Abort
from fastmr.errors import Error, InputError, JobError
from fastmr.options import Options

MOST_LISTED = 20


def error_for(abort: Abort, options: Options, *, in_pipeline: bool) -> Error:
    cause, message = abort.failure.cause, abort.failure.message
    if len(records := abort.failure.skipped) > 1:
        message += "\nThe bad records of that task:"
        message += "".join(f"\n  {record.place}: {record.error}" for record in records[:MOST_LISTED])
        message += f"\n  ... and {len(records) - MOST_LISTED:,} more" * (len(records) > MOST_LISTED)
    if cause in ("input", "unreadable"):
        return InputError(message)
    if cause not in ("user", "crash") or options.inline or abort.task is None:
        return JobError(message)
    kind, index = abort.task
    whole = kind == "reduce" or in_pipeline
    if options.command:
        flags = ["--inline"] if whole else ["--map-tasks", str(index)]
        words = [word for word in options.command if word != "--resume"]
        end = words.index("--") if "--" in words else len(words)
        how = shlex.join([*words[:end], *flags, *words[end:]])
    else:
        call = "Pipeline" if in_pipeline else "job.run"
        how = f"{call}(..., {'inline=True' if whole else f'map_tasks=[{index}]'})"
    return JobError(f"{message}\nTo reproduce it in one process, where pdb works:\n  {how}")
