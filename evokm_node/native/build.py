"""Builds the library beside its sources. Installing runs this; so does `python build.py`."""

from __future__ import annotations

import os
import shlex
import subprocess
import zlib
from pathlib import Path

HERE = Path(__file__).parent
FLAGS = ["-O2", "-ftree-vectorize", "-fno-math-errno", "-shared", "-fPIC", "-pthread"]


def target() -> Path:
    """It is named after its sources, so that a library from other sources is never loaded."""
    sources = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[ch]")))
    return HERE / f"libevokm-{zlib.crc32(sources):08x}.so"


def build() -> Path:
    """Raises OSError or CalledProcessError where there is no working compiler."""
    for old in HERE.glob("libevokm-*.so"):
        old.unlink()
    compiler = shlex.split(os.environ.get("CC", "cc"))
    # Its calls to its own functions must not go to others of the same name.
    linking = ["-Wl,-Bsymbolic", "-lm", "-o", str(target())]
    subprocess.run([*compiler, *FLAGS, *map(str, HERE.glob("*.c")), *linking], check=True)
    return target()


if __name__ == "__main__":
    build()
