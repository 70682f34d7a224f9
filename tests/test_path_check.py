import math
import pickle

import jax.numpy as jnp
import loops
import numpy as np
import optax
import pytest

import gdjax as gd
from gdjax.path_check import run_from_points
from gdjax.path_check.rules import Rule


def tilted(v):
    return v[0] ** 2 + 5 * v[1] ** 2 + 3 * v[0] * v[1]


def slope(v):
    return np.array([2 * v[0] + 3 * v[1], 10 * v[1] + 3 * v[0]])


def walk(step, start=(3.0, 4.0), count=40):
    points = [np.array(start)]
    with np.errstate(all="ignore"):
        for _ in range(count):
            points.append(step(points[-1]))
    return points


RIGHT = walk(lambda v: v - 0.05 * slope(v), count=300)


@pytest.mark.parametrize(("index", "mistake"), list(enumerate([None] * 4 + [*loops.MISTAKES])))
def test_generated_loops(index, mistake):
    for seed in range(10 * index, 10 * index + 3):
        case = loops.make_case(seed, mistake)
        check = gd.check_path(case.f, case.points, **case.intended)
        assert loops.is_named_rightly(case, check), (seed, check)


def test_a_mistake_is_placed_and_put_in_the_words_of_the_code():
    def one_by_one(v):
        x = v[0] - 0.05 * slope(v)[0]
        return np.array([x, v[1] - 0.05 * slope([x, v[1]])[1]])

    check = gd.check_path(tilted, walk(one_by_one), step_size=-0.05)
    assert (check.ok, check.mistake, check.step) == (False, "not_simultaneous", 1)
    assert check.hint.startswith("x[1] was updated using the new x[0].")
    np.testing.assert_allclose(check.expected, RIGHT[1])
    copy = pickle.loads(pickle.dumps(check))
    assert "intended step" in repr(copy)
    assert copy.run.values[0] == tilted([3, 4])
    late = RIGHT[:11] + walk(lambda v: v - 0.025 * slope(v), RIGHT[10])[1:]
    assert gd.check_path(tilted, late, step_size=-0.05).step == 11


def forward_difference(v):
    return np.array([(tilted(v + 1e-4 * e) - tilted(v)) / 1e-4 for e in np.eye(2)])


@pytest.mark.parametrize(
    "points",
    [
        RIGHT[1:],
        RIGHT[:1] + RIGHT[:20] + RIGHT[19:20],
        RIGHT[::10],
        np.round(RIGHT, 2),
        np.float32(RIGHT).tolist(),
        jnp.array(RIGHT),
        str(RIGHT[:20]),
        str(np.array(RIGHT[:20])),
        str([tuple(point) for point in RIGHT[:20]]),
        [f"Epoch {t + 1}/301: w={w:.4f}, b={b:.4f}, loss=1.5" for t, (w, b) in enumerate(RIGHT)],
        walk(lambda v: v - 0.05 * forward_difference(v)),
        RIGHT[:2],
    ],
    ids=range(12),
)
def test_right_loops_as_people_record_them(points):
    assert gd.check_path(tilted, points, step_size=-0.05).ok


def test_right_loops_that_end_badly_or_take_another_form():
    check = gd.check_path(tilted, walk(lambda v: v - 0.5 * slope(v), count=600), step_size=-0.5)
    assert (check.ok, check.run.status) == (True, "diverged")
    kinked = walk(lambda v: v - 0.25 * np.sign(v), (0.5, 2.0))
    assert gd.check_path(lambda v: jnp.abs(v).sum(), kinked, step_size=-0.25).ok

    def looking_ahead(x, f, gradient):
        velocity = 0 * x
        while True:
            velocity = 0.9 * velocity - 0.05 * gradient(x + 0.9 * velocity)
            yield (x := x + velocity)

    steps = looking_ahead(RIGHT[0], tilted, slope)
    points = walk(lambda _: next(steps))
    assert gd.check_path(tilted, points, optimizer=optax.sgd(0.05, 0.9, nesterov=True)).ok
    assert gd.check_path(tilted, points[1:], optimizer=looking_ahead).ok
    assert not gd.check_path(tilted, RIGHT, optimizer=looking_ahead).ok


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.rmsprop(0.1)], ids=["adam", "rms"])
def test_a_network_whose_start_was_not_recorded(optimizer):
    random = np.random.default_rng(2)
    X = random.normal(size=(30, 3))

    def f(p):
        return jnp.mean((jnp.tanh(X @ p["W"]) @ p["v"] - np.sin(X[:, 0])) ** 2)

    start = {"W": random.normal(size=(3, 16)) / 2, "v": random.normal(size=16) / 3}
    path = gd.descend(f, start, optimizer=optimizer, steps=30).path
    assert gd.check_path(f, {k: a[1:] for k, a in path.items()}, optimizer=optimizer).ok


