"""What a diagnosis says, kept apart from how it decides."""

from collections.abc import Sequence

import numpy as np

from gdjax.curvature import Curvature
from gdjax.diagnosis.symptoms import heights
from gdjax.diagnosis.trials import Trial
from gdjax.messages import counted_steps, say
from gdjax.reference.landscape import Bottom, Landscape
from gdjax.run import FitRun, Run


def _steps(run: Run, count: int | None = None) -> str:
    return counted_steps(run.steps if count is None else count, epochs=isinstance(run, FitRun))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:6]) + ", ..." * (len(names) > 6)


def not_finite(how: str, step: int) -> str:
    where = (
        say("The run stopped being finite at step {step:,}.", step=step)
        if step
        else say("The run is not finite at its start.")
    )
    if not how:
        return where
    if how == "rounding":
        why = say(
            "A probability has rounded to exactly 0 or 1, and f takes its logarithm. Compute the "
            "loss from the logits instead, with logaddexp, softplus or log_softmax."
        )
    elif how == "overflow":
        why = say(
            "A number inside f overflows, though x itself is of an ordinary size. Look for an exp "
            "of a large number, and use a stable form such as logaddexp or logsumexp."
        )
    elif how == "slope":
        why = say(
            "f is finite there, but its gradient is not. Look for a square root, a norm or a "
            "jnp.where at 0."
        )
    else:
        why = say(
            "The point is outside the domain of f, as a negative number is for a logarithm or a "
            "square root."
        )
    return f"{where} {why}"


def uphill() -> str:
    return say(
        "The run steps uphill, along the gradient. To descend, a step_size is negative and a "
        "learning_rate is positive."
    )


def wrong_direction(run: Run) -> str:
    if run.maximize:
        return say(
            "The run steps downhill, though it should maximise. To climb, a step_size and a "
            "learning_rate are both positive."
        )
    wanted = say("If you do want a maximum, pass maximize=True, or --maximize in a shell.")
    return f"{uphill()} {wanted}"


def unbounded(run: Run) -> str:
    if run.maximize:
        return say(
            "f keeps rising however far one looks, so it has no maximum. Check its signs, or add a "
            "penalty."
        )
    return say(
        "f keeps falling however far one looks, so it has no minimum. Check its signs, or add a "
        "penalty."
    )


def no_bottom_beyond() -> str:
    return say("Beyond this point, f has no bound.")


def flat_point() -> str:
    return say(
        "The run has stalled at a flat point that is no minimum: the slope is 0 here, but f is "
        "better just beyond."
    )


def saddle(shape: Curvature) -> str:
    return say(
        "The run has stalled at a saddle point or a hilltop. The gradient has vanished, but the "
        "surface still curves down, with an eigenvalue of {eigenvalue:.3g}. A small nudge leads "
        "away.",
        eigenvalue=shape.eigenvalues[0],
    )


def plateau() -> str:
    return say(
        "The run is on a plateau. The ground is so flat here that the gradient hardly points to "
        "the better values that lie further off."
    )


def no_slope() -> str:
    return say(
        "The gradient is 0 at the start and all round it, so the run never moved. Either f ignores "
        "x here, or it moves in jumps, as it does if it rounds, counts or compares. Use a smooth "
        "loss."
    )


def silent(leaves: Sequence[str]) -> str:
    return say("These leaves get no gradient: {leaves}.", leaves=_listed(leaves)) if leaves else ""


def dead(leaves: Sequence[str]) -> str:
    text = say(
        "The units are dead: their inputs are on the flat side of a ReLU for every row, so no "
        "learning rate can move them. Start from small random weights, with biases near 0."
    )
    return f"{silent(leaves)} {text}"


def saturated(leaf: str, gain: float, leaves: Sequence[str]) -> str:
    text = say(
        "The units are saturated. The starting values in {leaf} are about {gain:.2g} times too "
        "large, which puts sigmoid and tanh units on their flat tails, where little gradient "
        "passes. Start from smaller weights.",
        leaf=leaf,
        gain=float(f"{gain:.2g}"),
    )
    return f"{text} {silent(leaves)}"


def symmetry(leaves: Sequence[str]) -> str:
    return say(
        "The units in {leaves} start as copies of each other. Copies get the same gradient, so "
        "they stay copies, and a layer can learn no more than one unit could. Start from random "
        "weights.",
        leaves=_listed(leaves),
    )


def copies() -> str:
    return say(
        "Some parameters start as copies of each other, like identical components of a mixture, "
        "and f treats them alike. Copies get the same gradient, so they stay copies, though the "
        "best point needs them to differ. Start them at different values."
    )


def overfitting(run: Run, best: int) -> str:
    held_out = heights(run, validation=True) * (-1 if run.maximize else 1)
    return say(
        "The model is overfitting. The training loss went on improving, but the validation loss "
        "was best after {epochs}, at {best:.4g}, and has since worsened to {last:.4g}. Stop there, "
        "or add data or a penalty.",
        epochs=_steps(run, best),
        best=held_out[best],
        last=held_out[-1],
    )


