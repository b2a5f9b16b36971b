"""Standard input and other streams, saved to files so that tasks can split them and read them again."""

import os
import sys
from contextlib import nullcontext
from shutil import copyfileobj

from fastmr.errors import InputError
from fastmr.formats.local import open_file


def spool(path: str, folder: str) -> str:
    """Copy the stream at `path`, where `-` is standard input, into `folder`, and return the copy's path."""
    if path == "-" and sys.stdin is None:
        raise InputError("The input - stands for standard input, which is closed.")
    os.makedirs(folder, exist_ok=True)
    copy = os.path.join(folder, "stdin" if path == "-" else os.path.basename(path))
    with nullcontext(sys.stdin.buffer) if path == "-" else open_file(path) as source:
        try:
            with open(copy, "wb") as target:
                copyfileobj(source, target, 1 << 20)
        except OSError as error:
            raise InputError(
                f"{'Standard input' if path == '-' else path} cannot be saved in {folder}: {error.strerror}. "
                "Choose another place with --scratch."
            ) from None
    return copy
