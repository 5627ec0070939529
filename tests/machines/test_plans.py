"""Plans against NumPy, which is the reference, and the C that `evokm compile` writes."""

import copy
import dataclasses
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arms import Arm
from evokm_node import Model, parse_kernel, tune
from evokm_node.body import dynamics as body
from evokm_node.errors import NumericalError
from evokm_node.machines import coupling
from evokm_node.machines.coding import Channel, Coding, difference
from evokm_node.machines.guard import Guard
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import Basis, Machine, fit_reduced, updated
from evokm_node.native.build import HERE
from evokm_node.native.library import library
from live import evokm
from places import ROOT

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
SANITIZED = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CHAIN = "chain(axes=[0,0,1, 0,1,0.3], offsets=[0,0,0, 0.2,0.1,0], "
LOAD = CHAIN.replace("chain", "load") + f"width=0.1, numbers={[1, 0.5, -0.3, 0.2, 1] * 4}, "
LEAVES = [
    *("linear", "rbf", "rbf(gamma=0.4)", "gaussian", "poly(degree=1)", "poly(degree=3, c=0.5)"),
    *("sigmoid(gamma=0.1, c=0.3)", "exp(0.1*linear)", "select(ard, inputs=[3, 1])"),
    *("select(friction(width=[0.5, 2]), inputs=[3, 4])", "select(linear, inputs=[2])"),
    *(CHAIN + "joint=1)", CHAIN + "joint=2, slides=[2])", CHAIN + "sensor=2, units=[0.5, 1])"),
    f"select({CHAIN}sensor=1), inputs=[1, 2])",
    CHAIN + "joint=2, masses=[2, 1], scale=1.5, gain=0.3)",
    *("select(drive(width=0.1, centre=1), inputs=[1, 4, 6])", "select(drive, inputs=[3])"),
    *(LOAD + "joint=1, units=[0.5, 1])", LOAD + "joint=2, slides=[2])"),
]
trees = st.recursive(
    st.integers(0, len(LEAVES) - 1).map(lambda index: LEAVES[index]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("++*"), inner)
        | st.builds("({}*{})".format, st.sampled_from([0.01, 3]), inner)
    ),
    max_leaves=5,
)
OUTPUTS = [
    Channel("plain"),
    Channel("angle", 360.0),
    Channel("two", classes=(2.0, 5.0), labels=("a", "b"), threshold=0.1),
    Channel("three", classes=(0.0, 1.0, 7.0), labels=(0, 1, 7)),
    Channel("far"),
]


@pytest.fixture(autouse=True, scope="module")
def compiler(need):
    need(library() and shutil.which("cc"), "install a C compiler, and then the project again")


def made(kernels, seed, angles=False, fallback=False):
    """A model with every kind of output, dealt at random to a head for each kernel; and rows."""
    rng = np.random.default_rng(seed)
    far = 1e4 * (seed % 2) * ("axes" not in str(kernels))  # to a chain, it is an acceleration
    x = rng.normal(size=(260, 6)) + np.array([0, 0, 0, 0, far, 1])
    y = [np.sin(x[:, 0]), 90 * x[:, 1] % 360, np.where(x[:, 2] > 0, 5, 2)]
    y = np.column_stack([*y, np.array([0, 1, 7])[x[:, :3].argmax(1)], 1e5 + x[:, 3] * x[:, 5]])
    periods = [2 * np.pi, None, 9.0] if angles else [None] * 3
    inputs = Coding.fit([Channel(f"x{i}", p) for i, p in enumerate(periods + [None] * 3)], x)
    outputs = Coding.fit(OUTPUTS, y)
    z, targets, heads = inputs.encode(x[:200]), outputs.encode(y[:200]), []
    groups = np.array_split(rng.permutation(targets.shape[1]), len(kernels))
    for text, columns in zip(kernels, groups, strict=True):
        basis = Basis(parse_kernel(text).over(inputs.columns), z[: rng.integers(1, 30)])
        machine = fit_reduced(basis, 10.0, z[:150], targets[:150, columns])
        [machine] = updated([machine], z[150:], [targets[150:, columns]], [1.0])
        tame = rng.uniform(0.5, 2, (2, len(columns))) if fallback else None
        heads.append(Head(machine, columns, rng.uniform(0.5, 20), tame))
    noise, box = rng.uniform(0.01, 0.1, (2, targets.shape[1])), np.array([z.min(0), z.max(0)])
    rows = x[200:] + rng.normal(size=(60, 6)) * np.linspace(0, 1.5, 60)[:, None]
    return Model(inputs, outputs, tuple(heads), noise, box), rows


