"""The contact observer in compiled C and in the follower, against one written with Pinocchio."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest

from arms import Arm
from bodies import small_body
from evokm_node import Model
from evokm_node.kernels.text import parse_kernel
from evokm_node.machines import coupling, model_file
from evokm_node.machines.coding import Coding, numbered
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import Basis, Machine
from live import evokm, until
from observer import Compiled

CHECKED = "-Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
STRICT = f"-std=c99 -pedantic -Wconversion -Wshadow {CHECKED}"
T = np.arange(1500) / 1000
PUSHED = slice(1000, 1200)


def motion(joints):
    """(3, ticks, joints). The joints turn round at different times."""
    speed, phase = np.linspace(1.5, 2.5, joints), np.arange(joints)
    angle = T[:, None] * speed + phase
    return 0.4 * np.array([np.sin(angle), speed * np.cos(angle), -(speed**2) * np.sin(angle)])


def momentum_observer(arm, q, dq, torques, gain=100):
    """r = K (p − p₀ − ∫ τ + Cᵀ dq − g + r), by the trapezoid rule."""
    data, momenta, rates = arm.createData(), [], []
    for own, speed, torque in zip(q, dq, torques, strict=True):
        momenta.append(pin.crba(arm, data, own) @ speed)
        turning = pin.computeCoriolisMatrix(arm, data, own, speed).T @ speed
        rates.append(torque + turning - pin.computeGeneralizedGravity(arm, data, own))
    r, integral = np.zeros_like(q), 0
    k = (1 - np.exp(-gain * T[1])) / T[1]  # the gain whose steps decay as exp(−K t) does
    for i in range(1, len(q)):
        integral += T[1] * ((rates[i - 1] + rates[i]) / 2 + r[i - 1])
        r[i] = k * (momenta[i] - momenta[0] - integral)
    return r


class Odd:
    """An arm of seven joints with a slide and a mimic joint, and a second chain of one.

    Its driver has another order, other units for positions and rates, wraps, and gives currents.
    """

    drivers, ratios = [2, 0, 0, 1, 6, 4, 3, 5], [1, 1, -0.5, 1, 1, 1, 1, 1]
    units = np.array([np.pi / 180, 0.001, 1, np.pi / 2048, 1, 1, 1])
    rates = np.array([[1] * 7, [6, 1, -1, 1, 1, 1, 2], [6, 10, 1, 1, 1, 1, 2]])
    joints, factors = [3, 0, 6, 1, 2, 5, 4], np.array([2, -0.5, 1, 0.1, 3, 1, 1])

    def __init__(self):
        rng, self.arm = np.random.default_rng(0), pin.Model()
        axes, offsets = rng.normal(size=(8, 3)), rng.uniform(-0.25, 0.25, (8, 3))
        for k, axis in enumerate(axes):
            kind = pin.JointModelPrismaticUnaligned if k == 3 else pin.JointModelRevoluteUnaligned
            place = pin.SE3(np.eye(3), offsets[k])
            self.arm.addJoint(k % 7, kind(axis / np.linalg.norm(axis)), place, f"j{k}")
            inertia = pin.Inertia(2, rng.uniform(-0.1, 0.1, 3), 0.02 * np.eye(3))
            self.arm.appendBodyToJoint(k + 1, inertia, pin.SE3.Identity())
        self.data, self.matrix = self.arm.createData(), np.eye(7)[self.drivers] * np.c_[self.ratios]
        chain = {"axes": axes, "offsets": offsets, "slides": [4], "units": self.units}
        chain |= {"drivers": np.add(self.drivers, 1), "ratios": self.ratios, "starts": [8]}
        chain |= {"rates": self.rates, "masses": [2] * 8}
        text = ", ".join(f"{key}={np.ravel(own).tolist()}" for key, own in chain.items())
        state = rng.normal(size=(3, 300, 7)) * [1, 0.3, 1, 1, 1, 1, 1]
        self.model = self._fitted(text, self.inputs(state), self.outputs(self.torques(state)))

    def inputs(self, state):
        x = np.hstack(state / (self.units * self.rates)[:, None])
        x[:, 0] %= 360 * 2  # the mimic joint turns half as far
        return np.column_stack([np.cos(state[0, :, 2]), x])  # and one that is no joint's

    def torques(self, state):
        rows = (state @ self.matrix.T).swapaxes(0, 1)
        return np.array([pin.rnea(self.arm, self.data, *own).copy() for own in rows])

    def outputs(self, torques):
        return (torques @ self.matrix)[:, self.joints] * self.factors

    def _fitted(self, chain, x, y):
        channels = numbered("x", 22)
        channels = [
            dataclasses.replace(c, period=720 if c.name == "x2" else None) for c in channels
        ]
        inputs, outputs = Coding.fit(channels, x), Coding.fit(numbered("y", 7), y)
        z, targets, priors = inputs.encode(x), outputs.encode(y), []
        for joint, gain in zip(self.joints, (self.factors / outputs.scale).tolist(), strict=True):
            text = f"chain({chain}, joint={joint + 1}, scale=1, {gain=})"
            text = f"select({text}, inputs={[*range(2, 23)]})"
            text += f" + select(drive, inputs={[*range(joint + 2, 23, 7)]})"
            basis = Basis(parse_kernel(text).over(inputs.columns), z[:0])
            priors.append(Machine(basis, 1e8, np.zeros((len(basis) + 1, 1)), np.empty((0, 0))))
        pairs = zip(priors, targets.T, strict=True)
        rows = [coupling.moments(prior, z, own, np.ones(len(z))) for prior, own in pairs]
        machines = coupling.fitted(priors, 80, [own.T @ own for own in rows])
        heads = tuple(Head(own, np.array([i]), 1.0, None, 80) for i, own in enumerate(machines))
        return Model(inputs, outputs, heads, np.full((2, 7), 1e-6), np.array([z.min(0), z.max(0)]))


def test_it_is_pinocchio_s_observer_whatever_the_linkage_and_the_units(need, tmp_path):
    need(shutil.which("cc"), "install a C compiler")
    odd, state, force = Odd(), motion(7), np.array([6.0, -3.0, 7.0])
    (q, dq, _), torques = state @ odd.matrix.T, odd.torques(state)
    for k in range(PUSHED.start, PUSHED.stop):  # 5 cm from the first chain's last joint
        pin.computeJointJacobians(odd.arm, odd.data, q[k])
        jacobian = pin.getJointJacobian(odd.arm, odd.data, 7, pin.LOCAL_WORLD_ALIGNED)
        torques[k] -= np.append(force, np.cross([0.03, 0.04, 0], force)) @ jacobian
    x = odd.inputs(state)
    x[:, 15:] = np.nan
    found = Compiled(odd.model, tmp_path, STRICT)(T, x, odd.outputs(torques))
    wanted = odd.outputs(momentum_observer(odd.arm, q, dq, torques))
    np.testing.assert_allclose(found.torque / odd.factors, wanted / odd.factors, atol=0.01)
    np.testing.assert_allclose(found.force[PUSHED][100:], [force] * 100, atol=0.5)
    assert not found.contact[: PUSHED.start].any() and found.contact[PUSHED][10:].all()
    assert not found.contact[-100:].any()


def readings(noise=0.0, push=0.0):
    """Of the arm that `small_body` has learned: x and y, with this noise in the velocities."""
    arm, x = Arm(1, joints=3, crooked=True), np.hstack(motion(3))
    x[:, :3] += small_body()[1][:, :3].mean(0)
    y = arm.forces(x)
    y[PUSHED] -= push
    x[:, 3:6] += noise * np.random.default_rng(0).standard_normal((len(T), 3))
    x[:, 6:] = 0
    return x, y


@pytest.fixture(scope="module")
def compiled(need, tmp_path_factory):
    need(shutil.which("cc"), "install a C compiler")
    return Compiled(small_body()[0], tmp_path_factory.mktemp("observer"), "-Ofast")


def test_thresholds_are_the_sticking_friction_and_so_many_deviations(compiled):
    model, x = small_body()[0], readings()[0][0] * np.repeat([1, 0, 0], 3)
    z, scale = model.inputs.encode(x[None]), model.outputs.scale
    [sticking], [std] = np.sqrt(model.sticking(z)) * scale, np.sqrt(model.assess(z)[1]) * scale
    wanted = sticking + std * np.sqrt(2 * np.log(3 * 7 * 86400 * 1000))
    for share in (0.98, 1.02):
        y = model.predict(x) - share * wanted * [0, 1, 0]
        found = compiled(T, np.tile(x, (len(T), 1)), np.tile(y, (len(T), 1)))
        np.testing.assert_allclose(found.threshold[-1], wanted, 1e-6)
        assert found.contact[-1] == (share > 1) and found.ready.argmax() == 100


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
def test_rough_velocities_raise_no_flag(compiled, noise):
    found = compiled(T, *readings(noise, push=20))
    assert not found.contact[: PUSHED.start].any() and found.contact[PUSHED][20:].all()


def test_it_outlives_bad_readings_and_bad_stamps(compiled):
    (x, y), t = readings(0.002, push=3), T.copy()
    x[200, 0], y[210, 1], t[220], t[230] = np.nan, np.inf, np.nan, t[229]
    x[240, 3], y[250:252] = 1e200, 1.7e308
    t[400:] -= 50  # the clock is set back
    x[550, 4] = 65535
    found = compiled(t, x, y)
    assert np.flatnonzero(found.code < 0).tolist() == [200, 210, 220, 230, 240, 251]
    assert np.flatnonzero(found.contact[:551]).tolist() == [250, 550] and not found.ready[400]
    assert not found.contact[900 : PUSHED.start].any() and found.contact[PUSHED][20:].all()


@pytest.mark.parametrize("wild", [1, 65535, 1e20])
@pytest.mark.parametrize("ticks", [[0], [1], [50], [99], [20, 21, 22], [30, 130]], ids=str)
def test_wild_velocities_while_it_settles_hide_no_later_push(compiled, ticks, wild):
    x, y = readings(0.002, push=3)
    x[ticks, 4] += wild
    found = compiled(T, x, y)
    assert not found.contact[900 : PUSHED.start].any() and found.contact[PUSHED][20:].all()


def test_nor_do_they_on_an_arm_that_stands_still(compiled):
    x = np.tile(readings()[0][0] * np.repeat([1, 0, 0], 3), (len(T), 1))
    y = small_body()[0].predict(x)
    x[50, 4], y[PUSHED] = 65535, y[PUSHED] - 3
    found = compiled(T, x, y)
    assert not found.contact[900 : PUSHED.start].any() and found.contact[PUSHED][20:].all()


FOLLOWER = r"""
#include <cstdio>
#include "evokm-follower.hpp"
static thread_local int allocations;
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));
int main(int, char** argv) {
    __sanitizer_install_malloc_and_free_hooks([](auto, auto) { allocations++; }, [](auto) {});
    evokm::Follower model("/robot/reaching/model:o", 9, 3, argv[1]);
    if (!allocations) return 1;  // so they are not counted
    evokm::Observer o;
    for (double row[13];; fflush(stdout)) {
        for (double& value : row)
            if (scanf("%lf", &value) != 1) return 0;
        allocations = 0;
        const evokm::Answer answer = model.observe(o, row[0], row + 1, row + 10);
        printf("%ld %d %d %d %d", long(answer.version), answer.ok, allocations, o.ready, o.contact);
        printf(" %.17g %.17g %.17g\n", o.torque[0], o.torque[1], o.torque[2]);
    }
}
"""


@pytest.mark.slow
def test_the_follower_observes_through_a_swap_and_allocates_nothing(
    need, nodes, spawn, compiled, tmp_path
):
    headers = all(Path("/usr/include", n).exists() for n in ("zmq.hpp", "msgpack.hpp", "zlib.h"))
    need(shutil.which("g++") and headers, "install g++, cppzmq-dev, libmsgpack-cxx-dev, zlib1g-dev")
    evokm("compile", "--follower", "-o", tmp_path)
    (tmp_path / "main.cpp").write_text(FOLLOWER)
    flags = f"-std=c++17 {CHECKED} -DMSGPACK_NO_BOOST -pthread -lzmq -lz"
    subprocess.run(["g++", "main.cpp", *flags.split()], cwd=tmp_path, check=True)
    node = nodes({"inputs": 9, "outputs": 3, "clamp": [-0.01, 0.01], "blend": 60}).start()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    follower = spawn([tmp_path / "a.out", node.name_server], **pipes)

    def tick(*row):
        print(*row, file=follower.stdin, flush=True)
        return [*map(float, follower.stdout.readline().split())]

    # With the second model the arm is twice as heavy, which would double a momentum that was kept.
    body, (x, y), found = small_body()[0], readings(0.002, push=3), []
    heavy = Coding(body.outputs.channels, 2 * body.outputs.mean, 2 * body.outputs.scale)
    rows = np.column_stack([T, x, y * np.where(T < 0.5, 1, 2)[:, None]])
    for version, outputs, part in ((1, body.outputs, rows[:500]), (2, heavy, rows[500:])):
        model = dataclasses.replace(body, outputs=outputs)
        node.client().command("load", model=model_file.encode(model))
        until(lambda v=version: tick(*[np.nan] * 13)[:3] == [v, 0, 0])
        found += [tick(*row) for row in part]
    _, ok, allocations, ready, contact, *torques = np.transpose(found)
    assert ok.all() and not allocations.any() and ready[101:].all()
    assert not contact[: PUSHED.start].any() and contact[PUSHED][20:].all()
    np.testing.assert_allclose(
        np.transpose(torques)[:500], compiled(T, x, y).torque[:500], atol=1e-7
    )
