import itertools
import json
import math
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from generated import SLIPS, Network, make_case, make_network
from oracles import peak_megabytes

import gdjax as gd
from gdjax import problems
from gdjax.display.json_data import as_plain
from gdjax.gradient_check import check_objective, difference_errors
from gdjax.objective import as_objective

bowl = gd.sum_of_squares


def in_numpy(function):
    return lambda x: function(np.asarray(x), np)


@pytest.mark.parametrize("correct", [True, False])
@pytest.mark.parametrize("seed", range(0, 180, 18))
def test_generated_functions_against_mpmath(seed, correct):
    for case in (make_case(seed + i, correct) for i in range(18)):
        check = gd.check_gradient(in_numpy(case.f), case.x, in_numpy(case.grad))
        assert check.verdict == ("correct" if correct else "wrong"), case.name
        if correct:
            assert (abs(check.estimate - case.exact) <= 5 * check.estimate_error).all(), case.name


@pytest.mark.parametrize("seed", range(1000, 1009))
def test_generated_functions_in_jax(seed):
    case = make_case(seed, correct=False)
    for gradient, verdict in ((case.grad, "wrong"), (case.true_grad, "correct")):
        check = gd.check_gradient(lambda x: case.f(x, jnp), case.x, lambda x, g=gradient: g(x, jnp))
        assert (check.verdict, check.autodiff_agrees) == (verdict, True)


@pytest.mark.parametrize("problem", problems.BY_NAME.values(), ids=problems.BY_NAME)
def test_every_problem_has_the_right_gradient_and_minima(problem):
    for point in (problem.start, *problem.minima):
        assert gd.check_gradient(problem, point, problem.gradient).ok
    for point in problem.minima:
        assert np.abs(problem.gradient(point)).max() < 1e-12


X = np.array([0.7, -1.3, 2.0, 0.4])


@pytest.mark.parametrize(
    ("gradient", "words"),
    [
        (lambda x: -np.cos(x), "sign is flipped"),
        (lambda x: np.cos(x) / 2, "too small by a constant factor of 2."),
        (lambda x: np.cos(x) * 37, "mean over 37 items"),
        (lambda x: np.cos(x) * 1.000002, "one part in 500,000"),
        (lambda x: np.cos(x)[[2, 1, 0, 3]], "x[0] and x[2] are swapped"),
        (lambda x: np.roll(np.cos(x), 1), "wrong order"),
        (lambda x: np.cos(x) + np.array([0, 0.123, 0, 0]), "Only one component is wrong, x[1]"),
        (lambda x: np.cos(x) - 0.003 * x, "proportional to x is missing: add 0.003·x"),
        (lambda x: np.cos(x) * np.sqrt(x) / np.sqrt(x), "not finite"),
        (lambda x: np.cos(2 * x), "No simple pattern"),
    ],
)
def test_the_hint_names_the_mistake(gradient, words):
    check = gd.check_gradient(lambda x: jnp.sin(x).sum(), X, gradient)
    assert check.verdict == "wrong"
    assert words in check.hint


@pytest.mark.parametrize("point", [[0, 0], [1e-200, 0], [1.2e-8, -3e-9]])
def test_a_factor_is_caught_at_a_minimum(point):
    assert "factor of 2" in gd.check_gradient(bowl, point, lambda v: v).hint
    assert gd.check_gradient(bowl, point, lambda v: 2 * v).ok


@pytest.mark.parametrize(
    ("f", "x", "slope", "cause"),
    [
        (lambda x: jnp.linalg.norm(x) ** 2, [0, 0], lambda x: 2 * x, "NaN"),
        (
            lambda x: jnp.where(x < 1, x, jnp.sqrt(x)),
            0,
            lambda x: 1.0 if x < 1 else 0.5 / x**0.5,
            "NaN",
        ),
        (lambda x: x * jax.lax.stop_gradient(x), 3, lambda x: 2 * x, "stop_gradient"),
        (lambda x: jax.nn.relu(x) - jax.nn.relu(-x), 0, lambda x: 1.0, "switch point"),
    ],
)
def test_when_jax_grad_is_the_one_that_is_off(f, x, slope, cause):
    check = gd.check_gradient(f, x, slope)
    assert (check.verdict, check.autodiff_agrees) == ("correct", False)
    assert cause in check.hint
    alone = gd.check_gradient(f, x)
    assert (alone.verdict, alone.manual, alone.autodiff_agrees) == ("wrong", None, False)


