"""Builds the Cython modules in ext/. With FASTMR_SANITIZE=1 they are built for ASan and UBSan."""

import os
from compileall import compile_dir
from hashlib import sha256
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
if os.environ.get("FASTMR_SANITIZE"):
    compile_flags, link_flags = ["-O1", "-g1", "-UNDEBUG", "-fno-wrapv", *SANITIZERS], SANITIZERS
else:
    # Packing neighbouring words into vector registers slows the merge's tree.
    compile_flags, link_flags = ["-O2", "-g1", "-fno-tree-slp-vectorize", "-fno-plt", "-Wno-sign-compare"], []

NATIVE = Path("ext/fastmr/_native")
extensions = [
    Extension(
        f"fastmr._native.{source.stem}",
        [str(source)],
        include_dirs=[str(NATIVE)],
        depends=[str(header) for header in sorted([*NATIVE.glob("*.h"), *NATIVE.glob("*.pxd")])],
        extra_compile_args=compile_flags,
        extra_link_args=link_flags,
    )
    for source in sorted(NATIVE.glob("*.pyx"))
]


class BuildExtensions(build_ext):
    """An install in place also gets its bytecode, as others do: without it a small job takes twice as long."""

    def run(self):
        super().run()
        # Part of the hash by which hosts tell builds apart. The compiled files would differ from host to host.
        sources = sorted(path for pattern in ("*.pyx", "*.pxd", "*.h") for path in NATIVE.glob(pattern))
        digest = sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
        Path("src" if self.inplace else self.build_lib, "fastmr/_native/sources.sha256").write_text(digest)
        if self.inplace:
            compile_dir("src", quiet=1)


setup(
    cmdclass={"build_ext": BuildExtensions},
    ext_modules=cythonize(
        extensions,
        include_path=["ext"],
        build_dir="build/cython",
        cache="CYTHON_CACHE_DIR" in os.environ,
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "initializedcheck": False,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