def made_body(rates=3, joints=(1, 2, 3), unit=1.0, angles=False, slides=False, more="", tame=False):
    """Three joints as one machine, with a load's friction in all but the last output; and rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(260, 3 * rates)) / unit
    x[200:210, 3:6] *= 0.01  # where friction sticks
    periods = [2 * np.pi / unit if angles and i in (0, 2) else None for i in range(3 * rates)]
    inputs = Coding.fit([Channel(f"x{i}", period) for i, period in enumerate(periods)], x)
    y = 5 * np.sin(unit * x @ rng.normal(size=(3 * rates, len(joints))))
    outputs = Coding.fit([Channel(f"y{joint}") for joint in joints], y)
    z, targets, priors = inputs.encode(x[:200]), outputs.encode(y[:200]), []
    numbers = rng.uniform(0, 1, 30).round(2).tolist()
    for joint in joints:
        chain = f"axes=[0,0,1, 0,1,0.3, 0,1,0.3], offsets=[0,0,0, 0.2,0.1,0, 0,0,0.3], {joint=}"
        chain += f", units={[unit] * 3}" + ", slides=[2]" * slides
        own, width = [*range(joint, 3 * rates + 1, 3)], 0.02 * joint / unit
        text = f"chain({chain}, masses=[3, 2, 1], scale=1.2, gain={0.1 * joint})"
        text += (
            f" + 0.5*select(drive(centre=0.2, {width=}, surge={joint / unit}), inputs={own}){more}"
        )
        text += f" + 0.01*load({chain}, {numbers=}, {width=})" * (joint != joints[-1])
        basis = Basis(parse_kernel(text).over(inputs.columns), z[:12])
        priors.append(Machine(basis, 3.0 * joint, np.zeros((len(basis) + 1, 1)), np.empty((0, 0))))
    rows = [coupling.moments(m, z, t, np.ones(200)) for m, t in zip(priors, targets.T, strict=True)]
    heads = tuple(
        Head(machine, np.array([i]), 1.0, np.array([[0.1], [0.5]]) if tame else None, 30)
        for i, machine in enumerate(coupling.fitted(priors, 30, [own.T @ own for own in rows]))
    )
    noise, box = rng.uniform(0.01, 0.1, (2, len(joints))), np.array([z.min(0), z.max(0)])
    model = Model(inputs, outputs, heads, noise, box).updated(z[:9], targets[:9])
    return model, x[200:] * np.geomspace(1, 30, 60)[:, None]


def in_numpy(model):
    twin = copy.copy(model)
    vars(twin)["compiled"] = None
    return twin


def rounding(model, rows):
    """How far NumPy's own answers move when each stored number moves by its last digits."""
    rng = np.random.default_rng(0)

    def shaken(values):
        return values * (1 + 1e-15 * rng.standard_normal(values.shape))

    def moved():
        heads = []
        for head in model.heads:
            basis = copy.copy(own := head.machine.basis)
            basis.centres, basis.whitener = shaken(own.centres), shaken(own.whitener)
            numbers = {key: shaken(getattr(head.machine, key)) for key in ("weights", "root")}
            machine = dataclasses.replace(head.machine, basis=basis, **numbers)
            heads.append(dataclasses.replace(head, machine=machine))
        return dataclasses.replace(model, heads=tuple(heads)).graded(shaken(rows))

    runs = zip(model.graded(rows), *(moved() for _ in range(4)), strict=True)
    return [10 * np.ptp(answers, axis=0).max(0) for answers in runs]