@pytest.mark.parametrize("at", [0.0, 1.5])
@pytest.mark.parametrize(
    ("slope", "verdict"), [(-1, "kink"), (0.3, "kink"), (1, "kink"), (2, "wrong")]
)
def test_kinks(at, slope, verdict):
    check = gd.check_gradient(
        lambda x: abs(x - at) + 5, at, lambda x: jnp.where(x == at, slope, jnp.sign(x - at))
    )
    assert check.verdict == verdict
    assert (check.left_slope, check.right_slope) == pytest.approx((-1, 1))


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: jax.nn.relu(x).sum(), [0, 1]),
        (lambda x: jax.nn.relu(x).sum(), np.arange(-50, 50)),
        (jnp.max, [2, 2, 1]),
        (jnp.linalg.norm, [0, 0]),
        (lambda x: jnp.sqrt(abs(x)), 0),
        (jnp.floor, 1),
        (lambda x: jnp.maximum(jnp.min(x), 0), [0, 0]),
    ],
)
def test_corners_cusps_and_jumps(f, x):
    assert gd.check_gradient(f, x).verdict == "kink"


def test_a_kink_does_not_excuse_another_component():
    check = gd.check_gradient(lambda x: abs(x[0]) + x[1] ** 2, [0, 1], lambda x: [0, x[1]])
    assert (check.verdict, check.worst) == ("wrong", "x[1]")


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: 1 - np.cos(x), 1e-9, np.sin),
        (lambda x: np.log(1 + x**4), 1e-5, lambda x: 4 * x**3 / (1 + x**4)),
        (np.tanh, 12.0, lambda x: 1 - np.tanh(x) ** 2),
        (math.log, 1e-200, lambda x: 1 / x),
        (math.exp, 300.0, math.exp),
        (lambda x: np.exp(100 * x), 0.1, lambda x: 100 * np.exp(100 * x)),
        (lambda x: abs(x) ** 1.5, 0.0, lambda x: 1.5 * np.sign(x) * abs(x) ** 0.5),
        (lambda x: x + math.sqrt(x) ** 5, 0.0, lambda x: 1 + 2.5 * math.sqrt(x) ** 3),
        (np.sin, 1e6, np.cos),
        (lambda x: float(np.sin(np.float32(x))), 0.7, lambda x: float(np.cos(np.float32(x)))),
        (np.sin, 0.7, lambda x: np.cos(x).astype(np.float32)),
    ],
)
def test_hard_ground(f, x, slope):
    assert gd.check_gradient(f, x, slope).verdict == "correct"
    assert gd.check_gradient(f, x, lambda x: slope(x) / 2).verdict == "wrong"


def test_float32():
    def only_float32(x):
        return jax.lax.mul(jnp.sin(x), jnp.full(4, 3, jnp.float32)).sum()

    x = X.astype(np.float32)
    for f in (lambda x: 3 * jnp.sin(x).sum(), only_float32):
        assert gd.check_gradient(f, x, lambda x: 3 * jnp.cos(x)).ok
        assert gd.check_gradient(f, x, lambda x: 3.03 * jnp.cos(x)).verdict == "wrong"
    overflowing = gd.check_gradient(lambda x: 1 / (1 + jnp.exp(-x)) + x, np.float32(-100))
    assert overflowing.autodiff_agrees is False


@pytest.mark.parametrize("x", [[3, 4], [1000.0, 0.5]])
@pytest.mark.parametrize("library", [jnp, np])
def test_a_change_lost_under_an_offset(x, library):
    check = gd.check_gradient(lambda x: 1e16 + library.sin(x).sum(), x, library.cos)
    assert check.verdict == "inconclusive"
    assert "offset" in check.hint


def test_outside_the_domain_and_on_a_flat():
    assert "domain" in gd.check_gradient(jnp.log, -1).hint
    assert "constant" in gd.check_gradient(lambda x: 5 + jax.nn.relu(x).sum(), [-3, -4]).hint
    assert gd.check_gradient(lambda x: 5 + 0 * x, 1, lambda x: 0.01).verdict == "wrong"


def test_pytrees_args_and_integers():
    def f(p, scale):
        return scale * (jnp.sum(p["w"] ** 2) + p["b"] ** 3)

    def gradient(p, scale):
        return {"w": (2 * scale * p["w"]).at[1, 0].set(0), "b": 3 * scale * p["b"] ** 2}

    check = gd.check_gradient(f, {"w": [[1, 2], [3, 4]], "b": 2}, gradient, args=(5,))
    check = pickle.loads(pickle.dumps(check))
    assert check.worst == "x['w'][1, 0]"
    assert check.estimate["b"] == pytest.approx(60)


