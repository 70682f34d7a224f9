import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracles import peak_megabytes
from sklearn import datasets, linear_model

import gdjax as gd
from gdjax import history

XS = np.arange(-50.0, 50)
LINE, START = (XS, 20 * XS + 5), [0.6888437030500962, 0.515908805880605]


def line_loss(p, x, y):
    return jnp.mean((p[0] * x + p[1] - y) ** 2)


def test_the_line_in_full_batches():
    run = gd.fit(line_loss, START, LINE, step_size=-0.001, epochs=5000)
    assert run.x.tolist() == pytest.approx([19.99999987827, 4.99979732070], abs=1e-11)
    assert gd.curvature(line_loss, START, args=LINE).max_learning_rate() == pytest.approx(
        0.00119976, abs=1e-8
    )


def test_the_line_one_row_at_a_time():
    statuses = []
    for seed in range(100):
        start, options = (
            gd.random_start(seed, 2) / 10,
            {"epochs": 100, "batch_size": 1, "seed": seed},
        )
        in_order = gd.fit(line_loss, start, LINE, step_size=-0.001, shuffle=False, **options)
        assert in_order.x == pytest.approx([20, 5], abs=0.1)
        shuffled = gd.fit(line_loss, start, LINE, step_size=-0.001, **options)
        assert shuffled.x != pytest.approx([20, 5], abs=1)
        statuses.append(shuffled.status)
        assert gd.fit(line_loss, start, LINE, step_size=-0.0003, **options).x == pytest.approx(
            [20, 5], abs=0.1
        )
    assert statuses.count("diverged") >= 95  # a wild run can happen to end on a dip


def test_float32_stays_float32_one_row_at_a_time():
    line, start = tuple(column.astype("f4") for column in LINE), np.float32(START)
    narrow, wide = (
        gd.fit(line_loss, x, data, step_size=-0.0003, epochs=5, batch_size=1)
        for x, data in ((start, line), (START, LINE))
    )
    assert {narrow.x.dtype, narrow.values.dtype, narrow.batch_values.dtype} == {np.dtype("f4")}
    assert 1e-9 < abs(narrow.x - wide.x).max() < 1e-3


