"""`fit_linear` and `fit_logistic`: descents that are right with no tuning."""

import dataclasses
from typing import cast

import numpy as np

from gdjax import tables
from gdjax._types import Table, Vector
from gdjax.descent import run_method
from gdjax.diagnosis import diagnose_run
from gdjax.inputs import as_count, as_number, without_learning_rate
from gdjax.messages import say, say_count
from gdjax.methods import Optimizer, as_method
from gdjax.regression import notes, plain
from gdjax.regression.newton import MOST_STEPS, WhitenedLoss
from gdjax.result import Result
from gdjax.run import FitRun
from gdjax.status import CONVERGED, DIVERGED, UNFINISHED
from gdjax.task import as_task

MOST_COLUMNS = 5000


def _default_names(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)] if count > 1 else ["x"]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Model(Result):
    """Coefficients are in the data's own units. `run` is in the units of the descent."""

    coefficients: Vector
    intercept: float
    names: list[str]
    classes: Vector | None  # for a logistic model; the second is the one whose chance it gives
    run: FitRun
    cause: str  # one of `diagnose`'s, or "separable"
    notes: list[str]
    _had_names: bool = False  # whether X brought its names, even if they look like the default

    @property
    def named_coefficients(self) -> dict[str, float]:
        return dict(zip(self.names, self.coefficients.tolist(), strict=True))

    def _scores(self, X: Table) -> Vector:
        names = set(self.names)
        if hasattr(X, "iloc") and X.ndim == 1 and (len(self.names) > 1 or self.names[0] in X.index):
            X = X.to_frame().T  # one row, whose labels are the column names
        has_names = self._had_names or self.names != _default_names(len(self.names))
        if has_names or names <= set(tables.column_names(X) or ()):
            X = tables.with_columns(X, self.names, "X")
        array = tables.as_numbers(X, "X")
        is_one_row = array.ndim == 1 and len(self.names) > 1
        features = tables.as_features(array[None] if is_one_row else array)
        if features.shape[1] != len(self.names):
            raise ValueError(
                say_count(
                    "The model takes {count} column, but X has {found}.",
                    "The model takes {count} columns, but X has {found}.",
                    len(self.names),
                    found=features.shape[1],
                )
            )
        return np.asarray(features @ self.coefficients + self.intercept)

    def predict(self, X: Table) -> Vector:
        """The fitted values, or the more likely class. A DataFrame is matched by column name."""
        scores = self._scores(X)
        return scores if self.classes is None else self.classes[(scores > 0).astype(int)]

    def probability(self, X: Table) -> Vector:
        """The chance of `classes[1]`."""
        if self.classes is None:
            raise TypeError(say("A linear model gives no probability. Use predict."))
        return np.asarray(np.exp(-np.logaddexp(0, -self._scores(X))))


