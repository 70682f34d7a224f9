import decimal
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import optimize
from sklearn import datasets, linear_model

import gdjax as gd

XS = np.arange(-50.0, 50)


def regression_data(name):
    if name == "diabetes":
        return datasets.load_diabetes(return_X_y=True, scaled=False)
    data = getattr(datasets, f"load_{name}")().data
    return data[:, 1:], data[:, 0]


@pytest.mark.parametrize("name", ["diabetes", "wine", "breast_cancer", "iris", "linnerud"])
def test_linear_matches_least_squares(name):
    X, y = regression_data(name)
    expected = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y)[0]
    model = gd.fit_linear(X, y)
    np.testing.assert_allclose([model.intercept, *model.coefficients], expected, rtol=1e-7)
    assert (model.run.status, model.notes) == ("converged", [])
    assert model.run.values[-1] == pytest.approx(np.mean((model.predict(X) - y) ** 2))


def classification_data(name):
    if name.startswith("cancer"):
        X, y = datasets.load_breast_cancer(return_X_y=True)
        return X[:, : int(name[-2:])], y
    if name == "wine":
        X, y = datasets.load_wine(return_X_y=True)
        return X[:, [0, 1, 4, 12]], y == 1
    if name == "iris":
        X, y = datasets.load_iris(return_X_y=True)
        return X, y == 2
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    return X, y > 140


@pytest.mark.parametrize("name", ["cancer10", "cancer20", "wine", "iris", "diabetes"])
def test_logistic_matches_scikit_learn(name):
    X, y = classification_data(name)
    theirs = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-14)
    theirs.fit(X / X.std(axis=0), y)
    model = gd.fit_logistic(X, y)
    np.testing.assert_allclose(model.coefficients, theirs.coef_[0] / X.std(axis=0), rtol=1e-6)
    assert model.intercept == pytest.approx(theirs.intercept_[0], rel=1e-6)
    assert (model.predict(X) == theirs.predict(X / X.std(axis=0))).all()
    assert model.run.status == "converged"


def test_l2_matches_scikit_learn():
    X, y = regression_data("breast_cancer")
    ridge = linear_model.Ridge(alpha=0.01 * len(y)).fit(X, y)
    np.testing.assert_allclose(gd.fit_linear(X, y, l2=0.01).coefficients, ridge.coef_, rtol=1e-6)
    X, y = classification_data("cancer30")
    theirs = linear_model.LogisticRegression(
        C=1 / (0.02 * len(y)), solver="newton-cholesky", tol=1e-13
    )
    np.testing.assert_allclose(
        gd.fit_logistic(X, y, l2=0.01).coefficients, theirs.fit(X, y).coef_[0], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"standardize": False, "step_size": -0.01}, "step_too_large"),
        ({"standardize": False}, "ill_conditioned"),
        ({"standardize": False, "batch_size": 32}, "ill_conditioned"),
        ({"standardize": False, "step_size": -0.01, "batch_size": 1}, "step_too_large"),
        ({"step_size": 0.01}, "wrong_direction"),
        ({"step_size": 0.01, "batch_size": 32}, "wrong_direction"),
        ({"optimizer": optax.sgd(-0.01), "batch_size": 32}, "wrong_direction"),
        ({"step_size": -1e-9, "batch_size": 32, "epochs": 1000}, "step_too_small"),
        ({"batch_size": 8}, "batch_noise"),
        ({"optimizer": optax.sgd(0.1, 0.9)}, "converged"),
    ],
)
def test_with_the_help_off_the_cause_is_named(options, cause):
    model = gd.fit_linear(*regression_data("diabetes"), **options)
    assert model.cause == cause, model
    assert cause in repr(model)


@pytest.mark.parametrize(
    ("fit", "data", "batch_size"),
    [
        (gd.fit_linear, regression_data("wine"), 1),
        (gd.fit_logistic, classification_data("diabetes"), 34),
    ],
)
def test_batches_get_a_stable_rate(fit, data, batch_size):
    assert fit(*data, batch_size=batch_size).run.values[-1] < 1.02 * fit(*data).run.values[-1]


def test_a_regression_is_diagnosed_as_any_run_is():
    X, y = regression_data("iris")

    def loss(w, X, y):
        return jnp.mean((X @ w[1:] + w[0] - y) ** 2)

    expected = gd.diagnose(loss, np.zeros(4), data=(X, y), step_size=-1, epochs=1000)
    model = gd.fit_linear(X, y, standardize=False, step_size=-1)
    assert (model.cause, model.notes[0]) == (expected.cause, expected.explanation)
    assert f"step_size={-expected.suggested_learning_rate:g}" in model.notes[1]