@pytest.mark.parametrize("batch_size", [1, 7, 50, 99, 100, 1000])
def test_batches_match_plain_python(batch_size):
    slope, intercept, losses = *START, []
    for _ in range(3):
        for first in range(0, 100, batch_size):
            rows = [
                (x, slope * x + intercept - (20 * x + 5)) for x in XS[first : first + batch_size]
            ]
            slope -= 1e-4 * 2 * sum(x * error for x, error in rows) / len(rows)
            intercept -= 1e-4 * 2 * sum(error for _, error in rows) / len(rows)
        losses.append(np.mean((slope * XS + intercept - LINE[1]) ** 2))
    for method in ({"step_size": -1e-4}, {"optimizer": optax.sgd(1e-4)}):
        run = gd.fit(
            line_loss, START, LINE, epochs=3, batch_size=batch_size, shuffle=False, **method
        )
        np.testing.assert_allclose(run.x, [slope, intercept], rtol=1e-10)
        np.testing.assert_allclose(run.values[1:], losses, rtol=1e-8)
    assert (run.updates[-1], run.rows_seen[-1]) == (3 * -(-100 // batch_size), 300)
    assert "Rows seen: 300" in repr(pickle.loads(pickle.dumps(run)))


def test_each_row_is_used_once_an_epoch_in_a_new_order():
    def visits(seed):
        # The schedule stamps each row with the number of the update that used it.
        stamp = optax.scale_by_schedule(lambda count: count + 1.0)
        options = {"epochs": 2, "batch_size": 4, "seed": seed, "optimizer": stamp}
        run = gd.fit(lambda p, row: p[row].sum(), np.zeros(10), (np.arange(10),), **options)
        return np.diff(run.path, axis=0)

    first, second = visits(0)
    assert sorted(first) == sorted(second - 3) == [1, 1, 1, 1, 2, 2, 2, 2, 3, 3]
    assert (first != second - 3).any()
    assert (visits(0)[0] == first).all() and (visits(1)[0] != first).any()


def test_sgd_regressor_is_reproduced():
    X, y = datasets.load_diabetes(return_X_y=True)
    theirs = linear_model.SGDRegressor(shuffle=False, tol=None, max_iter=5).fit(X, y)

    def loss(p, X, y):
        return jnp.mean((X @ p["w"] + p["b"] - y) ** 2) / 2 + 1e-4 * p["w"] @ p["w"] / 2

    optimizer = optax.sgd(lambda t: 0.01 / (t.astype(float) + 1) ** 0.25)
    start = {"w": np.zeros(10), "b": 0}
    run = gd.fit(loss, start, (X, y), optimizer=optimizer, epochs=5, batch_size=1, shuffle=False)
    np.testing.assert_allclose(run.x["w"], theirs.coef_, rtol=1e-10)


def test_a_column_target_is_not_broadcast():
    def loss(w, X, y):
        return jnp.mean((X @ w - y) ** 2)

    X = np.random.default_rng(0).normal(size=(50, 2))
    y = X @ [2, -3]
    for batch_size in (None, 1, 8):
        run = gd.fit(
            loss, [0, 0], (X, y[:, None]), step_size=-0.1, epochs=200, batch_size=batch_size
        )
        assert run.x == pytest.approx([2, -3])
    columns = gd.fit(loss, np.zeros((2, 1)), (X, y[:, None]), step_size=-0.1, epochs=200)
    assert columns.x[:, 0] == pytest.approx([2, -3])
    with pytest.raises(ValueError, match="every row with every other"):
        gd.fit(loss, np.zeros((2, 1)), (X, y), step_size=-0.1, epochs=1)


@pytest.mark.linux
def test_memory_does_not_grow_with_the_epochs():
    code = """
import gdjax as gd, numpy as np
X = np.random.default_rng(0).normal(size=(10**6, 20))
loss = lambda w, X, y: ((X @ w - y) ** 2).mean()
gd.fit(loss, np.zeros(20), (X, X[:, 0]), step_size=-0.01, epochs=20, batch_size=32)"""
    assert peak_megabytes(code) < 400 + 4 * 160


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.fit(line_loss, START, (XS, XS[1:]), step_size=-1, epochs=1), "rows differ"),
        (lambda: gd.fit(line_loss, START, LINE, epochs=1, batch_size=2), "exactly one"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("dtype", [">f8", ">i4", jnp.bfloat16])
def test_data_in_other_storage_formats(dtype):
    line = np.arange(-5, 5), 2 * np.arange(-5, 5) + 1
    options = {"step_size": -0.01, "epochs": 3, "batch_size": 4}
    stored = gd.fit(line_loss, START, tuple(a.astype(dtype) for a in line), **options)
    assert stored.x.tolist() == pytest.approx(gd.fit(line_loss, START, line, **options).x)


def test_every_update_and_the_validation_loss_are_recorded():
    held_out, x, batch_losses, checks = (XS[:7] + 0.5, 20 * XS[:7] + 15), np.array(START), [], []
    orders = np.random.default_rng(3)

    def gradient(p, x, y):
        errors = p[0] * x + p[1] - y
        return np.array([2 * np.mean(errors * x), 2 * np.mean(errors)])

    for _ in range(3):
        checks.append(line_loss(x, *held_out))
        for rows in np.split(orders.permutation(100), [30, 60, 90]):
            batch_losses.append(line_loss(x, XS[rows], LINE[1][rows]))
            x = x - 1e-4 * gradient(x, XS[rows], LINE[1][rows])
    options = {"step_size": -1e-4, "epochs": 3, "batch_size": 30, "seed": 3, "validation": held_out}
    for slopes in (None, gradient):
        run = gd.fit(line_loss, START, LINE, gradient=slopes, **options)
        assert run.compiled == (slopes is None)
        np.testing.assert_allclose(run.batch_values, batch_losses, rtol=1e-9)
        np.testing.assert_allclose(
            run.validation_values, [*checks, line_loss(x, *held_out)], rtol=1e-9
        )
        assert run.batch_updates.tolist() == list(range(12))


def test_batch_losses_are_thinned_like_the_path(monkeypatch):
    options = {"step_size": -1e-4, "epochs": 7, "batch_size": 1}
    whole = gd.fit(line_loss, START, LINE, **options)
    monkeypatch.setattr(history, "PATH_BYTES", 1600)
    thinned = gd.fit(line_loss, START, LINE, **options)
    assert 50 <= len(thinned.batch_values) <= 100
    np.testing.assert_array_equal(thinned.batch_values, whole.batch_values[thinned.batch_updates])


def test_a_sweeps_cell_equals_the_single_fit():
    over = {"seed": [4, 1], "learning_rate": [0.01, 0.3], "batch_size": [7, 100, 32]}
    given = {"epochs": 11, "validation": (XS[:9], LINE[1][:9] + 3)}
    grid = gd.sweep(line_loss, START, over=over, optimizer=optax.adam, data=LINE, **given)
    for index in np.ndindex(grid.values.shape):
        cell = grid.settings(index)
        optimizer = optax.adam(cell.pop("learning_rate"))
        run = gd.fit(line_loss, START, LINE, optimizer=optimizer, **cell, **given)
        np.testing.assert_allclose(grid.x[index], run.x, rtol=1e-9)
        assert grid.validation_values[index] == pytest.approx(run.validation_values[-1], rel=1e-7)
        assert (grid.status[index], grid.values[index]) == (
            run.status,
            pytest.approx(run.values[-1]),
        )
    medians = np.median(grid.validation_values, axis=0)
    rate, size = np.unravel_index(medians.argmin(), medians.shape)
    assert grid.best == {
        "learning_rate": over["learning_rate"][rate],
        "batch_size": over["batch_size"][size],
    }


def test_validation_decides_the_best_and_the_tuning():
    def loss(w, t):
        return jnp.mean((w - t) ** 2)

    given = {"data": np.full(8, 10.0), "validation": np.full(3, 1.0), "epochs": 2, "batch_size": 4}
    assert gd.sweep(loss, 0, over={"step_size": [-0.01, -0.4]}, **given).best == {
        "step_size": -0.01
    }
    race = gd.compare(loss, 0, {"sgd": optax.sgd}, tune=[0.01, 0.4], seeds=3, **given)
    assert race.notes["sgd"] == "Tuned to learning_rate=0.01." and len(race.seed_runs["sgd"]) == 3


@pytest.mark.torch
def test_methods_in_a_race_see_the_same_batches():
    methods = {"step": -1e-4, "optax": optax.sgd(1e-4), "torch": gd.torch_optimizer("SGD", lr=1e-4)}
    race = gd.compare(line_loss, START, methods, data=LINE, epochs=4, batch_size=9, seeds=[5, 6])
    for seed in (0, 1):
        runs = [race.seed_runs[name][seed] for name in methods]
        np.testing.assert_allclose(runs[2].batch_values, runs[0].batch_values, rtol=1e-9)
        np.testing.assert_array_equal(runs[1].path, runs[0].path)
    assert (runs[0].x != race["step"].x).any()
    assert (
        race.costs["torch"].gradient_evaluations[-1]
        == race.costs["step"].gradient_evaluations[-1]
        == 48
    )
