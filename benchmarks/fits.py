"""`fit` against scikit-learn and a hand-written scan."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import SGDRegressor

import gdjax as gd
from benchmarks.timing import against


def squared_error(p, X, y):
    return jnp.mean((X @ p["w"] + p["b"] - y) ** 2) / 2


def regression_data(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 20))
    return X, X @ random.normal(size=20) + random.normal(size=rows)


def _update(params, batch):
    gradient = jax.grad(squared_error)(params, *batch)
    return jax.tree.map(lambda p, g: p - 1e-3 * g, params, gradient), None


@jax.jit
def _shuffling_scan(params, X, y):
    def epoch(params, key):
        order = jax.random.permutation(key, len(y))[: len(y) // 32 * 32].reshape(-1, 32)
        return jax.lax.scan(lambda p, rows: _update(p, (X[rows], y[rows])), params, order)[0], None

    return jax.lax.scan(epoch, params, jax.random.split(jax.random.key(0), 5))[0]


def _floor(start, data, size):
    """One core shuffles rows. The other steps through them, and takes the loss after each epoch."""
    whole = jax.device_put(data)
    batches = tuple(a.reshape(-1, size, *a.shape[1:]) for a in whole)
    epoch = jax.jit(lambda params, batches: jax.lax.scan(_update, params, batches)[0])
    measure, random = jax.jit(jax.value_and_grad(squared_error)), np.random.default_rng(0)

    def shuffle():
        for _ in range(5):
            for rows in random.permutation(len(data[0])).reshape(-1, 10_000):
                for array in data:
                    array.take(rows, 0)

    def work():
        with ThreadPoolExecutor(1) as helper:
            shuffled = helper.submit(shuffle)
            params = start
            for _ in range(5):
                params = epoch(params, batches)
                jax.block_until_ready(measure(params, *whole))
            shuffled.result()

    return work


def fit():
    start = {"w": np.zeros(20), "b": np.zeros(())}
    for rows in (10**5, 10**6):
        data = regression_data(rows)
        regressor = SGDRegressor(
            penalty=None, learning_rate="constant", eta0=1e-3, max_iter=5, tol=None
        )

        def ours(batch_size, data=data):
            return gd.fit(
                squared_error, start, data, step_size=-1e-3, epochs=5, batch_size=batch_size
            )

        peer = {"SGDRegressor": (lambda model=regressor, data=data: model.fit(*data).coef_, 2)}
        row = next(
            against(
                f"{rows:,} rows, one at a time",
                lambda run=ours: run(1),
                peer,
                _floor(start, data, 1),
            )
        )
        losses = ours(1).values[-1], np.mean((regressor.predict(data[0]) - data[1]) ** 2) / 2
        yield row | {"peer": "SGDRegressor (loss {1:.3f}, ours {0:.3f})".format(*losses)}
        peer = {
            "scan with jax.random.permutation": (lambda data=data: _shuffling_scan(start, *data), 5)
        }
        yield from against(
            f"{rows:,} rows, batches of 32", lambda run=ours: run(32), peer, _floor(start, data, 32)
        )