@given(st.lists(trees, min_size=1, max_size=3), st.integers(0, 999), st.booleans(), st.booleans())
@settings(max_examples=150)
def test_a_plan_agrees_with_numpy(kernels, seed, angles, fallback):
    try:
        model, rows = made(kernels, seed, angles, fallback)
    except (NumericalError, np.linalg.LinAlgError):
        return
    expected, slack = model.graded(rows), rounding(model, rows)
    y, std, novelty = map(np.array, zip(*map(model.compiled.answer, rows), strict=True))
    spread = np.array([1, 90, 1, 1, 1])
    assert (np.abs(difference(OUTPUTS, y, expected[0])) <= 1e-9 * spread + slack[0]).all()
    assert (np.abs(std - expected[1]) <= 1e-9 * (spread + std) + slack[1]).all()
    assert (np.abs(novelty - expected[2]) <= 1e-9 * novelty + slack[2]).all()
    np.testing.assert_array_equal(model.compiled.predict(rows[0]), y[0])
    # NumPy takes central differences of mechanics and of a fallback.
    rough = fallback or any(head.machine.basis.kernel.physical for head in model.heads)
    for row in rows[:3]:
        slopes = in_numpy(model).jacobian(row)
        size = spread[:, None] + np.abs(slopes).max(1, keepdims=True)
        allowed = (1e-4 if rough else 1e-9) * size + slack[0][:, None] * (1e5 if rough else 10)
        assert (np.abs(model.jacobian(row) - slopes) <= allowed).all()


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"more": " + 0.1*rbf(gamma=0.1)"},
        {"more": " + select(friction(width=0.1), inputs=[5]) + linear", "tame": True},
        {"angles": True},
        {"angles": True, "unit": np.pi / 180},
        {"slides": True},
        {"joints": (3, 2)},
        {"joints": (2,)},
        {"rates": 2},
        {"rates": 1},
    ],
    ids=str,
)
def test_a_body_s_plan_agrees_with_numpy(kind):
    model, rows = made_body(**kind)
    twin, plan = in_numpy(model), model.plan(terms=True)
    assert "mechanics" not in vars(twin) and not model.compiled.layout.joints
    assert plan.observes == ("rates" not in kind) and not model.compiled.observes
    for row, *expected in zip(rows, *model.graded(rows), strict=True):
        for ours, theirs in zip(model.compiled.answer(row), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-8, 1e-9)
        np.testing.assert_array_equal(model.predict(row), plan.answer(row)[0])
    for row in rows[::7]:
        slopes = twin.jacobian(row)
        np.testing.assert_allclose(plan.jacobian(row), slopes, 1e-4, 1e-5 * np.abs(slopes).max())
        (y, mass, others), terms = plan.terms(row), twin.terms(row)
        np.testing.assert_allclose(mass, terms.mass, 1e-8, 1e-9)
        np.testing.assert_allclose([y, *others], [twin.predict(row), *terms[1:]], 1e-8, 1e-9)


@pytest.mark.parametrize("sensor", [None, 0, 2])
def test_the_compiled_regressor_is_numpy_s(monkeypatch, sensor):
    rng = np.random.default_rng(0)
    frames, slides = body.frames_along(rng.normal(size=(5, 3))), (False, True, False, False, True)
    arm = body.Body(frames, rng.normal(size=(5, 3)), rng.normal(size=3), slides)
    compiled = arm.regressor(state := rng.normal(size=(3, 5, 19)), sensor)
    torques = arm.torques(numbers := rng.normal(size=50), state)
    monkeypatch.setattr(body, "library", lambda: None)
    np.testing.assert_allclose(compiled, arm.regressor(state, sensor), atol=1e-12)
    for rows in (19, 0):
        np.testing.assert_allclose(torques[:, :rows], arm.torques(numbers, state[..., :rows]))


