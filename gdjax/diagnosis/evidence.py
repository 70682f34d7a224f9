"""`Evidence`: what is known about one run. Each piece is gathered when it is first needed."""

from functools import cached_property
from typing import NamedTuple

from gdjax._types import Vector
from gdjax.curvature import Curvature, curvature_at
from gdjax.diagnosis.remedies import Remedies, input_size
from gdjax.diagnosis.symptoms import Symptoms
from gdjax.diagnosis.trials import Setup, Trial, Trials
from gdjax.methods import Method
from gdjax.methods.optax_adapter import OptaxMethod
from gdjax.objective.hessian import Hessians
from gdjax.reference import layers
from gdjax.reference.budget import Budget
from gdjax.reference.landscape import Landscape
from gdjax.run import Run
from gdjax.task import Task

ILL_CONDITIONED = 50  # from here, the best fixed step needs hundreds of steps
_LARGER_CHANGES = ("rate_and_steps", "standardized", "momentum", "rescaled", "newton")


class Finding(NamedTuple):
    cause: str
    text: str
    remedy: Trial | None = None
    steps_needed: int | None = None


class Evidence:
    def __init__(self, task: Task, method: Method, run: Run) -> None:
        self.task, self.run, self.objective = task, run, task.objective
        self.method = (
            method.revealed(self.objective.x) if isinstance(method, OptaxMethod) else method
        )
        self.seen = Symptoms(run, self.objective.eps)
        self.end: Vector = self.seen.path[-1]
        self.prepare(Setup(task, self.method))

    def prepare(self, base: Setup) -> None:
        objective, budget = base.task.objective, Budget(base.task, base.method)
        end = self.end if self.run.status != "diverged" else None
        self.landscape = None if objective.is_random else Landscape(objective, end, budget)
        self.base, self.trials = base, Trials(base.task, self.run, self.landscape, budget)

    @cached_property
    def remedies(self) -> Remedies:
        return Remedies(self.trials, self.base)

    def mend(self, remedies: Remedies, *first: str) -> Trial | None:
        """The smallest change that cures, or else the one that helps most."""
        if not self.trials.is_exact:  # scaled inputs may show that far more can be had
            _ = remedies.standardized
        return remedies.first_cure(*first, *_LARGER_CHANGES) or remedies.best_helper()

    @property
    def is_unbounded(self) -> bool:
        return self.landscape is not None and self.landscape.best.unbounded

    @property
    def gradient_vanished(self) -> bool:
        if self.run.status == "diverged":
            return False
        norms = self.seen.norms  # one long step off a steep start proves nothing
        usual = (
            norms[0] if self.run.status == "converged" else min(norms[0], norms[1:].max(initial=0))
        )
        return bool(norms[-1] <= 1e-3 * usual)

    @cached_property
    def shape_at_end(self) -> Curvature | None:
        is_cheap = self.landscape is not None and self.landscape.is_dense
        return curvature_at(Hessians(self.objective), self.end) if is_cheap else None

    @cached_property
    def silent_at_start(self) -> list[str]:
        return layers.silent_leaves(self.objective.x, self.objective.gradient(self.objective.start))

    @property
    def progress(self) -> float:
        """The share of the way from its first value to the lowest known that the run has come."""
        first, lowest = self.seen.values[0], self.trials.lowest
        return (first - self.seen.stretch(1)) / (first - lowest) if first > lowest else 1.0

    @cached_property
    def is_stalled(self) -> bool:
        """On a convex surface, slope times distance is at least the gap. Far less is flat."""
        if self.landscape is None or self.run.status == "diverged":
            return False
        best = self.landscape.best
        gap, slope = self.seen.values[-1] - best.value, abs(self.objective.gradient(self.end))
        return bool(
            gap > 0
            and not self.landscape.is_as_low(self.seen.values[-1], best.value)
            and slope @ abs(best.x - self.end) < 0.02 * gap
        )

    @property
    def is_stable(self) -> bool:
        """Whether the same plain step on all the data would be safely short."""
        best = self.landscape and self.landscape.best
        is_plain = self.method.is_plain_sgd
        if not (
            is_plain and best and best.is_strict_minimum and best.curvature and self.method.rate
        ):
            return False
        return bool(self.method.rate[1] * best.curvature.eigenvalues[-1] < 0.5)

    @property
    def condition(self) -> float:
        """The condition number at the best point, or 0 if it has none."""
        best = self.landscape.best if self.landscape else None
        if best is None or (shape := best.curvature) is None or best.kinked:
            return 0.0
        curved = shape.eigenvalues[shape.eigenvalues > shape.resolution]  # flat ways cost no steps
        return float(shape.condition_number or (curved[-1] / curved[0] if curved.size else 0))

    @property
    def has_scaling_fault(self) -> bool:
        """Whether standardised inputs cure it, and the inputs or the run are clearly bad."""
        size = input_size(self.task.batches.data)
        if size is None or not self.remedies.first_cure("standardized"):
            return False
        return not 1 < size < 10 or self.progress < 0.9
