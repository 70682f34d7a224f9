"""`PathCheck`, and the three verdicts that it can hold."""

import dataclasses
from typing import Any, Self, cast

from gdjax._types import Vector
from gdjax.messages import say
from gdjax.path_check.conventions import Finding
from gdjax.path_check.evidence import Evidence, Predictor
from gdjax.path_check.mistakes import loop_suspects
from gdjax.result import Result
from gdjax.run import Run

_ADDED_LAST = cast(Run, None)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PathCheck(Result):
    """What `check_path` found."""

    verdict: str  # "correct", "wrong" or "inconclusive"
    hint: str
    mistake: str | None = None
    step: int | None = None  # the first step that departs: the one that leads to points[step]
    expected: Vector | None = None  # the flat point where that step should have led
    factor: float | None = None  # the recorded steps over the intended ones, if that is constant
    alternatives: tuple[str, ...] = ()  # other mistakes or rules that give the same points
    rule: str | None = None  # the rule that was found, if none was given
    settings: dict[str, float] = dataclasses.field(default_factory=dict)  # that rule's numbers
    run: Run = _ADDED_LAST  # the points, ready for any figure

    @property
    def ok(self) -> bool:
        return self.verdict == "correct"

    def __bool__(self) -> bool:
        return self.ok

    def _with(self, *sentences: str, **changes: Any) -> Self:
        hint = " ".join([changes.pop("hint", self.hint), *sentences])
        return dataclasses.replace(self, hint=hint, **changes)


def wrong(first: Finding, *others: Finding) -> PathCheck:
    check = PathCheck("wrong", first.hint, first.mistake, factor=first.factor)
    return check._with(
        *(
            say("Another mistake fits these points as well. {hint}", hint=other.hint)
            for other in others
        ),
        alternatives=tuple(str(other.mistake) for other in others),
    )


def too_coarse() -> PathCheck:
    hint = say(
        "The steps are no larger than the rounding of the points, so they show nothing. Record "
        "more digits, or start further from the minimum."
    )
    return PathCheck("inconclusive", hint)


def correct(evidence: Evidence, predict: Predictor, hint: str) -> PathCheck:
    """Also says which mistakes would have given the same points."""
    if not evidence.clear_numbers(predict):
        return too_coarse()
    remarks = {
        "not_simultaneous": say(
            "Updating one component after another would give the same points here, so they "
            "cannot tell the two apart."
        ),
        "stale_gradient": say("These points cannot tell a fresh gradient from an old one."),
        "accumulated_gradient": say("These points cannot show whether gradients pile up."),
    }
    suspects, hidden = list(loop_suspects(evidence.opening, predict)), []
    for mistake in remarks:
        guesses = [suspect.guess for suspect in suspects if suspect.mistake == mistake]
        if guesses and all(map(evidence.opening.fit, guesses)):
            hidden.append(mistake)
    return PathCheck("correct", hint)._with(
        *map(remarks.__getitem__, hidden), alternatives=tuple(hidden)
    )