def test_a_tuned_arm_agrees_and_can_still_be_pickled():
    arm = Arm(0)
    model, rows = tune(*arm.record(1500)).model, arm.motion(50)
    rows[:10, 4:] = 0  # where friction sticks
    y, std, novel = map(np.concatenate, zip(*map(model.answer, rows), strict=True))
    assert "chain" in model.describe()[0]["kernel"] and model.compiled
    for ours, theirs in zip(
        (y, std, novel), pickle.loads(pickle.dumps(model)).answer(rows), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_plan_restrains_as_numpy_does():
    model, rows = made(["linear", f"select({CHAIN}sensor=1), inputs=[4, 2]) + poly"], 0, True)
    rows *= np.geomspace(10, 100, len(rows))[:, None]
    free = model.outputs.decode(model.scores(model.inputs.encode(rows)))[0]
    y, std, _ = model.graded(rows)
    assert (y[:, 2:4] == free[:, 2:4]).all() and 10 < (y != free).any(1).sum() < 55
    for row, *expected in zip(rows, y, std, strict=True):
        np.testing.assert_allclose(model.compiled.answer(row)[:2], expected, 1e-7, 1e-7)
        np.testing.assert_allclose(model.jacobian(row), in_numpy(model).jacobian(row), 1e-4, 1e-4)


def test_a_guard_clamps_and_fades_in_c_as_in_numpy():
    model, rows = made(["rbf"], 0)
    rows = np.vstack([rows, 3 * rows])
    guard = Guard.of(5, [[-0.5, 0.5], None, [0, 1], None, None], [0.25, 350, 0, None, 1e5])
    y, _, novelty = model.graded(rows)
    guarded, plan = guard.apply(OUTPUTS, y, novelty), model.plan(guard)
    np.testing.assert_allclose([plan.answer(row)[0] for row in rows], guarded, atol=1e-8)
    assert np.abs(guarded[:, 0]).max() == 0.5 and (guarded[:, 2:4] == y[:, 2:4]).all()
    far, near, between = novelty >= 2, novelty <= 1, (novelty > 1) & (novelty < 2)
    assert min(far.sum(), near.sum(), between.sum()) > 5
    np.testing.assert_allclose(guarded[far][:, [0, 1, 4]] - [0.25, 350, 1e5], 0, atol=1e-9)
    np.testing.assert_allclose(guarded[near][:, [1, 4]], y[near][:, [1, 4]])


MAIN = r"""
#include <stdio.h>
#include "arm.h"
int main(void) {
    double x[ARM_INPUTS], y[ARM_OUTPUTS] = {0}, std[ARM_OUTPUTS] = {0};
    double j[ARM_OUTPUTS * ARM_INPUTS] = {0};
    fputs(arm_input_names[0], stderr);
    while (fread(x, sizeof x, 1, stdin)) {
        double flags[] = {arm_predict(x, y, NULL), arm_predict(x, y, std), arm_jacobian(x, j)};
        fwrite(flags, sizeof flags, 1, stdout);
        fwrite(y, sizeof y, 1, stdout);
        fwrite(std, sizeof std, 1, stdout);
        fwrite(j, sizeof j, 1, stdout);
    }
    return 0;
}
"""


def test_compiled_c_builds_cleanly_agrees_and_keeps_names_as_text(tmp_path):
    arm = f"{CHAIN}joint=1) + select(friction, inputs=[3]) + 0.1*rbf"
    model, rows = made([arm, "linear", "0.1*gaussian"], 0, angles=True, fallback=True)
    name = '*/ "; int x; \\\n#include <é> ??/ %s'
    channels = [
        dataclasses.replace(model.inputs.channels[0], name=name),
        *model.inputs.channels[1:],
    ]
    model = dataclasses.replace(
        model, inputs=Coding(channels, model.inputs.mean, model.inputs.scale)
    )
    model.save(tmp_path / "model.evokm")
    flags = ["--clamp=-0.5:0.5,,,,", "--fallback=0,,,,"]
    told = evokm("compile", tmp_path / "model.evokm", "--name", "arm", "-o", tmp_path / "c", *flags)
    assert "two: 2 is a, 5 is b" in told.stderr
    (tmp_path / "main.c").write_text(MAIN)
    files = [tmp_path / "main.c", *(tmp_path / "c").glob("*.c"), "-I", tmp_path / "c"]
    subprocess.run(["cc", *STRICT, *SANITIZED, *files, "-lm", "-o", tmp_path / "a"], check=True)
    bad = np.array([[np.nan, 0, 0, 0, 0, 0], [0, 0, 0, 0, np.inf, 0], [1e200] * 6])
    done = subprocess.run(
        tmp_path / "a", input=np.vstack([rows, bad]).tobytes(), capture_output=True
    )
    assert (done.returncode, done.stderr.decode()) == (0, name)
    flags, y, std, slopes = np.hsplit(np.frombuffer(done.stdout).reshape(63, -1), [3, 8, 13])
    expected, guard = model.graded(rows), Guard.of(5, [[-0.5, 0.5]] + [None] * 4, [0] + [None] * 4)
    np.testing.assert_allclose(y[:60], guard.apply(OUTPUTS, *expected[::2]), atol=1e-7)
    np.testing.assert_allclose(std[:60], expected[1], rtol=1e-7)
    np.testing.assert_allclose(slopes[0], model.jacobian(rows[0]).ravel(), atol=1e-6)
    assert ((expected[2] > 1) == flags[:60, :2].T).all() and 0 < flags[:60, 0].sum() < 60
    assert (flags[60:, :2] == -1).all() and (y[60:] == y[59]).all()


@pytest.mark.parametrize("fades", [False, True])
def test_without_std_a_body_is_novel_by_its_ranges_unless_it_has_a_fallback(tmp_path, fades):
    model, rows = made_body()
    heads = [
        dataclasses.replace(h, machine=dataclasses.replace(h.machine, root=3 * h.machine.root))
        for h in model.heads
    ]
    (model := dataclasses.replace(model, heads=tuple(heads))).save(tmp_path / "model.evokm")
    flags = ["--name", "arm", "-o", tmp_path, *["--fallback=0"] * fades]
    evokm("compile", tmp_path / "model.evokm", *flags)
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(["cc", *STRICT, "-O0", "main.c", "arm.c", "-lm"], cwd=tmp_path, check=True)
    told = subprocess.check_output(tmp_path / "a.out", input=rows.tobytes())
    without, with_std = np.frombuffer(told).reshape(len(rows), -1).T[:2]
    novel, outside = model.answer(rows).novel, model.outside(model.inputs.encode(rows))
    assert 0 < outside.sum() < novel.sum() < len(rows)
    assert (with_std == novel).all() and (without == (novel if fades else outside)).all()
    assert ("Without std" in (tmp_path / "arm.h").read_text()) != fades


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--name", "a;b"], "letters, digits"),
        (["--name", "../up"], "letters, digits"),
        (["--name", "math"], "is taken"),
        (["--clamp", "2:1"], "low below high"),
        (["--fallback", "1,2"], "each of 3 outputs"),
    ],
)
def test_compile_refuses(model, tmp_path, flags, cause):
    model.save(tmp_path / "model.evokm")
    done = evokm("compile", tmp_path / "model.evokm", "-o", tmp_path / "c", *flags, check=False)
    assert done.returncode and cause in done.stderr and not (tmp_path / "c").exists()