def test_plain_python_has_no_autodiff_and_says_why():
    check = gd.check_gradient(
        lambda v: sum(math.log(a) for a in v), [1e-7, 2], lambda v: [1 / a for a in v]
    )
    assert (check.ok, check.autodiff, check.autodiff_agrees) == (True, None, None)
    assert "`math`" in check.autodiff_absent
    assert gd.check_gradient(math.sin, 1).verdict == "inconclusive"


def test_a_function_that_changes_its_input_changes_nothing():
    def f(x):
        x[0] += 1
        return (x**2).sum()

    x = np.array([1.0, 2.0])
    assert gd.check_gradient(f, x, lambda x: 2 * (x + np.array([1, 0]))).ok
    assert x.tolist() == [1, 2]


def test_bad_input():
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(3,\)"):
        gd.check_gradient(bowl, [1, 2, 3], lambda v: 2 * v[:, None])
    with pytest.raises(ValueError, match="scalar"):
        gd.check_gradient(lambda v: v, [1, 2], lambda v: [1, 1])


@pytest.mark.parametrize("library", [jnp, np])
def test_one_bad_component_among_many(library):
    x = np.random.default_rng(0).normal(size=20_000)
    factors = np.where(np.arange(x.size) == 12_345, 1.01, 1)

    def f(x):
        return library.sum(library.sin(x))

    assert gd.check_gradient(f, x, lambda x: factors * np.cos(x)).worst == "x[12345]"
    check = gd.check_gradient(f, x, np.cos)
    assert check.ok
    assert "of 20,000 components" in check.coverage


@pytest.mark.linux
def test_a_million_parameters():
    code = """
import gdjax as gd, numpy as np
x = np.random.default_rng(0).normal(size=10**6)
assert gd.check_gradient(gd.sum_of_squares, x, gd.sum_of_squares_gradient).ok"""
    assert peak_megabytes(code) < 1000


def sines(x):
    return np.sin(x).sum()


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def test_formulas():
    assert gd.check_gradient("x^2 + 5y^2", [1, 2], "2x, 10y").ok
    assert gd.check_gradient("x^2 + 5y^2", [1, 2], "2x, 5y").worst == "x[1]"


def test_jax_code_that_does_not_trace_or_has_no_reverse_mode():
    check = gd.check_gradient(lambda x: jnp.sin(x).sum() if x[0] > 0 else 0.0, X)
    assert check.ok and check.autodiff == pytest.approx(np.cos(X))

    def doubled(x):
        return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, 2 * s[1]), (0, x))[1]

    assert gd.check_gradient(doubled, 1.0, lambda x: 8.0).ok
    assert "while_loop" in gd.check_gradient(doubled, 1.0).autodiff_absent


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, np.random.default_rng(0).random, lambda n: np.random.default_rng().random(n)],
)
@pytest.mark.parametrize("gradient", [None, np.cos])
def test_a_random_function_is_inconclusive(draw, gradient):
    check = gd.check_gradient(lambda x: np.sum(np.sin(x) * draw(4)), X, gradient)
    assert check.verdict == check.leaves["x"].verdict == "inconclusive"
    assert "f is random" in check.hint and "Fix the draw" in repr(check).replace("\n", " ")


def test_a_fixed_draw_is_checked_and_the_generator_is_put_back():
    def mask():
        np.random.seed(0)
        return np.random.rand(4) > 0.6

    np.random.seed(5)
    assert gd.check_gradient(lambda x: np.sin(x) @ mask(), X, lambda x: np.cos(x) * mask()).ok
    assert np.random.rand() == np.random.RandomState(5).rand()


def test_a_gradient_that_changes_from_call_to_call():
    total, random = np.zeros(4), np.random.default_rng(0)
    check = gd.check_gradient(sines, X, lambda x: np.add(total, np.cos(x), out=total))
    assert (check.verdict, total.any()) == ("wrong", False) and "never reset" in check.hint
    check = gd.check_gradient(sines, X, lambda x: np.cos(x) + random.normal(size=4))
    assert check.verdict == "inconclusive" and "gradient is random" in check.hint


