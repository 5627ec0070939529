"""The robot's URDF, from the mapping's file or from the topic in `ros.description`."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from evokm_node.body.urdf import UrdfArm, read_arm
from evokm_node.errors import EvokmError
from evokm_node.node.config import MappingConfig


class Description:
    """One thread reads, and any may ask for the `arm`."""

    def __init__(self, config: MappingConfig, warn: Callable[[str], None]) -> None:
        assert config.ros is not None
        self._config, self._warn, self._topic = config, warn, config.ros.description
        names = [n for s in config.ros.inputs if s.field == "position" for n in s.names or ()]
        self.joints, self._count = ",".join(names) or None, config.tuning.joints or len(names)
        self.source = self._topic or config.tuning.urdf
        self._arm: UrdfArm | str = (  # or why there is none
            f"the URDF from {self.source} has not come yet"
            if self.source
            else "there is no URDF: give ros.description"
        )

    @property
    def arm(self) -> UrdfArm:
        if isinstance(arm := self._arm, str):
            raise EvokmError(arm)
        return arm

    def read_file(self) -> None:
        if path := self._config.tuning.urdf:
            self._keep(path, path)

    def read_text(self, text: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "robot.urdf")).write_text(text, "utf-8")
            self._keep(str(path), str(self._topic))

    def _keep(self, path: str, source: str) -> None:
        try:
            self._arm = self._read(path)
        except EvokmError as error:
            self._arm = f"the URDF from {source} cannot be used: {error}"
            self._warn(self._arm)

    def _read(self, path: str) -> UrdfArm:
        inputs, named = [c.name for c in self._config.inputs], self._config.tuning.urdf_joints
        with contextlib.suppress(EvokmError):  # a file may call its joints otherwise than ROS does
            return read_arm(path, named or self.joints, inputs, self._count)
        return read_arm(path, named, inputs, self._count)