SPOILER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "evokm-observer.h"
#include "evokm-open.h"
int main(void) {
    static double whole[1 << 16];
    const size_t size = fread(whole, 1, sizeof whole, stdin), words = size / 4;
    int opened = 0;
    for (int trial = 0; trial < 15000; trial++) {
        const size_t kept = trial % 100 ? size : (size_t)rand() % size;
        int32_t *bytes = memcpy(malloc(size), whole, size);
        const size_t far = (size_t)rand() % words, place[] = {far, far % 16, words - 1 - far % 400};
        const int32_t change[] = {rand() % 17 - 8, rand() % 999 - 499, rand()};
        uint32_t *word = (uint32_t *)bytes + place[rand() % 3];
        evokm_plan plan;
        *word += (uint32_t)change[rand() % 3];
        if (!evokm_open(&plan, bytes, kept) && plan.layout.work < 1 << 20) {
            static double x[1024], y[1024], std[1024];
            static double terms[1024 * (EVOKM_JOINTS + 4)];
            const int32_t spare = 2 * plan.layout.outputs + evokm_terms_size(&plan);
            double *work = calloc((size_t)(plan.layout.work + spare), sizeof *work);
            opened += (trial % 3 ? evokm_predict(&plan, x, y, trial % 2 ? std : NULL, work + spare)
                                 : evokm_blend(NULL, &plan, 1, x, y, std, terms, work)) >= 0;
            static evokm_observer observer;
            evokm_observe(&plan, &observer, trial / 1000.0, x, y, work + spare);
            free(work);
        }
        free(bytes);
    }
    printf("%d", opened);
    return 0;
}
"""


def test_a_spoilt_plan_is_refused_or_stays_in_its_memory(tmp_path):
    model, _ = made([f"{CHAIN}sensor=1) + rbf", "poly"], 0, angles=True)
    (tmp_path / "main.c").write_text(SPOILER)
    build = [
        "cc",
        *STRICT,
        *SANITIZED,
        "-I",
        HERE,
        tmp_path / "main.c",
        "-lm",
        "-o",
        tmp_path / "a",
    ]
    subprocess.run(build, check=True)
    for plan in (model.plan(), made_body(joints=(1, 3))[0].plan(terms=True)):
        assert (
            2500 < int(subprocess.check_output(tmp_path / "a", input=plan.bytes.tobytes())) < 12500
        )


OPENER = r"""
#include <stdio.h>
#include "evokm-open.h"
int main(void) {
    static double bytes[1 << 16];
    evokm_plan plan;
    return -evokm_open(&plan, bytes, fread(bytes, 1, sizeof bytes, stdin));
}
"""


def test_a_released_follower_refuses_new_steps_and_opens_other_plans(need, tmp_path):
    packed = subprocess.run(
        ["git", "archive", "e4be45f:evokm_node/native"], cwd=ROOT, capture_output=True
    )
    need(packed.returncode == 0, "this needs a git clone that has the commit e4be45f")
    subprocess.run(["tar", "x"], cwd=tmp_path, input=packed.stdout, check=True)
    (tmp_path / "main.c").write_text(OPENER)
    subprocess.run(["cc", "main.c", "-lm"], cwd=tmp_path, check=True)
    stored = [Model.load(ROOT / f"tests/fixtures/format{n}/model.evokm") for n in (1, 2)]
    new = [made_body()[0], made(["select(drive, inputs=[1, 4])"], 0)[0]]
    plans = [model.plan(terms=True).bytes.tobytes() for model in stored + new]
    assert [subprocess.run(tmp_path / "a.out", input=p).returncode for p in plans] == [0, 0, 1, 1]
