"""Each slip gets the right answer or a refusal, in every function. Correct code still runs."""

import itertools
import math
import random
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdjax as gd

x = np.linspace(0, 1, 200)
y = 2 * x + 1
column, labels = y[:, None], (y > 2).astype(float)[:, None]
EVERY_FUNCTION = [
    lambda f, start: gd.descend(f, start, step_size=-0.1, steps=2),
    lambda f, start: gd.diagnose(f, start, step_size=-0.1, steps=2),
    lambda f, start: gd.sweep(f, start, over={"step_size": [-0.1]}, steps=2),
    lambda f, start: gd.compare(f, start, {"a": -0.1}, steps=2),
    gd.check_gradient,
    gd.curvature,
    gd.estimate_gradient,
]


def in_a_loop(w, m):
    return m.mean(
        ((jnp if m is jnp else np).array([w[0] * t + w[1] for t in x[:9]]) - column[:9]) ** 2
    )


def converted_first(w, m):
    w = np.asarray(w, float) if m is np else w
    return m.mean(m.abs(np.column_stack([x, x**2]) @ w - column))


def filled_in(w, _):
    predictions = np.zeros(200)
    predictions[:] = w[0] * x + w[1]
    return np.mean(np.cosh(predictions - column))


SLIPS = {
    "difference": lambda w, m: m.mean(m.square(w[0] * x + w[1] - y[:, None])),
    "column first": lambda w, m: m.mean(m.square(x[:, None] * w[0] + w[1] - y)),
    "ratio": lambda w, m: m.mean(m.log((w[0] * x + w[1]) / column) ** 2),
    "where": lambda w, m: -m.mean(m.where(labels == 1, m.tanh(w[0] * x), 1 - m.tanh(w[1] * x))),
    "product": lambda w, m: -m.sum(labels * m.tanh(w[0] * x + w[1])),
    "maximum": lambda w, m: m.maximum(m.sin(w[0] * x), column).sum(axis=1).mean(),
    "parameters": lambda w, m: m.sum(m.square((jnp if m is jnp else np).asarray(w) - column[:2])),
    "loop": in_a_loop,
    "dot": lambda w, m: m.mean(m.cosh(m.column_stack([x, x**2]).dot(w) - column)),
    "filled in": filled_in,
    "absolute": lambda w, m: m.mean(m.abs(m.stack([w[0], w[1]]) - column[:2])),
    "labels": lambda w, m: m.tanh(x[:, None] * w)[np.arange(200), labels.astype(int)].mean(),
    "one hot": lambda w, m: (m.tanh(x[:, None] * w) * np.eye(2)[labels.astype(int)]).sum(),
    "converted": converted_first,
    "library": lambda w, m: jax.scipy.stats.norm.logpdf(column, w[0] * x, w[1]).sum(),
    "jitted": lambda w, m: jax.jit(lambda p, t: jnp.mean((p - t) ** 2))(w[0] * x, column),
    "with an if": lambda w, m: m.mean(m.square(w[0] * x - column)) if w[1] > 0 else 0.0,
}


@pytest.mark.parametrize("library", [jnp, np])
@pytest.mark.parametrize("name", SLIPS)
def test_a_column_against_a_row_is_refused(name, library):
    for call in EVERY_FUNCTION:
        with pytest.raises(ValueError, match="every row with every other"):
            call(lambda w: SLIPS[name](w, library), [1.0, 0.5])


MEANT = {
    "distances": lambda w, m: m.sum(m.exp(-m.square(w[:, None] - w))),
    "kernel": lambda w, m: m.sum(m.square(m.exp(-((x[:5, None] - x[:5]) ** 2) / w[0]) @ w - y[:5])),
    "centres": lambda w, m: m.sum(m.square(m.exp(-m.square(x[:5, None] - w)).sum(1) - y[:5])),
    "clusters": lambda w, m: m.square(x[:5, None] - w).min(axis=1).sum(),
    "written out": lambda w, m: m.mean(m.square((w * x[:5])[None, :] - y[:5, None])),
    "outer": lambda w, m: m.sum(m.outer(w * x[:5], y[:5]) ** 2),
    "one layer": lambda w, m: m.mean(m.square(m.tanh(x[:5, None] * w + w) @ w - y[:5])),
    "ranking": lambda w, m: m.sum(m.exp((w * x[:5])[:, None] - w * x[:5]) * (y[:5, None] < y[:5])),
    "vectors": lambda w, m: m.square(m.stack([w, w], 1)[:, None] - m.stack([w, w], 1)).sum(),
    "picked": lambda w, m: m.outer(w, x[:5])[np.arange(5)[:, None], np.arange(5)].sum(),
    "density": lambda w, m: m.mean(m.exp(-m.square((w * x[:5])[:, None] - y[:5]))),
    "nearest": lambda w, m: m.square((np.eye(5) + w)[:, None] - np.eye(5)).sum(-1).min(1).sum(),
    "columns": lambda w, m: m.mean(m.square(w[0] * x[:, None] - column)),
    "vmap": lambda w, m: jax.vmap(lambda p: jnp.sum((p - y[:5]) ** 2))(w * x[:5]).sum(),
}


