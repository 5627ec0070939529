"""Three or four outputs that together are one rotation.

Every such notation jumps somewhere. A model therefore learns the rotation's x and y axes, which
are six numbers that never jump (Zhou, Barnes, Lu, Yang and Li, 2019).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import rotation
from evokm_node.kinematics.algebra import Value, atan2, cross, dot, minus, norm, normalised

# The axes of three turns in a row, each about the moved axes, and the outputs that they turn by.
EULER = {
    "rpy": ((2, 1, 0), (2, 1, 0)),
    "ypr": ((2, 1, 0), (0, 1, 2)),
    "xyz": ((0, 1, 2), (0, 1, 2)),
    "zyz": ((2, 1, 2), (0, 1, 2)),
    "zxz": ((2, 0, 2), (0, 1, 2)),
}
QUATERNIONS = {"xyzw": (0, 1, 2, 3), "wxyz": (1, 2, 3, 0)}  # the outputs with x, y, z and w
NAMES = {
    "rpy": "roll, pitch and yaw",
    "ypr": "yaw, pitch and roll",
    "xyz": "Euler angles XYZ",
    "zyz": "Euler angles ZYZ",
    "zxz": "Euler angles ZXZ",
    "rotvec": "a rotation vector",
    "xyzw": "a quaternion x, y, z, w",
    "wxyz": "a quaternion w, x, y, z",
}
DEGREE = math.pi / 180
SLACK = 1.01  # on a limit of a notation, for values that were rounded


@dataclass(frozen=True)
class Orientation:
    notation: str  # a key of NAMES
    unit: float = 1.0  # radians in one unit of an angle
    # It picks one among the answers that mean the same. Euler angles lie within half a turn of its
    # first three numbers. Otherwise the quaternion (x, y, z, w) has a positive product with it.
    reference: tuple[float, ...] = (0.0, 0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        sound = np.shape(self.reference) == (4,) and np.isfinite(self.reference).all()
        if not (sound and self.notation in NAMES and self.unit in (1, DEGREE)):
            raise ValueError("an orientation is malformed")

    def __str__(self) -> str:
        return NAMES[self.notation] + " in degrees" * (self.unit != 1)

    @property
    def size(self) -> int:
        return 4 if self.notation in QUATERNIONS else 3

    def matrices(self, values: Array) -> Array:
        """(n, 3, 3), from the outputs (n, size)."""
        if self.notation in EULER:
            axes, order = EULER[self.notation]
            turns = rotation(self.unit * values.T[[*order], :, None] * np.eye(3)[[*axes], None])
            return np.asarray(turns[0] @ turns[1] @ turns[2])
        if self.notation == "rotvec":
            return rotation(self.unit * values)
        *vector, w = values.T[[*QUATERNIONS[self.notation]]]
        sine = norm(vector)
        return rotation(np.transpose(vector * (2 * np.arctan2(sine, w) / sine)))

    def axes(self, values: Array) -> Array:
        """(n, 6): the x and the y axis."""
        return self.matrices(values).swapaxes(1, 2)[:, :2].reshape(-1, 6)

    def read(self, axes: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The outputs for these six numbers, and their variances for a doubt of one radian.

        The axes need not quite be perpendicular or of unit length.
        """
        x = normalised([axes[0] + 1e-50, axes[1], axes[2]])
        y = [axes[3], axes[4] + 1e-50, axes[5]]
        along = dot(x, y)
        y = normalised(minus(y, [along * part for part in x]))
        matrix = [*zip(x, y, cross(x, y), strict=True)]
        if self.notation in EULER:
            values, variances = self._euler(matrix)
        elif self.notation == "rotvec":
            *vector, w = self._quaternion(matrix)
            sine = norm(vector)
            stretch = atan2(sine, w) / sine
            values = [2 * stretch * part for part in vector]
            shares = (part * part for part in normalised(vector))
            variances = [share + (1 - share) * stretch * stretch for share in shares]
        else:
            found = self._quaternion(matrix)
            values = [found[place] for place in np.argsort(QUATERNIONS[self.notation])]
            variances = [(1 + 1e-9 - part * part) / 4 for part in values]
        return [v / self.unit for v in values], [v / self.unit**2 for v in variances]

    def nearest(self, values: Array, to: Array) -> Array:
        """The same rotations (…, size), written as closely to `to` as the notation allows."""
        turn = math.tau / self.unit
        if self.notation in EULER:
            return np.asarray(to + (values - to + turn / 2) % turn - turn / 2)
        length = np.linalg.norm(values, axis=-1, keepdims=True) + 1e-100
        other = values * (1 - turn / length) if self.notation == "rotvec" else -values
        near, far = (np.linalg.norm(own - to, axis=-1, keepdims=True) for own in (values, other))
        return np.where(far < near, other, values)

    def _euler(self, m: Sequence[Sequence[Value]]) -> tuple[list[Value], list[Value]]:
        (i, j, last), order = EULER[self.notation]
        k, sign = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
        if last == i:
            across = norm([m[i][j], m[i][k]])
            pairs = (m[j][i], -sign * m[k][i]), (across, m[i][i]), (m[i][j], sign * m[i][k])
        else:
            across = norm([m[i][i], m[i][j]])
            pairs = (-sign * m[j][k], m[k][k]), (sign * m[i][k], across), (-sign * m[i][j], m[i][i])
        values = []
        for place, middle in zip(np.argsort(order), self.reference, strict=False):
            (sine, cosine), s, c = pairs[place], math.sin(middle), math.cos(middle)
            values.append(atan2(sine * c - cosine * s, cosine * c + sine * s) + middle)
        one = 0 * across + 1
        outer = one / (across * across + 1e-12)  # which grows towards a gimbal lock
        return values, [outer, one, outer]

    def _quaternion(self, m: Sequence[Sequence[Value]]) -> list[Value]:
        """The matrix 4 q qᵀ is linear in the rotation, and projects any vector onto q."""
        xy, xz, yz = m[0][1] + m[1][0], m[0][2] + m[2][0], m[1][2] + m[2][1]
        xw, yw, zw = m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1]
        trace = m[0][0] + m[1][1] + m[2][2]
        xx, yy, zz = (2 * m[i][i] + (1 - trace) for i in range(3))
        outer = [[xx, xy, xz, xw], [xy, yy, yz, yw], [xz, yz, zz, zw], [xw, yw, zw, trace + 1]]
        # Where q is perpendicular to the reference, a second projection removes the rounding.
        vector = (self.reference + 1e-11 * np.sqrt([2, 3, 5, 7])).tolist()
        for _ in range(2):
            vector = [dot(row, vector) for row in outer]
        return normalised(vector)


