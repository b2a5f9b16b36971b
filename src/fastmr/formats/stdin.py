"""Standard input, saved to a file so that tasks can split it and read it again."""

import os
import sys
from shutil import copyfileobj

from fastmr.errors import InputError


def spool(folder: str) -> str:
    """Copy standard input into `folder`, and return the copy's path."""
    if sys.stdin is None:
        raise InputError("The input - stands for standard input, which is closed.")
    path = os.path.join(folder, "stdin")
    try:
        with open(path, "wb") as copy:
            copyfileobj(sys.stdin.buffer, copy, 1 << 20)
    except OSError as error:
        raise InputError(
            f"Standard input cannot be saved in {folder}: {error.strerror}. Choose another place with --scratch."
        ) from None
    return path