def converged(run: Run, near: Bottom, best: Bottom, landscape: Landscape) -> str:
    if run.tolerance and not landscape.is_as_low(heights(run)[-1], near.value):
        parts = [
            say(
                "The run converged to your tol after {steps}, close to the best point nearby.",
                steps=_steps(run),
            )
        ]
    else:
        parts = [
            say(
                "The run converged: Newton's method, started from its end, finds nothing more to "
                "gain."
            )
        ]
    if near.is_strict_minimum and not run.maximize:
        parts.append(say("The surface curves up in every direction here."))
    elif near.curvature is not None and near.curvature.kind == "flat":
        parts.append(
            say("The surface is flat in some direction here, so other points may do as well.")
        )
    if not landscape.is_as_low(near.value, best.value):
        parts.append(say("Another start leads to a better value, further off."))
    return " ".join(parts)


def precision_floor(run: Run, dtype: np.dtype[np.floating]) -> str:
    text = say(
        "The run is as close to the best point as rounding in {dtype} allows, with a gradient "
        "norm of {norm:.3g}. Accept it with tol={tol:.1g}.",
        dtype=dtype,
        norm=run.gradient_norms[-1],
        tol=3 * run.gradient_norms[-1],
    )
    return text if dtype == np.float64 else f"{text} {say('For more digits, use float64.')}"


def all_but_converged() -> str:
    return say(
        "The run has converged as closely as this method can: under a thousandth of its value or "
        "its fall is left to gain."
    )


def loose_tol(tol: float) -> str:
    return say(
        "The run stopped at your tol of {tol:g}, which is too loose to bring it near the best "
        "point.",
        tol=tol,
    )


def only_in_the_limit() -> str:
    return say(
        "f only nears its best value as x moves ever further out, so there is no best point. A "
        "penalty on x would give it one."
    )


def no_steps() -> str:
    return say("The run took no steps. Ask for at least one.")


def _limit(limit: float | None) -> str:
    return (
        say("The curvature there allows learning rates below {limit:.4g}.", limit=limit)
        if limit
        else ""
    )


def thrown_off(run: Run, killed: Sequence[str], jumped: bool, limit: float | None) -> str:
    if killed:
        text = say(
            "Long steps threw the weights so far that units died or saturated. These leaves got "
            "a gradient at the start, and get none now: {leaves}.",
            leaves=_listed(killed),
        )
    elif jumped:
        text = say(
            "A long step jumped past the best point onto flat ground, where no slope leads back."
        )
    elif run.not_finite_at is not None and run.not_finite_at < 3:
        text = say("A long step overshot, and f overflowed after {steps}.", steps=_steps(run))
    elif run.not_finite_at is not None:
        text = say(
            "Each step overshoots by more than the last, and f overflowed after {steps}.",
            steps=_steps(run),
        )
    else:
        text = say("The steps overshoot, and have left the run worse off than it began.")
    if not limit:
        return text
    allowed = say(
        "The curvature at the start allows learning rates below {limit:.4g}.", limit=limit
    )
    return f"{text} {allowed}"


def thrown_beyond() -> str:
    return say(
        "The run has been thrown out of the best valley, to where f has no bound. Momentum can do "
        "that, and so can a long step across a pole, as of 1/x, or out of the formula's range."
    )


def overshoots(bounces: bool, limit: float | None) -> str:
    if bounces:
        text = say(
            "The steps are too long, so the run bounces across the valley and does not settle."
        )
        return f"{text} {_limit(limit)}"
    return say("A long step overshot, and the run is not back yet.")


def badly_scaled(condition: float) -> str:
    if not condition:
        return say(
            "The problem is badly scaled: it is far more curved one way than another, so no one "
            "learning rate suits it."
        )
    rounded = float(f"{condition:.2g}")
    return say(
        "The problem is badly scaled: near the best point it is {condition} times more curved "
        "one way than another, so no stable fixed step is fast.",
        condition=say("{count:,}", count=round(rounded)) if rounded < 1e7 else f"{rounded:.2g}",
    )


def flattening() -> str:
    return say(
        "The surface grows ever flatter in some direction on the way to the best point, so any "
        "fixed step slows to a crawl."
    )


def too_short(stands_still: bool) -> str:
    if stands_still:
        return say(
            "The steps are so short that rounding swallows them, and the point does not move."
        )
    return say("Each step moves too little.")


def ended_itself(note: str) -> str:
    return f"{say('The method ended the run itself, short of the best point.')} {note}"


def ended_within_bounds(note: str) -> str:
    text = say(
        "The method ended the run itself, within its bounds or constraints. It may well have "
        "solved its problem, since the search for a best value here ignores them."
    )
    return f"{text} {note}"


def forgotten_point() -> str:
    return say(
        "Where the gradient is 0, your method jumps to 0 instead of staying put. So each update "
        "replaces x, where it should add a step to x, as in x = x - 0.01 * gradient(x)."
    )


def projected() -> str:
    return say(
        "The method moves the start even with no gradient, as a projection onto constraints does, "
        "and that raised f. It may well have solved its problem, since the search for a best "
        "value here ignores constraints."
    )


