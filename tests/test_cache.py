"""Never stale, rarely recompiled."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdjax as gd
from gdjax._runtime import compiling

SETTING = 1.0


def slope_of(f, **options):
    """The gradient that a descent really used."""
    return float(gd.descend(f, np.zeros(2), step_size=1, steps=1, **options).x[0])


@jax.custom_jvp
def with_jvp(x):
    return x.sum()


with_jvp.defjvp(lambda x, dx: (with_jvp(*x), SETTING * dx[0].sum()))


@jax.custom_vjp
def with_vjp(x):
    return x.sum()


with_vjp.defvjp(lambda x: (x.sum(), None), lambda _, g: (SETTING * g * jnp.ones(2),))


class Model:
    __hash__ = None

    def __call__(self, x):
        return SETTING * x.sum()


READS_THE_GLOBAL = {
    "float": lambda x: SETTING * x.sum(),
    "numpy scalar": lambda x: np.float64(SETTING) * x.sum(),
    "numpy array": lambda x: (np.full(2, SETTING) * x).sum(),
    "jax array": lambda x: jnp.asarray([SETTING, 0.0]) @ x,
    "exponent": lambda x: ((x + 1) ** int(SETTING)).sum(),
    "index": lambda x: x[0] * jnp.arange(9.0)[int(SETTING)],
    "inner jit": lambda x: jax.jit(lambda y: (np.full(2, SETTING) * y).sum())(x),
    "large inner constant": lambda x: jax.jit(lambda y: (np.full(9999, SETTING) * y[0]).mean())(x),
    "cond": lambda x: jax.lax.cond(x[0] < 1, lambda: np.full(2, SETTING) @ x, lambda: 0.0),
    "scan": lambda x: jax.lax.scan(lambda c, a: (c + SETTING * a, None), 0.0, x)[0],
    "checkpoint": lambda x: jax.checkpoint(lambda y: np.full(2, SETTING) @ y)(x),
    "solve": lambda x: jnp.linalg.solve(np.eye(2) / SETTING, x).sum(),
    "custom jvp": lambda x: with_jvp(x),
    "custom vjp": lambda x: with_vjp(x),
    "custom jvp in a jit": lambda x: jax.jit(lambda y: with_jvp(y))(x),
    "callback": lambda x: x[0] * jax.pure_callback(lambda s=SETTING: np.float64(s), np.zeros(())),
    "unhashable object": Model(),
}


@pytest.mark.parametrize("name", READS_THE_GLOBAL)
def test_a_changed_global_changes_the_answer(name, monkeypatch):
    for value in (2.0, 3.0, 2.0):
        monkeypatch.setitem(globals(), "SETTING", value)
        assert slope_of(READS_THE_GLOBAL[name]) == pytest.approx(value)


@pytest.mark.parametrize("size", [2, 5000])
def test_an_array_changed_in_place(size, compilations):
    weights = np.ones(size)

    def f(x):
        return (weights * x[0]).mean()

    assert slope_of(f) == pytest.approx(1)
    weights[:] = 5
    with compilations() as count:
        assert slope_of(f) == pytest.approx(5)
    assert count == [0]


def test_gradients_and_schedules_are_read_afresh(monkeypatch):
    def gradient(x):
        return x + SETTING

    optimizer = optax.sgd(lambda count: SETTING)
    for value in (2.0, 3.0):
        monkeypatch.setitem(globals(), "SETTING", value)
        run = gd.descend(jnp.sum, [0], gradient=gradient, optimizer=optimizer, steps=1)
        assert run.x[0] == -value * value


def test_the_sign_of_zero_is_part_of_a_program():
    for zero, sign in ((0.0, 1), (-0.0, -1)):
        assert slope_of(lambda x, zero=zero: jnp.copysign(1, zero) * x.sum()) == sign


@pytest.mark.parametrize("make", [None, optax.adam, optax.rmsprop, lambda _: optax.lbfgs()])
def test_new_values_and_rewritten_functions_compile_nothing(make, compilations):
    def run(k):
        method = {"optimizer": make(0.125)} if make else {"step_size": -0.1 / k}
        return gd.descend(
            lambda x, a, b: jax.nn.softplus(x - a).sum() + b * (x @ x) / 7,
            [k, 2, 3],
            args=(np.full(3, k / 2), k / 3),
            steps=30 * k,
            tol=1e-3 / k,
            **method,
        )

    with compilations() as first:
        run(1)
    with compilations() as later:
        run(2)
        run(3)
    assert 1 <= first[0] <= 2
    assert later == [0]


def test_the_cache_lets_go_of_programs_and_data():
    data = np.ones(5000)
    slope_of(lambda x, data: (data * x[0]).sum() / 11, args=data)
    kernel = compiling._look_up(compiling.call, 1.0, {"marker": "oldest"})
    gone = [weakref.ref(data), weakref.ref(kernel)]
    del data, kernel
    for i in range(compiling.CACHED_PROGRAMS):
        compiling._look_up(compiling.call, 1.0, {"marker": i})
    gc.collect()
    assert [reference() for reference in gone] == [None, None]


def test_threads_do_not_share_answers():
    def job(k):
        weights = np.full(2, float(k))
        return slope_of(lambda x: (weights * x).sum() * (1 + k % 3))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(job, range(60))) == [k * (1 + k % 3) for k in range(60)]


@pytest.mark.parametrize(
    ("f", "argument", "slope"),
    [
        (lambda x, n: 10**-n * x.sum(), 3, 1e-3),
        (lambda x, n: 2.0 * 2**n * x.sum(), 64, 2.0**65),
        (lambda x, flag: (2 if flag is True else 7) * x.sum(), True, 2),
        (lambda x, a: (2 if isinstance(a, float) else 7) * x.sum(), 0.5, 2),
        (lambda x, n: jax.lax.fori_loop(0, n, lambda _, y: 2 * y, x).sum(), 3, 8),
    ],
)
def test_args_keep_their_python_meaning(f, argument, slope):
    assert slope_of(f, args=(argument,)) == pytest.approx(slope)


def test_an_int_that_is_used_as_a_number_compiles_once(compilations):
    slope_of(lambda x, n: (n * x).sum(), args=(2,))
    with compilations() as count:
        assert slope_of(lambda x, n: (n * x).sum(), args=(3,)) == 3
    assert count == [0]


def test_a_cached_program_whose_inner_array_has_changed_is_not_used():
    def weighted(w):
        return lambda x: jax.jit(lambda y: (w * y).sum())(x)

    first = np.full(2, 17.0)
    slope_of(weighted(first))
    first[:] = 5
    with jax.default_device(jax.devices()[0]):
        assert slope_of(weighted(np.full(2, 17.0))) == 17


def test_closed_over_data_is_not_kept():
    held = [np.ones(5000)]
    slope_of(lambda x: (held[0] * x[0]).sum() / 13)
    gone = weakref.ref(held.pop())
    gc.collect()
    assert gone() is None


def test_results_do_not_follow_the_callers_arrays():
    sizes, weights = np.array([-0.1, -0.4]), np.ones(2)
    grid = gd.sweep(gd.sum_of_squares, [3, 4], over={"step_size": sizes})
    check = gd.check_gradient(gd.sum_of_squares, sizes)
    methods = {"a": optax.sgd(0.1), "b": optax.sgd(0.1, 0.5)}
    race = gd.compare(lambda x: (weights * x * x).sum(), [3, 4], methods)
    sizes[:] = weights[:] = 0
    assert (grid.best["step_size"], check.x[1]) == (-0.4, -0.4)
    assert race.parting("a", "b").cause == "convention"


def test_a_scoped_precision_reaches_the_worker_threads():
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(False):
        over = {"learning_rate": np.linspace(0.1, 0.2, 5000)}
        grid = gd.sweep(gd.sum_of_squares, [3, 4], over=over, optimizer=optax.sgd, steps=1)
        run = gd.fit(
            lambda p, x: ((p - x) ** 2).mean(),
            0,
            np.ones(6),
            step_size=-0.25,
            epochs=1,
            batch_size=3,
        )
    assert (grid.x.dtype, grid.x[0, 0], run.x) == (np.float32, pytest.approx(2.4), 0.75)


EDITS = {
    "f": lambda k: {"f": lambda x: jnp.where(x > k, x**k, jax.nn.softplus(k * x)).sum() / (k + 4)},
    "a jitted f": lambda k: {"f": jax.jit(lambda x: jnp.sum((x - k) ** 4))},
    "scan": lambda k: {
        "f": lambda x: jax.lax.scan(
            lambda c, t: (c + k * jnp.sin(t * c), c @ c / k), x, np.linspace(0, k, 4), reverse=True
        )[1].sum()
    },
    "fori_loop": lambda k: {
        "f": lambda x: jax.lax.fori_loop(0, 2, lambda i, c: c + x[i] ** 2 * jnp.full(2, k)[i], 0)
    },
    "while_loop": lambda k: {
        "f": lambda x: jax.lax.while_loop(lambda c: c < 9 * k, lambda c: c * k, 1.0) * (x @ x) / 99
    },
    "switch in a scan": lambda k: {
        "f": lambda x: jax.lax.map(
            lambda i: jax.lax.switch(
                i, [lambda: k * x[0], lambda: k + 1, lambda: jnp.cos(x / k)[1]]
            ),
            np.arange(3),
        ).prod()
    },
    "checkpoint": lambda k: {"f": jax.checkpoint(lambda x: jnp.sum((x - k) ** 2))},
    "a wrapped optimizer": lambda k: {"optimizer": optax.apply_if_finite(optax.adam(k / 50), 3)},
    "formula": lambda k: {"f": f"(x - {k})^2 + {k} exp(y / {k})"},
    "optimizer": lambda k: {"optimizer": optax.adamw(k / 50, b1=k / 4, weight_decay=k / 9)},
    "schedule": lambda k: {
        "optimizer": optax.sgd(
            optax.warmup_cosine_decay_schedule(0, k / 99, int(4 * k), int(20 * k))
        )
    },
}


@pytest.mark.parametrize("name", EDITS)
def test_a_changed_number_compiles_nothing_and_is_never_stale(name, compilations):
    def given(k):
        return {"f": lambda x: jnp.sum(jnp.cosh(x)), "optimizer": optax.sgd(0.01)} | EDITS[name](k)

    gd.descend(x0=np.array([1.0, 3.0]), steps=9, **given(1.3))
    with compilations() as count:
        run = gd.descend(x0=np.array([1.0, 3.0]), steps=9, **given(2.6))
    f, optimizer = given(2.6).values()
    f = (lambda v: (v[0] - 2.6) ** 2 + 2.6 * jnp.exp(v[1] / 2.6)) if name == "formula" else f
    x = jnp.array([1.0, 3.0])
    state = optimizer.init(x)
    with jax.disable_jit():
        for _ in range(9):
            updates, state = optimizer.update(jax.grad(f)(x), state, x)
            x = x + updates
    assert count == [0]
    np.testing.assert_allclose(run.x, x, rtol=1e-7 if name == "schedule" else 1e-13)


def _with_rule(kind, in_value, in_rule):
    """f = Σ exp(in_value · x), whose own rule says that the slope is in_rule times the value."""
    if kind == "jvp":
        grow = jax.custom_jvp(lambda x: jnp.exp(in_value * x))
        grow.defjvp(lambda x, t: (grow(*x), in_rule * grow(*x) * t[0]))
    else:
        grow = jax.custom_vjp(lambda x: jnp.exp(in_value * x))
        grow.defvjp(lambda x: (grow(x),) * 2, lambda value, g: (in_rule * value * g,))
    return lambda x: grow(x).sum()


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
@pytest.mark.parametrize(("in_value", "in_rule"), [(1.3, 0.7), (0.4, 1.1), (0.6, 0.6)])
def test_a_number_in_a_custom_derivative(kind, in_value, in_rule, compilations):
    def results(f):
        grid = gd.sweep(f, x, over={"step_size": [-0.1, -0.2]}, steps=1)
        return gd.descend(f, x, step_size=-0.1, steps=1), grid.x[0], gd.curvature(f, x)

    x = np.array([0.2, 0.9])
    results(_with_rule(kind, 1.3, 1.1))
    with compilations() as count:
        run, cell, found = results(_with_rule(kind, in_value, in_rule))
    grown = np.exp(in_value * x)
    np.testing.assert_allclose(np.sort(found.eigenvalues), in_rule**2 * grown, rtol=1e-14)
    np.testing.assert_allclose([run.x, cell], [x - 0.1 * in_rule * grown] * 2, rtol=1e-14)
    assert (run.values[0], count) == (pytest.approx(grown.sum(), rel=1e-14), [0])


@pytest.mark.parametrize("kind", ["defjvp", "defjvps", "defvjp"])
@pytest.mark.parametrize("function", [jnp.floor, jnp.tanh, jax.nn.relu, jax.nn.softplus])
def test_a_users_rule_on_one_of_jaxs_functions_is_never_stale(function, kind):
    """Such as a straight-through estimator."""
    for slope in (1.5, 2.5):
        own = (jax.custom_vjp if kind == "defvjp" else jax.custom_jvp)(function)
        rules = {
            "defjvp": [lambda x, t, k=slope: (function(*x), k * t[0])],
            "defjvps": [lambda t, *_, k=slope: k * t],
            "defvjp": [lambda x: (function(x), None), lambda _, g, k=slope: (k * g,)],
        }
        getattr(own, kind)(*rules[kind])
        run = gd.descend(lambda x, own=own: own(x).sum(), np.ones(2), step_size=-1, steps=1)
        assert run.x.tolist() == [1 - slope] * 2