@pytest.mark.parametrize(
    "data",
    [
        classification_data("cancer30"),
        ([1, 2, 3, 4], [0, 0, 1, 1]),
        ([1, 2, 2, 3], [0, 0, 1, 1]),
        ([[0, 1], [0, 2], [0, 3], [0, 4], [1, 2]], [0, 1, 1, 0, 1]),
    ],
)
def test_separable_classes(data):
    model = gd.fit_logistic(*data)
    assert (model.cause, model.run.status) == ("separable", "unfinished")
    assert np.isfinite(model.coefficients).all()


def test_collinear_and_constant_columns():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    X = pd.DataFrame({"metres": a, "other": b, "feet": a / 0.3048, "tenth": 0.1})
    model = gd.fit_linear(X, 3 * a + b + 7)
    assert "tenth" in model.notes[0] and "metres, feet are collinear" in model.notes[1]
    assert model.named_coefficients == pytest.approx(
        {"metres": 1.5, "other": 1, "feet": 1.5 * 0.3048, "tenth": 0}
    )
    assert model.predict(X.iloc[:, ::-1]) == pytest.approx(3 * a + b + 7)
    assert model.predict(X.to_numpy()[0]) == pytest.approx(3 * a[0] + b[0] + 7)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1, 1e9), (1e12, 0)])
def test_units_do_not_matter(scale, shift):
    model = gd.fit_linear(scale * XS + shift, (20 * XS + 5)[:, None] / scale + shift)
    assert model.coefficients[0] == pytest.approx(20 / scale**2, rel=1e-9, abs=0)
    assert gd.fit_linear(XS, np.full(100, 3.0)).intercept == 3


@pytest.mark.parametrize("classes", [(False, True), (-1, 1), ("no", "yes"), (0.0, 1.0)])
@pytest.mark.parametrize("wrap", [list, pd.Series, pd.Categorical, lambda y: np.array(y)[:, None]])
def test_labels_as_people_keep_them(classes, wrap):
    model = gd.fit_logistic([0] * 4 + [1] * 4, wrap([classes[i] for i in (0, 0, 0, 1, 0, 1, 1, 1)]))
    assert model.probability([0, 1]) == pytest.approx([0.25, 0.75])
    assert tuple(pickle.loads(pickle.dumps(model)).predict([0, 1])) == classes