@pytest.mark.parametrize(
    ("backward", "verdict", "words"),
    [
        (lambda x, u: softmax(x) * (u - u @ softmax(x)), "correct", "matches"),
        (lambda x, u: 0 * x, "wrong", "all zeros"),
        (lambda x, u: u * softmax(x) * (1 - softmax(x)), "wrong", "Worst"),
        (lambda x, u: softmax(x) * (1 - softmax(x)), "wrong", "does not use its upstream"),
    ],
)
def test_a_layer_with_its_backward_pass(backward, verdict, words):
    check = gd.check_gradient(softmax, X, backward=backward)
    assert check.verdict == verdict and words in check.hint


def test_layers_as_people_write_them():
    class Tanh:
        def forward(self, x):
            self.output = np.tanh(x)
            return self.output

        def backward(self, upstream):
            upstream *= 1 - self.output**2
            return upstream

    def on_lists(v, upstream):
        return [u / a for u, a in zip(upstream, v, strict=True)]

    def all_pairs(x, upstream):
        return (2 * upstream * (x[:, None] - X)).sum(axis=1)

    layer = Tanh()
    assert gd.check_gradient(layer.forward, X, backward=lambda x, u: layer.backward(u)).ok
    assert gd.check_gradient(lambda v: [math.log(a) for a in v], [2, 3], backward=on_lists).ok
    assert gd.check_gradient(lambda x: (x[:, None] - X) ** 2, X + 1, backward=all_pairs).ok
    assert gd.check_gradient(lambda x: np.sin(x).sum(keepdims=True), X, np.cos).ok
    one_sign = gd.check_gradient(np.sin, 0.3, backward=lambda x, u: abs(u) * np.cos(x))
    assert one_sign.verdict == "wrong"


@pytest.mark.parametrize("factor", [1, 2])
def test_a_custom_vjp(factor):
    sine = jax.custom_vjp(lambda x: jnp.sin(x))
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, u: (factor * u * jnp.cos(x),))
    check = gd.check_gradient(sine, X)
    assert (check.ok, "custom derivative rule" in check.hint) == (factor == 1, factor == 2)


@pytest.mark.torch
@pytest.mark.parametrize("factor", [3, 1])
def test_a_torch_function(factor):
    import torch

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, upstream):
            return factor * upstream * context.saved_tensors[0] ** 2

    x, matrix = torch.tensor([0.7, -1.3, 2.0]), torch.ones(2, 3)
    for f in (Cube.apply, lambda x: matrix @ Cube.apply(x)):
        check = gd.check_gradient(f, x)
        assert (check.ok, "factor of 3" in check.hint) == (factor == 3, factor == 1)
        assert "torch.autograd" in repr(check) and "widened" in check.coverage


@pytest.mark.parametrize(
    "f",
    [
        lambda x: softmax(x).sum(),
        lambda x: ((x - x.mean()) / np.std(x)).sum(),
        lambda x: np.sum(np.sin(x) ** 2 + np.cos(x) ** 2),
        lambda x: 0.0,
    ],
)
def test_a_constant_function_is_no_pass(f):
    check = gd.check_gradient(f, X, lambda x: 0 * x)
    assert check.verdict == "inconclusive" and "f is constant" in check.hint


def test_a_leaf_that_f_ignores_is_no_pass():
    check = gd.check_gradient(lambda p: p["a"] ** 2, {"a": 1.3, "b": 2})
    assert (check.ok, check.leaves["a"].ok, check.leaves["b"].verdict) == (
        True,
        True,
        "inconclusive",
    )


@pytest.mark.parametrize("slip", [None, *SLIPS])
@pytest.mark.parametrize("seed", range(4))
def test_generated_backward_passes(seed, slip):
    network = make_network(seed, slip)
    check = gd.check_gradient(network.f, network.x, network.gradient)
    assert network.is_explained_by(check), check


@pytest.mark.parametrize("sizes", [[3, 4, 4, 2], [60, 40, 40, 3]])
def test_each_wrong_leaf_is_named_and_shown_first(sizes):
    network = Network(0, sizes, "tanh", "softmax", "columns")

    def gradient(x):
        found = network.gradient(x)
        return found | {"dW2": 2 * found["dW2"], "db1": 4 * found["db1"], "dA0": 0}

    check = pickle.loads(pickle.dumps(gd.check_gradient(network.f, network.x, gradient)))
    assert [name for name, leaf in check.leaves.items() if not leaf.ok] == ["W2", "b1"]
    assert "factor of 2" in check.leaves["W2"].hint and "factor of 4" in check.leaves["b1"].hint
    assert "factor of 2" in check.hint and "factor of 4" in check.hint
    assert [row.split()[0] for row in repr(check).splitlines()[3:5]] == ["W2", "b1"]
    assert json.loads(json.dumps(as_plain(check)))["leaves"]["b1"]["verdict"] == "wrong"


