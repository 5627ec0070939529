"""Compiles the native library into the wheel. Without a compiler, the wheel is pure Python."""

from __future__ import annotations

import runpy
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            library = runpy.run_path(str(Path(self.root, "evokm_node/native/build.py")))["build"]()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"No C library was built, so NumPy will answer: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["artifacts"].append(f"/{library.relative_to(self.root)}")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