def test_pandas_types():
    X = pd.DataFrame({"n": pd.array([1, 2, 4, 3], "Int64"), "flag": [True, False, True, False]})
    assert gd.fit_linear(X, jax.numpy.array([3, 4, 9, 6])).coefficients == pytest.approx([2, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: gd.fit_linear(pd.DataFrame({"age": [1, None]}, ["a", "b"]), [1, 2]),
            r"'age', row 1 \(index b\), is missing",
        ),
        (
            lambda: gd.fit_linear(
                pd.DataFrame({"n": pd.array([1, None], "Int64"), "b": True}), [1, 2]
            ),
            "'n', row 1, is missing",
        ),
        (lambda: gd.fit_linear([[1, 2], [3, np.inf]], [1, 2]), "column 1, row 1, is infinite"),
        (
            lambda: gd.fit_linear(pd.DataFrame({"a": [1], "city": ["Rio"]}), [1]),
            "'city'.*'Rio'.*get_dummies",
        ),
        (lambda: gd.fit_linear([[1, "x"]], [1]), "column 1"),
        (lambda: gd.fit_linear([1, 2], [1, None]), "y, row 1, is missing"),
        (lambda: gd.fit_linear([1, 2, 3], [1, 2]), "X has 3 and y has 2"),
        (lambda: gd.fit_linear([], []), "no rows"),
        (lambda: gd.fit_linear([[1], [1, 2]], [1, 2]), "differ in length"),
        (lambda: gd.fit_linear([1, 2], [[1, 2], [3, 4]]), "one target"),
        (lambda: gd.fit_linear([1, 2], [1, 2], batch_size=0), "1 or more"),
        (lambda: gd.fit_linear([1, 2], [1, 2]).predict([[1, 2]]), "takes 1"),
        (lambda: gd.fit_logistic([1, 2, 3], ["a", "b", "c"]), "two classes, but it has 3"),
        (lambda: gd.fit_logistic([1, 2, 3], ["a", None, "c"]), "row 1, is missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_pandas_labels_are_respected():
    X = pd.DataFrame({"a": [1, 2, 3, 4.0], "b": [1, 0, 4, 2.0]})
    y = 10 * X.a + X.b
    assert gd.fit_linear(X, y).predict(X.iloc[1][["b", "a"]]) == pytest.approx([20])
    with pytest.raises(ValueError, match="different orders"):
        gd.fit_linear(X.sort_values("b"), y)


def test_the_stated_error_is_that_of_the_printed_coefficients():
    X, y = classification_data("iris")
    rough, exact = gd.fit_logistic(X, y, epochs=8), gd.fit_logistic(X, y)
    worst = abs(
        np.append(rough.coefficients / exact.coefficients, rough.intercept / exact.intercept) - 1
    ).max()
    assert f"about {100 * worst:.2g}%" in " ".join(rough.notes)


def test_the_default_run_is_a_real_descent_that_compiles_nothing(compilations):
    X, y = classification_data("cancer10")
    with compilations() as count:
        model = gd.fit_logistic(X, y)
    chances, run = model.probability(X), model.run
    assert count == [0] and isinstance(run, gd.FitRun) and len(run.path) == run.steps + 1 > 5
    assert run.values[0] == pytest.approx(np.log(2)) and (np.diff(run.values) < 1e-15).all()
    assert run.values[-1] == pytest.approx(-np.log(np.where(y, chances, 1 - chances)).mean())


def test_the_l2_that_matches_scikit_learns_default():
    X, y = classification_data("wine")
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-13).fit(X, y)
    ours = gd.fit_logistic(X, y, l2=1 / (2 * len(y)))
    np.testing.assert_allclose(ours.coefficients, theirs.coef_[0], rtol=1e-7)


@pytest.mark.parametrize("window", [1e3, 1e5, 3e7])
def test_timestamps_that_almost_repeat(window):
    random = np.random.default_rng(0)
    start = 1.7e9 + window * random.random(200)
    X = np.column_stack([start, start + 3 * random.random(200)])
    model = gd.fit_linear(X, 2 * (X[:, 1] - X[:, 0]))
    assert model.coefficients == pytest.approx([-2, 2]) and model.cause == "converged"
    assert "collinear" not in " ".join(model.notes)
    late = X[:, 1] - X[:, 0] + random.logistic(size=200) > 1.5
    on_gaps = gd.fit_logistic(np.column_stack([start, X[:, 1] - X[:, 0]]), late)
    assert gd.fit_logistic(X, late).coefficients[1] == pytest.approx(on_gaps.coefficients[1], 1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_any_columns_predict_as_well_as_least_squares(seed):
    random = np.random.default_rng(seed)
    rows, width = random.choice([5, 30, 300]), random.integers(2, 9)
    bases = np.linalg.qr(random.normal(size=(width, width)))[0]
    hidden = random.normal(size=(rows, width))
    X = hidden * np.geomspace(1, 10.0 ** -random.integers(13), width) @ bases
    X = (X + random.choice([0, 10], width)) * 10.0 ** random.integers(-4, 5, width)
    X = np.vander(hidden[:, 0] + 5, width) if seed % 5 == 0 else X
    y = hidden.sum(axis=1) + 0.1 * random.normal(size=rows)
    design = np.insert(X, 0, 1, axis=1)
    theirs = np.mean((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)
    model = gd.fit_linear(X, y)
    assert np.mean((model.predict(X) - y) ** 2) <= 1.001 * theirs + 1e-5 * y.var()
    assert model.cause == "converged"


def test_the_note_on_collinear_columns_is_true():
    a, b = np.random.default_rng(0).normal(size=(2, 5000))
    for X in (np.c_[a, 100 * a, b], np.c_[a + 1e9, 3 * (a + 1e9), b], np.c_[a > 0, a <= 0, b]):
        (note,) = gd.fit_linear(X, a + b).notes
        assert "x0, x1 are collinear" in note and "smallest" not in note
        assert gd.fit_linear(X, a + b, l2=0.1).notes == []  # a penalty picks one answer


@pytest.mark.parametrize("outlier", [1e3, 1e6])
def test_one_far_row_does_not_make_classes_separable(outlier):
    X, y = classification_data("diabetes")
    X = X[:, 2]
    model = gd.fit_logistic(np.append(X, outlier), np.append(y, True))
    assert model.coefficients == pytest.approx(gd.fit_logistic(X, y).coefficients, rel=1e-5)
    assert (model.cause, model.notes) == ("converged", [])


@pytest.mark.parametrize("l2", [1e-4, 1e-12, 1e-20])
def test_a_small_penalty_on_separable_classes(l2):
    # The loss is log(1 + exp(-w)) + l2 w², whose slope is 0 where 1 / (1 + exp(w)) = 2 l2 w.
    best = optimize.brentq(lambda w: np.logaddexp(0, w) + np.log(2 * l2 * w), 1, 100)
    model = gd.fit_logistic([-1, 1], [0, 1], l2=l2)
    assert (model.coefficients[0], model.notes) == (pytest.approx(best), [])


def test_a_rare_category_of_one_class_is_separable():
    random = np.random.default_rng(0)
    X, y = (
        np.c_[random.normal(size=(20_000, 3)), np.arange(20_000) < 2],
        random.random(20_000) < 0.5,
    )
    y[:2] = True
    assert gd.fit_logistic(X, y).cause == "separable"
    y[0] = False
    assert gd.fit_logistic(X, y).cause == "converged"


def test_with_64_bit_mode_off():
    code = """
import gdjax as gd, numpy as np
random = np.random.default_rng(0)
X = random.normal(size=(300, 3)) + [0, 50, 1e4]
y = X @ [1, 2, 3] + random.normal(size=300)
model, exact = gd.fit_linear(X, y), np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y)[0]
assert (model.run.x.dtype, model.cause) == (np.float32, "converged"), model
assert np.allclose(model.coefficients, exact[1:], rtol=1e-6), model
assert gd.fit_logistic(X, y + random.logistic(size=300) > y.mean()).cause == "converged"
assert gd.fit_logistic(X, y * 0 + X[:, 0] > 0).cause == "separable"
try:
    gd.fit(lambda w, n: (w * n).mean(), 1.0, [2**40, 1], step_size=-1, epochs=1)
except ValueError as error:
    print(error)"""
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"too large for int32" in done.stdout, done.stderr


# The same data, through every way in. Each gives the slope of y on x.


def line(w, x, y):
    return jnp.mean((w * x - y) ** 2)


CLEAN = np.arange(1.0, 7), 2 * np.arange(1.0, 7)
STEP = {"step_size": -0.005, "epochs": 400}


def through_validation(x, y):
    run = gd.fit(line, 0.0, CLEAN, validation=(x, y), **STEP)
    return run.x + run.validation_values[-1]


WAYS = {
    "fit": lambda x, y: gd.fit(line, 0.0, (x, y), **STEP).x,
    "validation": through_validation,
    "args": lambda x, y: gd.descend(line, 0.0, args=(x, y), step_size=-0.005).x,
    "fit_linear": lambda x, y: gd.fit_linear(x, y).coefficients[0],
}
TABLE = pd.DataFrame({"x": CLEAN[0], "y": CLEAN[1]})
MIXED = TABLE.iloc[[4, 0, 5, 2]]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (TABLE.x.drop(1), TABLE.y.drop(3)),
        (TABLE.x.drop(5), TABLE.y.drop(0)),
        (MIXED.x.drop(0), MIXED.y.drop(5)),
        (TABLE.x[::-1], TABLE.y),
        (TABLE.x.set_axis(list("abcdef")), TABLE.y.set_axis(list("bcdefg"))),
    ],
)
def test_rows_whose_labels_differ_are_refused(way, x, y):
    with pytest.raises(ValueError, match=r"row labels.*to_numpy"):
        WAYS[way](x, y)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (MIXED.x, MIXED.y),
        (MIXED.x.reset_index(drop=True), MIXED.y),
        (MIXED.x, MIXED.y.to_numpy()),
        (TABLE.x.set_axis(pd.date_range("2020", periods=6)), TABLE.y),
    ],
)
def test_rows_that_belong_together_are_taken(way, x, y):
    assert WAYS[way](x, y) == pytest.approx(2)


