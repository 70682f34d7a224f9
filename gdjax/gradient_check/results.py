"""`GradientCheck` and `LeafCheck`: what a check gives back."""

import dataclasses
import math

import jax
import numpy as np

from gdjax._types import Point, Vector
from gdjax.gradient_check.evidence import DIRECTIONS, Claim
from gdjax.gradient_check.hints import sentences
from gdjax.gradient_check.layers import leaves_of
from gdjax.gradient_check.sampling import Probe
from gdjax.gradient_check.summary import summarise
from gdjax.gradient_check.trial import Trial
from gdjax.messages import say, say_count
from gdjax.objective import Objective
from gdjax.points import (
    component_name,
    count_components,
    epsilon,
    unflatten,
)
from gdjax.result import Result


@dataclasses.dataclass(frozen=True)
class LeafCheck:
    """The verdict on one leaf of x, such as one layer's weights."""

    verdict: str
    hint: str
    worst_index: int  # of the component that matters most, in the flattened point

    @property
    def ok(self) -> bool:
        return self.verdict == "correct"

    def __bool__(self) -> bool:
        return self.ok


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GradientCheck(Result):
    """The gradients are shaped like x. Estimates are NaN for components that were not measured."""

    verdict: str
    hint: str
    x: Point
    manual: Point | None
    estimate: Point
    estimate_error: Point
    left_slope: Point
    right_slope: Point
    autodiff: Point | None
    autodiff_agrees: bool | None
    autodiff_absent: str | None  # why there is no autodiff
    worst: str  # the component that is furthest from its estimate
    worst_index: int  # its place in the flattened point
    coverage: str
    leaves: dict[str, LeafCheck] = dataclasses.field(default_factory=dict)  # the wrong ones first
    autodiff_name: str = "jax.grad"

    @property
    def ok(self) -> bool:
        return self.verdict == "correct"

    def __bool__(self) -> bool:
        return self.ok


def unmeasured(x: Point, original: Point, verdict: str, hint: str) -> GradientCheck:
    """The result where no slope was measured."""
    unknown = unflatten(np.full(count_components(x), math.nan), x, float)
    return GradientCheck(
        verdict=verdict,
        hint=hint,
        x=jax.tree.map(np.array, x),
        manual=None,
        estimate=unknown,
        estimate_error=unknown,
        left_slope=unknown,
        right_slope=unknown,
        autodiff=None,
        autodiff_agrees=None,
        autodiff_absent=say("The result changes from call to call."),
        worst=component_name(x, 0),
        worst_index=0,
        coverage=say("No slope was measured."),
        leaves={a.name: LeafCheck(verdict, hint, a.part.start) for a in leaves_of(x, original)},
    )


def result_of(trial: Trial, objective: Objective) -> GradientCheck:
    sources, here, x = trial.sources, trial.here, jax.tree.map(np.array, objective.x)
    whole, leaves = summarise(trial)
    manual, automatic = (here.subject, here.witness) if sources.given else (None, here.subject)
    agrees = None if automatic is None else not trial.is_wrong(automatic)
    remark = (
        "" if automatic is None or agrees else _about_autodiff(automatic, sources.automatic_name)
    )

    def spread(measured: Vector) -> Point:
        flat = np.full(here.x.size, np.nan)
        flat[here.lines.axes] = measured
        return unflatten(flat, x, float)

    def shaped(claim: Claim | None) -> Point:
        return None if claim is None else unflatten(claim.gradient, x, float)

    return GradientCheck(
        verdict=whole.verdict,
        hint=sentences(whole.reason, whole.numbers, remark),
        x=x,
        manual=shaped(manual),
        estimate=spread(here.slopes.central),
        estimate_error=spread(here.slopes.error),
        left_slope=spread(here.slopes.left),
        right_slope=spread(here.slopes.right),
        autodiff=shaped(automatic),
        autodiff_agrees=agrees,
        autodiff_absent=sources.why_no_automatic,
        worst=trial.name(whole.worst),
        worst_index=whole.worst,
        coverage=sentences(_coverage(trial), _precision(objective, sources.f)),
        leaves={
            name: LeafCheck(found.verdict, sentences(found.reason, found.numbers), found.worst)
            for name, found in leaves.items()
        },
        autodiff_name=sources.automatic_name,
    )


def _about_autodiff(claim: Claim, name: str) -> str:
    if not np.isfinite(claim.gradient).all():
        return say(
            "{name} is NaN or infinite here. The usual cause is a square root, norm or log at 0, "
            "or the untaken branch of a where: give that branch a safe input.",
            name=name,
        )
    if name == "jax.grad":
        return say(
            "jax.grad is wrong here. The usual cause is a custom derivative rule, a stop_gradient, "
            "or a max, abs or where exactly at its switch point."
        )
    return say(
        "torch.autograd is wrong here. The usual cause is the backward of an autograd.Function, a "
        "detach, or a max, abs or where exactly at its switch point."
    )


def _coverage(trial: Trial) -> str:
    size, measured = trial.here.x.size, len(trial.here.lines.axes)
    text = say_count(
        "The one component was measured.", "Each of the {count:,} components was measured.", size
    )
    if measured < size:
        text = say(
            "{measured:,} of {size:,} components were measured, and up to {directions} random "
            "directions through all of them.",
            measured=measured,
            size=size,
            directions=DIRECTIONS,
        )
    nearby = say_count(
        "Slopes were also measured at {count} point nearby.",
        "Slopes were also measured at {count} points nearby.",
        len(trial.nearby),
    )
    return sentences(text, nearby if trial.nearby else "")


def _precision(objective: Objective, f: Probe) -> str:
    if objective.eps == epsilon(np.float64):
        return ""
    own = max((leaf.dtype for leaf in jax.tree.leaves(objective.x)), key=epsilon)
    if f.eps < objective.eps:
        return say("For the check, x was widened from {own} to float64.", own=own)
    return say("The check ran in {own}, which shows only larger errors.", own=own)