def other_valley() -> str:
    return say("A long step jumped out of the best valley into another, whose bottom is higher.")


def held_still() -> str:
    return say(
        "The optimizer has stopped moving the point, though the gradient is not 0. That is right "
        "if it holds the point at a bound or freezes part of it. If not, look for a schedule that "
        "has fallen to 0. A schedule counts updates, not epochs."
    )


def weight_decay() -> str:
    return say(
        "The optimizer pulls x towards 0, as weight decay does, and that pull keeps the run from "
        "the minimum of f. That is the purpose of weight decay. To reach the minimum of f itself, "
        "set it to 0."
    )


def on_course(run: Run, arrival: int) -> str:
    return say(
        "Nothing is wrong. The run is on course, and converges after about {steps} in all.",
        steps=_steps(run, arrival),
    )


def reaching(run: Run, arrival: int) -> str:
    return say(
        "Nothing is wrong. The run is on course, and reaches the best value after about {steps} "
        "in all.",
        steps=_steps(run, arrival),
    )


def learning_slowly() -> str:
    return say("The run is still improving, but too slowly to say how much longer it needs.")


def still_learning(run: Run, more: int | None) -> str:
    if more is None:
        return say(
            "Nothing is wrong. The run has come nearly all the way, and gains only slowly now."
        )
    return say(
        "Nothing is wrong. The run is still improving, and about {steps} more would halve its gap "
        "to the best value.",
        steps=_steps(run, more),
    )


def batch_noise(run: Run, noise: float) -> str:
    return say(
        "The run has reached a noise floor. Each batch pulls its own way, so the loss jumps about "
        "by {noise:.2g} and settles no further. A falling rate or larger batches lower the floor.",
        noise=noise,
    )


def undecided() -> str:
    return say("The run has not reached the best point, and no one cause stands out.")


def unscaled(size: float, trial: Trial | None) -> str:
    text = say(
        "The inputs are not scaled: the largest column has a typical size of {size:.3g}. "
        "Standardise them.",
        size=size,
    )
    if trial is None or trial.level == np.inf:
        return text
    value = trial.run.values[-1]
    tried = say("With standardised inputs, a run reached f = {value:.4g}.", value=value)
    return f"{text} {tried}"


def what_can_be_had(run: Run, best: float, products: float | None) -> str:
    first, last = run.values[[0, -1]]
    if products is not None:
        return say(
            "f went from {first:.6g} to {last:.6g}, and the best value found is {best:.6g}. The "
            "search was limited to {products:,.0f} Hessian-vector products, so there may be "
            "better.",
            first=first,
            last=last,
            best=best + 0.0,
            products=products,
        )
    return say(
        "f went from {first:.6g} to {last:.6g}, and the best value found is {best:.6g}.",
        first=first,
        last=last,
        best=best + 0.0,
    )


def _changes(trial: Trial) -> str:
    names = {
        "gradient": say("the automatic gradient"),
        "start": say("another start"),
        "data": say("standardised inputs"),
        "rate": say("another learning rate"),
        "schedule": say("a falling learning rate"),
        "batch_size": say("larger batches"),
        "momentum": say("momentum"),
        "sgd": say("plain SGD"),
        "rescaling": say("rescaled variables"),
        "newton": say("Newton's method"),
        "tol": say("no tol"),
        "steps": say("more steps"),
        "stop": say("stopping early"),
    }
    changes = [
        c
        for c in trial.setup.changes
        if c != "rate" or not {"newton", "momentum", "rescaling", "sgd"} & set(trial.setup.changes)
    ]
    *first, last = (names[change] for change in changes)
    return say("{first} and {last}", first=", ".join(first), last=last) if first else last


def tried(trial: Trial, is_cure: bool) -> str:
    run, changes = trial.run, _changes(trial)
    if run.steps_to_converge is not None and is_cure:
        return say(
            "Tried with {changes}: it converges in {steps}, and ends at f = {value:.6g}.",
            changes=changes,
            value=run.values[-1],
            steps=_steps(run, run.steps_to_converge),
        )
    if is_cure:
        return say(
            "Tried with {changes}: it reaches f = {value:.6g}.",
            changes=changes,
            value=run.values[-1],
        )
    return say(
        "Tried with {changes}: it helps, but reaches only f = {value:.6g}.",
        changes=changes,
        value=run.values[-1],
    )


def lesser(trial: Trial, is_best: bool) -> str:
    assert trial.setup.method.rate is not None
    name, rate = trial.setup.method.rate
    if is_best and name == "factor":
        return say("Multiplying the rate by {rate:g} comes close to the best value.", rate=rate)
    if is_best:
        return say("A learning rate of {rate:g} comes close to the best value.", rate=rate)
    if name == "factor":
        return say(
            "Multiplying the rate by {rate:g} helps, but reaches only f = {value:.6g}.",
            rate=rate,
            value=trial.run.values[-1],
        )
    return say(
        "A learning rate of {rate:g} helps, but reaches only f = {value:.6g}.",
        rate=rate,
        value=trial.run.values[-1],
    )
