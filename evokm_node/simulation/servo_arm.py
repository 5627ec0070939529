"""A MuJoCo arm on position servos, which stands in for an SO-100 in docs/servo.md.

It has five joints with backlash and 12-bit encoders, and is read and commanded in ticks at 30 Hz.
"""

from __future__ import annotations

from collections.abc import Callable

import mujoco
import numpy as np

from evokm_node.arrays import Array

RATE, SUBSTEPS, TICK, ZERO = 30, 17, 2 * np.pi / 4096, 2048
AXES = ["0 0 1", "0 1 0", "0 1 0", "0 1 0", "1 0 0"]
LINKS = [(0.03, 0, 0.055), (0.115, 0, 0.03), (0.135, 0, 0), (0.06, 0, 0), (0.09, 0.01, 0)]
MASSES = [0.12, 0.16, 0.15, 0.07, 0.11]
GAIN, DAMPING, FRICTION, ROTOR = 17.8, 0.6, 0.052, 0.028  # of an STS3215, in SI units
PLAY = np.radians(0.4)  # either way, in the gears. The encoder is on the output shaft.
HOME, REACH = np.array([0, -0.7, 0.8, 0, 0]), np.array([1.2, 0.7, 0.7, 1.0, 1.5])
Offset = Callable[
    [Array], Array
]  # from positions, velocities and accelerations to goal less position


class ServoArm:
    def __init__(self, seed: int = 0) -> None:
        xml, place, self._rng = "", (0.0, 0.0, 0.0), np.random.default_rng(seed)
        for k, (axis, link, mass) in enumerate(zip(AXES, LINKS, MASSES, strict=True)):
            xml += f"""<body pos="{" ".join(map(str, place))}">
                <joint name="motor{k}" axis="{axis}" armature="{ROTOR}" damping="{DAMPING}"
                    frictionloss="{FRICTION}"/>
                <joint axis="{axis}" range="{-PLAY} {PLAY}" armature="0.001" damping="0.02"
                    solreflimit="0.005 1"/>
                <geom type="capsule" size="0.015" fromto="0 0 0 {" ".join(map(str, link))}"
                    mass="{mass * self._rng.uniform(0.8, 1.2)}"/>"""
            place = link
        hand = '<body name="hand" pos="0.08 0.01 0"><geom size="0.01" mass="1e-6"/></body>'
        motors = "".join(f'<position joint="motor{k}" kp="{GAIN}"/>' for k in range(len(AXES)))
        self._model = mujoco.MjModel.from_xml_string(f"""<mujoco><compiler angle="radian"/>
            <option timestep="{1 / RATE / SUBSTEPS}" integrator="implicitfast">
            <flag contact="disable"/></option>
            <worldbody>{xml}{hand}{"</body>" * len(AXES)}</worldbody>
            <actuator>{motors}</actuator></mujoco>""")
        self._data, self._hand = mujoco.MjData(self._model), self._model.body("hand").id
        self._data.qpos[::2] = HOME
        self.target = ZERO + HOME / TICK

    @property
    def time(self) -> float:
        return float(self._data.time)

    def read(self) -> Array:
        return np.asarray(np.round(ZERO + self._data.qpos.reshape(-1, 2).sum(1) / TICK))

    def write(self, goal: Array) -> None:
        """It holds for one cycle, which then passes."""
        data, angles = self._data, (np.round(goal) - ZERO) * TICK
        for _ in range(SUBSTEPS):
            data.ctrl = angles - data.qpos[1::2]
            mujoco.mj_step(self._model, data)

    def hold(self, kilograms: float) -> None:
        self._model.body_mass[self._hand] = kilograms + 1e-6

    def push(self, newtons: Array) -> None:
        self._data.xfrc_applied[self._hand, :3] = newtons

    def next_move(self) -> Array:
        """The wanted states (cycles, 15) of a minimum-jerk move to a new target, and a wait."""
        start, seconds = self.target, self._rng.uniform(1.0, 2.0)
        self.target = np.round(ZERO + (HOME + REACH * self._rng.uniform(-1, 1, 5)) / TICK)
        s = (np.arange(0, seconds + 0.5, 1 / RATE)[:, None] / seconds).clip(0, 1)
        shape, way = np.polynomial.Polynomial([0, 0, 0, 10, -15, 6]), self.target - start
        q, dq, ddq = (shape.deriv(order)(s) * way / seconds**order for order in range(3))
        return np.hstack([start + q, dq, ddq])

    def miss(self) -> float:
        """Metres from the hand to where an arm without sag or friction would have it."""
        ideal = mujoco.MjData(self._model)
        ideal.qpos[::2] = (self.target - ZERO) * TICK
        for data in (ideal, self._data):
            mujoco.mj_kinematics(self._model, data)
        return float(np.linalg.norm(ideal.xpos[self._hand] - self._data.xpos[self._hand]))

    def work(
        self, seconds: float, offset: Offset | None = None
    ) -> tuple[Array, Array, Array, float]:
        """The positions, goals and stamps of its moves, and their mean miss on arrival."""
        rows, misses, end = [], [], self.time + seconds
        while self.time < end:
            wanted = self.next_move()
            for goal in np.round(wanted[:, :5] + (offset(wanted) if offset else 0)):
                rows.append([self.time, *self.read(), *goal])
                self.write(goal)
            misses.append(self.miss())
        t, x, y = np.hsplit(np.array(rows), [1, 6])
        return x, y, t[:, 0], float(np.mean(misses))
