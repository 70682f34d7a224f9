"""The changes that may mend a descent, from the smallest to the largest."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from gdjax._types import Rows, Vector
from gdjax.curvature import unit_scales
from gdjax.diagnosis.trials import Setup, Trial, Trials, round_up
from gdjax.methods.newton import Newton
from gdjax.methods.optax_adapter import OptaxMethod
from gdjax.points import unflatten
from gdjax.reference.layers import other_starts
from gdjax.status import CONVERGED, DIVERGED
from gdjax.tuning import try_rates


def _short(number: float) -> float:
    return float(f"{number:.2g}")


class Remedies:
    """The changes that can be made to one setup. Each is tried when it is first asked for."""

    def __init__(
        self, trials: Trials, base: Setup, shrink_only: bool = False, sign: int = 1
    ) -> None:
        self._sign = sign  # -1 turns round an optimizer whose hidden rate is negative
        self._trials, self._base, self._shrink_only = trials, base, shrink_only
        self._best = trials.landscape.best if trials.landscape else None

    def best_helper(self) -> Trial | None:
        """The trial that helps most. Where steps are too long, longer ones only help by luck."""
        own = self._base.method.rate
        return self._trials.best_helper(longest=own[1] if own and self._shrink_only else math.inf)

    def first_cure(self, *names: str) -> Trial | None:
        return next(
            (trial for name in names if self._trials.cures(trial := getattr(self, name))), None
        )

    @functools.cached_property
    def as_it_is(self) -> Trial:
        return self._trials.run(self._base)

    @functools.cached_property
    def more_steps(self) -> Trial | None:
        return self._trials.with_more_steps(self._base)

    def _rates(self, given: float, count: int) -> Vector:
        """Around the user's rate, and around the limit that the curvature sets for a plain step."""
        method, best = self._base.method, self._best
        is_plain = method.is_plain_sgd
        limit = best.curvature.max_learning_rate() if is_plain and best and best.curvature else None
        objective = self._base.task.objective
        if is_plain and not (limit and best and best.is_strict_minimum):
            # The step that would reach the lowest value if the slope held is a fair first guess.
            slope = np.linalg.norm(objective.gradient(objective.start))
            limit = (
                2 * (self._trials.first_value - self._trials.lowest) / slope**2 if slope else None
            )
        if count >= 48:
            rates = given * 10.0 ** np.linspace(-8, 7.5, 32)
            rates = np.concatenate(
                [rates, 0.9 * limit * 2.0 ** np.arange(-12, 4, 0.5) if limit else rates * 10**0.25]
            )
        elif limit:
            rates = (
                limit
                * 3.0 ** np.arange(2 - count, 2)
                * (0.8 if self._trials.is_exact else 1 / 3)
                / (3 if self._trials.is_exact else 1)
            )
        else:
            rates = given * 4.0 ** (
                np.arange(-count, 0) if self._shrink_only else np.r_[-2:0, 1 : count - 1]
            )
        rates = np.unique([_short(rate) for rate in rates if 0 < rate < math.inf])
        return rates[rates < given] if self._shrink_only and rates[0] < given else rates

    @functools.cached_property
    def rate(self) -> Trial | None:
        """The rate that does best among those whose neighbours do well too."""
        base, trials = self._base, self._trials
        if base.method.rate is None or not base.task.steps:
            return None
        # A costly run is tried at fewer rates, and for fewer steps.
        room = trials.budget.steps_left / 2
        count = int(np.clip(room / base.task.steps, 7, 64))
        steps = int(
            np.clip(
                room / count,
                min(base.task.steps, max(2, 20 // base.task.batches.per_epoch)),
                base.task.steps,
            )
        )
        rates = self._rates(
            abs(base.method.rate[1]) or 1.0, count if count >= 48 else min(count, 10)
        )
        cells = try_rates(
            dataclasses.replace(base.task, steps=steps, validation=None),
            base.method,
            self._sign * rates,
        )
        trials.budget.spend(steps * (cells.status_codes != DIVERGED).sum())
        arrivals, values = cells.scores()
        if trials.landscape is not None and trials.is_exact:
            beyond = trials.landscape.is_beyond_the_minimum(values)
            values = np.where(beyond & (cells.status_codes != CONVERGED), np.inf, values)
        cured = np.array([trials.is_low_enough(value) for value in values])
        # Each is judged with the next rate up, since a step that is too long fails at once.
        worse = np.maximum(values, np.append(values[1:], values[-1]))
        if trials.is_exact and cured.any():
            late = np.where(cured, np.maximum(arrivals, np.append(arrivals[1:], np.inf)), np.inf)
            order = np.lexsort((worse, np.where(cured, arrivals, np.inf), late, ~cured))
        else:
            order = np.lexsort((values, np.where(worse < trials.first_value, values, np.inf)))
        first = None
        for index in order[: 4 if trials.is_exact else 2]:
            if not values[index] < trials.first_value or (
                first and trials.budget.steps_left < base.task.steps
            ):
                break
            trial = trials.run(base.at_rate(self._sign * float(rates[index])))
            if trials.cures(trial) and trials.is_steady(trial):
                return trial
            if trials.cures(trial):  # it was luck
                trials.done.pop()
            elif first is None or trial.level < first.level:
                first = trial
                if trials.is_exact and not cured.any():
                    break
        return first

    @functools.cached_property
    def rate_and_steps(self) -> Trial | None:
        if self.rate is None or not self._within_reach(1):
            return None
        return self._steadied(self._trials.with_more_steps(self.rate.setup))

    def _steadied(self, trial: Trial | None) -> Trial | None:
        if trial is None or not self._trials.cures(trial) or self._trials.is_steady(trial):
            return trial
        self._trials.done[:] = [other for other in self._trials.done if other is not trial]
        return None

    def _within_reach(self, power: float, hessian: Vector | None = None) -> bool:
        """Whether theory allows it: a plain step needs about κ steps a digit, and momentum √κ."""
        if self._best is None or self._best.hessian is None or not self._best.is_strict_minimum:
            return power == 1
        levels = np.linalg.eigvalsh(self._best.hessian if hessian is None else hessian)
        return bool(
            levels[0] > 0 and 2 * (levels[-1] / levels[0]) ** power < self._trials.most_steps
        )

    def _by_momentum(self, change: str, scales: Vector | None) -> Trial | None:
        """Nesterov's method, with the settings that the Hessian at the minimum asks for."""
        import optax

        if self._best is None or self._best.hessian is None or not self._trials.is_exact:
            return None
        hessian = (
            self._best.hessian
            if scales is None
            else self._best.hessian * np.sqrt(scales * scales[:, None])
        )
        if not self._within_reach(0.5, hessian):
            return None
        levels = np.linalg.eigvalsh(hessian)
        for share in (0.8, 0.1):  # the surface may be steeper on the way than at the bottom
            rate, root = _short(share / levels[-1]), math.sqrt(levels[-1] / levels[0] / share)
            momentum = round(1 - _short(2 / (root + 1)), 8) if root > 2 else None
            code = (
                f"optax.sgd({rate:g}, {momentum}, nesterov=True)"
                if momentum
                else f"optax.sgd({rate:g})"
            )
            factory: Callable[..., object] = functools.partial(
                optax.sgd, momentum=momentum, nesterov=bool(momentum)
            )
            if scales is not None:
                factory, code = self._rescaling(factory, code, scales)
            setup = self._base.changed(
                change if momentum or scales is not None else "sgd",
                OptaxMethod(factory, {"learning_rate": rate}),
                code,
            )
            trial: Trial | None = self._trials.run(setup)
            if not self._trials.cures(trial) and trial and trial.level < math.inf:
                trial = self._trials.with_more_steps(setup)
            if self._trials.cures(trial := self._steadied(trial)):
                return trial
        return None

    def _rescaling(
        self, inner: Callable[..., object], code: str, scales: Vector
    ) -> tuple[Callable[..., object], str]:
        """Descent in rescaled variables is descent with each slope multiplied by its own number."""
        import optax

        x = self._base.task.objective.x
        factors = unflatten(scales, x)

        def factory(learning_rate: float) -> object:
            scale = optax.stateless(
                lambda slopes, _: jax.tree.map(lambda g, s: g * s, slopes, factors)
            )
            return optax.chain(scale, inner(learning_rate))

        is_small = hasattr(x, "shape") and x.size <= 12 and x.dtype == float
        return (
            factory,
            f"optax.chain(optax.scale(np.array({factors.tolist()})), {code})" if is_small else "?",
        )

    @functools.cached_property
    def momentum(self) -> Trial | None:
        return self._by_momentum("momentum", None)

    @functools.cached_property
    def rescaled(self) -> Trial | None:
        if self._best is None or self._best.hessian is None or not self._best.is_strict_minimum:
            return None
        scales = unit_scales(self._best.hessian, self._base.task.objective.eps) ** 2
        return self._by_momentum("rescaling", np.array([_short(scale) for scale in scales]))

    @functools.cached_property
    def newton(self) -> Trial | None:
        """From the user's start if that works, and else from where the search began."""
        base, best, trials = self._base, self._best, self._trials
        if (
            best is None
            or trials.landscape is None
            or base.task.batches.are_partial
            or not trials.is_exact
        ):
            return None
        steps = (
            max(base.task.steps, round_up(1.5 * best.steps))
            if trials.landscape.is_dense
            else round_up(2 * best.steps + 10)
        )
        setup = base.changed("newton", Newton(), "", steps=steps)
        setups = [setup, setup.changed("tol", tol=None)][: 1 + (base.task.tol is not None)]
        setups += [
            self._from(setups[-1], start)
            for start in (best.origin, best.x)
            if start is not trials.landscape.start and abs(start).max() < 1e100
        ]
        trial = None
        for setup in setups:
            if trials.cures(trial := trials.run(setup)):
                break
        return trial

    def _from(self, setup: Setup, start: Vector) -> Setup:
        task = setup.task
        validation = task.validation and task.validation.started_at(start)
        return setup.changed(
            "start", objective=task.objective.started_at(start), validation=validation
        )

    @property
    def nudged(self) -> Trial | None:
        """The same method from a little aside, if it stays finite there."""
        trial = self._trials.run(
            self._from(self._base, next(other_starts(self._base.task.objective.x)))
        )
        return trial if trial.level < math.inf else None

    @functools.cached_property
    def new_start(self) -> Trial | None:
        """The same method from another start, at another rate too if it must be."""
        trials, first = self._trials, None
        for start in other_starts(self._base.task.objective.x):
            if first is not None and trials.budget.steps_left < 2 * self._base.task.steps:
                break
            there = Remedies(trials, self._from(self._base, start))
            if trials.cures(there.as_it_is) or (first is None and there.first_cure("rate")):
                return there.first_cure("as_it_is", "rate")
            first = first or there
        assert first is not None
        return first.first_cure("rate_and_steps") or first.as_it_is

    @functools.cached_property
    def falling_rate(self) -> Trial | None:
        import optax

        method, task = self._base.method, self._base.task
        updates = task.steps * task.batches.per_epoch
        if method.is_plain_sgd:
            assert method.rate is not None
            rate = abs(method.rate[1])
            code = f"optax.sgd(optax.cosine_decay_schedule({rate!r}, {updates}))"
            optimizer = optax.sgd(optax.cosine_decay_schedule(rate, updates))
        elif isinstance(method, OptaxMethod):
            falling = f"optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, {updates}))"
            code = f"optax.chain({method.code}, {falling})"
            optimizer = optax.chain(
                method.optimizer(),
                optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, updates)),
            )
        else:
            return None
        return self._trials.run(
            self._base.changed("schedule", OptaxMethod.finished(optimizer), code)
        )

    @functools.cached_property
    def larger_batches(self) -> Trial | None:
        task = self._base.task
        if not task.batches.are_partial:
            return None
        return self._trials.run(
            self._base.changed("batch_size", batches=task.batched(8 * task.batches.size).batches)
        )

    @functools.cached_property
    def standardized(self) -> Trial | None:
        """The same run on inputs with mean 0 and spread 1, if the inputs are far from that."""
        task = self._base.task
        if not input_size(task.batches.data):
            return None
        inputs = task.batches.data[0]
        mean, spread = inputs.mean(axis=0), np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), 1)

        def scaled(rows: Rows) -> Rows:
            return ((rows[0] - mean) / spread).astype(
                inputs.dtype if inputs.dtype.kind == "f" else float
            ), *rows[1:]

        data = scaled(task.batches.data)
        try:
            objective = task.objective.on_data(data)
        except (IndexError, TypeError, ValueError):  # they are indices, and no features
            return None
        there = Remedies(
            self._trials,
            self._base.changed(
                "data",
                objective=objective,
                batches=dataclasses.replace(task.batches, data=data),
                validation=task.validation
                and task.validation.on_data(scaled(task.validation.data), gradient=False),
            ),
        )
        return there.first_cure("as_it_is", "rate") or there.as_it_is


def input_size(data: Rows) -> float | None:
    """The size of the largest column, if the first array looks like unscaled features."""
    if len(data) < 2 or (data[0].dtype.kind != "f" and data[0].ndim < 2):
        return None
    size = float(np.sqrt(np.mean(np.square(data[0], dtype=float), axis=0)).max())
    return size if size > 5 or 0 < size < 0.01 else None