def test_two_halves_of_a_table_pair_only_as_data():
    halves = TABLE.x.iloc[1:3], TABLE.y.iloc[3:5]
    assert (
        gd.descend(
            lambda m, a, b: (m - a.mean() - b.mean()) ** 2, 0.0, args=halves, step_size=-0.5
        ).x
        == 11.5
    )
    with pytest.raises(ValueError, match="row labels"):
        gd.fit_logistic(halves[0], halves[1] > 9)


@pytest.mark.parametrize("way", ["fit", "validation", "fit_linear", "fit_logistic", "predict"])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.masked_equal([1, 2, 3, -999, 5, 6], -999), "row 3, is missing"),
        (list(np.ma.masked_equal([1, 2, 3, -999, 5, 6], -999)), "row 3, is missing"),
        (np.arange(6).astype("m8[ns]"), "duration"),
        (pd.Series(pd.to_timedelta(CLEAN[0], "s")), "duration"),
        (pd.Series(pd.date_range("2020", periods=6, tz="UTC")), "a date"),
        (np.arange(6).astype("M8[D]").tolist(), "a date"),
    ],
)
def test_masks_and_times(way, x, message):
    ways = WAYS | {
        "fit_logistic": lambda x, y: gd.fit_logistic(x, y % 4),
        "predict": lambda x, _: gd.fit_linear(*CLEAN).predict(x),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        ways[way](x, CLEAN[1])


@pytest.mark.parametrize("way", ["fit", "validation", "fit_linear"])
def test_a_mask_that_hides_nothing_and_decimals(way):
    x, y = np.ma.masked_equal(CLEAN[0], -999), [decimal.Decimal(n) for n in CLEAN[1]]
    assert WAYS[way](x, y) == pytest.approx(2)


@pytest.mark.torch
@pytest.mark.parametrize("way", ["fit", "validation", "fit_linear"])
def test_tensors(way):
    import torch

    x, y = torch.tensor(CLEAN[0], requires_grad=True), torch.tensor(CLEAN[1], dtype=torch.bfloat16)
    assert WAYS[way](x, y) == pytest.approx(2)


def test_columns_are_matched_by_name():
    X = pd.DataFrame({"x": [1, 2, 3, 4.0], "z": [1, 0, 4, 2.0]})
    y = 10 * X.x + X.z
    model, alone = gd.fit_linear(X, y), gd.fit_linear(X[["x"]], X.x)

    def validate(held_out):
        def loss(w, X, y):
            return jnp.mean((X @ w - y) ** 2)

        return gd.fit(loss, [10, 1], (X, y), validation=(held_out, y), **STEP).validation_values[0]

    for same in (X[["z", "x"]], X.assign(other=1)[["other", "z", "x"]], X.to_numpy()):
        assert model.predict(same) == pytest.approx(y) and validate(same) == 0
    for other in (X.set_axis(["Z", "x"], axis=1), X[["x", "x"]], X[["x", "z", "z"]]):
        for call in (model.predict, validate):
            with pytest.raises(ValueError, match="columns that were trained on"):
                call(other)
    assert alone.predict(X.iloc[2]) == pytest.approx([3]) and alone.predict(X.x)[
        2
    ] == pytest.approx(3)
    with pytest.raises(ValueError, match="columns that were trained on"):
        alone.predict(X.z)
    assert gd.fit_linear(X.to_numpy(), y).predict(X) == pytest.approx(y)
    assert gd.fit_linear(X.to_numpy(), y).predict(pd.Series([1, 1])) == pytest.approx([11])


@pytest.mark.parametrize(
    "validation",
    [
        (),
        ([], []),
        (CLEAN[0],),
        (CLEAN[0][:, None], CLEAN[1]),
        (CLEAN[0], CLEAN[1][1:]),
        (CLEAN[0], CLEAN[1] * np.nan),
        (TABLE.y, TABLE.x),
        0.2,
    ],
)
def test_bad_validation_is_named(validation):
    with pytest.raises((ValueError, TypeError), match="validation"):
        gd.fit(line, 0.0, (TABLE.x, TABLE.y), validation=validation, **STEP)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (4, 1e-7), (4, 1e90), (1e6, 1), (0, 1e160)])