def test_a_lone_fault_is_found_in_each_large_leaf():
    x = {name: np.random.default_rng(0).normal(size=3000) for name in "abc"}
    spoiled = np.where(np.arange(3000) == 1234, 1.5, 1)
    check = gd.check_gradient(
        lambda x: sum(map(sines, x.values())),
        x,
        lambda x: {name: np.cos(a) * (1 if name == "b" else spoiled) for name, a in x.items()},
    )
    assert {name: leaf.ok for name, leaf in check.leaves.items()} == {"a": 0, "c": 0, "b": 1}
    assert "x['c'][1234]" in check.leaves["c"].hint


@pytest.mark.parametrize("slip", [None, "no slope"])
def test_a_network_takes_few_calls(slip):
    network, calls = (
        Network(1, [10, 24, 24, 14], "relu", "softmax", "keys", slip),
        itertools.count(),
    )

    def counted(x, count=calls.__next__):  # the check puts a list back, but cannot rewind this
        count()
        return network.f(x)

    assert network.is_explained_by(gd.check_gradient(counted, network.x, network.gradient))
    assert 4 * 1214 < next(calls) < 12 * 1214


@pytest.mark.parametrize("seed", range(2))
def test_relus_that_switch_within_a_float32_step_are_no_mistake(seed):
    network = Network(seed, [10, 16, 16, 4], "relu", "softmax", "keys", rows=32)

    def f(x):
        if x["b1"].dtype != np.float32:
            raise TypeError("It takes only float32.")
        return np.float32(network.f(x))

    x = {name: leaf.astype(np.float32) for name, leaf in network.x.items()}
    check = gd.check_gradient(f, x, network.gradient)
    assert check.verdict != "wrong" and "ran in float32" in check.coverage
    assert check.leaves["W2"].ok and check.leaves["W3"].ok


def test_an_equinox_model():
    import equinox as eqx

    def loss(model):
        return jnp.sum(model(X) ** 2)

    def doubled(model):
        found = eqx.filter_grad(loss)(model)
        return eqx.tree_at(lambda a: a.layers[0].weight, found, replace_fn=lambda w: 2 * w)

    check = gd.check_gradient(
        loss, eqx.nn.MLP(4, 2, 3, 1, jnp.tanh, key=jax.random.key(0)), doubled
    )
    assert [name for name, leaf in check.leaves.items() if not leaf.ok] == ["layers.0.weight"]


def test_a_flax_model_with_its_own_gradient():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind the newest JAX

    def loss(model):
        return jnp.sum(model(X) ** 2)

    assert gd.check_gradient(loss, nnx.Linear(4, 2, rngs=nnx.Rngs(0)), nnx.grad(loss)).ok


@pytest.mark.parametrize(
    ("x", "gradient", "words"),
    [
        ([3, 4, 5], lambda v: gd.estimate_gradient(bowl, v), "forward difference with h = 0.0001"),
        ([0, 0], lambda v: gd.estimate_gradient(bowl, v, 0.003), "difference with h = 0.003"),
        ([3, 4], lambda v: [0.0, 0.0], "all zeros"),
        ([3.0, 4.0], lambda v: (2 * np.array(v)).astype(int), "held in integers"),
        ([3.3, 4.1], lambda v: np.trunc(2 * np.array(v)), "held in integers"),
    ],
)
def test_gradients_that_are_no_formula(x, gradient, words):
    check = gd.check_gradient(bowl, x, gradient)
    assert check.verdict == "wrong" and words in check.hint


def test_integers_in_x_are_not_hidden():
    def gradient(x):
        found = np.zeros_like(x)
        found[:] = np.cos(x)
        return found

    for x, verdict in ((np.array([1, 3]), "wrong"), ([1, 3], "correct")):
        check = gd.check_gradient(sines, x, gradient)
        assert check.verdict == verdict and "held in integers" in check.hint
    assert "integers" not in gd.check_gradient(bowl, np.array([1, 3]), lambda x: 2 * x).hint


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"gradient": lambda p: {"slopes": p["W"]}}, "under the keys of x: 'W'"),
        ({"gradient": lambda p: {"dW": p["W"].T}}, "W is transposed"),
        ({"gradient": lambda p: None}, "return statement"),
        ({"backward": lambda upstream: upstream}, "must take x, then the upstream"),
        ({"gradient": abs, "backward": lambda p, upstream: p}, "not both"),
    ],
)
def test_a_gradient_in_the_wrong_form(given, words):
    with pytest.raises((ValueError, TypeError), match=words):
        gd.check_gradient(lambda p: sines(p["W"]), {"W": np.ones((2, 3))}, **given)


