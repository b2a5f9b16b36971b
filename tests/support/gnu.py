"""GNU sort and grep as oracles, and input that is awkward for both."""

import os
import random
import subprocess
from pathlib import Path


def gnu(*command):
    """The standard output of a command in the C locale. Status 1 is grep's `no match`."""
    done = subprocess.run(command, capture_output=True, env={**os.environ, "LC_ALL": "C"})
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def joined_parts(folder):
    assert Path(folder, "_SUCCESS").exists()
    return b"".join(part.read_bytes() for part in sorted(Path(folder).glob("part-*")))


def awkward_files(folder, seed=0):
    """Files with CR, NUL, bad UTF-8, a byte-order mark, empty and long lines, and no final line end."""
    choose = random.Random(seed)
    pieces = [b"a", b"b", b"ab", b"AB", b"a.b", b"xyz", b"-x", b" ", b"\t", b"\r", b"\0", b"\xff", b"\\", b"7", b"42"]
    pieces += ["é".encode(), b"a long shared prefix "]

    def lines(count):
        return b"".join(b"".join(choose.choices(pieces, k=choose.randrange(7))) + b"\n" for _ in range(count))

    contents = [b"\xef\xbb\xbf" + lines(1500), b"", lines(1500) + b"ab no line end", b"\n", b"b" * 70_000 + b"xyz\r\n"]
    folder.mkdir()
    paths = [folder / f"{number}.txt" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths
