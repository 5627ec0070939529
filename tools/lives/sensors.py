"""How a robot is measured: rate, units, noise, quantisation and stamps."""

from __future__ import annotations

import numpy as np
from scipy import signal

from lives.bodies import Array, Body


class Sensors:
    """`spread` is the standard deviation of each output over the workspace, in SI units."""

    def __init__(self, body: Body, spread: Array, kind: str, rng: np.random.Generator) -> None:
        self._rng, self._orders = rng, 2 if body.dynamic else 1
        servo = kind == "working day" and body.dynamic and rng.random() < 0.25
        rates = [25, 50, 100, 125] if body.dynamic else [5, 10, 25, 30, 50, 100, 200]
        self.rate = float(
            {"poses": 1, "hour": 25, "shift": 25}.get(kind, 30 if servo else rng.choice(rates))
        )
        self.unit = float(rng.choice([1, 180 / np.pi]))  # of the inputs, in one radian
        # One arm's driver in four lists the joints in another order, and may reverse velocities.
        driver, joints = rng.spawn(1)[0], len(body.low)
        self._order, self._signs = np.arange(max(joints, len(spread))), np.ones((3, joints))
        if body.dynamic and driver.random() < 0.25:
            self._order = driver.permutation(joints)
            self._signs[1:] = driver.choice([1, 1, -1], joints)
        self._gains = 10 ** rng.uniform(-1, 2) * rng.uniform(0.5, 2, len(spread))  # of the outputs
        self.newton_metres = bool(body.dynamic and rng.random() < 0.5)  # so masses are in kg
        self._gains **= not self.newton_metres
        self.spread = self.scaled(spread)
        self.noise = self.spread * rng.uniform(0.005, 0.03) * rng.uniform(0.7, 1.4, len(spread))
        # A simulator's outputs have no noise. Then `noise` is only the scale of what matters.
        self._noisy = body.dynamic or rng.random() > 0.1
        self._memory = rng.choice([0, rng.uniform(0.01, 0.2)], p=[0.3, 0.7])  # seconds
        self._tick = 2 * np.pi / 2 ** rng.integers(15 if body.dynamic else 12, 20)
        self._tremble, self._speed_step = rng.choice([0, self._tick]), 1e-12
        if servo:  # of 12 bits, with its speed in steps of 50 ticks a second
            self._tick, self._tremble, self._speed_step = np.pi / 2048, 0.0, 50 * np.pi / 2048
        self._level = rng.choice([1e-6, 0.5]) * self.noise  # the outputs' own quantisation
        self.outliers = rng.choice([0, rng.uniform(0.001, 0.02)], p=[0.8, 0.2])  # share of rows
        self.outliers *= kind not in ("healthy", "shift")
        kinds = ["exact", "jitter"] + ["bursts", "rounded"] * (self.rate >= 25)
        kinds += ["none"] * (self.rate >= 25 and not body.dynamic)
        self.stamping = str(rng.choice(["poses", "none"] if kind == "poses" else kinds))

    def place(self, index: int) -> int:
        """The column of a joint's position, or of an output."""
        return self._order.tolist().index(index)

    def gain(self, output: int) -> float:
        """Its readings' units in one SI unit."""
        return float(self._gains[self.place(output)])

    def scaled(self, outputs: Array) -> Array:
        """From SI units to the driver's, in its order."""
        return self._gains * outputs[..., self._order[: outputs.shape[-1]]]

    def query(self, state: Array) -> Array:
        """The exact inputs (n, inputs), derived ones included."""
        return self._driven(state[:, : 3 if self._orders > 1 else 1])

    def inputs(self, state: Array) -> Array:
        x = state[:, : self._orders].copy()
        x[:, 0] += self._rng.normal(0, self._tremble, x[:, 0].shape)
        x[:, 0] = np.round(x[:, 0] / self._tick) * self._tick
        x[:, 1:] += self._rng.normal(0, 5 * self._tick, x[:, 1:].shape)
        x[:, 1:] = np.round(x[:, 1:] / self._speed_step) * self._speed_step
        return self._driven(x)

    def _driven(self, x: Array) -> Array:
        x = (x * self._signs[: x.shape[1]])[..., self._order[: x.shape[2]]]
        return self.unit * x.reshape(len(x), -1)

    def outputs(self, exact: Array) -> Array:
        """Half of the noise's variance is white, and half has the sensor's memory."""
        if not self._noisy:
            return exact
        white, drive = self._rng.standard_normal((2, *exact.shape))
        rho = np.exp(-1 / self.rate / self._memory) if self._memory else 0.0
        slow = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], drive, axis=0)
        return np.round((exact + self.noise * (white + slow) / 2**0.5) / self._level) * self._level

    def stamps(self, t: Array) -> Array | None:
        rng, start = self._rng, self._rng.choice([0, 1.7e9])
        match self.stamping:
            case "jitter":
                return start + t + rng.uniform(0, 0.3 / self.rate, len(t))
            case "bursts":  # stamped on arrival, several at a time
                size = int(rng.integers(3, 11))
                burst, place = np.divmod(np.arange(len(t)), size)
                late = rng.uniform(0, 0.002, burst[-1] + 1)[burst]
                return start + (burst + 1) * size / self.rate + late + 2e-5 * place
            case "poses":  # from a second to an hour apart
                return start + (rng.uniform(1, 2, len(t)) * 1800 ** rng.random()).cumsum()
            case "rounded":
                return start + np.round(t, 1)
        return None if self.stamping == "none" else start + t