def candidates(values: Array) -> Iterator[Orientation]:
    """The notations that these outputs (n, 3 or 4) may be in, the commonest first."""
    if values.shape[1] == 4:
        if np.median(np.abs(np.linalg.norm(values, axis=1) - 1)) < SLACK - 1:
            yield from (_signed(Orientation(notation), values) for notation in QUATERNIONS)
        return
    largest = np.abs(values).max() / SLACK
    unit = 1.0 if largest <= math.tau else DEGREE
    if largest * unit > math.tau:
        return
    low, high = unit * values.min(0), unit * values.max(0)
    middles = np.where(np.maximum(-low, high) > math.pi * SLACK, (low + high) / 2, 0.0)
    for notation, (axes, _) in EULER.items():
        middle = math.pi / 2 * (axes[0] == axes[2])
        tilts = (unit * values[:, 1] - middle + math.pi) % math.tau - math.pi
        if np.abs(tilts).max() <= math.pi / 2 * SLACK:
            yield Orientation(notation, unit, (*middles.tolist(), 1.0))
    yield _signed(Orientation("rotvec", unit), values)


def _signed(orientation: Orientation, values: Array) -> Orientation:
    """With the reference under which most of these outputs come back as they were written."""
    if orientation.notation == "rotvec":
        half = norm([*values.T])[:, None] * orientation.unit / 2
        quaternions = np.hstack(
            [np.transpose(normalised([*values.T])) * np.sin(half), np.cos(half)]
        )
    else:
        quaternions = values[:, QUATERNIONS[orientation.notation]]
    principal = np.linalg.eigh(quaternions.T @ quaternions)[1][:, -1]
    references = np.vstack([np.eye(4)[::-1], principal, -principal])
    best = references[(quaternions @ references.T > 0).sum(0).argmax()]
    return replace(orientation, reference=tuple(best.tolist()))


def rotation_vector(matrix: Array) -> Array:
    """(3,), for one matrix."""
    return np.array(Orientation("rotvec").read(matrix.T[:2].ravel().tolist())[0])
