"""One thing that can be sent to a host: its files, the name that their content gives it, and the archive of them.

A parcel is laid out like a Python installation, so that libraries still find each other by relative paths.
"""

import json
import os
import re
import sys
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from xxhash import xxh3_128

from fastmr.errors import Error
from fastmr.provision import elf
from fastmr.provision.cache import FILES, MANIFEST

PIECE_BYTES = 2 << 20
_CLOCK_SLACK = 86400
"""Files are dated so many seconds back, as tar complains of times in its host's future."""
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$|^bin/")


class Parcel:
    def __init__(
        self,
        name: str,
        version: str,
        files: Mapping[str, str],
        *,
        modules: Iterable[str] = (),
        replaced: Mapping[str, bytes] = {},
    ) -> None:
        """`files` gives each path in the parcel its path here. `replaced` gives some of them another content."""
        self.label = f"{name} {version}".strip()
        self.modules = sorted(modules)
        """Those at its top. A host that has them all need not be sent it as a dependency."""
        self._name, self._replaced = name, replaced
        self._files = dict(files)
        self.binaries: dict[str, elf.Needs] = {}
        self._add_libraries()
        self._links = _links_among(self._files)
        self._sizes = {
            name: os.path.getsize(path) for name, path in sorted(self._files.items()) if name not in self._links
        }
        self._sizes.update((name, len(content)) for name, content in replaced.items())
        self.size = sum(self._sizes.values())

    def _add_libraries(self) -> None:
        """Take along what its binaries load by a relative path, from another distribution or from conda's `lib`."""
        waiting = list(filter(_LIBRARY.search, self._files))
        while waiting:
            if needs := elf.needs_of(self._files[name := waiting.pop()]):
                self.binaries[name] = needs
                folders = [re.match(r"\$\{?ORIGIN\}?(.*)", folder) for folder in needs.search_path]
                for relative in (f".{each[1]}/{library}" for each in folders if each for library in needs.libraries):
                    there, here = (os.path.normpath(f"{start}/../{relative}") for start in (name, self._files[name]))
                    if there not in self._files and not there.startswith("../") and os.path.isfile(here):
                        self._files[there] = here
                        waiting.append(there)

    @cached_property
    def id(self) -> str:
        """The name of its entry in a host's cache."""
        digest = xxh3_128()
        for _ in self._members(digest):
            pass
        return f"{re.sub('[^a-z0-9]+', '_', self._name.lower())[:40]}-{digest.hexdigest()}"

    @property
    def file_names(self) -> set[str]:
        return set(map(os.path.basename, self._files))

    def archive(self, folder: str = "") -> Iterator[bytes]:
        """A tar archive of its entry, in pieces. The manifest comes last, and only if the content still fits `id`."""
        piece = bytearray()
        for data in self._blocks(folder):
            piece += data
            if len(piece) >= PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece) + bytes(tarfile.RECORDSIZE)

    def _blocks(self, folder: str) -> Iterator[bytes]:
        digest, padding = xxh3_128(), 0
        with suppress(FileNotFoundError):
            for member in self._members(digest):
                if isinstance(member, tarfile.TarInfo):
                    member.name = os.path.join(folder, FILES, member.name)
                    yield bytes(padding) + member.tobuf(tarfile.GNU_FORMAT)
                    padding = -member.size % tarfile.BLOCKSIZE
                else:
                    yield member
        if not self.id.endswith(digest.hexdigest()):
            raise Error(f"{self.label} changed on the driver while it was being sent. Run the job again.")
        manifest = json.dumps({"label": self.label, "files": self._sizes}).encode()
        yield bytes(padding) + _header(os.path.join(folder, MANIFEST), len(manifest)).tobuf(tarfile.GNU_FORMAT)
        yield manifest + bytes(-len(manifest) % tarfile.BLOCKSIZE)

    def _members(self, digest: xxh3_128) -> Iterator[tarfile.TarInfo | bytes]:
        """Each header, and then its file's content. All of it is added to `digest`."""
        for name, size in self._sizes.items():
            header = _header(name, size, os.access(self._files[name], os.X_OK))
            digest.update(os.fsencode(f"{name}\0{size}\0{header.mode}\0"))
            yield header
            for data in [self._replaced[name]] if name in self._replaced else _content(self._files[name], size):
                digest.update(data)
                yield data
        for name, target in sorted(self._links.items()):
            header = _header(name, 0)
            header.type, header.linkname = tarfile.SYMTYPE, target
            digest.update(os.fsencode(f"{name}\0link\0{target}\0"))
            yield header


def site_folder() -> str:
    """Where a parcel has its modules."""
    return f"lib/python{sys.version_info.major}.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}/site-packages"


def _header(name: str, size: int, executable: bool = False) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mode = size, 0o700 if executable else 0o600
    header.mtime = int(time.time()) - _CLOCK_SLACK
    return header


def _content(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        while size and (data := file.read(min(size, 1 << 18))):
            size -= len(data)
            yield data


def _links_among(files: Mapping[str, str]) -> dict[str, str]:
    """The links to other files of the parcel stay links. Any other travels as the file that it leads to."""
    names = {path: name for name, path in files.items()}
    targets = {name: names.get(os.path.realpath(path)) for name, path in files.items() if os.path.islink(path)}
    return {name: os.path.relpath(f"/{to}", os.path.dirname(f"/{name}")) for name, to in targets.items() if to}
