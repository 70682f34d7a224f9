"""Weighs the evidence, and gives a verdict on each leaf and on the whole gradient."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdjax._types import Vector
from gdjax.gradient_check import hints
from gdjax.gradient_check.differences import name_quotient
from gdjax.gradient_check.evidence import ALWAYS_CAREFUL_UP_TO, Claim, Survey
from gdjax.gradient_check.layers import Leaf, name_misplacement
from gdjax.gradient_check.sources import Sources
from gdjax.inputs import CONFIG
from gdjax.messages import say
from gdjax.points import component_name, epsilon

_COARSEST_PASS = 0.1  # a pass must rule out an error of this share of the gradient


class Finding(NamedTuple):
    verdict: str
    reason: str  # for "wrong", the pattern in the mistake, which is "" if none fits
    worst: int  # the index of the component that matters most
    numbers: str = ""  # a sentence that gives that component's numbers
    survey: Survey | None = None  # the one in which it was wrong
    is_flat: bool = False  # f does not change, and the gradient says so


class Trial:
    """`in_integers` says that the gradient came in an array of integers."""

    def __init__(
        self, sources: Sources, x: Vector, leaves: list[Leaf], in_integers: bool = False
    ) -> None:
        self.sources, self.leaves, self.in_integers = sources, leaves, in_integers
        self.here, self.everything = Survey(sources, x), slice(0, x.size)
        self._random = np.random.default_rng(1)
        self._proven = np.zeros(x.size, bool)  # components that x itself is enough to judge
        self.nearby: list[Survey] = []
        self._beside: Survey | None = None
        if self.here.subject is not None and np.isfinite(self.here.site.value):
            self._look_nearby(self.here.subject)
            self._beside = self._look_beside(self.here.subject)

    def name(self, index: int) -> str:
        return component_name(self.sources.f.like, int(index))

    def judge(self, leaf: Leaf | None = None) -> Finding:
        """The finding on one leaf, or on the whole gradient."""
        here, part = self.here, leaf.part if leaf else self.everything
        if not np.isfinite(here.site.value):
            reason = say("f(x) is {value}. Check a point inside its domain.", value=here.site.value)
            return Finding("inconclusive", reason, part.start)
        if here.subject is None:
            reason = say("f has no automatic gradient to check, so give gradient= or backward=.")
            return Finding("inconclusive", reason, part.start)
        if (wrong := self._wrong_at_x(here.subject, part)).any():
            return self._convict(here, wrong, leaf)
        for survey in self.nearby:
            assert survey.subject is not None
            wrong = survey.convicts(survey.subject) & ~survey.slopes.kinked & survey.inside(part)
            if (wrong & ~self._proven[survey.lines.axes]).any():
                return self._convict(survey, wrong, leaf)
        return (
            self._kink(here.subject, part)
            or self._by_chance(part)
            or self._acquit(here.subject, part)
        )

    def is_wrong(self, claim: Claim) -> bool:
        """Whether this claim fails at x itself."""
        unusable = not np.isfinite(claim.gradient).all()
        return unusable or bool(self._wrong_at_x(claim, self.everything).any())

    def _wrong_at_x(self, claim: Claim, part: slice) -> Vector:
        """The components that are refuted, leaving out a leaf where a corner is to blame."""
        wrong = self.here.convicts(claim) & self.here.inside(part)
        for leaf in self.leaves:
            inside = wrong & self.here.inside(leaf.part)
            if inside.any() and self._is_corner(claim, inside):
                wrong &= ~inside
        return wrong

    def _is_corner(self, claim: Claim, wrong: Vector) -> bool:
        """Whether the claim lies among the gradients all around x, as at 0 in max(min(x, y), 0)."""
        low, high = (a[wrong] for a in self._gradients_around)
        both = self.here.lines.along(claim.gradient)[wrong], self.here.slopes.central[wrong]
        slack = (high - low) / 100
        return bool(
            ((np.minimum(*both) >= low - slack) & (np.maximum(*both) <= high + slack)).all()
        )

    @cached_property
    def _gradients_around(self) -> tuple[Vector, Vector]:
        here, source = self.here, self.sources.witness or self.sources.subject
        assert source is not None
        reach = 100 * here.site.f.eps * np.maximum(abs(here.x), 1e-9)
        moves = (reach * self._random.normal(size=here.x.size) for _ in range(32))
        around = np.stack([here.lines.along(source(here.x + move)) for move in moves])
        return around.min(axis=0), around.max(axis=0)

    def _look_nearby(self, claim: Claim) -> None:
        """Surveys two more points, for the components on which x itself proves little."""
        here, f, x = self.here, self.sources.f, self.here.x
        wrong = self._wrong_at_x(claim, self.everything)
        # Integers may be right at x only because x is made of whole numbers.
        unproven = ~here.shows_slope(claim) | here.convicts(claim) | self.in_integers
        for leaf in self.leaves:
            if wrong[inside := here.inside(leaf.part)].any():
                unproven[inside] = False
        self._proven[here.lines.axes] = ~unproven
        if not unproven.any():
            return
        in_full = x.size <= ALWAYS_CAREFUL_UP_TO or unproven.all()
        away = self._random.choice([-1, 1], x.size) * self._random.uniform(0.5, 1, x.size)
        outwards = np.where(x < 0, -1, 1) * abs(away)
        for direction in (away, -away):
            # The wider moves can leave the domain.
            for move in (0.05 * direction, 0.05 * outwards, 1e-4 * direction, -1e-4 * outwards):
                point = f.representable(x + move * np.maximum(abs(x), 1))
                if np.isfinite(f(point)):
                    axes = None if in_full else here.lines.axes[unproven]
                    self.nearby.append(Survey(self.sources, point, axes))
                    break

    def _look_beside(self, claim: Claim) -> Survey | None:
        """At the round numbers that people choose, many formulas agree, as x² and 2x do at 2.

        The move is tiny, so that it crosses no kink or edge, and the slopes must hardly change.
        """
        here, x = self.here, self.here.x
        if x.size > ALWAYS_CAREFUL_UP_TO or (2 * x % 1).any() or here.is_coarse:
            return None
        point = x + np.where(x == 0, 1e-7, 1e-5) * self._random.uniform(0.5, 1, x.size)
        if not np.isfinite(self.sources.f(point)):
            return None
        beside = Survey(self.sources, point)
        assert beside.subject is not None
        change = abs(beside.slopes.central - here.slopes.central).max()
        is_constant = np.array_equal(beside.subject.gradient, claim.gradient)  # found beforehand
        return (
            beside if change < 0.01 * abs(here.slopes.central).max() and not is_constant else None
        )

    def _by_chance(self, part: slice) -> Finding | None:
        if (beside := self._beside) is None or beside.subject is None:
            return None
        wrong = beside.convicts(beside.subject) & ~beside.slopes.kinked & beside.inside(part)
        # A gradient by differences is a little off everywhere, so the gap must also be a new one.
        gaps = [
            abs(s.subject.gradient - s.slopes.central) for s in (beside, self.here) if s.subject
        ]
        if not (wrong := wrong & (gaps[0] > 100 * gaps[1])).any():
            return None
        reason = say(
            "The gradient fits these round numbers only by chance. Check it again at numbers such "
            "as 1.3 and 0.7, which show the mistake better."
        )
        return self._convict(beside, wrong, None)._replace(reason=reason)

    def _has_steady_ratio(self, survey: Survey, wrong: Vector) -> bool:
        """Whether the gradient is the same multiple of the slope right beside x."""
        if survey is not self.here or (beside := self._beside) is None:
            return True
        assert survey.subject is not None and beside.subject is not None
        ratios = [s.subject.gradient / s.slopes.central for s in (survey, beside) if s.subject]
        doubt = survey.allowance(survey.subject) + beside.allowance(beside.subject)
        drifts = abs(ratios[1] / ratios[0] - 1) > 4 * doubt / abs(survey.slopes.central) + 1e-9
        return not drifts[wrong].any()

    def _convict(self, survey: Survey, wrong: Vector, leaf: Leaf | None) -> Finding:
        assert survey.subject is not None
        axes, slopes = survey.lines.axes, survey.slopes
        claimed = survey.subject.gradient[axes]
        gaps = np.nan_to_num(abs(claimed - slopes.central), nan=np.inf)
        i = int(np.argmax(np.where(wrong, gaps, -1)))
        values = {"name": self.name(axes[i]), "claimed": claimed[i]}
        if slopes.kinked[i]:
            reason = say("At a kink it must lie between the one-sided slopes.")
            numbers = say(
                "Worst: in {name} the gradient is {claimed:.9g}, where the slope is between "
                "{left:.6g} and {right:.6g}.",
                left=slopes.left[i],
                right=slopes.right[i],
                **values,
            )
        else:
            reason = self._pattern(survey, wrong, leaf)
            numbers = say(
                "Worst: in {name} the gradient is {claimed:.9g}, where the slope is {slope:.9g}.",
                slope=slopes.central[i],
                **values,
            )
        return Finding("wrong", reason, int(axes[i]), numbers, survey)

    def _pattern(self, survey: Survey, wrong: Vector, leaf: Leaf | None) -> str:
        assert survey.subject is not None
        part = leaf.part if leaf else self.everything
        inside, axes = survey.inside(part), survey.lines.axes
        claimed, true = survey.subject.gradient[axes], survey.slopes.central
        if self.sources.given is None and not claimed[inside].any():
            return say("The automatic gradient is all zeros.")  # it has no array to fill in
        if (
            self.in_integers
            and not (claimed[inside] % 1).any()
            and (abs(true - true.round()) > survey.allowance(survey.subject))[wrong].any()
        ):
            return hints.held_in_integers()
        if quotient := name_quotient(
            survey.site, survey.lines.only(wrong), claimed[wrong], true[wrong]
        ):
            return quotient
        if leaf and (misplaced := name_misplacement(survey, leaf, self.leaves)):
            return misplaced
        columns = claimed, true, survey.allowance(survey.subject), wrong, survey.x[axes]
        claimed, true, allowed, wrong_inside, x = (column[inside] for column in columns)
        names = [self.name(axis) for axis in axes[wrong][:2]]
        sampled = len(x) < part.stop - part.start
        steady = self._has_steady_ratio(survey, wrong)
        return hints.name_mistake(claimed, true, allowed, wrong_inside, x, names, sampled, steady)

    def _kink(self, claim: Claim, part: slice) -> Finding | None:
        here, slopes, axes = self.here, self.here.slopes, self.here.lines.axes
        if (kinked := slopes.kinked & here.inside(part)).any():
            i = int(np.argmax(kinked))
            reason = say(
                "f has a kink in {name}: its slope is {left:.6g} from the left and {right:.6g} "
                "from the right. Any value between them will do. Move x a little to test the "
                "formula.",
                name=self.name(axes[i]),
                left=slopes.left[i],
                right=slopes.right[i],
            )
            if not np.isfinite(claim.gradient[part]).all():
                stop = say("The gradient is not finite here, which would stop a descent.")
                reason = hints.sentences(reason, stop)
            return Finding("kink", reason, int(axes[i]))
        if (cornered := here.convicts(claim) & here.inside(part)).any():
            reason = say(
                "f has a corner here that the axes do not show, and the gradient fits one face."
            )
            return Finding("kink", reason, int(axes[cornered.argmax()]))
        return None

    def _scale(self, part: slice) -> float:
        """The largest slope that f is sure to have in this part, at x or close by."""
        surveys = [self.here, *self.nearby]
        sure = [(abs(s.slopes.central) - s.slopes.error)[s.inside(part)] for s in surveys]
        return float(np.fmax.reduce(np.concatenate(sure), initial=0))

    def _acquit(self, claim: Claim, part: slice) -> Finding:
        """Nothing speaks against the claim. It is correct only if something could have."""
        here, scale = self.here, self._scale(part)
        inside = here.inside(part)
        axes = here.lines.axes[inside]
        allowed = np.nan_to_num(here.allowance(claim)[inside], nan=np.inf, posinf=np.inf)
        loosest, most = int(axes[allowed.argmax()]), float(allowed.max())
        if np.isinf(most):
            reason = say(
                "f is not finite on either side in {name}. Move x inwards.", name=self.name(loosest)
            )
            return Finding("inconclusive", reason, loosest)
        # In float32, the few components whose step crosses a kink are known far less well.
        usual = np.quantile(allowed, 0.9, method="higher") if here.is_coarse else most
        if usual > _COARSEST_PASS * scale or most > scale:
            return self._too_faint(part, loosest, most)
        if here.witness is not None:
            both = claim.gradient[axes], here.witness.gradient[axes]
            least = np.maximum(0.01 * np.abs(both).max(axis=0), 1000 * here.site.eps * scale)
            disputed = ~here.allied[axes] & ~here.refutes(here.witness)[inside]
            if (disputed := disputed & (abs(both[0] - both[1]) > least)).any():
                index = int(axes[disputed.argmax()])
                reason = say(
                    "The gradient and {automatic} differ in {name}, by too little for f to show. "
                    "Check at a point where that component matters more.",
                    automatic=self.sources.automatic_name,
                    name=self.name(index),
                )
                return Finding("inconclusive", reason, index)
        if any(survey.doubted[part].any() for survey in (here, *self.nearby)):
            reason = say(
                "Each sampled component fits, but a direction through all of them does not. Check "
                "a smaller case of the same function."
            )
            return Finding("inconclusive", reason, loosest)
        gaps = abs(claim.gradient[axes] - here.slopes.central[inside])
        reason = say(
            "It matches the finite differences, which allow an error of {error:.0e}.", error=most
        )
        return Finding("correct", reason, int(axes[gaps.argmax()]))

    def _too_faint(self, part: slice, loosest: int, allowed: float) -> Finding:
        """f shows no slope: either it has none, or rounding hides it."""
        here, site, whole = self.here, self.here.site, part == self.everything
        rounding = 1000 * site.eps * self._scale(self.everything)
        claims = [c for s in (here, *self.nearby) for c in (s.subject, s.witness) if c is not None]
        noise = max(claim.noise[part].max() for claim in claims)
        if all(abs(claim.gradient[part]).max() <= 10 * noise + rounding for claim in claims):
            if not whole:
                reason = say("f does not change with it near x, so its formula was not tested.")
                return Finding("inconclusive", reason, loosest, is_flat=True)
            reason = say(
                "f is constant near x, as far as rounding shows, so a gradient of zeros would pass "
                "and the check proves nothing. If f is the sum of a layer's outputs, as of a "
                "softmax, return the array itself and give backward=. Otherwise choose a point "
                "where f has a slope."
            )
            return Finding("inconclusive", reason, loosest, is_flat=True)
        if not whole and here.allied[part].all():
            reason = say(
                "It matches {automatic}, but is too small for finite differences to show.",
                automatic=self.sources.automatic_name,
            )
            return Finding("correct", reason, loosest)
        reason = say(
            "Rounding hides the change in f: it is {value:.3g} give or take {rounding:.1g}, so the "
            "slope in {name} is known only to ±{allowed:.1g}. Drop any constant offset, or choose "
            "a point where that slope is larger.",
            value=site.value,
            rounding=site.rounding,
            name=self.name(loosest),
            allowed=allowed,
        )
        if site.f.eps > epsilon(np.float64):
            remedy = (
                say("It would help to make x and the data float64.")
                if CONFIG.jax_enable_x64
                else say("It would help to turn on 64-bit mode, with JAX_ENABLE_X64=1.")
            )
            reason = hints.sentences(reason, remedy)
        return Finding("inconclusive", reason, loosest)
