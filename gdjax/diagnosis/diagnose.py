"""`diagnose`: runs a descent, and says what happened, on what evidence, and what to change."""

import dataclasses
import math
import pickle
from typing import Any, NamedTuple

import numpy as np

from gdjax._runtime.progress import Progress
from gdjax._types import Loss, Point, Table
from gdjax.descent import run_method
from gdjax.diagnosis import faults, held, pace, resting, sentences
from gdjax.diagnosis.evidence import Evidence, Finding
from gdjax.diagnosis.pasting import write_remedy
from gdjax.diagnosis.remedies import input_size
from gdjax.diagnosis.trials import Trial
from gdjax.inputs import without_learning_rate
from gdjax.methods import Method, Optimizer, as_method
from gdjax.points import unflatten, with_fixed_leaves
from gdjax.result import Result
from gdjax.run import Run
from gdjax.task import Task, as_task

# The first of these that has something to say decides.
_LOOKS = (
    faults.bad_start,
    faults.wrong_gradient,
    held.forgets_the_point,
    held.held_by_constraints,
    held.held_by_weight_decay,
    held.held_by_projection,
    faults.wrong_direction,
    faults.left_the_domain,
    pace.thrown_beyond,
    faults.unbounded,
    pace.overfitting,
    resting.nothing_to_gain,
    faults.no_steps,
    resting.stuck_network,
    pace.thrown_off,
    resting.stalled,
    resting.stopped_by_tol,
    held.held_back,
    pace.on_course,
    pace.batch_noise,
    held.held_at_the_best_rate,
)
_HEALTHY = ("converged", "needs_more_steps", "precision_floor", "overfitting", "wrong_gradient")


class Reference(NamedTuple):
    """The best point that a diagnosis found, and f there."""

    x: Point
    value: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Result):
    cause: str
    explanation: str
    run: Run
    suggested_learning_rate: float | None = None  # positive; it was tried, and did better
    suggested_factor: float | None = None  # to multiply the present rate by
    remedy: dict[str, Any] | None = None  # for descend(f, **remedy), or fit(loss, **remedy)
    remedy_line: str | None = None  # the same, as code to paste
    remedy_changes: tuple[str, ...] = ()  # such as ("rate", "steps")
    remedy_run: Run | None = None
    reference: Reference | None = None
    steps_needed: int | None = None  # in all, for a run that needs more

    def __getstate__(self) -> dict[str, Any]:
        """An optax optimizer cannot be pickled. `remedy_line` then stands for the remedy."""
        try:
            is_portable = b"gdjax." not in pickle.dumps(self.remedy, 0)
        except (pickle.PicklingError, AttributeError, TypeError):
            is_portable = False
        return vars(self) | ({} if is_portable else {"remedy": None})


@without_learning_rate
def diagnose(
    f: Loss,
    x0: Point,
    *,
    step_size: float | None = None,
    optimizer: Optimizer | None = None,
    steps: int = 1000,
    gradient: Loss | None = None,
    args: object = (),
    tol: float | None = None,
    every: int | None = None,
    maximize: bool = False,
    data: Table | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    shuffle: bool = True,
    seed: int = 0,
    validation: Table | None = None,
) -> Diagnosis:
    """Runs a descent, names the cause of how it went, and gives the smallest change that mends it.

    It first finds out what can be had, with Newton's method, and judges the run against that.
    The remedy has been run exactly as it is given.

    Args:
        f, x0, step_size, optimizer, steps, gradient, args, tol, every, maximize: as in `descend`.
        data, batch_size, epochs, shuffle, seed, validation: as in `fit`.

    >>> from gdjax import descend
    >>> found = diagnose("x^2 + 5y^2", [3, 4], step_size=0.01)
    >>> found.cause, found.remedy_line
    ('wrong_direction', "gd.descend('x^2 + 5y^2', [3, 4], step_size=-0.01, steps=1000)")
    >>> descend("x^2 + 5y^2", **found.remedy).status
    'converged'
    """
    task = as_task(
        f,
        x0,
        steps=steps,
        gradient=gradient,
        args=args,
        tol=tol,
        maximize=maximize,
        data=data,
        batch_size=batch_size,
        epochs=epochs,
        shuffle=shuffle,
        seed=seed,
        validation=validation,
        runs=3,
    )
    method = as_method(step_size, optimizer, maximize)
    return diagnose_run(
        task, method, run_method(task, method, every), {"f": f, "gradient": gradient}
    )


