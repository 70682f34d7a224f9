"""The common update rules as one formula, and finding which of them a record follows."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdjax._types import Function, Vector
from gdjax.messages import say
from gdjax.path_check.evidence import Evidence, Guess, Predictor, Trace

WRONG_CORRECTIONS = ("none", "constant", "mean only", "square only", "late")
# Each number is fitted as the log of its distance from its limit, since it is often very near it.
_NEAR_ONE, _NEAR_ZERO = ("square_decay",), ("eps",)


def _running_sum(rows: Vector, decay: float) -> Vector:
    """sums[t] = decay · sums[t - 1] + rows[t], in about log₂(t) passes."""
    sums, lag = np.array(rows, float), 1
    while decay and lag < len(sums):
        sums[lag:] += np.float64(decay) ** lag * sums[:-lag]
        lag *= 2
    return sums


@dataclasses.dataclass(frozen=True)
class Rule:
    name: str  # "plain", "momentum", "nesterov", "adagrad", "rmsprop" or "adam"
    learning_rate: float = 1.0
    momentum: float = 0.0  # Adam's β₁
    dampening: float = 0.0
    looks_ahead: bool = False  # Nesterov's rule in its first form, with the gradient at x + β·v
    square_decay: float = 0.0  # Adam's β₂
    initial_square: float = 0.0
    eps: float = 0.0
    eps_place: str = "outside"  # of the root; "inside"; or "early", before the bias correction
    correction: str = "full"
    maximum: str = ""  # AMSGrad takes it "before" or "after" the bias correction
    l2: float = 0.0  # weight decay that is added to the gradient
    weight_decay: float = 0.0  # weight decay that is added to the step
    schedule: str = ""  # "exponential", "inverse", "root", or "free" for any rate at each step
    rate_decay: float = 0.0
    rates: tuple[float, ...] = ()  # a schedule, step by step, as multiples of the learning rate

    def but(self, **changes: Any) -> "Rule":
        return dataclasses.replace(self, **changes)

    def _corrections(self, t: Vector) -> tuple[Vector, Vector]:
        power = {"constant": np.ones_like(t), "late": t + 1}.get(self.correction, t)
        mean, square = (1 - np.float64(b) ** power for b in (self.momentum, self.square_decay))
        ones = np.ones_like(t)
        return (
            ones if self.correction in ("none", "square only") else mean,
            ones if self.correction in ("none", "mean only") else square,
        )

    def _adapted(self, g: Vector, t: Vector) -> Vector:
        """The gradient over the root of its past squares, as in AdaGrad, RMSprop and Adam."""
        decay, unbias = self.square_decay, np.ones_like(t)
        if self.name == "adagrad":
            square = self.initial_square + np.cumsum(g * g, axis=0)
        else:
            square = (1 - decay) * _running_sum(g * g, decay)
        if self.name == "adam":
            unbias_mean, unbias = self._corrections(t)
            g = (1 - self.momentum) * _running_sum(g, self.momentum) / unbias_mean
        square = (np.maximum.accumulate(square) if self.maximum == "before" else square) / unbias
        square = np.maximum.accumulate(square) if self.maximum == "after" else square
        eps = self.eps / np.sqrt(unbias) if self.eps_place == "early" else self.eps
        root = np.sqrt(square + eps) if self.eps_place == "inside" else np.sqrt(square) + eps
        return g / (root + 1e-300)

    def steps(self, x: Vector, gradients: Vector) -> Vector:
        g, t = gradients + self.l2 * x, np.arange(1.0, len(x) + 1)[:, None]
        if self.name in ("adagrad", "rmsprop", "adam"):
            g = self._adapted(g, t)
        if self.name != "adam" and self.momentum:
            velocity = _running_sum(g * np.where(t > 1, 1 - self.dampening, 1), self.momentum)
            is_nesterov = self.name == "nesterov" and not self.looks_ahead
            g = g + self.momentum * velocity if is_nesterov else velocity
        if self.rates:
            rate = np.array(self.rates[: len(x)])[:, None]
        elif self.schedule == "exponential":
            rate = np.float64(1 - self.rate_decay) ** (t - 1)
        else:
            rate = (1 + self.rate_decay * (t - 1)) ** (-0.5 if self.schedule == "root" else -1)
        return -self.learning_rate * rate * (g + self.weight_decay * x)  # type: ignore[no-any-return]

    def predictor(self, evidence: Evidence) -> Predictor:
        def predict(trace: Trace) -> Vector:
            gradients = trace.gradients
            if self.looks_ahead and evidence.gradients_at is not None:
                ahead = trace.x[1:] + self.momentum * trace.steps[:-1]
                gradients = np.vstack(
                    [gradients[0], evidence.gradients_at(ahead) + trace.nudge[1:]]
                )
            return self.steps(trace.x, gradients)

        return with_any_rates(predict, evidence) if self.schedule == "free" else predict

    @property
    def settings(self) -> dict[str, float]:
        """Its numbers, under the names that optax gives them."""
        first, second = ("b1", "b2") if self.name == "adam" else ("momentum", "decay")
        names = {"momentum": first, "square_decay": second}
        numbers = {k: v for k, v in vars(self).items() if isinstance(v, float) and v}
        return {names.get(name, name): float(value) for name, value in numbers.items()}

    def described(self) -> str:
        """One or more whole sentences that give the rule and its numbers."""
        v = {"rate": self.learning_rate, "beta": self.momentum, "decay": self.square_decay}
        sentences = {
            "plain": say(
                "The rule is plain gradient descent with a learning rate of {rate:.4g}, which is "
                "step_size={size:.4g}.",
                size=-self.learning_rate,
                **v,
            ),
            "momentum": say(
                "The rule is momentum of {beta:.4g} with a learning rate of {rate:.4g}.", **v
            ),
            "nesterov": say(
                "The rule is Nesterov momentum of {beta:.4g} with a learning rate of {rate:.4g}.",
                **v,
            ),
            "adagrad": say("The rule is AdaGrad with a learning rate of {rate:.4g}.", **v),
            "rmsprop": say(
                "The rule is RMSprop with a learning rate of {rate:.4g} and a decay of "
                "{decay:.4g}.",
                **v,
            ),
            "adam": say(
                "The rule is Adam with a learning rate of {rate:.4g}, b1={beta:.4g} and "
                "b2={decay:.4g}.",
                **v,
            ),
        }
        schedules = {
            "exponential": say(
                "The rate decays: each step multiplies it by {ratio:.6g}.",
                ratio=1 - self.rate_decay,
            ),
            "inverse": say("The rate decays: it is divided by 1 + {k:.4g}·t.", k=self.rate_decay),
            "root": say("The rate decays: it is divided by √(1 + {k:.4g}·t).", k=self.rate_decay),
            "free": say("That is the first rate, and it changes from step to step."),
        }
        parts = [sentences[self.name], schedules.get(self.schedule, "")]
        if self.name == "rmsprop" and self.momentum:
            parts.append(say("It has a momentum of {beta:.4g}.", **v))
        if self.maximum:
            parts.append(say("It keeps the largest mean square so far, as AMSGrad does."))
        if self.l2 or self.weight_decay:
            parts.append(self.decay_described())
        return " ".join(filter(None, parts))

    def decay_described(self, is_intended: bool = False) -> str:
        v = {"decay": self.l2 or self.weight_decay}
        if self.l2:
            found = say(
                "The steps add {decay:.4g}·x to the gradient, as torch's Adam(weight_decay=) does.",
                **v,
            )
            meant = say(
                "The intended rule adds {decay:.4g}·x to the gradient (an L2 penalty).", **v
            )
        elif self.weight_decay:
            found = say(
                "The steps shrink x by {decay:.4g} times the rate, apart from the gradient, as "
                "AdamW does.",
                **v,
            )
            meant = say(
                "The intended rule shrinks x by {decay:.4g} times the rate, apart from the "
                "gradient, as AdamW does.",
                **v,
            )
        else:
            found = say("The steps have no weight decay.")
            meant = say("The intended rule has no weight decay.")
        return meant if is_intended else found


def rates_along(predicted: Vector, steps: Vector, evidence: Evidence) -> Vector:
    """For each row, the multiple of the predicted step that is nearest to the recorded one."""
    allowed = evidence.rough_allowance[: len(steps)]
    allowed = np.concatenate([allowed[:1]] * (len(steps) - len(allowed)) + [allowed])
    weights = allowed.min(axis=1, keepdims=True) / allowed
    ours, theirs = (rows[:, evidence.columns] * weights for rows in (predicted, steps))
    size = (ours * ours).sum(axis=1)
    return np.where(size > 0, (ours * theirs).sum(axis=1) / size, 1)[:, None]


def with_any_rates(predict: Predictor, evidence: Evidence) -> Predictor:
    """The same directions, at whatever rate fits each step. One component alone fits any rate."""

    def rescaled(trace: Trace) -> Vector:
        predicted = predict(trace)
        return rates_along(predicted, trace.steps, evidence) * predicted

    return rescaled


def fit_rule(evidence: Evidence, rule: Rule, *free: str) -> Rule | None:
    """The rule, with its learning rate and the numbers named in `free` set to fit every step."""

    def varied(*numbers: float) -> Rule:
        changes = {
            name: float(
                1 - np.exp(n) if name in _NEAR_ONE else np.exp(n) if name in _NEAR_ZERO else n
            )
            for name, n in zip(free, numbers, strict=True)
        }
        return rule.but(learning_rate=1.0, **changes)

    numbers = [getattr(rule, name) for name in free]
    numbers = [
        np.log(1 - n) if name in _NEAR_ONE else np.log(n) if name in _NEAR_ZERO else n
        for name, n in zip(free, numbers, strict=True)
    ]
    if rule.looks_ahead and evidence.gradients_at is None:
        return None
    is_free = rule.schedule == "free"
    if is_free and evidence.noise[0, evidence.columns].size < 2:
        return None
    make: Function = lambda *numbers: varied(*numbers).predictor(evidence)  # noqa: E731
    if (found := evidence.fit(Guess(make, numbers, scaled=not is_free))) is None:
        return None
    rule, trace = varied(*found.numbers), evidence.trace
    if not -1e-3 < rule.momentum < 0.9995 or (rule.momentum < 1e-3 and "momentum" in free):
        return None
    if min(rule.l2, rule.weight_decay) < 0 or rule.square_decay > 0.99999:
        return None
    if not is_free:
        pulled = rule.steps(trace.x, trace.gradients) - rule.steps(trace.x, 0 * trace.gradients)
        if abs(found.scale * pulled).max() < 1e-4 * abs(trace.steps).max():
            return None  # at a rate of 0, its weight decay or an unseen start is doing all the work
        return rule.but(learning_rate=found.scale)
    # Each step has used up one number for its rate, so the others must be enough to tell.
    clear = abs(trace.steps[:, evidence.columns]) > 20 * evidence.allowed(found.predict)
    rates = rates_along(rule.steps(trace.x, trace.gradients), trace.steps, evidence)
    rates = rates[clear.sum(axis=1) > 1, 0]
    is_one_way = len(rates) > len(free) + 1 and abs(np.sign(rates).sum()) == len(rates)
    return rule.but(learning_rate=float(rates[0])) if is_one_way else None


ADAM = Rule("adam", momentum=0.9, square_decay=0.999, eps=1e-8)
_RMSPROP = Rule("rmsprop", square_decay=0.9, eps=1e-8)
Family = tuple[Rule, tuple[str, ...]]  # a rule, and the names of the numbers to fit


def common_families() -> Iterator[Family]:
    """From the simplest up, so that a rule is not given numbers that it does not need."""
    yield Rule("plain"), ()
    yield ADAM, ()
    yield Rule("adagrad", eps=1e-8), ()
    yield Rule("momentum", momentum=0.7), ("momentum",)
    yield Rule("nesterov", momentum=0.7), ("momentum",)
    yield Rule("nesterov", momentum=0.7, looks_ahead=True), ("momentum",)
    yield _RMSPROP, ("square_decay",)
    for schedule in ("exponential", "inverse", "root"):
        yield Rule("plain", schedule=schedule, rate_decay=0.02), ("rate_decay",)
    for momentum, decay in ((0.9, 0.99), (0.6, 0.9)):
        yield ADAM.but(momentum=momentum, square_decay=decay), ("momentum", "square_decay")


def rarer_families() -> Iterator[Family]:
    betas = ("momentum", "square_decay")
    yield Rule("adagrad", eps=1e-10), ()
    yield Rule("adagrad", initial_square=0.1, eps=1e-10), ("initial_square",)
    for place in ("inside", "outside"):
        yield _RMSPROP.but(eps_place=place), ("square_decay",)
        yield _RMSPROP.but(eps_place=place, eps=1e-6), ("square_decay", "eps")
        yield Rule("adagrad", eps=1e-7, eps_place=place), ("eps",)
        yield ADAM.but(eps_place=place, eps=1e-6), (*betas, "eps")
    yield ADAM.but(eps_place="early"), betas
    for free in ((), betas):
        yield ADAM, (*free, "weight_decay")
        yield ADAM, (*free, "l2")
    yield ADAM.but(maximum="before"), betas
    yield ADAM.but(maximum="after"), betas
    yield Rule("momentum", momentum=0.7, dampening=0.3), ("momentum", "dampening")
    for name in ("momentum", "nesterov"):
        yield Rule(name, momentum=0.7), ("momentum", "l2")
    for place in ("inside", "outside"):
        yield _RMSPROP.but(eps_place=place, momentum=0.7), betas


def miscorrected_families() -> Iterator[Family]:
    for free, kind in itertools.product([(), ("momentum", "square_decay")], WRONG_CORRECTIONS):
        yield ADAM.but(correction=kind), free


def scheduled_families() -> Iterator[Family]:
    yield Rule("plain", schedule="free"), ()
    for free in ((), ("weight_decay",), ("l2",), ("momentum", "square_decay")):
        yield ADAM.but(schedule="free"), free
    for name, decay in itertools.product(("momentum", "nesterov"), ((), ("l2",))):
        yield Rule(name, momentum=0.7, schedule="free"), ("momentum", *decay)
    yield ADAM.but(schedule="free"), ("momentum", "square_decay", "weight_decay")


def rules_that_fit(evidence: Evidence, *groups: Iterator[Family]) -> Iterator[Rule]:
    for group in groups:
        for rule, free in group:
            if (found := fit_rule(evidence, rule, *free)) is not None:
                yield found


def identify(evidence: Evidence) -> Rule | None:
    """The simplest rule that predicts every step."""
    # Only a probe can show this one: on a 2-D bowl it fits a record that skips steps too.
    decayed: list[Family] = [(Rule("plain"), ("l2",))]
    groups = (
        common_families(),
        iter(decayed),
        rarer_families(),
        miscorrected_families(),
        scheduled_families(),
    )
    return next(rules_that_fit(evidence, *groups), None)