def test_large_tables_match_their_oracles_whether_or_not_they_are_copied(offset, scale, order):
    random = np.random.default_rng(3)
    Z = random.normal(size=(30_000, 9)) + 0.9 * random.normal(size=(30_000, 1))
    y = Z @ random.normal(size=9) + random.logistic(size=30_000)
    X = np.asarray((Z + offset) * scale, order=order)
    before = X.copy()
    line, curve = gd.fit_linear(X, y), gd.fit_logistic(X, y > 0)
    theirs = linear_model.LogisticRegression(C=1e300, tol=1e-12, solver="newton-cholesky")
    np.testing.assert_allclose(curve.coefficients * scale, theirs.fit(Z, y > 0).coef_[0], rtol=1e-7)
    theirs = linear_model.LinearRegression().fit(Z, y)
    np.testing.assert_allclose(line.predict(X), theirs.predict(Z), atol=1e-7)
    assert (line.cause, curve.cause, line.notes, curve.notes) == ("converged", "converged", [], [])
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("rows", [300, 60_000])
def test_a_rare_column_that_one_class_never_has_is_separable(rows):
    random = np.random.default_rng(4)
    X, y = random.normal(size=(rows, 5)), random.random(rows) < 0.5
    X[:, 0], y[:2] = np.arange(rows) < 2, True
    assert gd.fit_logistic(X, y).cause == "separable"
    y[0] = False
    assert gd.fit_logistic(X, y).cause == "converged"