@without_learning_rate
def fit_linear(
    X: Table,
    y: Table,
    *,
    l2: float = 0,
    standardize: bool = True,
    step_size: float | None = None,
    optimizer: Optimizer | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> Model:
    """Descends on mean((X·coefficients + intercept − y)²) + l2 · Σ coefficient².

    By default the columns are whitened first, which makes the loss a round bowl. A step of your
    own, batches or `standardize=False` turn that help off, to show plain gradient descent.

    Args:
        X: one row for each example, as an array, a list, a tensor or a pandas object.
        y: one number for each row.
        l2: the weight of the penalty, in the data's own units. The intercept is spared.
        standardize: whether to centre the columns and scale them to one spread.
        step_size, optimizer: your own step, as in `descend`. By default a stable one is chosen.
        batch_size, shuffle, seed: batches, as in `fit`.
        epochs: the most passes over the data. By default the fit goes on until it has settled.
            With the help off it makes 1,000, or 100 with batches.

    >>> model = fit_linear([1, 2, 3, 4], [25, 45, 65, 85])
    >>> model.coefficients.round(9).tolist(), round(model.intercept, 9)
    ([20.0], 5.0)
    """
    return _fit(
        X, y, False, l2, standardize, step_size, optimizer, batch_size, epochs, shuffle, seed
    )


@without_learning_rate
def fit_logistic(
    X: Table,
    y: Table,
    *,
    l2: float = 0,
    standardize: bool = True,
    step_size: float | None = None,
    optimizer: Optimizer | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
) -> Model:
    """Descends on mean(log(1 + exp(−s · (X·coefficients + intercept)))) + l2 · Σ coefficient².

    Here s is 1 for the second class, in sorted order, and −1 for the first. By default the columns
    are whitened, and each step is corrected for the curvature, as in Newton's method.

    Args:
        X: one row for each example, as an array, a list, a tensor or a pandas object.
        y: one label for each row, from any two numbers, booleans or strings.
        l2: the weight of the penalty. scikit-learn's C is l2 = 1 / (2 · C · rows), and its
            default is C = 1, where the default here is no penalty.
        standardize, step_size, optimizer, batch_size, epochs, shuffle, seed: as in `fit_linear`.

    >>> model = fit_logistic([0, 0, 0, 1, 1, 1], ["no", "no", "yes", "no", "yes", "yes"])
    >>> model.predict([0, 1]).tolist(), model.probability([1]).round(4).tolist()
    (['no', 'yes'], [0.6667])
    """
    return _fit(
        X, y, True, l2, standardize, step_size, optimizer, batch_size, epochs, shuffle, seed
    )


def _read(X: Table, y: Table, logistic: bool) -> tuple[Vector, Vector, Vector | None]:
    """The features, the target, and the classes if there are any."""
    features = tables.as_features(X)
    target, classes = tables.as_labels(y) if logistic else (tables.as_target(y), None)
    tables.require_same_rows({"X": features, "y": target})
    tables.require_same_labels({"X": X, "y": y})
    if features.shape[1] > MOST_COLUMNS:
        raise ValueError(
            say("X has over {most:,} columns. Use `fit` with your own loss.", most=MOST_COLUMNS)
        )
    return features, target, classes


def _fit(
    X: Table,
    y: Table,
    logistic: bool,
    l2: float,
    standardize: bool,
    step_size: float | None,
    optimizer: Optimizer | None,
    batch_size: int | None,
    epochs: int | None,
    shuffle: bool,
    seed: int,
) -> Model:
    features, target, classes = _read(X, y, logistic)
    if (l2 := as_number(l2, "l2")) < 0:
        raise ValueError(
            say("{name} must be {least} or more, not {value}.", name="l2", least=0, value=l2)
        )
    has_batches = batch_size is not None and as_count(batch_size, "batch_size", 1) < len(target)
    has_step = step_size is not None or optimizer is not None
    helped = standardize and not has_batches and not has_step
    if epochs is None:
        epochs = MOST_STEPS if helped else 100 if has_batches else 1000
    loss = WhitenedLoss(features, target, logistic, l2)
    columns = loss.whitening

    if helped:
        task, method, run = loss.descend(as_count(epochs, "epochs"))
    else:
        scale = columns.scale if standardize else np.ones(features.shape[1])
        if standardize:
            features, target = (features - columns.centre) * ~columns.constant / scale, loss.y
        # The penalty is on the coefficients in their own units, so scaling changes no answer.
        penalty = np.append(0, l2 / scale / scale)
        task = as_task(
            plain.log_loss if logistic else plain.squared_error,
            np.zeros_like(penalty),
            args=penalty,
            data=(features, target),
            batch_size=batch_size,
            epochs=epochs,
            shuffle=shuffle,
            seed=seed,
        )
        if has_step:
            method = as_method(step_size, optimizer)
        else:
            method = plain.stable_method(task, features, penalty, loss.bend)
        run = run_method(task, method)

    found = np.array(run.x, float)
    with np.errstate(all="ignore"):  # the run may have diverged
        if standardize:
            found = loss.coefficients(columns.standard_weights(found) if helped else found)
    best = loss.minimum(run.x if helped and run.status_code != DIVERGED else loss.start)
    said: list[str] = []
    if best is None and run.status_code != DIVERGED:
        run = dataclasses.replace(run, status_code=UNFINISHED, note="")
        cause = "separable"
    elif helped and run.status_code == CONVERGED:  # the loss is convex, so this is its minimum
        cause = "converged"
    else:
        diagnosis = diagnose_run(task, method, run)
        cause, said = diagnosis.cause, notes.on_diagnosis(diagnosis, step_size)
    if best is None:
        said.append(notes.on_separable_classes())
    elif run.status_code != DIVERGED:
        best = loss.coefficients(columns.standard_weights(best))
        said += notes.on_distance(found, best, columns, loss.size)
    given_names = tables.column_names(X)
    names = given_names or _default_names(features.shape[1])
    said += notes.on_columns(columns, names, l2)
    run = cast(FitRun, run)
    return Model(found[1:], float(found[0]), names, classes, run, cause, said, bool(given_names))