def test_what_the_points_cannot_show_is_said():
    points = walk(lambda v: 0.98 * v, count=500)
    check = gd.check_path(gd.sum_of_squares, points, step_size=-0.01)
    assert (check.ok, check.alternatives) == (True, ("not_simultaneous",))
    assert gd.check_path(tilted, RIGHT, step_size=-0.05).alternatives == ()
    assert gd.check_path(gd.sum_of_squares, points[::10], step_size=-0.01).verdict == "inconclusive"
    assert gd.check_path("(x - 0.5)^2", [0.5] * 5, step_size=-0.1).verdict == "inconclusive"


def test_the_loops_own_gradient_is_blamed():
    def doubled(v):
        return 2 * slope(v)

    points = walk(lambda v: v - 0.05 * doubled(v))
    check = gd.check_path(tilted, points, step_size=-0.05)
    assert (check.mistake, check.factor) == ("wrong_scale", pytest.approx(2))
    check = gd.check_path(tilted, points, step_size=-0.05, gradient=doubled)
    assert (check.mistake, "factor of 2" in check.hint) == ("wrong_gradient", True)
    assert gd.check_path(tilted, RIGHT, step_size=-0.05, gradient=slope).ok


def test_pytrees_and_one_shared_leaf():
    def f(p):
        return tilted([p["w"][0], p["b"]])

    points = [{"w": v[:1], "b": v[1]} for v in RIGHT[:30]]
    assert gd.check_path(f, points, step_size=-0.05).ok
    shared = [point | {"w": points[-1]["w"]} for point in points]
    assert gd.check_path(f, shared, step_size=-0.05).mistake == "same_point"


@pytest.mark.parametrize(
    ("optimizer", "name", "settings"),
    [
        (optax.sgd(0.03, 0.8), "momentum", {"learning_rate": 0.03, "momentum": 0.8}),
        (optax.adam(0.02, 0.8, 0.99), "adam", {"learning_rate": 0.02, "b1": 0.8, "b2": 0.99}),
        (optax.adamw(0.02, weight_decay=0.3), "adam", {"weight_decay": 0.3}),
        (optax.rmsprop(0.02, 0.95), "rmsprop", {"learning_rate": 0.02, "decay": 0.95}),
        (optax.adagrad(0.5), "adagrad", {"learning_rate": 0.5, "initial_square": 0.1}),
        (optax.sgd(lambda t: 0.05 * 0.97**t), "decaying", {"rate_decay": 0.03}),
    ],
)
def test_the_rule_is_found_with_its_numbers(optimizer, name, settings):
    check = gd.check_path(tilted, gd.descend(tilted, [3, 4], optimizer=optimizer, steps=60).path)
    assert (check.ok, check.rule) == (True, name)
    assert {key: check.settings[key] for key in settings} == pytest.approx(settings, rel=1e-3)


