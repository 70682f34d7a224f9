"""`scipy.optimize.minimize`, as a method for `compare`."""

import dataclasses
import importlib
from typing import Any

import numpy as np

from gdjax.inputs import Array, match_name
from gdjax.studies.frameworks.track import ForeignMethod, Track

_NO_GRADIENT = ("Nelder-Mead", "Powell")
_GRADIENT = ("BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP")
_HESSIAN_PRODUCT = ("Newton-CG", "trust-ncg", "trust-krylov")
_HESSIAN = ("trust-exact", "dogleg")
_LIMITS = {"TNC": ["maxfun"], "L-BFGS-B": ["maxiter", "maxfun"]}
METHODS = (*_GRADIENT, *_HESSIAN_PRODUCT, *_HESSIAN, *_NO_GRADIENT)


class _Arrived(Exception):
    """Ends `minimize` from its callback. Not every method honours StopIteration."""


@dataclasses.dataclass(frozen=True)
class ScipyMethod(ForeignMethod):
    name: str
    options: dict[str, Any]

    def drive(self, track: Track) -> str:
        from scipy.optimize import minimize

        def after_step(x: Array) -> None:
            if not track.arrive(x, stop_at_tol=True):
                raise _Arrived

        def hessian(x: Array) -> Array:
            return np.stack([track.hessian_times(x, axis) for axis in np.eye(x.size)])

        given: dict[str, Any] = {} if self.name in _NO_GRADIENT else {"jac": track.gradient}
        if self.name in _HESSIAN_PRODUCT:
            given["hessp"] = track.hessian_times
        if self.name in _HESSIAN:
            given["hess"] = hessian
        # SciPy's own limits are put out of reach, so that every method runs to the same line.
        options = dict.fromkeys(_LIMITS.get(self.name, ["maxiter"]), 10**9) | self.options
        try:
            after_step(track.start)
            with np.errstate(all="ignore"):
                ended = minimize(
                    track.value,
                    track.start,
                    method=self.name,
                    tol=1e-15 * track.tol,
                    callback=after_step,
                    options=options,
                    **given,
                )
        except _Arrived:
            return ""
        return f"SciPy stopped: {ended.message}"


def scipy_method(name: str = "BFGS", **options: Any) -> ScipyMethod:
    """A method of `scipy.optimize.minimize`, with its `options`."""
    importlib.import_module("scipy.optimize")  # now, so that loading is not timed as running
    return ScipyMethod(match_name(name, METHODS, "SciPy method"), options)
