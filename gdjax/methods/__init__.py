"""The ways to take a step: a signed step, optax, Newton, torch, SciPy, or the user's own loop."""

from typing import TypeAlias

from gdjax._types import Optax, OwnMethod
from gdjax.inputs import as_number
from gdjax.messages import say
from gdjax.methods.method import Method, Update, first_memory
from gdjax.methods.optax_adapter import OptaxMethod
from gdjax.methods.own import GeneratorMethod, is_own_method
from gdjax.methods.signed_step import SignedStep

__all__ = ["Method", "Optimizer", "Update", "as_method", "first_memory"]

Optimizer: TypeAlias = Optax | OwnMethod | Method


def as_method(
    step_size: float | None, optimizer: Optimizer | None, maximize: bool = False
) -> Method:
    if (step_size is None) == (optimizer is None):
        raise ValueError(
            say(
                "Give exactly one of step_size and optimizer: step_size=-0.01, or "
                "optimizer=optax.sgd(0.01)."
            )
        )
    if optimizer is None:
        return SignedStep(as_number(step_size, "step_size"), bool(maximize))
    if isinstance(optimizer, Method):
        return optimizer
    if callable(optimizer) and is_own_method(optimizer):
        return GeneratorMethod(optimizer)
    return OptaxMethod.finished(optimizer)
