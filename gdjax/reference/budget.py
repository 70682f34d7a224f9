"""How much work a diagnosis may do: about five times the run, or two seconds if that is more.

Costs are estimated from the size of the program, so that the same run gets the same diagnosis.
Only for code that is not traced must a call be timed.
"""

import math
import time

from gdjax.methods import Method
from gdjax.task import Task

_LEAST_SECONDS, _SECONDS_PER_OPERATION, _SECONDS_PER_CALL = 1.6, 5e-10, 5e-5


class Budget:
    def __init__(self, task: Task, method: Method) -> None:
        objective, updates = task.objective, task.batches.per_epoch
        if objective.traced is not None:
            gradient = _SECONDS_PER_OPERATION * (objective.traced.work + 4 * objective.size)
        else:
            with objective.trial():
                began = time.perf_counter()
                objective.evaluate(objective.start)
            gradient = 4.0 ** round(
                math.log(time.perf_counter() - began, 4)
            )  # coarse, to be steady
        compiled = objective.traced is not None and method.is_traceable
        per_update = 10 * objective.size * _SECONDS_PER_OPERATION * (
            updates > 1
        ) + _SECONDS_PER_CALL * (not compiled)
        self._step = gradient * (1 + task.batches.are_partial) + updates * per_update
        total = max(_LEAST_SECONDS, 4 * task.steps * self._step)
        # Each of two searches gets an eighth. A product with the Hessian costs two gradients.
        product = 2 * gradient + _SECONDS_PER_CALL + 20 * objective.size * _SECONDS_PER_OPERATION
        self.gradients_for_search = max(24, total / 8 / product)
        self._left = 0.75 * total

    @property
    def steps_left(self) -> float:
        return max(self._left, 0) / self._step

    def spend(self, steps: float) -> None:
        self._left -= steps * self._step