def test_the_formula_of_a_rule_is_optax_s():
    x, gradients = np.random.default_rng(0).normal(size=(2, 20, 3))
    optimizer = optax.adamw(0.1, 0.8, 0.9, 1e-3, weight_decay=0.2)
    state, expected = optimizer.init(x[0]), []
    for point, gradient in zip(x, gradients, strict=True):
        step, state = optimizer.update(gradient, state, point)
        expected.append(step)
    rule = Rule("adam", 0.1, 0.8, square_decay=0.9, eps=1e-3, weight_decay=0.2)
    np.testing.assert_allclose(rule.steps(x, gradients), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("f", "points", "message"),
    [
        (tilted, RIGHT[:1], "Too few points"),
        (tilted, [[1, 2], [1, 2, 3]], "change shape at step 1"),
        (tilted, [tilted(point) for point in RIGHT], "losses"),
        (gd.sum_of_squares, [25 * 0.81**t for t in range(20)], "losses"),
        (tilted, [(point, 1.0) for point in RIGHT], "pair"),
        (tilted, [[1, 2], None], "return x"),
        (tilted, None, "list of the points"),
        (tilted, "[1.0 ... 2.0]\n[0.5 ... 1.0]", "'...'"),
    ],
)
def test_bad_points(f, points, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gd.check_path(f, points, step_size=-0.05)


def test_a_run_from_points():
    run, expected = (
        run_from_points(tilted, RIGHT),
        gd.descend(tilted, [3, 4], step_size=-0.05, steps=300),
    )
    np.testing.assert_allclose(run.gradient_norms, expected.gradient_norms, rtol=1e-9)
    assert (run.status, run.steps) == (expected.status, 300)
    bare = run_from_points(None, RIGHT)
    assert np.isnan(bare.values).all()
    np.testing.assert_array_equal(bare.path, RIGHT)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("zeroes", "record", "mistake"),
    [
        (True, lambda w: w.detach().clone(), None),
        (False, lambda w: w.tolist(), "accumulated_gradient"),
        (True, lambda w: w.detach().numpy(), "same_point"),
    ],
)
def test_torch_loops(zeroes, record, mistake):
    import torch

    def f(w):
        return torch.sum(w**2) + torch.sum(w) ** 2

    w, points = torch.tensor([3.0, 4.0], requires_grad=True), []
    optimizer = torch.optim.SGD([w], lr=0.05, momentum=0.5)
    for _ in range(20):
        if zeroes:
            optimizer.zero_grad()
        f(w).backward()
        optimizer.step()
        points.append(record(w))
    method = gd.torch_optimizer("SGD", lr=0.05, momentum=0.5)
    check = gd.check_path(f, points, optimizer=method)
    assert (check.mistake, check.ok) == (mistake, mistake is None)


def shifted(v):
    return (v[0] - 2) ** 2 + 3 * (v[1] + 1) ** 2 + v[0] * v[1]


def shifted_gradient(v):
    return np.array([2 * (v[0] - 2) + v[1], 6 * (v[1] + 1) + v[0]])


def points_of(step):
    points = [np.array([4.0, 3.0])]
    for _ in range(8):
        points.append(step(points[-1]))
    return points


@pytest.mark.parametrize(
    ("step", "step_size", "words"),
    [
        (lambda x: x - 0.1 * x, None, "uses x where the gradient belongs"),
        (lambda x: x - 0.1 * x, -0.1, "uses x where the gradient belongs"),
        (lambda x: x - 0.2 * x, -0.1, "gradient"),
        (lambda x: -0.1 * shifted_gradient(x), -0.1, "write -="),
        (lambda x: x - [0.1, 0] * shifted_gradient(x), -0.1, "never changes x[1]"),
        (lambda x: x - shifted_gradient(x), -0.1, "forgets to multiply"),
        (lambda x: x - 0.1 * shifted_gradient(x), 0.1, "check it with step_size=-0.1"),
    ],
)
def test_slips_in_the_line_that_updates_x(step, step_size, words):
    check = gd.check_path(shifted, points_of(step), step_size=step_size, gradient=shifted_gradient)
    assert (check.verdict, bool(check)) == ("wrong", False)
    assert words in check.hint
    assert "loop is right" not in check.hint
    assert "Adam" not in check.hint


def test_loading_torch_changes_no_verdict():
    pytest.importorskip("torch")
    for sin in (math.sin, np.sin):
        for mask, verdict in (([1, 1], "correct"), ([1, 0], "wrong")):
            points = points_of(lambda x, m=mask: x - 0.1 * np.array([2 * x[0], np.cos(x[1])]) * m)
            check = gd.check_path(lambda v, s=sin: v[0] ** 2 + s(v[1]), points, step_size=-0.1)
            assert check.verdict == verdict


@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize("rule", [{}, {"step_size": -0.05}])
@pytest.mark.parametrize("f", [tilted, "x^2 + 5y^2 + 3x y"])
def test_one_list_for_each_variable(f, rule, form):
    points = [np.array([3.0, 4.0])]
    for _ in range(8):
        points.append(points[-1] - 0.05 * slope(points[-1]))
    xs, ys = np.transpose(points).tolist()
    with pytest.raises(ValueError, match="one list for each variable"):
        gd.check_path(f, form([xs, ys]), **rule)
    assert gd.check_path(f, list(zip(xs, ys, strict=True)), **rule).ok


def test_equal_components_are_not_taken_for_one_list_for_each_variable():
    points = [np.ones(10) * (1 + 0.37 * i * i) for i in range(3)]
    check = gd.check_path(lambda x: x @ x, points, step_size=-0.05)
    assert not check.ok and "one list for each variable" not in check.hint
    with pytest.raises(ValueError, match="at least 2"):
        gd.check_path(lambda x: x @ x, [], step_size=-0.05)