@pytest.mark.parametrize("library", [jnp, np])
@pytest.mark.parametrize("name", MEANT)
def test_a_pairing_that_is_meant_runs(name, library):
    start = np.linspace(0.5, 1, 5)
    run = gd.descend(lambda w: MEANT[name](w, library), start, step_size=-1e-3, steps=1)
    assert run.values[0] == pytest.approx(float(MEANT[name](start, library)))


groups = np.array([1, 2, 3, 3])
PAST_THE_END = {
    "constant": lambda w: w[3] ** 2,
    "vmap": lambda w: jax.vmap(lambda i: jnp.asarray(w)[i])(groups).sum(),
    "cond": lambda w: jax.lax.cond(w[0] > 0, lambda v: v[3], jnp.sum, w),
    "not hidden": lambda w: jnp.where(groups > 0, jnp.asarray(w)[groups], 0).sum(),
    "array": lambda w: jnp.sum(w[groups] ** 2),
    "negative": lambda w: jnp.sum(w[-groups - 1] ** 2),
    "numpy": lambda w: np.sum(np.square(w[groups])),
    "computed": lambda w: jnp.exp(w)[jnp.arange(3) + 1].sum(),
    "take": lambda w: jnp.take(w, groups).sum(),
    "rows": lambda w: jnp.tile(w, (4, 1))[jnp.arange(4), groups].sum(),
    "optax": lambda w: optax.softmax_cross_entropy_with_integer_labels(
        jnp.tile(w, (4, 1)), groups
    ).sum(),
    "one hot": lambda w: (jax.nn.one_hot(groups, 3) @ w).sum(),
    "scatter": lambda w: jnp.zeros(3).at[groups].add(w[0]).sum(),
    "loop": lambda w: jax.lax.fori_loop(0, 3, lambda i, total: total + w[i + 1], 0.0),
    "scan": lambda w: jax.lax.scan(lambda total, i: (total + w[i], None), 0.0, groups)[0],
    "jitted": lambda w: jax.jit(lambda w, g: w[g].sum())(w, groups),
    "with an if": lambda w: jnp.exp(w)[groups].sum() if w[0] > 0 else 0.0,
}


@pytest.mark.parametrize("name", PAST_THE_END)
def test_an_index_past_the_end_is_refused(name):
    for call in EVERY_FUNCTION:
        with pytest.raises(ValueError, match=r"index (3|-4) of an axis of length 3"):
            call(PAST_THE_END[name], np.ones(3))


def test_an_index_in_args_or_data_is_checked():
    def loss(w, g):
        return jnp.sum(w[g] ** 2)

    with pytest.raises(ValueError, match="count from 0"):
        gd.descend(loss, np.ones(3), args=3, step_size=-0.1)
    for data, validation in ((groups, None), (groups - 1, groups)):
        with pytest.raises(ValueError, match="count from 0"):
            gd.fit(
                loss,
                np.ones(3),
                data,
                step_size=-0.1,
                epochs=1,
                batch_size=2,
                validation=validation,
            )


@pytest.mark.parametrize(
    "f",
    [
        lambda w: w[groups - 1].sum() + w[-3] + w[-groups].sum(),
        lambda w: w.at[groups].get(mode="clip").sum(),
        lambda w: w.at[groups].get(mode="fill", fill_value=0).sum(),
        lambda w: jnp.zeros(3).at[groups].add(w[0], mode="drop").sum(),
        lambda w: jnp.where(groups < 3, w[groups], 0).sum(),
        lambda w: jnp.interp(np.array([-5.0, 9.0]), np.arange(3.0), w).sum(),
        lambda w: w[jnp.argmax(w)] + jnp.sort(w)[1] + jnp.repeat(w, np.array([1, 0, 2])).sum(),
        lambda w: jax.lax.fori_loop(0, 2, lambda i, total: total + w[i + 1], 0.0),
        lambda w: w[jax.random.choice(jax.random.key(0), 3, (4,))].sum(),
    ],
)
def test_correct_indices_run(f):
    run = gd.descend(f, np.arange(3.0), step_size=-0.1, steps=1)
    assert run.compiled and run.values[0] == f(jnp.arange(3.0))


CENTRE = 1.0


def squared(v):
    return jnp.sum((v - CENTRE) ** 2)


def add_squared(*inputs):
    return squared(inputs[1][0]), inputs[1][1]


def scanned(total, v):
    return total + squared(v), None


def looped(_, v):
    return v * 0 + squared(v)


