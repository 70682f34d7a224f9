"""A study kit for gradient descent on JAX.

Importing it turns on JAX's 64-bit mode, unless JAX_ENABLE_X64 is set. It changes nothing else.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

import jax

from gdjax import problems, reports
from gdjax.engines.check import GradientCheck, check_gradient
from gdjax.engines.curvature import Curvature, curvature
from gdjax.engines.recording import descend
from gdjax.engines.run import Run
from gdjax.lesson import (
    difference_quotient,
    distance,
    estimate_gradient,
    gradient_step,
    random_start,
    sum_of_squares,
    sum_of_squares_gradient,
)
from gdjax.studies.compare import Comparison, compare
from gdjax.studies.diagnosis.diagnose import Diagnosis, diagnose
from gdjax.studies.fit import FitRun, fit
from gdjax.studies.frameworks.scipy_adapter import scipy_method
from gdjax.studies.frameworks.torch_adapter import torch_optimizer
from gdjax.studies.models.regression import Model, fit_linear, fit_logistic
from gdjax.studies.sweep import Sweep, sweep
from gdjax.studies.walkthrough import Lesson, run_lesson

if TYPE_CHECKING:
    from gdjax import plot
    from gdjax.explorer import explore
    from gdjax.studies.frameworks.like_torch import optax_like_torch

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__all__ = [
    "Comparison", "Curvature", "Diagnosis", "FitRun", "GradientCheck", "Lesson", "Model", "Run",
    "Sweep", "check_gradient", "compare", "curvature", "descend", "diagnose",
    "difference_quotient", "distance", "estimate_gradient", "explore", "fit", "fit_linear",
    "fit_logistic", "gradient_step", "optax_like_torch", "plot", "problems", "random_start",
    "reports", "run_lesson", "scipy_method", "sum_of_squares", "sum_of_squares_gradient", "sweep",
    "torch_optimizer",
]  # fmt: skip

# These bring in matplotlib or optax, so they load on first use.
_HOMES = {"explore": "gdjax.explorer", "optax_like_torch": "gdjax.studies.frameworks.like_torch"}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("gdjax.plot")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'gdjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
