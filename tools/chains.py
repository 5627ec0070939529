"""Random robots with a sensor, for the tests and the benchmarks of kinematics.

They are worked out from Denavit-Hartenberg parameters with SciPy's rotations, and so share no code
with the chain that is to find them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation

from evokm_node.arrays import Array

SENSORS = ("position", "points", "pose", "gaze", "pixels", "stereo", "distance")
NOTATIONS = ("xyzw", "wxyz", "rpy", "rotvec")


def transform(turn: Array | None = None, shift: Array | None = None) -> Array:
    """(…, 4, 4), from rotation vectors and shifts (…, 3)."""
    turn, shift = np.broadcast_arrays(*(np.zeros(3) if v is None else v for v in (turn, shift)))
    matrix = np.zeros((*turn.shape[:-1], 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3] = Rotation.from_rotvec(turn.copy()).as_matrix(), shift
    matrix[..., 3, 3] = 1
    return matrix


@dataclass(frozen=True, eq=False)
class Rig:
    """In metres and radians. Its rows have the columns `order`, and the units `factors`."""

    links: Array  # (N, 4, 4): from each joint to the next
    slides: Array
    reach: Array  # (N,): how far each joint moves either way
    sensor: str
    mount: Array  # (4, 4): the base in the sensor's frame, which looks along z
    tool: Array  # (4, 4)
    order: Array
    factors: Array  # (N,)
    length_unit: float = 1.0
    notation: str = "xyzw"
    noise: float = 2e-4  # metres, or about as much at the hand
    zeros: Array | float = 0.0  # that the encoders miss
    rng: np.random.Generator = field(default_factory=np.random.default_rng)

    @classmethod
    def drawn(cls, seed: int, sensor: str | None = None, filed: bool = False) -> Rig:
        """`filed` leaves the columns in the chain's order."""
        rng = np.random.default_rng(seed)
        count, sensor = int(rng.integers(3, 8)), sensor or str(rng.choice(SENSORS))
        x, z = np.eye(3)[[0, 2]]
        twists = rng.choice([-1, 0, 1], count, p=[0.4, 0.2, 0.4]) * np.pi / 2
        sizes = rng.uniform(0.1, 0.4, (2, count)) * np.linspace(1, 0.4, count)
        lengths, offsets = sizes * (rng.random((2, count)) < 0.6) + [[0.15], [0]] * (twists == 0)
        first = transform(np.outer(rng.uniform(-2, 2, count), z), np.outer(offsets, z))
        links = first @ transform(np.outer(twists, x), np.outer(lengths, x))
        links = links @ transform(*rng.normal(size=(2, count, 3)) * 0.002)
        slides = (np.arange(count) == rng.integers(count)) & (rng.random() < 0.2)
        reach = np.where(slides, 0.15, rng.uniform(0.4, 1.3, count))
        millimetres = rng.choice([1.0, 1000.0])
        angle = rng.choice([1, 180 / np.pi, 4096 / (2 * np.pi)], p=[0.5, 0.4, 0.1])
        order = np.arange(count)
        if not filed and (lot := rng.random()) < 0.6:
            order = order[::-1] if lot < 0.15 else rng.permutation(count)
        rig = cls(
            *(
                links,
                slides,
                reach,
                sensor,
                transform(Rotation.random(random_state=rng).as_rotvec()),
            ),
            transform(rng.normal(size=3), rng.uniform(0.04, 0.1, 3)),
            *(order, np.where(slides, millimetres, angle), millimetres, str(rng.choice(NOTATIONS))),
            rng=rng,
        )
        points = rig.hand(rig.poses(200))[:, :3, 3]
        away = (2.2 + rng.random()) * np.linalg.norm(points - points.mean(0), axis=1).max()
        return replace(rig, mount=transform(shift=away * z - points.mean(0)) @ rig.mount)

    def poses(self, count: int, wider: float = 1.0) -> Array:
        """As its encoders read them."""
        q = self.rng.uniform(-wider, wider, (count, len(self.reach))) * self.reach
        return np.asarray((q * self.factors)[:, self.order])

    def hand(self, x: Array) -> Array:
        """(n, 4, 4), in the sensor's frame."""
        pose, z = self.mount, np.eye(3)[2]
        joints = x[:, np.argsort(self.order)] / self.factors + self.zeros
        for q, slides, link in zip(joints.T, self.slides, self.links, strict=True):
            pose = pose @ transform(np.outer(q * ~slides, z), np.outer(q * slides, z)) @ link
        return np.asarray(pose @ self.tool)

    def read(self, x: Array, noisy: bool = True) -> Array:
        pose, noise = self.hand(x), self.noise * noisy

        def point(offset: tuple[float, ...] = (0, 0, 0)) -> Array:
            return pose[:, :3] @ [*offset, 1] + noise * self.rng.normal(size=(len(x), 3))

        if self.sensor == "points":
            return np.hstack([point(), point((0.08, 0, 0)), point((0, 0.06, 0))]) * self.length_unit
        if self.sensor in ("pixels", "stereo"):
            views = (point() - [0.2 * eye, 0, 0] for eye in range(1 + (self.sensor == "stereo")))
            return np.hstack([600 * own[:, :2] / own[:, 2:] + [320, 240] for own in views])
        if self.sensor == "distance":
            return np.linalg.norm(point(), axis=1, keepdims=True) * self.length_unit
        if self.sensor == "gaze":
            left, up, ahead = point().T
            flat = np.hypot(left, ahead)
            vergence = 2 * np.arctan2(0.035, np.hypot(flat, up))
            return np.degrees([np.arctan2(left, ahead), np.arctan2(up, flat), vergence]).T
        if self.sensor == "position":
            return point() * self.length_unit
        turns = Rotation.from_rotvec(3 * noise * self.rng.normal(size=(len(x), 3)))
        turns = turns * Rotation.from_matrix(pose[:, :3, :3])
        written = {
            "xyzw": turns.as_quat() * self.rng.choice([-1, 1], (len(x), 1)),
            "wxyz": np.roll(turns.as_quat(canonical=True), 1, axis=1),
            "rpy": turns.as_euler("xyz", degrees=True),
            "rotvec": turns.as_rotvec(),
        }
        return np.hstack([point() * self.length_unit, written[self.notation]])

    def miss(self, predicted: Array, x: Array) -> float:
        """The rms error of these answers over that of a noisy reading, without orientations."""
        exact, noisy = self.read(x, noisy=False), self.read(x)
        count = 3 if self.sensor == "pose" else None
        errors = [((own - exact)[:, :count] ** 2).mean(0) for own in (predicted, noisy)]
        return float(np.sqrt((errors[0] / errors[1]).mean()))