def diagnose_run(
    task: Task, method: Method, run: Run, given: dict[str, Any] | None = None
) -> Diagnosis:
    """`diagnose`, for a run that has been made. `given` holds formulas as they were typed."""
    with np.errstate(all="ignore"), Progress(1):  # the trials then draw no bars of their own
        case = Evidence(task, method, run)
        finding = next(filter(None, (look(case) for look in _LOOKS)), None) or pace.too_slow(case)
        reference, remedy, rate = _reference(case), finding.remedy, _better_rate(case, finding)
        parts = [finding.text, *_support(case, finding, reference, rate)]
    diagnosis = Diagnosis(
        finding.cause,
        " ".join(" ".join(parts).split()),
        run,
        reference=reference,
        steps_needed=finding.steps_needed,
    )
    if rate is not None and rate.setup.method.rate and case.method.rate:
        (name, better), own = rate.setup.method.rate, case.method.rate[1]
        diagnosis = dataclasses.replace(
            diagnosis,
            suggested_learning_rate=None if name == "factor" else better,
            suggested_factor=better / own if own else None,
        )
    if remedy is None:
        return diagnosis
    keywords, line = write_remedy(remedy.setup, given or {})
    return dataclasses.replace(
        diagnosis,
        remedy=keywords,
        remedy_line=line,
        remedy_changes=remedy.setup.changes,
        remedy_run=remedy.run,
    )


def _better_rate(case: Evidence, finding: Finding) -> Trial | None:
    """The best trial that changed nothing but the rate, if it did better than the user's run."""
    if finding.remedy is not None and finding.remedy.setup.changes in (
        ("rate",),
        ("rate", "steps"),
    ):
        return finding.remedy
    if finding.cause in (*_HEALTHY, "plateau", "symmetry", "saddle"):
        return None
    own = case.method.rate
    longest = own[1] if own and finding.cause == "step_too_large" else math.inf
    return case.trials.best_helper(only=("rate",), longest=longest)


def _reference(case: Evidence) -> Reference | None:
    if case.landscape is None or case.landscape.best.unbounded:
        return None
    objective, best = case.objective, case.landscape.best
    rivals = [
        (t.level, t.run.flat_path[-1]) for t in case.trials.done if "data" not in t.setup.changes
    ]
    value, x = min(
        [(best.value, best.x), (case.trials.users_level, case.end), *rivals],
        key=lambda pair: pair[0],
    )
    return Reference(
        with_fixed_leaves(unflatten(x, objective.x), objective.form.original),
        -value if objective.maximize else value,
    )


def _support(
    case: Evidence, finding: Finding, reference: Reference | None, rate: Trial | None
) -> list[str]:
    """What can be had, and what was tried."""
    parts, remedy, landscape = [], finding.remedy, case.landscape
    size = None if finding.cause in _HEALTHY else input_size(case.task.batches.data)
    if size and (scaled := case.remedies.standardized) is not None:
        is_news = scaled is not remedy and scaled.level < case.trials.users_level
        parts.append(sentences.unscaled(size, scaled if is_news else None))
    if reference is not None and landscape is not None and landscape.has_no_finite_minimum:
        parts.append(sentences.only_in_the_limit())
    if (
        reference is not None
        and landscape is not None
        and not (remedy and "data" in remedy.setup.changes)
    ):
        limited = not landscape.is_dense and not (
            landscape.best.settled and finding.cause != "converged"
        )
        parts.append(
            sentences.what_can_be_had(
                case.run, reference.value, landscape.gradients_each if limited else None
            )
        )
    if rate is not None and rate is not remedy:
        is_best = landscape is not None and landscape.is_as_low(rate.level, case.trials.lowest)
        parts.append(sentences.lesser(rate, is_best and case.trials.is_exact))
    if remedy is not None:
        parts.append(
            sentences.tried(
                remedy,
                finding.cause in ("needs_more_steps", "overfitting")
                or case.trials.cures(remedy, 0.6),
            )
        )
    return parts
