"""A body's terms from a node, from compiled C and from the follower, against Pinocchio's."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest

from arms import Arm
from bodies import small_body
from evokm_node import tune
from evokm_node.body.mechanics import Terms
from evokm_node.machines import model_file
from evokm_node.machines.coding import Coding
from evokm_node.machines.guard import NO_GUARD
from evokm_node.native.library import library
from evokm_node.node.serving.blend import Blend, Guarded, Serving
from evokm_ports import PortError
from live import evokm, until

ARM = {"inputs": 9, "outputs": 3}
CLAMP = [None, [-0.01, 0.01], None]


@pytest.fixture(scope="module")
def body():
    return small_body()[0]


@pytest.fixture(scope="module")
def rows():
    return small_body()[1]


def doubled(model):
    outputs = Coding(model.outputs.channels, 2 * model.outputs.mean, 2 * model.outputs.scale)
    return dataclasses.replace(model, outputs=outputs)


def bodiless():
    x, y = Arm(1, joints=3).record(100)
    return tune(x, y, kernel="linear", evaluations=0).model


def load(node, model):
    node.client().command("load", model=model_file.encode(model))


def unpacked(numbers):
    """y and the terms, as the C programs below print them."""
    y, mass, *others = np.split(np.array(numbers, float), [3, 12, 15, 18, 21])
    return y, Terms(mass.reshape(3, 3), *others)


def assert_sums_up(x, y, terms):
    np.testing.assert_allclose(terms.mass @ x[6:] + np.sum(terms[1:], axis=0), y, atol=1e-9)


def assert_true(x, y, terms, factor=1.0):
    """They are those of the arm that made the rows, times the factor."""
    arm, (q, dq, _) = Arm(1, joints=3, crooked=True).model, x.reshape(3, 3)
    data, mass = arm.createData(), np.array(terms.mass) / factor
    gravity = pin.computeGeneralizedGravity(arm, data, q).copy()
    coriolis = pin.nonLinearEffects(arm, data, q, dq) - gravity
    upper = np.triu(pin.crba(arm, data, q))
    assert np.linalg.norm(np.triu(mass) - upper) < 0.05 * np.linalg.norm(upper)
    assert np.abs(mass - mass.T).max() < 1e-9 < np.linalg.eigvalsh(mass).min()
    size = np.linalg.norm(gravity)
    assert np.linalg.norm(np.divide(terms.gravity, factor) - gravity) < 0.03 * size
    assert np.linalg.norm(np.divide(terms.coriolis, factor) - coriolis) < 0.02 * size
    assert_sums_up(x, y, terms)


@pytest.mark.parametrize("native", [True, False])
def test_a_node_gives_the_terms_of_its_own_answer(nodes, body, rows, native):
    node = nodes(ARM | {"clamp": CLAMP, "blend": 60}).start(EVOKM_NO_NATIVE="" if native else "1")
    load(node, body)
    client = node.client()
    batch = client.predict(rows, terms=True, jacobian=True)
    assert client.predict(rows[0]).terms is None and len(batch.jacobian) == len(rows)
    for x, y, terms in zip(rows, batch.y, batch.terms, strict=True):
        one = client.predict(x, terms=True)
        assert abs(one.y[1]) == 0.01
        assert_true(x, y, Terms(**terms))
        assert_true(x, one.y, Terms(**one.terms))
        np.testing.assert_allclose(one.terms["friction"], body.terms(x).friction, atol=1e-9)

    load(node, doubled(body))
    x, answer = rows[0], client.predict(rows[0], terms=True)
    factor = answer.y[0] / body.predict(x)[0]
    assert 1 < factor < 2
    assert_sums_up(x, answer.y, Terms(**answer.terms))
    np.testing.assert_allclose(answer.terms["mass"], factor * body.terms(x).mass, 1e-7)
    with pytest.raises(PortError, match="ask in parts"):
        client.predict(np.zeros((40_000, 9)), terms=True)


def test_a_model_without_a_body_has_no_terms(nodes, model, tmp_path):
    load(node := nodes().start(), model)
    for x in ([60, 10, 0, 45], [[60, 10, 0, 45]] * 2):
        with pytest.raises(PortError, match="has no body") as refusal:
            node.client().predict(x, terms=True)
        assert refusal.value.code == "bad_request"
    model.save(tmp_path / "model.evokm")
    evokm("compile", tmp_path / "model.evokm", "--name", "arm", "-o", tmp_path)
    assert "terms" not in (tmp_path / "arm.h").read_text()


def test_in_a_blend_from_another_kind_of_model_the_rest_takes_the_difference(body, rows):
    blend = Blend(Guarded(body, NO_GUARD), Guarded(bodiless(), NO_GUARD))
    [y] = blend.answer(rows[:1], 0.3).y
    assert np.abs(y - body.predict(rows[0])).max() > 0.1
    assert_true(rows[0], y, blend.terms(rows[0], y, 0.3))


def test_a_revision_s_mechanics_are_found_only_for_those_who_ask(body, rows):
    model, serving = dataclasses.replace(body), Serving(print, NO_GUARD, 0, lambda _: None)
    serving.offer(model)
    serving.blend.answer(rows[:1], 1)
    assert "mechanics" not in vars(model)
    assert serving.plan_of(model).layout.joints == 3


COMPILED = r"""
#include <stdio.h>
#include "arm.h"
int main(void) {
    double x[ARM_INPUTS], y[ARM_OUTPUTS];
    arm_terms_t terms;
    while (fread(x, sizeof x, 1, stdin)) {
        const double novel = arm_terms(x, y, &terms);
        fwrite(&novel, sizeof novel, 1, stdout);
        fwrite(y, sizeof y, 1, stdout);
        fwrite(terms.mass, sizeof(double), ARM_OUTPUTS * ARM_JOINTS, stdout);
        const double *others[] = {terms.coriolis, terms.gravity, terms.friction, terms.rest};
        for (int i = 0; i < 4; i++) fwrite(others[i], sizeof y, 1, stdout);
    }
    return 0;
}
"""
CHECKED = "-Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"


def test_compiled_c_gives_them(need, body, rows, tmp_path):
    need(library() and shutil.which("cc"), "install a C compiler, and then the project again")
    body.save(tmp_path / "arm.evokm")
    evokm(
        "compile", tmp_path / "arm.evokm", "--name", "arm", "-o", tmp_path, "--clamp=,-0.01:0.01,"
    )
    (tmp_path / "main.c").write_text(COMPILED)
    flags = f"-std=c99 -pedantic -Wconversion -Wshadow {CHECKED} -lm"
    subprocess.run(["cc", "main.c", "arm.c", *flags.split()], cwd=tmp_path, check=True)
    asked = np.vstack([rows, np.full(9, np.nan), np.full(9, 1e200)])
    told = subprocess.check_output(tmp_path / "a.out", input=asked.tobytes())
    found = np.frombuffer(told).reshape(len(asked), -1)
    assert found[:, 0].tolist() == [*body.answer(rows).novel, -1, -1]
    assert (found[-2:, 1:] == found[-3, 1:]).all() and (np.abs(found[:, 2]) == 0.01).all()
    for x, numbers in zip(rows, found, strict=False):
        assert_true(x, *unpacked(numbers[1:]))


FOLLOWER = r"""
#include <cstdio>
#include <cstdlib>
#include "evokm-follower.hpp"
static thread_local int allocations;
extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                                         void (*)(const volatile void*));
int main(int, char** argv) {
    __sanitizer_install_malloc_and_free_hooks([](auto, auto) { allocations++; }, [](auto) {});
    evokm::Follower model("/robot/reaching/model:o", 9, 3, argv[1]);
    if (!allocations) return 1;  // so they are not counted
    evokm::Terms terms;
    double x[9], y[3] = {};
    for (int seconds; scanf("%d", &seconds) == 1; fflush(stdout)) {
        for (double& value : x)
            if (scanf("%lf", &value) != 1) return 1;
        const auto now = evokm::Clock::time_point(std::chrono::seconds(seconds));
        allocations = 0;
        const evokm::Answer answer = model.terms(x, y, terms, now);
        printf("%ld %d %d %d", long(answer.version), answer.ok, terms.joints, allocations);
        for (const double* three : {y, terms.mass[0], terms.mass[1], terms.mass[2], terms.coriolis,
                                    terms.gravity, terms.friction, terms.rest})
            printf(" %.17g %.17g %.17g", three[0], three[1], three[2]);
        puts("");
    }
}
"""


@pytest.mark.slow
def test_the_follower_gives_them_and_allocates_nothing(need, nodes, spawn, body, rows, tmp_path):
    headers = all(Path("/usr/include", n).exists() for n in ("zmq.hpp", "msgpack.hpp", "zlib.h"))
    need(shutil.which("g++") and headers, "install g++, cppzmq-dev, libmsgpack-cxx-dev, zlib1g-dev")
    evokm("compile", "--follower", "-o", tmp_path)
    (tmp_path / "main.cpp").write_text(FOLLOWER)
    flags = f"-std=c++17 {CHECKED} -DMSGPACK_NO_BOOST -pthread -lzmq -lz"
    subprocess.run(["g++", "main.cpp", *flags.split()], cwd=tmp_path, check=True)
    node, pipe = nodes(ARM | {"clamp": CLAMP, "blend": 60}).start(), subprocess.PIPE
    follower = spawn([tmp_path / "a.out", node.name_server], stdin=pipe, stdout=pipe)

    def ask(seconds, x):
        print(seconds, *x, file=follower.stdin, flush=True)
        words = follower.stdout.readline().split()
        return [*map(int, words[:4])], *unpacked(words[4:])

    load(node, bodiless())
    until(lambda: ask(0, rows[0])[0] == [1, 0, 0, 0])
    for version, model in ((2, body), (3, doubled(body))):
        load(node, model)
        until(lambda v=version: ask(100 * v, rows[0])[0][0] == v)
        for x in rows:
            flags, y, terms = ask(100 * version + 15, x)  # a quarter of the way
            assert flags == [version, 1, 3, 0] and abs(y[1]) <= 0.01
            assert_true(x, y, terms, 1 if model is body else 1.25)
    np.testing.assert_allclose(terms.friction, 1.25 * body.terms(x).friction, atol=1e-9)