jitted, checkpointed = jax.jit(squared), jax.checkpoint(squared)
REMEMBERED = {
    "jit": jitted,
    "jit inside": lambda v: 0 + jitted(v),
    "checkpoint": checkpointed,
    "scan": lambda v: jax.lax.scan(scanned, 0.0, v)[0],
    "cond": lambda v: jax.lax.cond(v[0] < 99, squared, jnp.sum, v),
    "fori_loop": lambda v: jax.lax.fori_loop(0, 1, looped, v)[0],
    "untraced checkpoint": lambda v: float(checkpointed(v)),
    "untraced": lambda v: math.sqrt(jitted(v)) ** 2,
}


@pytest.mark.parametrize("name", REMEMBERED)
def test_globals_are_never_stale(name, monkeypatch):
    for centre in (1.0, 5.0):
        monkeypatch.setitem(globals(), "CENTRE", centre)
        REMEMBERED[name](jnp.zeros(1))  # JAX now remembers it
        run = gd.descend(REMEMBERED[name], np.zeros(1), step_size=-0.5, steps=1)
        assert run.x[0] == pytest.approx(centre)


noisy_y = y + np.random.default_rng(0).normal(size=200)
generator, turns = np.random.default_rng(0), [0]
cycle = itertools.cycle(range(0, 200, 4))


def next_rows():
    turns[0] += 1
    return np.arange(turns[0] % 50, 200, 50)


class Sampler:
    generator = np.random.default_rng(1)

    @classmethod
    def rows(cls):
        return cls.generator.integers(200, size=4)


settings = types.SimpleNamespace(generator=np.random.default_rng(2))
DRAWS = {
    "class": Sampler().rows,
    "namespace": lambda: settings.generator.integers(200, size=4),
    "np.random": lambda: np.random.choice(200, 4),
    "random": lambda: np.array(random.sample(range(200), 4)),
    "generator": lambda: generator.integers(200, size=4),
    "counter": next_rows,
    "iterator": lambda: (next(cycle) * 37 + np.arange(4) * 50) % 200,
    "fresh": lambda: np.random.default_rng().integers(200, size=4),
}


@pytest.mark.parametrize("library", [jnp, np])
@pytest.mark.parametrize("name", DRAWS)
def test_a_random_function_draws_again_at_each_step(name, library):
    def loss(w):
        rows = DRAWS[name]()
        return library.mean((w[0] * x[rows] + w[1] - noisy_y[rows]) ** 2)

    run = gd.descend(loss, [0, 0], step_size=-0.1, steps=200)
    assert (run.status, run.compiled) == ("unfinished", False)
    assert len(set(run.values.tolist())) == 201
    assert run.path[100:].mean(axis=0) @ [0.5, 1] == pytest.approx(noisy_y.mean(), abs=0.35)


def test_a_seeded_run_draws_what_the_users_own_loop_does():
    def gradient(w):
        i = random.randrange(200)
        error = w[0] * x[i] + w[1] - noisy_y[i]
        return [2 * error * x[i], 2 * error]

    random.seed(3)
    w = [0.0, 0.0]
    for _ in range(50):
        w = [a + -0.1 * g for a, g in zip(w, gradient(w), strict=True)]
    random.seed(3)
    run = gd.descend(lambda w: w[0], [0, 0], gradient=gradient, step_size=-0.1, steps=50)
    assert run.x.tolist() == w


def test_a_function_that_keeps_a_list_gets_numbers_in_it():
    seen = []

    def f(v):
        seen.append(v[0])
        return v[0] ** 2

    run = gd.descend(f, [1], gradient=lambda v: [2 * v[0]], step_size=-0.25, steps=3)
    assert seen == run.path[:, 0].tolist() == [1, 0.5, 0.25, 0.125]


def test_a_draw_that_cannot_be_repeated_needs_a_gradient():
    with pytest.raises(ValueError, match="Give gradient="):
        gd.descend(lambda x: math.sin(x) + np.random.default_rng().normal(), 1, step_size=-0.1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gd.descend("x^2", 3, -0.1), "by name"),
        (lambda: gd.descend(lambda v: v[0] * v[1], 3, step_size=-0.1), "more numbers"),
        (lambda: gd.descend("x^2", 3, optimizer=gd.newton), r"newton\(\)"),
        (lambda: gd.check_gradient(np.sum, np.cos, [1, 2]), "order of the arguments"),
        (lambda: gd.fit(lambda p, x: p * x.sum(), 0, [1, 2], step_size=-1, steps=2), "epochs="),
        (lambda: gd.fit(lambda p, d: p * d.area, 0, [1, 2], step_size=-1, epochs=2), "pandas"),
        (lambda: gd.fit_logistic([1, 2, 3], [1, 1, 1]), "both classes"),
    ],
)
def test_first_day_slips_name_their_remedy(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
