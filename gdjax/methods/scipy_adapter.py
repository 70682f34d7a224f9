"""`scipy.optimize.minimize`, as a method."""

import dataclasses
import importlib
from typing import Any

import numpy as np

from gdjax._types import Point, Vector
from gdjax.inputs import match_name
from gdjax.messages import say
from gdjax.methods.method import Method, refuse_batches
from gdjax.python_loop import Loop

_NO_GRADIENT = ("Nelder-Mead", "Powell", "COBYLA", "COBYQA")
_GRADIENT = ("BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP")
_HESSIAN_PRODUCT = ("Newton-CG", "trust-ncg", "trust-krylov", "trust-constr")
_HESSIAN = ("trust-exact", "dogleg")
_LIMITS = {"TNC": ["maxfun"], "L-BFGS-B": ["maxiter", "maxfun"], "COBYLA": [], "COBYQA": []}
_KEYWORDS = ("bounds", "constraints", "tol", "jac", "hess", "hessp", "callback")
METHODS = (*_GRADIENT, *_HESSIAN_PRODUCT, *_HESSIAN, *_NO_GRADIENT)


class _Arrived(Exception):
    """Ends `minimize` from its callback. Not every method honours StopIteration."""


@dataclasses.dataclass(frozen=True)
class ScipyMethod(Method):
    name: str
    keywords: dict[str, Any]  # of `minimize` itself
    options: dict[str, Any]

    def searches(self, x: Point) -> bool:
        return True

    def require_batches(self) -> None:
        refuse_batches(self.name)

    def run(self, loop: Loop) -> str:
        from scipy.optimize import minimize

        given = dict(self.keywords)
        callback = given.pop("callback", None)

        def after_step(x: Vector, *state: object) -> None:
            goes_on = loop.arrive(x)
            if callback is not None:
                callback(x, *state)
            if not goes_on:
                raise _Arrived

        # SciPy works in float64, whatever the precision of f.
        if self.name not in _NO_GRADIENT:
            given.setdefault("jac", lambda x: loop.gradient(x).astype(float))
        if self.name in _HESSIAN_PRODUCT and "hess" not in given:
            given.setdefault("hessp", loop.hessian_times)
        if self.name in _HESSIAN:
            given.setdefault("hess", loop.hessian)
        # Unless the user sets them, SciPy's limits are put out of reach, so that every method
        # runs to the same line. A constrained minimum is never on that line.
        options = dict.fromkeys(_LIMITS.get(self.name, ["maxiter"]), 10**9) | self.options
        if "tol" in given or any("tol" in name for name in self.options):
            loop.stops_when_converged = False
        elif not ({"bounds", "constraints"} & set(given) or self.name.startswith("COBY")):
            given["tol"] = 1e-30 * min(1.0, loop.first_norm)
        try:
            ended = minimize(
                loop.value,
                loop.start.astype(float),
                method=self.name,
                callback=after_step,
                options=options,
                **given,
            )
        except _Arrived:
            return ""
        if not np.array_equal(ended.x.astype(loop.x.dtype), loop.x):
            loop.arrive(ended.x)
        if ended.success and np.array_equal(loop.x, loop.start):
            return say(
                "SciPy's own tolerance stopped it at the start, since its first step changed "
                "too little. Rescale x or f. SciPy says: {message}",
                message=ended.message,
            )
        return say("SciPy stopped: {message}", message=f"{ended.message.rstrip('.')}.")


def scipy_method(name: str = "BFGS", **options: Any) -> ScipyMethod:
    """A method of `scipy.optimize.minimize`, which gets the kit's gradients.

    Args:
        name: any method that SciPy has, such as "BFGS", "L-BFGS-B" or "trust-constr".
        options: `bounds`, `constraints`, `tol`, `options` and the other keywords of `minimize`,
            as SciPy documents them. Any other keyword is one of the method's `options`.

    >>> from gdjax import descend
    >>> bounded = scipy_method("L-BFGS-B", bounds=[(1, 5), (None, None)])
    >>> descend("x^2 + y^2", [3, 4], optimizer=bounded).x.round(6).tolist()[0]
    1.0
    """
    importlib.import_module("scipy.optimize")  # now, so that loading is not timed as running
    keywords = {key: value for key in _KEYWORDS if (value := options.pop(key, None)) is not None}
    return ScipyMethod(
        match_name(name, METHODS, say("SciPy method")),
        keywords,
        (options.pop("options", None) or {}) | options,
    )
