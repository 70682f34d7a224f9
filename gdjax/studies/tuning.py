"""A method whose learning rate can be changed without compiling, and the search for a good one."""

from typing import Any, NamedTuple

import numpy as np

from gdjax.engines.cells import run_cells
from gdjax.engines.objective import Objective
from gdjax.engines.ranking import Cells
from gdjax.engines.rules import FixedStep, Rule, optax_rule
from gdjax.inputs import Array, Function, Point


class Dial(NamedTuple):
    """A rule with one positive setting to turn."""

    rule: Rule
    setting: str  # "step_size", "learning_rate", or "factor" where the rate is hidden
    sign: int = 1

    def settings(self, amount: Array) -> dict[str, Array]:
        return {self.setting: self.sign * amount}

    def at(self, amount: float) -> Rule:
        return self.rule.varied(self.settings(float(amount)))

    def try_out(
        self, objective: Objective, x: Point, amounts: Array, steps: int, tol: float | None
    ) -> Cells:
        """Every cell runs to the end, so that `ranking` favours those that arrive and stay."""
        amounts = np.asarray(amounts, float)

        def settings_of(cells: Array) -> dict[str, Array]:
            return self.settings(amounts[cells])

        return run_cells(objective, self.rule, x, len(amounts), settings_of, steps, tol, False)


STEP_DIAL = Dial(FixedStep(0.0), "step_size", -1)


def rate_dial(factory: Function, objective: Objective, x: Point, **settings: float) -> Dial:
    """For a function such as `optax.adam`, which takes the learning rate."""
    rule = optax_rule(factory, {"learning_rate": 1.0} | settings, objective, x)
    return Dial(rule, "learning_rate")


def factor_dial(optimizer: Any, objective: Objective, x: Point) -> Dial:
    """A finished optimizer hides its rate, but its updates can be multiplied."""
    import optax

    def scaled(factor: float) -> Any:
        return optax.chain(optimizer, optax.scale(factor))

    return Dial(optax_rule(scaled, {"factor": 1.0}, objective, x), "factor")