def test_a_new_number_compiles_nothing(compilations):
    def check(k):
        return gd.check_gradient(lambda x: jnp.sin(k * x).sum(), X, lambda x: k * jnp.cos(k * x))

    check(1.5)
    with compilations() as count:
        assert check(2.5).estimate == pytest.approx(2.5 * np.cos(2.5 * X))
    assert count == [0]


def test_without_64_bit_mode():
    code = """
import gdjax as gd, numpy as np
for offset, factor in ((0, 1), (0, 2), (1e8, 1)):
    c = gd.check_gradient(lambda x: offset + np.sin(x).sum(), [1, 2], lambda x: factor * np.cos(x))
    print(c.verdict, "ran in float32" in c.coverage, "JAX_ENABLE_X64=1" in c.hint)"""
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.splitlines() == ["correct True False", "wrong True False", "inconclusive True True"]


@pytest.mark.parametrize("maximize", [False, True])
def test_a_ready_objective_is_checked_in_the_users_own_terms(maximize):
    objective = as_objective(sines, np.zeros(4), np.cos, maximize=maximize)
    check = check_objective(objective, X)
    assert check.ok and check.estimate == pytest.approx(np.cos(X))


def test_the_errors_of_differences():
    steps, forward, central = difference_errors(lambda x: x**3, 2.0)
    long = steps > 1e-3
    assert forward[long] == pytest.approx(6 * steps[long] + steps[long] ** 2)
    assert central[long] == pytest.approx(steps[long] ** 2, rel=1e-4)


@pytest.mark.parametrize("size", [1e9, 1e11, 1e13, 1e15, 1e17])
def test_a_ripple_too_fine_for_the_steps_does_not_convict_a_right_gradient(size):
    random = np.random.default_rng(0)
    for _ in range(5):
        x = random.normal(size=2)
        far_out = gd.check_gradient(lambda x: np.sum(np.sin(x)), size * x, np.cos)
        fast = gd.check_gradient(
            lambda x: np.sum(x * x + np.sin(size * x)),
            x,
            lambda x: 2 * x + size * np.cos(size * x),
        )
        for check in (far_out, fast):
            assert check.verdict == "correct" if size <= 1e11 else check.verdict != "wrong"


@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        ("x^3 + y^2", [1, 1], "3x, 2"),
        ("x^2", 2, "x^2"),
        ("x y^2", [3, 3], "x^2, 2x y"),
        ("x^3", 2, "3x"),
    ],
)
def test_round_numbers_do_not_flatter_a_wrong_formula(f, x, gradient):
    check = gd.check_gradient(f, x, gradient)
    assert (check.verdict, bool(check)) == ("wrong", False)
    assert "constant factor" not in check.hint


@pytest.mark.parametrize("unit", [1, 1e3, 1e7])
def test_zero_weights_on_unscaled_data(unit):
    X, y = np.array([[1.4, 0.3], [1.6, 0.3], [1.7, 0.4], [1.1, 0.3]]) * unit, np.array([0, 1, 1, 0])

    def loss(w):
        p = np.clip(1 / (1 + np.exp(-X @ w)), 1e-15, 1 - 1e-15)
        return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))

    def gradient(w):
        return X.T @ (1 / (1 + np.exp(-X @ w)) - y) / 4

    assert gd.check_gradient(loss, np.zeros(2), gradient)
    assert "flipped" in gd.check_gradient(loss, np.zeros(2), lambda w: -gradient(w)).hint


def within_0_and_1(p):
    assert 0 < p < 1
    return math.log(p)


@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        (lambda x: -math.log(max(x - 20, 1e-12)), 21, lambda x: -1 / (x - 20)),
        (lambda x: abs(x - 29), 30, lambda x: 1),
        ("x^2 + y^2", [3, 4], "6, 8"),
        (within_0_and_1, 0.3, lambda p: 1 / p),
    ],
)
def test_a_gradient_need_only_be_right_near_x(f, x, gradient):
    assert gd.check_gradient(f, x, gradient)
