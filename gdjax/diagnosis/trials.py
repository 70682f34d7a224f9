"""Changes to a descent, each of which is run, so that advice is never a guess."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from gdjax._types import Vector
from gdjax.descent import run_method
from gdjax.diagnosis.symptoms import level
from gdjax.methods import Method
from gdjax.methods.newton import Newton
from gdjax.methods.optax_adapter import OptaxMethod
from gdjax.reference.budget import Budget
from gdjax.reference.landscape import Bottom, Landscape
from gdjax.run import Run
from gdjax.status import wanted_fall
from gdjax.task import Task


@dataclasses.dataclass(frozen=True)
class Setup:
    """A descent to try, and how it differs from the user's."""

    task: Task
    method: Method
    changes: tuple[str, ...] = ()  # such as "rate", "steps", "momentum" or "start"
    code: str = ""  # how to write the optimizer, if the kit has built it

    def changed(
        self, change: str, method: Method | None = None, code: str | None = None, **task: object
    ) -> "Setup":
        changes = self.changes + (change,) * (change not in self.changes)
        own = dataclasses.replace(self.task, **task)  # type: ignore[arg-type]
        return Setup(own, method or self.method, changes, self.code if code is None else code)

    def at_rate(self, rate: float) -> "Setup":
        return self.changed("rate", self.method.varied(**self.method.setting_for(rate)))


class Trial(NamedTuple):
    setup: Setup
    run: Run
    level: float


def round_up(steps: float) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, math.floor(math.log10(max(steps, 1))) - 1)
    return math.ceil(steps / unit) * unit


class Trials:
    """Runs setups within the budget, and judges each against the best that is known."""

    def __init__(self, task: Task, run: Run, landscape: Landscape | None, budget: Budget) -> None:
        self.landscape, self.budget, self._is_random = landscape, budget, task.objective.is_random
        self.done: list[Trial] = []
        self._users_run = run
        self.users_level = level(run, self._is_random)
        first = float(-run.values[0] if run.maximize else run.values[0])
        self._to_beat, self.first_value = float(np.fmin(self.users_level, first)), first
        self.most_steps = max(5 * task.steps, 2000 // task.batches.per_epoch)
        self._has_batches, self._data = task.batches.are_partial, task.objective.data

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether a cure must reach the minimum, and not just close most of the gap."""
        landscape = self.landscape
        if landscape is None or landscape.is_network or self._has_batches:
            return False
        return landscape.best.settled or landscape.is_dense

    @property
    def lowest(self) -> float:
        known = [self._to_beat, *(trial.level for trial in self.done)]
        return min(*known, self.landscape.best.value if self.landscape else math.inf)

    def is_low_enough(self, value: float, share: float = 0.2) -> bool:
        if self.is_exact:
            assert self.landscape is not None
            return self.landscape.is_as_low(value, self.landscape.best.value, 0.01)
        return value < self._to_beat and value - self.lowest <= share * (
            self._to_beat - self.lowest
        )

    def cures(self, trial: Trial | None, share: float = 0.2) -> bool:
        if trial is None or not trial.level <= self.users_level:
            return False
        if not self.is_exact:
            return self.is_low_enough(trial.level, share)
        assert self.landscape is not None
        run, best = trial.run, self.landscape.best
        if (
            trial.setup.task.tol
            and run.status == "converged"
            and self.meets_users_tol(trial.level, run.flat_path[-1], best)
        ):
            return True
        has_fallen = (
            run.gradient_norms[-1]
            <= wanted_fall(self.landscape.objective.eps) * run.gradient_norms[0]
        )
        at_rest = run.status == "converged" or (trial.setup.task.tol is not None and has_fallen)
        is_free = (
            best.kinked or not best.is_strict_minimum or isinstance(trial.setup.method, Newton)
        )
        return self.is_low_enough(trial.level) and (at_rest or is_free)

    def meets_users_tol(self, value: float, x: Vector, best: Bottom) -> bool:
        """A loose `tol` is the user's to choose, as long as the run has come near the minimum."""
        assert self.landscape is not None
        near = self.landscape.is_close(x, best, 0.1)
        return near and value - best.value <= 1e-4 * (self.first_value - best.value)

    def has_run_off(self, value: float, x: Vector) -> bool:
        return self.landscape is not None and self.is_exact and self.landscape.has_run_off(value, x)

    def write_off_users_run(self) -> None:
        self.users_level, self._to_beat = math.inf, self.first_value

    def gains(self, trial: Trial | None) -> bool:
        """Whether it ends lower than the user's run, by enough to be worth a word."""
        gap = min(self.users_level, self.first_value) - self.lowest
        return trial is not None and trial.level < self.users_level - 1e-3 * gap

    def run(self, setup: Setup, may_be_advised: bool = True) -> Trial:
        method = setup.method
        if may_be_advised and isinstance(method, OptaxMethod):
            method = method.as_passed
        try:
            run = run_method(setup.task, method)
        except ValueError:  # a schedule may refuse more steps than it was made for
            self.done.append(Trial(setup, self._users_run, math.inf))
            return self.done[-1]
        self.budget.spend(run.steps)
        height = level(run, self._is_random, steady=True)
        is_same_f = setup.task.objective.data is self._data
        if is_same_f and self.has_run_off(height, run.flat_path[-1]):
            height = math.inf
        self.done.append(Trial(setup, run, height))
        return self.done[-1]

    def best_helper(
        self, only: tuple[str, ...] | None = None, longest: float = math.inf
    ) -> Trial | None:
        """The trial that ended lowest, if it beats the user's run, with a rate up to `longest`."""

        def is_allowed(setup: Setup) -> bool:
            rate = setup.method.rate if "rate" in setup.changes else None
            return only in (None, setup.changes) and not (rate and rate[1] > longest)

        best = min(
            (t for t in self.done if is_allowed(t.setup)), key=lambda t: t.level, default=None
        )
        return (
            best if best is not None and best.level < self._to_beat and self.gains(best) else None
        )

    def with_more_steps(self, setup: Setup) -> Trial | None:
        """As many as it takes to converge, within five times the user's."""
        steps = int(min(self.most_steps, self.budget.steps_left / 2))
        if steps <= setup.task.steps:
            return None
        trial = self.run(setup.changed("steps", steps=steps))
        if not self.cures(trial) or (arrival := trial.run.steps_to_converge) is None:
            return trial
        for enough in (round_up(1.15 * arrival), round_up(1.6 * arrival)):
            if setup.task.steps < enough < steps and self.cures(
                shorter := self.run(setup.changed("steps", steps=enough))
            ):
                return shorter
        return trial

    def is_steady(self, trial: Trial) -> bool:
        """Whether it still works with its rate a tenth lower or higher. If not, it was luck."""
        rate, setup = trial.setup.method.rate, trial.setup
        if rate is None or not self.is_exact or self.budget.steps_left < 2 * setup.task.steps:
            return True
        others = [self.run(setup.at_rate(factor * rate[1]), False) for factor in (1.1, 0.9)]
        del self.done[-2:]
        return all(map(self.cures, others))
